#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(fmod_int32_tile_init);
ACCELC_BINARY(fmod_int32_tile);
}  // namespace ckernel
