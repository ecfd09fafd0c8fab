#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(remainder_int32_tile_init);
ACCELC_INIT(remainder_uint32_tile_init);
ACCELC_BINARY(remainder_int32_tile);
ACCELC_BINARY(remainder_uint32_tile);
}  // namespace ckernel
