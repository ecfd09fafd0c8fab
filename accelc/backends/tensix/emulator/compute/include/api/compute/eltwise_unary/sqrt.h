#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(sqrt_tile_init);

template <bool fast = false>
ALWI void sqrt_tile(uint32_t idst) { ACCELC_CALL(sqrt_tile, idst); }
}  // namespace ckernel
