#pragma once
#include "api/debug/dprint.h"

namespace accelc {
template <typename Stored, typename Shown = Stored>
FORCE_INLINE void print_pages(uint32_t address, uint32_t length, uint32_t pages, uint32_t first) {
    for (uint32_t page = first; page < first + pages; ++page) {
        DPRINT("{}: ", page);
        for (uint32_t index = 0; index < length; ++index) {
            DPRINT("{} ", Shown(reinterpret_cast<volatile Stored*>(address)[page * length + index]));
        }
        DPRINT("\n");
    }
}
}  // namespace accelc

#define ACCELC_PAGE_PRINTER(name, ...)                                                              \
    FORCE_INLINE void name(uint32_t address, uint32_t length, uint32_t pages, uint32_t first = 0) { \
        accelc::print_pages<__VA_ARGS__>(address, length, pages, first);                            \
    }

namespace tt::data_movement::common {
ACCELC_PAGE_PRINTER(print_bf16_pages, uint16_t, bf16_t)
ACCELC_PAGE_PRINTER(print_f32_pages, float)
ACCELC_PAGE_PRINTER(print_u8_pages, uint8_t)
ACCELC_PAGE_PRINTER(print_u16_pages, uint16_t)
ACCELC_PAGE_PRINTER(print_u32_pages, uint32_t)
}  // namespace tt::data_movement::common
