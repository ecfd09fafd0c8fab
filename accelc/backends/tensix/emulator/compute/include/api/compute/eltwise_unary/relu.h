#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(relu_tile_init);
ACCELC_INIT(relu_min_tile_init);
ACCELC_INIT(relu_max_tile_init);
ACCELC_INIT(leaky_relu_tile_init);
ACCELC_UNARY(relu_tile);
ACCELC_WITH_SCALAR(relu_min_tile);
ACCELC_WITH_SCALAR(relu_max_tile);
ACCELC_WITH_SCALAR(leaky_relu_tile);
}  // namespace ckernel
