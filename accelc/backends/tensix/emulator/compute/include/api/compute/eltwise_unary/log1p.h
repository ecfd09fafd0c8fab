#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
template <bool approximate = false>
ALWI void log1p_tile_init() { ACCELC_CALL(log1p_tile_init); }

template <bool approximate = false>
ALWI void log1p_tile(uint32_t idst) { ACCELC_CALL(log1p_tile, idst); }
}  // namespace ckernel
