#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
template <DataFormat format>
ALWI void mac_tile_init() { ACCELC_CALL(mac_tile_init); }

template <DataFormat format>
ALWI void mac_tile(uint32_t idst0, uint32_t idst1, uint32_t idst2, uint32_t odst) {
    static_assert(format == DataFormat::Float32 || format == DataFormat::Float16_b, "mac_tile takes floats");
    ACCELC_CALL(mac_tile, idst0, idst1, idst2, odst);
}
}  // namespace ckernel
