#pragma once
#include "api/compute/common.h"

namespace ckernel {
extern "C" void transpose_init(uint32_t cb);
extern "C" void transpose_tile(uint32_t cb, uint32_t index, uint32_t idst);

ALWI void transpose_block(uint32_t cb, uint32_t index, uint32_t idst, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) transpose_tile(cb, index + i, idst + i);
}
}  // namespace ckernel
