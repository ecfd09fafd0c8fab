#pragma once
#include "api/compute/common.h"

namespace ckernel {
template <BroadcastType kind>
ALWI void unary_bcast_init(uint32_t icb) { ACCELC_CALL(unary_bcast_init, uint32_t(kind), icb); }

template <BroadcastType kind>
ALWI void unary_bcast(uint32_t icb, uint32_t index, uint32_t idst) {
    ACCELC_CALL(unary_bcast, uint32_t(kind), icb, index, idst);
}

template <BroadcastType kind>
ALWI void unary_bcast_uninit(uint32_t icb) {}

template <EltwiseBinaryType type, BroadcastType kind>
ALWI void bcast_init(uint32_t icb0, uint32_t icb1) { ACCELC_CALL(binary_tiles_init, uint32_t(type) | uint32_t(kind) << 2, 0); }

template <EltwiseBinaryType type, BroadcastType kind>
ALWI void any_tiles_bcast(uint32_t icb0, uint32_t icb1, uint32_t i0, uint32_t i1, uint32_t idst, uint32_t row = 0) {
    ACCELC_CALL(binary_tiles, uint32_t(type) | uint32_t(kind) << 2, icb0, icb1, i0, i1, idst, row);
}

#define ACCELC_FPU_BROADCAST_OF(name, type, suffix, kind)                                                          \
    ALWI void name##_bcast_##suffix##_init(uint32_t icb0, uint32_t icb1) { bcast_init<type, kind>(icb0, icb1); }   \
    template <typename... Rest>                                                                                    \
    ALWI void name##_tiles_bcast_##suffix(Rest... arguments) { any_tiles_bcast<type, kind>(arguments...); }

#define ACCELC_FPU_BROADCAST(name, type)                                                                           \
    template <BroadcastType kind, typename... Rest>                                                                \
    ALWI void name##_tiles_bcast(Rest... arguments) { any_tiles_bcast<type, kind>(arguments...); }                 \
    ACCELC_FPU_BROADCAST_OF(name, type, rows, BroadcastType::ROW)                                                  \
    ACCELC_FPU_BROADCAST_OF(name, type, cols, BroadcastType::COL)                                                  \
    ACCELC_FPU_BROADCAST_OF(name, type, scalar, BroadcastType::SCALAR)

ACCELC_FPU_BROADCAST(add, EltwiseBinaryType::ELWADD)
ACCELC_FPU_BROADCAST(sub, EltwiseBinaryType::ELWSUB)
ACCELC_FPU_BROADCAST(mul, EltwiseBinaryType::ELWMUL)
}  // namespace ckernel
