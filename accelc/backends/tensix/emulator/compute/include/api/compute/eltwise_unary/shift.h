#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(left_shift_tile_init);
ACCELC_INIT(right_shift_tile_init);
ACCELC_INTEGER_WITH_SCALAR(left_shift_tile, left_shift_tile)
ACCELC_INTEGER_WITH_SCALAR(right_shift_tile, logical_right_shift)
}  // namespace ckernel
