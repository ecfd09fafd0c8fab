#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(identity_tile_init);
ACCELC_UNARY(identity_tile);
}  // namespace ckernel
