#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
template <bool approximate = true>
ALWI void erf_tile_init() { ACCELC_CALL(erf_tile_init); }

template <bool approximate = true>
ALWI void erf_tile(uint32_t idst) { ACCELC_CALL(erf_tile, idst); }
}  // namespace ckernel
