#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
enum class InputClamping : uint8_t { None, ClampToNegative };

// The approximate form takes its scale from the init.
template <bool approximate = false, uint32_t scale = 0x3F800000, InputClamping clamping = InputClamping::ClampToNegative>
ALWI void exp_tile_init() {
    if constexpr (!approximate) ACCELC_CALL(exp_tile_init);
    else if constexpr (clamping == InputClamping::None) ACCELC_CALL(exp_unclamped_init, scale);
    else ACCELC_CALL(exp_approximate_init, scale);
}

template <
    bool approximate = false, bool scales = false, InputClamping clamping = InputClamping::ClampToNegative,
    int iterations = 8>
ALWI void exp_tile(uint32_t idst, VectorMode faces = VectorMode::RC, uint16_t bfloat16_scale = 0x3F80) {
    static_assert(iterations == 8 || iterations == 32, "exp_tile is emulated for whole faces and whole tiles");
    const uint32_t mode = uint32_t(iterations == 32 && faces == VectorMode::None ? VectorMode::RC : faces);
    if constexpr (approximate && clamping == InputClamping::None) ACCELC_CALL(exp_unclamped, idst, mode);
    else if constexpr (approximate) ACCELC_CALL(exp_approximate, idst, mode);
    else if constexpr (scales) ACCELC_CALL(exp_scaled, idst, uint32_t(bfloat16_scale) << 16, mode);
    else ACCELC_CALL(exp_tile, idst, mode);
}
}  // namespace ckernel
