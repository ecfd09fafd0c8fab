#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(div_binary_tile_init);
ACCELC_INIT(mul_binary_tile_init);
ACCELC_INIT(add_binary_tile_init);
ACCELC_INIT(sub_binary_tile_init);
ACCELC_INIT(rsub_binary_tile_init);
ACCELC_INIT(power_binary_tile_init);
ACCELC_INIT(eq_binary_tile_init);
ACCELC_INIT(ne_binary_tile_init);
ACCELC_INIT(lt_binary_tile_init);
ACCELC_INIT(gt_binary_tile_init);
ACCELC_INIT(le_binary_tile_init);
ACCELC_INIT(ge_binary_tile_init);
ACCELC_BINARY(div_binary_tile);
ACCELC_BINARY(mul_binary_tile);
ACCELC_BINARY(power_binary_tile);
ACCELC_BINARY(eq_binary_tile);
ACCELC_BINARY(ne_binary_tile);
ACCELC_BINARY(lt_binary_tile);
ACCELC_BINARY(gt_binary_tile);
ACCELC_BINARY(le_binary_tile);
ACCELC_BINARY(ge_binary_tile);

template <DstRoundingMode rounding = DstRoundingMode::Default>
ALWI void add_binary_tile(uint32_t idst0, uint32_t idst1, uint32_t odst) {
    if constexpr (rounding == DstRoundingMode::Default) ACCELC_CALL(add_binary_tile, idst0, idst1, odst);
    else ACCELC_CALL(add_binary_to_even, idst0, idst1, odst);
}

template <DstRoundingMode rounding = DstRoundingMode::Default>
ALWI void sub_binary_tile(uint32_t idst0, uint32_t idst1, uint32_t odst) {
    if constexpr (rounding == DstRoundingMode::Default) ACCELC_CALL(sub_binary_tile, idst0, idst1, odst);
    else ACCELC_CALL(sub_binary_to_even, idst0, idst1, odst);
}

template <DstRoundingMode rounding = DstRoundingMode::Default>
ALWI void rsub_binary_tile(uint32_t idst0, uint32_t idst1, uint32_t odst) {
    if constexpr (rounding == DstRoundingMode::Default) ACCELC_CALL(rsub_binary_tile, idst0, idst1, odst);
    else ACCELC_CALL(rsub_binary_to_even, idst0, idst1, odst);
}
}  // namespace ckernel
