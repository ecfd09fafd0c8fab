// exp(a) + b: the SFPU takes the exponential in DST, and the FPU adds b to it there.
#include "api/compute/eltwise_binary.h"
#include "api/compute/eltwise_unary/exp.h"
#include "api/compute/tile_move_copy.h"

void kernel_main() {
    constexpr uint32_t a = 0, b = 1, out = 16;
    constexpr auto from_dst = EltwiseBinaryReuseDestType::DEST_TO_SRCA;

    compute_kernel_hw_startup(a, b, out);
    exp_tile_init();
    for (uint32_t tile = 0; tile < get_named_compile_time_arg_val("tiles_per_core"); ++tile) {
        cb_wait_front(a, 1);
        cb_wait_front(b, 1);
        tile_regs_acquire();
        copy_init(a);
        copy_tile(a, 0, 0);
        exp_tile(0);
        add_reuse_dest_init<from_dst>(b);
        add_reuse_dest_tiles<from_dst>(b, 0, 0);
        tile_regs_commit();
        cb_pop_front(a, 1);
        cb_pop_front(b, 1);

        cb_reserve_back(out, 1);
        tile_regs_wait();
        pack_tile(0, out);
        tile_regs_release();
        cb_push_back(out, 1);
    }
}
