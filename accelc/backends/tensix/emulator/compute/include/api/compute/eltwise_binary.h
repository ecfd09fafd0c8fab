#pragma once
#include "api/compute/common.h"

namespace ckernel {
template <bool full_init, EltwiseBinaryType type>
ALWI void binary_tiles_init(uint32_t icb0, uint32_t icb1, bool acc_to_dest = false) {
    ACCELC_CALL(binary_tiles_init, uint32_t(type), acc_to_dest);
}

#define ACCELC_FPU_BINARY(name, type)                                                                              \
    ALWI void name##_init(uint32_t icb0, uint32_t icb1, bool acc_to_dest = false) {                                \
        binary_tiles_init<true, type>(icb0, icb1, acc_to_dest);                                                    \
    }                                                                                                              \
    ALWI void name##_tiles(uint32_t icb0, uint32_t icb1, uint32_t i0, uint32_t i1, uint32_t idst) {                \
        ACCELC_CALL(binary_tiles, uint32_t(type), icb0, icb1, i0, i1, idst, 0);                                    \
    }                                                                                                              \
    ALWI void name##_block(uint32_t icb0, uint32_t icb1, uint32_t i0, uint32_t i1, uint32_t idst, uint32_t count) { \
        for (uint32_t i = 0; i < count; ++i) name##_tiles(icb0, icb1, i0 + i, i1 + i, idst + i);                   \
    }                                                                                                              \
    template <EltwiseBinaryReuseDestType reuse>                                                                    \
    ALWI void name##_reuse_dest_init(uint32_t icb) {                                                               \
        ACCELC_CALL(binary_tiles_init, uint32_t(type) | uint32_t(reuse) << 4, 0);                                  \
    }                                                                                                              \
    template <EltwiseBinaryReuseDestType reuse>                                                                    \
    ALWI void name##_reuse_dest_tiles(uint32_t icb, uint32_t index, uint32_t idst) {                               \
        ACCELC_CALL(binary_tiles, uint32_t(type) | uint32_t(reuse) << 4, icb, icb, index, index, idst, 0);         \
    }

ACCELC_FPU_BINARY(add, EltwiseBinaryType::ELWADD)
ACCELC_FPU_BINARY(sub, EltwiseBinaryType::ELWSUB)
ACCELC_FPU_BINARY(mul, EltwiseBinaryType::ELWMUL)
}  // namespace ckernel
