// Plain C++ on L1, to time the interpreter.
#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    const uint32_t words = get_common_arg_val<uint32_t>(0), passes = get_common_arg_val<uint32_t>(1);
    auto buffer = [](uint32_t cb) { return reinterpret_cast<volatile uint32_t*>(get_write_ptr(cb)); };
    volatile uint32_t *table = buffer(0), *indices = buffer(1), *gathered = buffer(2);
    for (uint32_t index = 0; index < words; ++index) {
        indices[index] = index * 33 % words;
    }
    for (uint32_t pass = 0; pass < passes; ++pass) {
        for (uint32_t index = 0; index < words; ++index) {
            gathered[index] = table[indices[index]];
        }
    }
}
