#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(cbrt_tile_init);
ACCELC_UNARY(cbrt_tile);
}  // namespace ckernel
