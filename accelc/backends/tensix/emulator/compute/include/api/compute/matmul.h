#pragma once
#include "api/compute/common.h"

namespace ckernel {
ALWI void matmul_block_init(
    uint32_t in0, uint32_t in1, uint32_t transpose = 0, uint32_t ct_dim = 1, uint32_t rt_dim = 1, uint32_t kt_dim = 1) {
    ACCELC_CALL(matmul_init, transpose, ct_dim, rt_dim, kt_dim);
}

// It is the init's `transpose` that counts.
ALWI void matmul_block(
    uint32_t in0, uint32_t in1, uint32_t i0, uint32_t i1, uint32_t idst, uint32_t transpose,
    uint32_t ct_dim, uint32_t rt_dim, uint32_t kt_dim) {
    ACCELC_CALL(matmul_block, in0, in1, i0, i1, idst, ct_dim, rt_dim, kt_dim);
}

ALWI void matmul_init(uint32_t in0, uint32_t in1, uint32_t transpose = 0) { matmul_block_init(in0, in1, transpose); }

ALWI void matmul_tiles(uint32_t in0, uint32_t in1, uint32_t i0, uint32_t i1, uint32_t idst) {
    matmul_block(in0, in1, i0, i1, idst, 0, 1, 1, 1);
}

ALWI void mm_uninit(uint32_t in0, uint32_t in1) {}
}  // namespace ckernel
