#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(isinf_tile_init);
ACCELC_INIT(isposinf_tile_init);
ACCELC_INIT(isneginf_tile_init);
ACCELC_INIT(isnan_tile_init);
ACCELC_INIT(isfinite_tile_init);
ACCELC_UNARY(isinf_tile);
ACCELC_UNARY(isposinf_tile);
ACCELC_UNARY(isneginf_tile);
ACCELC_UNARY(isnan_tile);
ACCELC_UNARY(isfinite_tile);
}  // namespace ckernel
