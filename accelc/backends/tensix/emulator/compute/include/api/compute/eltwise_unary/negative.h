#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(negative_tile_init);
ACCELC_UNARY(negative_tile);
ACCELC_UNARY(negative_tile_int32);
}  // namespace ckernel
