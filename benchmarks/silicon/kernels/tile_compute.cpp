// Copies a tile of each input to DST and applies OPERATION to them, a number of times.
#include "api/compute/compute_kernel_api.h"
#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/eltwise_binary_sfpu.h"
#include "api/compute/pack.h"
#include "api/compute/tile_move_copy.h"
#include HEADER

void kernel_main() {
    constexpr uint32_t inputs = get_compile_time_arg_val(0);
    const uint32_t count = get_arg_val<uint32_t>(1), repeats = get_common_arg_val<uint32_t>(0);
    compute_kernel_hw_startup(0, 16);
    copy_init(0);
    for (uint32_t tile = 0; tile < count; ++tile) {
        cb_reserve_back(16, 1);
        tile_regs_acquire();
        for (uint32_t input = 0; input < inputs; ++input) {
            cb_wait_front(input, 1);
            copy_tile(input, 0, input);
            cb_pop_front(input, 1);
        }
        INIT;
        for (uint32_t repeat = 0; repeat < repeats; ++repeat) {
            OPERATION;
        }
        tile_regs_commit();
        tile_regs_wait();
        pack_tile(0, 16);
        tile_regs_release();
        cb_push_back(16, 1);
    }
}
