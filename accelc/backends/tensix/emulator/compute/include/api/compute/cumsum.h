#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(cumsum_tile_init);
extern "C" void cumsum_tile(uint32_t idst, bool first = true);
}  // namespace ckernel
