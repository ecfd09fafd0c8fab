#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(binary_shift_tile_init);
ACCELC_INTEGER_BINARY(binary_left_shift_tile, binary_left_shift_tile)
ACCELC_INTEGER_BINARY(binary_right_shift_tile, binary_clamped_right_shift)
ACCELC_INTEGER_BINARY(binary_logical_right_shift_tile, binary_logical_right_shift_tile)
}  // namespace ckernel
