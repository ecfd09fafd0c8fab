#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(fill_tile_init);
ACCELC_WITH_SCALAR(fill_tile_bitcast);
ACCELC_INTEGER_WITH_SCALAR(fill_tile_int, fill_tile_int)
ALWI void fill_tile(uint32_t idst, float value) { fill_tile_bitcast(idst, __builtin_bit_cast(uint32_t, value)); }
}  // namespace ckernel
