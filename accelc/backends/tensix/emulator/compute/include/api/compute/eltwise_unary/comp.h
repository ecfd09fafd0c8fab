#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(unary_ne_tile_init);
ACCELC_INIT(unary_eq_tile_init);
ACCELC_INIT(unary_gt_tile_init);
ACCELC_INIT(unary_ge_tile_init);
ACCELC_INIT(unary_lt_tile_init);
ACCELC_INIT(unary_le_tile_init);
ACCELC_INIT(gtz_tile_init);
ACCELC_INIT(nez_tile_init);
ACCELC_INIT(gez_tile_init);
ACCELC_INIT(ltz_tile_init);
ACCELC_INIT(eqz_tile_init);
ACCELC_INIT(lez_tile_init);
ACCELC_UNARY(gtz_tile);
ACCELC_UNARY(nez_tile);
ACCELC_UNARY(gez_tile);
ACCELC_UNARY(ltz_tile);
ACCELC_UNARY(eqz_tile);
ACCELC_UNARY(lez_tile);
ACCELC_UNARY(gtz_tile_int32);
ACCELC_UNARY(nez_tile_int32);
ACCELC_UNARY(gez_tile_int32);
ACCELC_UNARY(ltz_tile_int32);
ACCELC_UNARY(eqz_tile_int32);
ACCELC_UNARY(lez_tile_int32);
ACCELC_WITH_SCALAR(unary_ne_tile);
ACCELC_WITH_SCALAR(unary_ne_tile_int32);
ACCELC_WITH_SCALAR(unary_eq_tile);
ACCELC_WITH_SCALAR(unary_eq_tile_int32);
ACCELC_WITH_SCALAR(unary_gt_tile);
ACCELC_WITH_SCALAR(unary_ge_tile);
ACCELC_WITH_SCALAR(unary_lt_tile);
ACCELC_WITH_SCALAR(unary_le_tile);
}  // namespace ckernel
