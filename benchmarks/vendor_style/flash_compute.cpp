// Each step of the online softmax is a pass over a whole chunk in L1. Maxima, totals and sums take turns in two buffers.
#include "api/compute/bcast.h"
#include "api/compute/binary_max_min.h"
#include "api/compute/common.h"
#include "api/compute/eltwise_binary.h"
#include "api/compute/eltwise_unary/exp.h"
#include "api/compute/eltwise_unary/recip.h"
#include "api/compute/matmul.h"
#include "api/compute/reduce.h"
#include "api/compute/tile_move_copy.h"
#include "flash.h"

constexpr uint32_t SLOTS = 8;

// Fills DST, and then empties it.
template <typename Math, typename Pack>
inline void in_dst(Math math, Pack pack) {
    tile_regs_acquire();
    math();
    tile_regs_commit();
    tile_regs_wait();
    pack();
    tile_regs_release();
}

inline void publish(uint32_t cb, uint32_t pages) {
    cb_push_back(cb, pages);
    cb_wait_front(cb, pages);
}

// Packs the product into `out`, which it reserves and does not push.
template <uint32_t depth, uint32_t width>
void multiply(uint32_t left, uint32_t right, uint32_t out, bool transposed) {
    constexpr uint32_t columns = width < 4 ? width : 4, rows = ROWS < SLOTS / columns ? ROWS : SLOTS / columns;
    cb_reserve_back(out, ROWS * width);
    matmul_block_init(left, right, transposed, columns, rows, depth);
    for (uint32_t i = 0; i < ROWS; i += rows) {
        for (uint32_t j = 0; j < width; j += columns) {
            in_dst(
                [&] {
                    for (uint32_t k = 0; k < depth; ++k) {
                        matmul_block(left, right, i * depth + k, k * width + j, 0, transposed, columns, rows, depth);
                    }
                },
                [&] {
                    for (uint32_t slot = 0; slot < rows * columns; ++slot) {
                        pack_tile<true>(slot, out, (i + slot / columns) * width + j + slot % columns);
                    }
                });
        }
    }
}

// The packer adds the mask to the tiles that it touches.
void mask(uint32_t row, uint32_t column) {
    copy_init(CONSTANTS);
    pack_reconfig_l1_acc(1);
    in_dst([] { copy_block(CONSTANTS, DIAGONAL, 0, 2); },
           [&] {
               for (uint32_t i = 0; i < ROWS; ++i) {
                   for (uint32_t j = row + i > column ? row + i - column : 0; j < BLOCK; ++j) {
                       pack_tile<true>(column + j > row + i, SCORES, i * BLOCK + j);
                   }
               }
           });
    pack_reconfig_l1_acc(0);
}

void raise_maxima(uint32_t old, uint32_t raised, bool opens) {
    constexpr uint32_t rows = ROWS < SLOTS / 2 ? ROWS : SLOTS / 2;
    cb_reserve_back(raised, ROWS);
    for (uint32_t i = 0; i < ROWS; i += rows) {
        in_dst(
            [&] {
                reduce_init<PoolType::MAX, ReduceDim::REDUCE_ROW>(SCORES, CONSTANTS, raised);
                for (uint32_t index = 0; index < rows * BLOCK; ++index) {
                    reduce_tile<PoolType::MAX, ReduceDim::REDUCE_ROW>(SCORES, CONSTANTS, i * BLOCK + index, ONES, index / BLOCK);
                }
                reduce_uninit();
                if (!opens) {
                    copy_init(old);
                    copy_block(old, i, rows, rows);
                    binary_max_tile_init();
                    for (uint32_t slot = 0; slot < rows; ++slot) {
                        binary_max_tile(slot, slot + rows, slot, VectorMode::C);
                    }
                }
            },
            [&] { pack_block(0, raised, rows); });
    }
    publish(raised, ROWS);
}

// The scale is part of the exponential. The packer also adds up each row's tiles of weights.
void weigh(uint32_t maxima, uint32_t totals) {
    constexpr uint32_t count = BLOCK < SLOTS ? BLOCK : SLOTS;
    cb_reserve_back(WEIGHTS, ROWS * BLOCK);
    cb_reserve_back(totals, ROWS);
    sub_bcast_cols_init(SCORES, maxima);
    exp_tile_init<true, SCALE>();
    for (uint32_t first = 0; first < ROWS * BLOCK; first += count) {
        in_dst(
            [&] {
                for (uint32_t slot = 0; slot < count; ++slot) {
                    sub_tiles_bcast_cols(SCORES, maxima, first + slot, first / BLOCK, slot);
                    exp_tile<true>(slot);
                }
            },
            [&] {
                pack_block(0, WEIGHTS, count);
                for (uint32_t slot = 0; slot < count; ++slot) {
                    if (slot < 2) {
                        pack_reconfig_l1_acc((first + slot) % BLOCK > 0);
                    }
                    pack_tile<true>(slot, totals, first / BLOCK);
                }
                pack_reconfig_l1_acc(0);
            });
    }
    publish(WEIGHTS, ROWS * BLOCK);
    cb_pop_front(SCORES, ROWS * BLOCK);
}

template <typename Math>
void make_decay(Math row) {
    cb_reserve_back(DECAY, ROWS);
    for (uint32_t i = 0; i < ROWS; ++i) {
        in_dst([&] { row(i); }, [] { pack_tile(0, DECAY); });
    }
    publish(DECAY, ROWS);
}

// Multiplies each row of `source` by its decay, into pages of `target` that are reserved.
template <uint32_t width>
void decay(uint32_t source, uint32_t target, bool adds) {
    constexpr uint32_t count = ROWS * width < SLOTS ? ROWS * width : SLOTS;
    mul_bcast_cols_init(source, DECAY);
    pack_reconfig_l1_acc(adds);
    for (uint32_t first = 0; first < ROWS * width; first += count) {
        in_dst(
            [&] {
                for (uint32_t slot = 0; slot < count; ++slot) {
                    mul_tiles_bcast_cols(source, DECAY, first + slot, (first + slot) / width, slot);
                }
            },
            [&] {
                for (uint32_t slot = 0; slot < count; ++slot) {
                    pack_tile<true>(slot, target, first + slot);
                }
            });
    }
    pack_reconfig_l1_acc(0);
    cb_pop_front(source, ROWS * width);
}

void kernel_main() {
    compute_kernel_hw_startup<SrcOrder::Reverse>(QUERIES, KEYS, SCORES);
    cb_wait_front(CONSTANTS, 3);
    each_chunk([](uint32_t, uint32_t row, uint32_t blocks) {
        cb_wait_front(QUERIES, ROWS * WIDTH);
        uint32_t now = 0, old = 1;
        for (uint32_t block = 0; block < blocks; ++block, now ^= 1, old ^= 1) {
            cb_wait_front(KEYS, BLOCK * WIDTH);
            multiply<WIDTH, BLOCK>(QUERIES, KEYS, SCORES, true);
            cb_pop_front(KEYS, BLOCK * WIDTH);
            if ((block + 1) * BLOCK > row) {
                mask(row, block * BLOCK);
            }
            publish(SCORES, ROWS * BLOCK);
            raise_maxima(MAXIMA + old, MAXIMA + now, block == 0);
            weigh(MAXIMA + now, TOTALS + now);
            cb_wait_front(VALUES, BLOCK * WIDTH);
            multiply<BLOCK, WIDTH>(WEIGHTS, VALUES, SUMS + now, false);
            cb_pop_front(VALUES, BLOCK * WIDTH);
            cb_pop_front(WEIGHTS, ROWS * BLOCK);
            if (block > 0) {
                sub_init(MAXIMA + old, MAXIMA + now);
                exp_tile_init<false>();
                make_decay([&](uint32_t i) {
                    sub_tiles(MAXIMA + old, MAXIMA + now, i, i, 0);
                    exp_tile<false, true>(0, VectorMode::C, SCALE >> 16);
                });
                decay<1>(TOTALS + old, TOTALS + now, true);
                decay<WIDTH>(SUMS + old, SUMS + now, true);
                cb_pop_front(DECAY, ROWS);
                cb_pop_front(MAXIMA + old, ROWS);
            }
            publish(TOTALS + now, ROWS);
            publish(SUMS + now, ROWS * WIDTH);
        }
        matmul_init(TOTALS + old, CONSTANTS);
        recip_tile_init();
        make_decay([&](uint32_t i) {
            matmul_tiles(TOTALS + old, CONSTANTS, i, ONES, 0);
            recip_tile(0, VectorMode::C);
        });
        cb_reserve_back(OUT, ROWS * WIDTH);
        decay<WIDTH>(SUMS + old, OUT, false);
        cb_push_back(OUT, ROWS * WIDTH);
        cb_pop_front(DECAY, ROWS);
        cb_pop_front(TOTALS + old, ROWS);
        cb_pop_front(MAXIMA + old, ROWS);
        cb_pop_front(QUERIES, ROWS * WIDTH);
    });
    cb_pop_front(CONSTANTS, 3);
}
