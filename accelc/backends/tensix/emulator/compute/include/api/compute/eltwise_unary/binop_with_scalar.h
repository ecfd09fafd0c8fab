#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(binop_with_scalar_tile_init);
ACCELC_WITH_SCALAR(add_unary_tile);
ACCELC_WITH_SCALAR(sub_unary_tile);
ACCELC_WITH_SCALAR(mul_unary_tile);
ACCELC_WITH_SCALAR(div_unary_tile);
ACCELC_WITH_SCALAR(rsub_unary_tile);
ACCELC_WITH_SCALAR(add_unary_tile_int32);
ACCELC_WITH_SCALAR(sub_unary_tile_int32);
}  // namespace ckernel
