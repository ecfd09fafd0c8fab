#pragma once
#include "api/compute/common.h"
#include "api/compute/tile_move_copy.h"

namespace ckernel {
template <uint32_t block_width = 8, uint32_t full_width = block_width>
ALWI void pack_untilize_dest_init(uint32_t ocb) {
    static_assert(full_width % block_width == 0, "the full width must be a multiple of the block's");
    ACCELC_CALL(pack_untilize_init, ocb, full_width);
}

template <uint32_t block_width = 8, uint32_t full_width = block_width>
ALWI void pack_untilize_init(uint32_t icb, uint32_t ocb) {
    copy_init(icb);
    pack_untilize_dest_init<block_width, full_width>(ocb);
}

template <uint32_t block_width = 8, uint32_t full_width = block_width>
ALWI void pack_untilize_dest(uint32_t ocb, uint32_t rows = 1, uint32_t block = 0) {
    for (uint32_t row = 0; row < rows; ++row) {
        for (uint32_t i = 0; i < block_width; ++i) {
            ACCELC_CALL(pack_untilize_tile, row * block_width + i, ocb, full_width, row, block * block_width + i);
        }
    }
}

// As on the chip, every one of the `rows` passes takes the same input tiles to the same place.
template <uint32_t block_width = 8, uint32_t full_width = block_width>
ALWI void pack_untilize_block(uint32_t icb, uint32_t rows, uint32_t ocb, uint32_t block = 0) {
    for (uint32_t row = 0; row < rows; ++row) {
        tile_regs_acquire();
        copy_block(icb, 0, 0, block_width);
        tile_regs_commit();
        tile_regs_wait();
        pack_untilize_dest<block_width, full_width>(ocb, 1, block);
        tile_regs_release();
    }
}

extern "C" void pack_untilize_uninit(uint32_t ocb);
}  // namespace ckernel
