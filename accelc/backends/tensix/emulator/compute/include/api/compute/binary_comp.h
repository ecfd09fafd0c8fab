#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INTEGER_INIT(eq_int_tile_init, eq_int_tile_init)
ACCELC_INTEGER_BINARY(eq_int_tile, eq_int_tile)
ACCELC_INTEGER_INIT(ne_int_tile_init, ne_int_tile_init)
ACCELC_INTEGER_BINARY(ne_int_tile, ne_int_tile)
ACCELC_INTEGER_INIT(lt_int_tile_init, lt_uint_init)
ACCELC_INTEGER_BINARY(lt_int_tile, lt_uint)
ACCELC_INTEGER_INIT(gt_int_tile_init, gt_uint_init)
ACCELC_INTEGER_BINARY(gt_int_tile, gt_uint)
ACCELC_INTEGER_INIT(le_int_tile_init, le_uint_init)
ACCELC_INTEGER_BINARY(le_int_tile, le_uint)
ACCELC_INTEGER_INIT(ge_int_tile_init, ge_uint_init)
ACCELC_INTEGER_BINARY(ge_int_tile, ge_uint)
}  // namespace ckernel
