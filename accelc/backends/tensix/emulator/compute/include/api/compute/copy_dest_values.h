#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(copy_dest_values_init);

template <DataFormat format = DataFormat::Float32>
ALWI void copy_dest_values(uint32_t from, uint32_t to) {
    if constexpr (accelc::is_32_bit_integer(format)) ACCELC_CALL(copy_dest_integers, from, to);
    else ACCELC_CALL(copy_dest_values, from, to);
}
}  // namespace ckernel
