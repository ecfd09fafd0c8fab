#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(binary_max_int32_tile_init);
ACCELC_INIT(binary_max_uint32_tile_init);
ACCELC_INIT(binary_max_tile_init);
ACCELC_INIT(binary_min_int32_tile_init);
ACCELC_INIT(binary_min_uint32_tile_init);
ACCELC_INIT(binary_min_tile_init);
ACCELC_BINARY(binary_max_int32_tile);
ACCELC_BINARY(binary_max_uint32_tile);
ACCELC_BINARY(binary_min_int32_tile);
ACCELC_BINARY(binary_min_uint32_tile);
extern "C" void binary_max_tile(uint32_t idst0, uint32_t idst1, uint32_t odst, VectorMode = VectorMode::RC);
extern "C" void binary_min_tile(uint32_t idst0, uint32_t idst1, uint32_t odst, VectorMode = VectorMode::RC);
}  // namespace ckernel
