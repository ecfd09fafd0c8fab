// The buffers lie over this core's shards, so nothing moves: the tiles only have to be announced.
#include "api/dataflow/dataflow_api.h"
#include "api/debug/dprint.h"

void kernel_main() {
    constexpr uint32_t tiles = get_named_compile_time_arg_val("tiles");
    for (uint32_t cb = 0; cb < 2; ++cb) {
        cb_reserve_back(cb, tiles);
        cb_push_back(cb, tiles);
    }
    if (get_absolute_logical_x() == 0 && get_absolute_logical_y() == 0) {
        DPRINT("a bfp8_b tile has {} bytes, and a bfp4_b tile {}\n", get_tile_size(0), get_tile_size(1));
    }
}
