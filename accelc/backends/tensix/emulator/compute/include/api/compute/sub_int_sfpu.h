#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(sub_int_tile_init);
ACCELC_INIT(rsub_int_tile_init);
ACCELC_INTEGER_BINARY(sub_int_tile, sub_int_tile)
ACCELC_INTEGER_BINARY(rsub_int_tile, rsub_int_tile)
}  // namespace ckernel
