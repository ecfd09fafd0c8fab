#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
template <SrcOrder order = SrcOrder::Regular>
ALWI void compute_kernel_hw_startup(uint32_t icb0, uint32_t icb1, uint32_t ocb) {
    constexpr bool reverse = order == SrcOrder::Reverse;
    ACCELC_CALL(compute_kernel_hw_startup, reverse ? icb1 : icb0, reverse ? icb0 : icb1, ocb);
}

ALWI void compute_kernel_hw_startup(uint32_t icb, uint32_t ocb) { compute_kernel_hw_startup(icb, icb, ocb); }
}  // namespace ckernel
