// Launches of SFPI functions over DST.
#pragma once
#include "api/compute/common_globals.h"
#include "sfpi.h"

ACCELC_INLINE void _llk_math_eltwise_sfpu_start_(uint32_t dst_index) { ACCELC_CALL(sfpi_start, dst_index); }
ACCELC_INLINE void _llk_math_eltwise_sfpu_done_() { ACCELC_CALL(sfpi_done); }
ACCELC_INLINE void _llk_math_eltwise_sfpu_inc_dst_face_addr_() { sfpi::op_::next_face(); }

template <class Function, class... Arguments>
ACCELC_INLINE void _llk_math_eltwise_unary_sfpu_params_(
    Function&& function, uint32_t dst_index, VectorMode mode = VectorMode::RC, Arguments&&... arguments) {
    _llk_math_eltwise_sfpu_start_(dst_index);
    const int faces = mode == VectorMode::RC ? 4 : mode == VectorMode::None ? 1 : 2;
#pragma nounroll
    for (int face = 0; face < faces; ++face) {
        [[clang::always_inline]] function(arguments...);
        if (mode != VectorMode::None) _llk_math_eltwise_sfpu_inc_dst_face_addr_();
        if (mode == VectorMode::C) _llk_math_eltwise_sfpu_inc_dst_face_addr_();
    }
    if (mode == VectorMode::R) {
        _llk_math_eltwise_sfpu_inc_dst_face_addr_();
        _llk_math_eltwise_sfpu_inc_dst_face_addr_();
    }
    _llk_math_eltwise_sfpu_done_();
}

template <class Function, class... Arguments>
ACCELC_INLINE void _llk_math_eltwise_binary_sfpu_params_(
    Function&& function, uint32_t in0, uint32_t in1, uint32_t out, VectorMode mode = VectorMode::RC, Arguments&&... arguments) {
    _llk_math_eltwise_unary_sfpu_params_(function, 0, mode, in0, in1, out, arguments...);
}

#define _SFPU_EXPAND(...) __VA_ARGS__
#define SFPU_UNARY_INIT(kind) ckernel::llk_math_sfpu_init_once()
#define SFPU_UNARY_INIT_FN(kind, function, templates) (ckernel::llk_math_sfpu_init_once(), function<_SFPU_EXPAND templates>())
#define SFPU_UNARY_CALL(sync, wide, function, templates, ...) \
    _llk_math_eltwise_unary_sfpu_params_(::ckernel::sfpu::function<_SFPU_EXPAND templates>, __VA_ARGS__)
#define SFPU_UNARY_CALL_NO_TEMPLATE_ARGS(sync, wide, function, ...) \
    _llk_math_eltwise_unary_sfpu_params_(::ckernel::sfpu::function, __VA_ARGS__)

namespace ckernel {
void llk_math_sfpu_init_once() __asm__("SFPU_UNARY_INIT");
}  // namespace ckernel
