#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(sin_tile_init);
ACCELC_INIT(cos_tile_init);
ACCELC_INIT(acosh_tile_init);
ACCELC_INIT(tan_tile_init);
ACCELC_INIT(asinh_tile_init);
ACCELC_INIT(atanh_tile_init);
ACCELC_INIT(asin_tile_init);
ACCELC_INIT(atan_tile_init);
ACCELC_INIT(acos_tile_init);
ACCELC_INIT(cosh_tile_init);
ACCELC_INIT(sinh_tile_init);
ACCELC_UNARY(sin_tile);
ACCELC_UNARY(cos_tile);
ACCELC_UNARY(acosh_tile);
ACCELC_UNARY(tan_tile);
ACCELC_UNARY(asinh_tile);
ACCELC_UNARY(atanh_tile);
ACCELC_UNARY(asin_tile);
ACCELC_UNARY(atan_tile);
ACCELC_UNARY(acos_tile);
ACCELC_UNARY(cosh_tile);
ACCELC_UNARY(sinh_tile);
}  // namespace ckernel
