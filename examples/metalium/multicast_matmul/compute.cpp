// The core's block of the result stays in a 32-bit DST for the whole of K.
#include "api/compute/matmul.h"
#include "shapes.h"

void kernel_main() {
    compute_kernel_hw_startup<SrcOrder::Reverse>(left, right, product);
    matmul_block_init(left, right, false, block, block, depth);

    tile_regs_acquire();
    for (uint32_t step = 0; step < side / depth; ++step) {
        cb_wait_front(left, block * depth);
        cb_wait_front(right, depth * block);
        for (uint32_t k = 0; k < depth; ++k) {
            matmul_block(left, right, k, k * block, 0, false, block, block, depth);
        }
        cb_pop_front(left, block * depth);
        cb_pop_front(right, depth * block);
    }
    tile_regs_commit();

    cb_reserve_back(product, block * block);
    tile_regs_wait();
    pack_block(0, product, block * block);
    tile_regs_release();
    cb_push_back(product, block * block);
}
