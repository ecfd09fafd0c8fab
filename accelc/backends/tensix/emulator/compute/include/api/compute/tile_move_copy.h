#pragma once
#include "api/compute/reconfig_data_format.h"

namespace ckernel {
extern "C" void copy_init(uint32_t cb, uint32_t transpose = 0, uint32_t transpose_within_faces = 0);
extern "C" void copy_tile(uint32_t cb, uint32_t index, uint32_t idst);

ALWI void copy_block(uint32_t cb, uint32_t index, uint32_t idst, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) copy_tile(cb, index + i, idst + i);
}

ALWI void copy_tile_init(uint32_t cb) { copy_init(cb); }

ALWI void copy_tile_to_dst_init_short(uint32_t cb, uint32_t transpose = 0, uint32_t transpose_within_faces = 0) {
    copy_init(cb, transpose, transpose_within_faces);
}

ALWI void copy_tile_to_dst_init_short_with_dt(uint32_t old_cb, uint32_t new_cb, uint32_t transpose = 0) {
    reconfig_data_format_srca(old_cb, new_cb);
    copy_init(new_cb, transpose);
}
}  // namespace ckernel
