#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(sfpu_bcast_col_init);
ACCELC_INIT(sfpu_bcast_row_init);
extern "C" void sfpu_add_bcast_col(uint32_t idst, uint32_t source);
extern "C" void sfpu_sub_bcast_col(uint32_t idst, uint32_t source);
extern "C" void sfpu_mul_bcast_col(uint32_t idst, uint32_t source);
extern "C" void sfpu_add_bcast_row(uint32_t idst, uint32_t source);
extern "C" void sfpu_sub_bcast_row(uint32_t idst, uint32_t source);
extern "C" void sfpu_mul_bcast_row(uint32_t idst, uint32_t source);

ALWI void sfpu_add_bcast_col_init() { sfpu_bcast_col_init(); }
ALWI void sfpu_sub_bcast_col_init() { sfpu_bcast_col_init(); }
ALWI void sfpu_mul_bcast_col_init() { sfpu_bcast_col_init(); }
ALWI void sfpu_add_bcast_row_init() { sfpu_bcast_row_init(); }
ALWI void sfpu_sub_bcast_row_init() { sfpu_bcast_row_init(); }
ALWI void sfpu_mul_bcast_row_init() { sfpu_bcast_row_init(); }
}  // namespace ckernel
