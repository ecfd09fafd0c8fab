#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(gelu_tanh_tile_init);
ACCELC_UNARY(gelu_tanh_tile);

template <bool approximate = true>
ALWI void gelu_tile_init() {
    if constexpr (approximate) ACCELC_CALL(gelu_approximate_init);
    else ACCELC_CALL(gelu_tile_init);
}

template <bool approximate = true>
ALWI void gelu_tile(uint32_t idst) {
    if constexpr (approximate) ACCELC_CALL(gelu_approximate, idst);
    else ACCELC_CALL(gelu_tile, idst);
}
}  // namespace ckernel
