#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(div_int32_floor_tile_init);
ACCELC_INIT(div_int32_trunc_tile_init);
ACCELC_BINARY(div_int32_floor_tile);
ACCELC_BINARY(div_int32_trunc_tile);
}  // namespace ckernel
