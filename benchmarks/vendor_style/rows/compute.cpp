// Softmax and layer norm in the vendor's manner: the FPU reduces and broadcasts, and every step goes through L1.
#include "api/compute/bcast.h"
#include "api/compute/eltwise_binary.h"
#include "api/compute/eltwise_unary/exp.h"
#include "api/compute/eltwise_unary/recip.h"
#include "api/compute/eltwise_unary/rsqrt.h"
#include "api/compute/pack.h"
#include "api/compute/reconfig_data_format.h"
#include "api/compute/reduce.h"

constexpr uint32_t x = 0, scaler = 1, gain = 2, bias = 3, shifted = 4, column = 5, normal = 6, scaled = 7, out = 16;
constexpr uint32_t block = 4, width = get_compile_time_arg_val(0), is_norm = get_compile_time_arg_val(1);

template <typename Work>
void produce(uint32_t cb, uint32_t tiles, Work work) {
    tile_regs_acquire();
    for (uint32_t slot = 0; slot < tiles; ++slot) {
        work(slot);
    }
    tile_regs_commit();
    cb_reserve_back(cb, tiles);
    tile_regs_wait();
    for (uint32_t slot = 0; slot < tiles; ++slot) {
        pack_tile(slot, cb);
    }
    tile_regs_release();
    cb_push_back(cb, tiles);
}

template <PoolType pool, typename Finish>
void reduce_row(uint32_t cb, uint32_t tiles, Finish finish) {
    reduce_init<pool, ReduceDim::REDUCE_ROW>(cb, scaler, column);
    produce(column, 1, [&](uint32_t) {
        for (uint32_t tile = 0; tile < tiles; ++tile) {
            cb_wait_front(cb, tile + 1);
            reduce_tile<pool, ReduceDim::REDUCE_ROW>(cb, scaler, tile, 0, 0);
        }
        finish();
    });
    reduce_uninit();
    cb_wait_front(column, 1);
}

void subtract_column() {
    sub_bcast_cols_init(x, column);
    exp_tile_init();
    for (uint32_t tile = 0; tile < width; tile += block) {
        produce(shifted, block, [](uint32_t slot) {
            sub_tiles_bcast_cols(x, column, slot, 0, slot);
            if (!is_norm) {
                exp_tile(slot);
            }
        });
        cb_pop_front(x, block);
    }
    cb_pop_front(column, 1);
    cb_wait_front(shifted, width);
}

void multiply_by_column(uint32_t cb) {
    mul_bcast_cols_init(shifted, column);
    produce(cb, block, [](uint32_t slot) { mul_tiles_bcast_cols(shifted, column, slot, 0, slot); });
    cb_pop_front(shifted, block);
}

void softmax() {
    reduce_row<PoolType::MAX>(x, width, [] {});
    subtract_column();
    reduce_row<PoolType::SUM>(shifted, width, [] { recip_tile_init(), recip_tile(0); });
    for (uint32_t tile = 0; tile < width; tile += block) {
        multiply_by_column(out);
    }
    cb_pop_front(column, 1);
}

// The squares add up in DST, where the vendor's kernel stores them: a row of float32 leaves no room for that.
void layer_norm() {
    reduce_row<PoolType::SUM>(x, width, [] {});
    subtract_column();
    mul_init(shifted, shifted);
    produce(normal, block, [](uint32_t slot) {
        for (uint32_t tile = slot; tile < width; tile += block) {
            mul_tiles(shifted, shifted, tile, tile, slot);
        }
    });
    reduce_row<PoolType::SUM>(normal, block, [] { rsqrt_tile_init(), rsqrt_tile(0); });
    cb_pop_front(normal, block);
    for (uint32_t tile = 0; tile < width; tile += block) {
        multiply_by_column(normal);
        cb_wait_front(normal, block);
        cb_wait_front(gain, tile + block);
        reconfig_data_format_srcb(gain);
        mul_bcast_rows_init(normal, gain);
        produce(scaled, block, [&](uint32_t slot) { mul_tiles_bcast_rows(normal, gain, slot, tile + slot, slot); });
        cb_pop_front(normal, block);
        cb_wait_front(scaled, block);
        cb_wait_front(bias, tile + block);
        add_bcast_rows_init(scaled, bias);
        produce(out, block, [&](uint32_t slot) { add_tiles_bcast_rows(scaled, bias, slot, tile + slot, slot); });
        cb_pop_front(scaled, block);
        reconfig_data_format_srcb(column);
    }
    cb_pop_front(column, 1);
}

void kernel_main() {
    compute_kernel_hw_startup(x, scaler, out);
    cb_wait_front(scaler, 1);
    for (uint32_t row = 0; row < get_arg_val<uint32_t>(1); ++row) {
        is_norm ? layer_norm() : softmax();
    }
}
