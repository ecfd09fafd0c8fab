#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(addcmul_tile_init);

template <DataFormat format>
ALWI void addcmul_tile(uint32_t idst0, uint32_t idst1, uint32_t idst2, uint32_t odst, uint32_t scale) {
    static_assert(!accelc::is_32_bit_integer(format), "addcmul_tile takes floats");
    ACCELC_CALL(addcmul_tile, idst0, idst1, idst2, odst, scale);
}
}  // namespace ckernel
