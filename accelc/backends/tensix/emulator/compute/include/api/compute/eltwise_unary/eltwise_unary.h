#pragma once
#include "api/compute/common.h"
#include "api/compute/tile_move_copy.h"

namespace ckernel {
ALWI void unary_op_init_common(uint32_t icb, uint32_t ocb) {
    compute_kernel_hw_startup(icb, ocb);
    copy_init(icb);
}

ALWI void init_sfpu(uint32_t icb, uint32_t ocb) { unary_op_init_common(icb, ocb); }
}  // namespace ckernel
