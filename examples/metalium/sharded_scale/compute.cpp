// bfp8_b values times bfp4_b scales. One phase takes every bit of both, if the narrower goes through SrcA.
#include "api/compute/eltwise_binary.h"

void kernel_main() {
    constexpr uint32_t values = 0, scales = 1, out = 16, tiles = get_named_compile_time_arg_val("tiles");
    compute_kernel_hw_startup(scales, values, out);
    mul_init(scales, values);

    cb_wait_front(values, tiles);
    cb_wait_front(scales, tiles);
    tile_regs_acquire();
    mul_block(scales, values, 0, 0, 0, tiles);
    tile_regs_commit();

    cb_reserve_back(out, tiles);
    tile_regs_wait();
    pack_block(0, out, tiles);
    tile_regs_release();
    cb_push_back(out, tiles);
}
