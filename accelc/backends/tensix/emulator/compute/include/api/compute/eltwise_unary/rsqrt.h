#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(rsqrt_tile_init);

enum class RsqrtMode { Default, Fast };

template <RsqrtMode = RsqrtMode::Default>
ALWI void rsqrt_tile(uint32_t idst) { ACCELC_CALL(rsqrt_tile, idst); }
}  // namespace ckernel
