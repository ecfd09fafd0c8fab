// Four tiles of results at a time sum a block in DST, and the packer adds the blocks up in L1.
#include "api/compute/common.h"
#include "api/compute/matmul.h"

constexpr uint32_t ROW = 0, MATRIX = 1, OUT = 2;

void kernel_main() {
    compute_kernel_hw_startup<SrcOrder::Reverse>(ROW, MATRIX, OUT);
    cb_reserve_back(OUT, WIDTH);
    for (uint32_t step = 0; step < DEPTH / INNER; ++step) {
        cb_wait_front(ROW, INNER);
        cb_wait_front(MATRIX, INNER * WIDTH);
        pack_reconfig_l1_acc(step > 0);
        for (uint32_t j = 0; j < WIDTH; j += 4) {
            const uint32_t count = WIDTH - j < 4 ? WIDTH - j : 4;
            matmul_block_init(ROW, MATRIX, false, count, 1, INNER);
            tile_regs_acquire();
            for (uint32_t k = 0; k < INNER; ++k) {
                matmul_block(ROW, MATRIX, k, k * WIDTH + j, 0, false, count, 1, INNER);
            }
            tile_regs_commit();
            tile_regs_wait();
            for (uint32_t slot = 0; slot < count; ++slot) {
                pack_tile<true>(slot, OUT, j + slot);
            }
            tile_regs_release();
        }
        cb_pop_front(ROW, INNER);
        cb_pop_front(MATRIX, INNER * WIDTH);
    }
    pack_reconfig_l1_acc(0);
    cb_push_back(OUT, WIDTH);
}
