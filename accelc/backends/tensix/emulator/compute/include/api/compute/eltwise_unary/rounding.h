#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(rounding_op_tile_init);
ACCELC_UNARY(ceil_tile);
ACCELC_UNARY(floor_tile);
ACCELC_UNARY(trunc_tile);
ACCELC_UNARY(frac_tile);

ALWI void round_tile(uint32_t idst, int32_t decimals) {
    double power = 1;
    for (int32_t i = 0; i < (decimals < 0 ? -decimals : decimals) && i < 64; ++i) power *= 10;
    float scale = decimals < 0 ? 1 / power : power, inverse = decimals < 0 ? power : 1 / power;
    ACCELC_CALL(round_tile, idst, __builtin_bit_cast(uint32_t, scale), __builtin_bit_cast(uint32_t, inverse));
}
}  // namespace ckernel
