#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(bitwise_and_tile_init);
ACCELC_INIT(bitwise_or_tile_init);
ACCELC_INIT(bitwise_xor_tile_init);
ACCELC_INTEGER_WITH_SCALAR(bitwise_and_tile, bitwise_and_tile)
ACCELC_INTEGER_WITH_SCALAR(bitwise_or_tile, bitwise_or_tile)
ACCELC_INTEGER_WITH_SCALAR(bitwise_xor_tile, bitwise_xor_tile)
}  // namespace ckernel
