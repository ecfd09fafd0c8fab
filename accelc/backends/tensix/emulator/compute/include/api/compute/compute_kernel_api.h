#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(silu_tile_init);
ACCELC_INIT(square_tile_init);
ACCELC_INIT(abs_tile_init);
ACCELC_INIT(sign_tile_init);
ACCELC_INIT(exp2_tile_init);
ACCELC_INIT(unary_max_int32_tile_init);
ACCELC_INIT(unary_max_uint32_tile_init);
ACCELC_INIT(unary_max_tile_init);
ACCELC_INIT(unary_min_int32_tile_init);
ACCELC_INIT(unary_min_uint32_tile_init);
ACCELC_INIT(unary_min_tile_init);
ACCELC_UNARY(silu_tile);
ACCELC_UNARY(square_tile);
ACCELC_UNARY(abs_tile);
ACCELC_UNARY(abs_tile_int32);
ACCELC_UNARY(sign_tile);
ACCELC_UNARY(exp2_tile);
ACCELC_WITH_SCALAR(unary_max_int32_tile);
ACCELC_WITH_SCALAR(unary_max_uint32_tile);
ACCELC_WITH_SCALAR(unary_max_tile);
ACCELC_WITH_SCALAR(unary_min_int32_tile);
ACCELC_WITH_SCALAR(unary_min_uint32_tile);
ACCELC_WITH_SCALAR(unary_min_tile);

template <bool approximate = false>
ALWI void tanh_tile_init() {
    if constexpr (approximate) ACCELC_CALL(tanh_approximate_init);
    else ACCELC_CALL(tanh_tile_init);
}

template <bool approximate = false>
ALWI void tanh_tile(uint32_t idst) {
    if constexpr (approximate) ACCELC_CALL(tanh_approximate, idst);
    else ACCELC_CALL(tanh_tile, idst);
}

template <bool approximate = false>
ALWI void sigmoid_tile_init() {
    if constexpr (approximate) ACCELC_CALL(sigmoid_approximate_init);
    else ACCELC_CALL(sigmoid_tile_init);
}

template <VectorMode faces = VectorMode::RC, bool approximate = false>
ALWI void sigmoid_tile(uint32_t idst) {
    if constexpr (approximate) ACCELC_CALL(sigmoid_approximate, idst, uint32_t(faces));
    else ACCELC_CALL(sigmoid_tile, idst, uint32_t(faces));
}

template <bool approximate = false>
ALWI void log_tile_init() { ACCELC_CALL(log_tile_init); }

template <bool approximate = false>
ALWI void log_tile(uint32_t idst) { ACCELC_CALL(log_tile, idst); }

template <bool approximate = false>
ALWI void expm1_tile_init() { ACCELC_CALL(expm1_tile_init); }

template <bool approximate = false>
ALWI void expm1_tile(uint32_t idst) { ACCELC_CALL(expm1_tile, idst); }

template <bool approximate = false>
ALWI void log_with_base_tile_init() { ACCELC_CALL(log_with_base_tile_init); }

template <bool approximate = false, bool base_is_two = false>
ALWI void log_with_base_tile(uint32_t idst, uint32_t scale) { ACCELC_CALL(log_with_base_tile, idst, scale); }

template <PoolType pool, DataFormat format>
ALWI void sfpu_reduce_init() { ACCELC_CALL(sfpu_reduce_init, uint32_t(pool), uint32_t(format)); }

template <PoolType pool, DataFormat format, ReduceDim dimension = ReduceDim::REDUCE_COL>
ALWI void sfpu_reduce(uint32_t idst, uint32_t ct_dim = 1, uint32_t rt_dim = 1) {
    static_assert(dimension == ReduceDim::REDUCE_COL || (dimension == ReduceDim::REDUCE_ROW && pool != PoolType::AVG));
    static_assert(accelc::is_32_bit_integer(format) || format == DataFormat::Float32 || format == DataFormat::Float16_b);
    ACCELC_CALL(sfpu_reduce, uint32_t(pool), uint32_t(format), uint32_t(dimension), idst, ct_dim, rt_dim);
}
}  // namespace ckernel
