#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(where_tile_init);

template <DataFormat format>
ALWI void where_tile(uint32_t condition, uint32_t chosen, uint32_t otherwise, uint32_t odst) {
    if (format == DataFormat::Float16_b) ACCELC_CALL(where_bfloat16, condition, chosen, otherwise, odst);
    else if (odst == condition) ACCELC_CALL(where_in_place, condition, chosen, otherwise, odst);
    else ACCELC_CALL(where_tile, condition, chosen, otherwise, odst);
}
}  // namespace ckernel
