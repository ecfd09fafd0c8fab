// x minus the maximum of each row: tilize, reduce, subtract with a broadcast, and untilize.
#include "api/compute/bcast.h"
#include "api/compute/pack_untilize.h"
#include "api/compute/reduce.h"
#include "api/compute/tilize.h"

void kernel_main() {
    constexpr uint32_t rows = 0, scaler = 1, tiles = 2, maxima = 3, out = 16;
    constexpr uint32_t width = get_named_compile_time_arg_val("width");
    compute_kernel_hw_startup(rows, scaler, tiles);

    tilize_init(rows, width, tiles);
    cb_wait_front(rows, width);
    cb_reserve_back(tiles, width);
    tilize_block(rows, width, tiles);
    cb_push_back(tiles, width);
    cb_pop_front(rows, width);
    tilize_uninit(rows, tiles);

    reduce_init<PoolType::MAX, ReduceDim::REDUCE_ROW>(tiles, scaler, maxima);
    cb_wait_front(tiles, width);
    cb_wait_front(scaler, 1);
    tile_regs_acquire();
    for (uint32_t i = 0; i < width; ++i) reduce_tile<PoolType::MAX, ReduceDim::REDUCE_ROW>(tiles, scaler, i, 0, 0);
    tile_regs_commit();
    cb_reserve_back(maxima, 1);
    tile_regs_wait();
    pack_tile(0, maxima);
    tile_regs_release();
    cb_push_back(maxima, 1);
    cb_pop_front(scaler, 1);
    reduce_uninit();

    sub_bcast_cols_init(tiles, maxima);
    pack_untilize_dest_init<width>(out);
    cb_wait_front(maxima, 1);
    tile_regs_acquire();
    for (uint32_t i = 0; i < width; ++i) sub_tiles_bcast_cols(tiles, maxima, i, 0, i);
    tile_regs_commit();
    cb_reserve_back(out, width);
    tile_regs_wait();
    pack_untilize_dest<width>(out);
    tile_regs_release();
    cb_push_back(out, width);
    cb_pop_front(tiles, width);
    cb_pop_front(maxima, 1);
    pack_untilize_uninit(out);
}
