#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(rsub_unary_int32_tile_init);
ACCELC_WITH_SCALAR(rsub_unary_int32_tile);
}  // namespace ckernel
