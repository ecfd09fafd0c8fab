// In a data-movement kernel, only the little that the vendor's own ones take from here.
#pragma once
#ifdef COMPILE_FOR_TRISC
#include "llk_math_eltwise_unary_sfpu_macros.h"
#else
#include "accelc/common.h"

namespace ckernel {
enum class PoolType : uint8_t { SUM, AVG, MAX, MIN };
enum class ReduceDim : uint8_t { REDUCE_ROW, REDUCE_COL, REDUCE_SCALAR };
constexpr uint32_t FACE_R_DIM = 16, FACE_C_DIM = 16, TILE_R_DIM = 32, TILE_C_DIM = 32;

template <typename T>
FORCE_INLINE T load_blocking(const volatile T* pointer) { return *pointer; }
}  // namespace ckernel
#endif
