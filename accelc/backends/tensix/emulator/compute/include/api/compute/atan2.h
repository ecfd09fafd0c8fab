#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(atan2_binary_tile_init);
ACCELC_BINARY(atan2_binary_tile);
}  // namespace ckernel
