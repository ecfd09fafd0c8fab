// Partial sums gather in L1 through the packer, and return to DST for the last step along K.
#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/matmul.h"
#include "api/compute/pack.h"
#include "api/compute/reconfig_data_format.h"
#include "api/compute/tile_move_copy.h"
#include "matmul.h"

void kernel_main() {
    const uint32_t tiles = sub_height * sub_width;
    compute_kernel_hw_startup<SrcOrder::Reverse>(LEFT, RIGHT, PARTIAL);
    matmul_block_init(LEFT, RIGHT, false, sub_width, sub_height, inner);
    for (uint32_t block = 0; block < blocks_down * blocks_across; ++block) {
        for (uint32_t step = 0; step < steps; ++step) {
            const bool last = step + 1 == steps;
            const uint32_t target = last ? OUT : PARTIAL;
            cb_wait_front(LEFT, height * inner);
            cb_wait_front(RIGHT, inner * width);
            if (!step && block) {
                cb_reserve_back(OUT, height * width);  // the partial sums lie over the previous block's output
            }
            pack_reconfig_data_format(target);
            pack_reconfig_l1_acc(step && !last);
            for (uint32_t top = 0; top < height; top += sub_height) {
                for (uint32_t left = 0; left < width; left += sub_width) {
                    tile_regs_acquire();
                    if (last) {
                        reconfig_data_format_srca(RIGHT, PARTIAL);
                        copy_init(PARTIAL);
                        cb_wait_front(PARTIAL, tiles);
                        copy_block(PARTIAL, 0, 0, tiles);
                        cb_pop_front(PARTIAL, tiles);
                        reconfig_data_format_srca(PARTIAL, RIGHT);
                        matmul_block_init(LEFT, RIGHT, false, sub_width, sub_height, inner);
                    }
                    for (uint32_t k = 0; k < inner; ++k) {
                        matmul_block(
                            LEFT, RIGHT, top * inner + k, k * width + left, 0, false, sub_width, sub_height, inner);
                    }
                    tile_regs_commit();
                    cb_reserve_back(target, tiles);
                    tile_regs_wait();
                    pack_block(0, target, tiles);
                    tile_regs_release();
                    cb_push_back(target, tiles);
                }
            }
            if (step + 2 < steps) {
                cb_wait_front(PARTIAL, height * width);
                cb_pop_front(PARTIAL, height * width);
            }
            cb_pop_front(LEFT, height * inner);
            cb_pop_front(RIGHT, inner * width);
        }
    }
}
