#pragma once
#include "api/compute/common.h"

namespace ckernel {
extern "C" void tilize_init(uint32_t icb, uint32_t width, uint32_t ocb);
extern "C" void tilize_uninit(uint32_t icb, uint32_t ocb);

ALWI void tilize_init_short_with_dt(uint32_t old_icb, uint32_t new_icb, uint32_t width, uint32_t ocb) {
    reconfig_data_format_srca(old_icb, new_icb);
    tilize_init(new_icb, width, ocb);
}

ALWI void tilize_block(uint32_t icb, uint32_t width, uint32_t ocb, uint32_t first_input = 0, uint32_t first_output = 0) {
    for (uint32_t i = 0; i < width; ++i) {
        tile_regs_acquire();
        ACCELC_CALL(tilize_tile, icb, width, first_input, i);
        tile_regs_commit();
        tile_regs_wait();
        pack_tile<true>(0, ocb, first_output + i);
        tile_regs_release();
    }
}
}  // namespace ckernel
