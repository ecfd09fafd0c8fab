#pragma once
#include "api/compute/common.h"

namespace ckernel {
template <bool is_32bit = false>
ALWI void transpose_dest_init(uint32_t = 0) { ACCELC_CALL(transpose_dest_init, is_32bit); }

template <bool is_32bit = false>
ALWI void transpose_dest(uint32_t idst) { ACCELC_CALL(transpose_dest, is_32bit, idst); }
}  // namespace ckernel
