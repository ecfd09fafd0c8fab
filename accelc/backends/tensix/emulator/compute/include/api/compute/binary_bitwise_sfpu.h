#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(binary_bitwise_tile_init);
ACCELC_INTEGER_BINARY(bitwise_and_binary_tile, bitwise_and_binary_tile)
ACCELC_INTEGER_BINARY(bitwise_or_binary_tile, bitwise_or_binary_tile)
ACCELC_INTEGER_BINARY(bitwise_xor_binary_tile, bitwise_xor_binary_tile)
}  // namespace ckernel
