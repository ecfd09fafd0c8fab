#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(bitwise_not_tile_init);
ACCELC_UNARY(bitwise_not_tile);
}  // namespace ckernel
