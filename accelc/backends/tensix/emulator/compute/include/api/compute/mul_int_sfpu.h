#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INTEGER_INIT(mul_int_tile_init, mul_int_tile_init)
ACCELC_INTEGER_BINARY(mul_int_tile, mul_int_tile)
}  // namespace ckernel
