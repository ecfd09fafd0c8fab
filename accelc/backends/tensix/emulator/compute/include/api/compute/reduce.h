#pragma once
#include "api/compute/common.h"

namespace ckernel {
template <PoolType pool, ReduceDim dimension>
ALWI void reduce_init(uint32_t icb, uint32_t scaler_cb, uint32_t ocb) {
    ACCELC_CALL(reduce_init, uint32_t(pool), uint32_t(dimension));
}

template <PoolType pool, ReduceDim dimension>
ALWI void reduce_tile(uint32_t icb, uint32_t scaler_cb, uint32_t index, uint32_t scaler_index, uint32_t idst) {
    ACCELC_CALL(reduce_tile, uint32_t(pool), uint32_t(dimension), icb, scaler_cb, index, scaler_index, idst);
}

template <PoolType pool, ReduceDim dimension>
ALWI void reduce_block(uint32_t icb, uint32_t scaler_cb, uint32_t index, uint32_t scaler_index, uint32_t idst, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) reduce_tile<pool, dimension>(icb, scaler_cb, index + i, scaler_index, idst + i);
}

extern "C" void reduce_uninit(uint32_t icb = 0);
}  // namespace ckernel
