#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/eltwise_binary.h"
#include "api/compute/pack.h"
#include "api/compute/tile_move_copy.h"
#include "relay.h"

void kernel_main() {
    const Relay relay;
    compute_kernel_hw_startup(OWN, PASSED, SUM);
    relay.for_each_chunk([&](uint32_t slice, uint32_t, uint32_t, uint32_t count) {
        const bool adding = slice >= relay.fresh;
        cb_wait_front(OWN, per_chunk);
        cb_wait_front(PASSED, adding * per_chunk);
        cb_reserve_back(SUM, per_chunk);
        adding ? add_init(OWN, PASSED) : copy_init(OWN);
        for (uint32_t tile = 0; tile < count; ++tile) {
            tile_regs_acquire();
            adding ? add_tiles(OWN, PASSED, tile, tile, 0) : copy_tile(OWN, tile, 0);
            tile_regs_commit();
            tile_regs_wait();
            pack_tile(0, SUM);
            tile_regs_release();
        }
        cb_pop_front(OWN, per_chunk);
        cb_pop_front(PASSED, adding * per_chunk);
        cb_push_back(SUM, per_chunk);
    });
}
