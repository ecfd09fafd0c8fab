#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(add_int_tile_init);
ACCELC_INTEGER_BINARY(add_int_tile, add_int_tile)
}  // namespace ckernel
