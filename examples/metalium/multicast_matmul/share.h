// One core of a line reads each step's operand from DRAM and multicasts it to the others.
#pragma once
#include "api/dataflow/dataflow_api.h"
#include "shapes.h"

// Common argument 0 is the operand's address. From 2 on come the NoC coordinates of the cores on the grid's diagonal.
inline uint32_t noc_column(uint32_t x) { return get_common_arg_val<uint32_t>(2 + 2 * x); }
inline uint32_t noc_row(uint32_t y) { return get_common_arg_val<uint32_t>(3 + 2 * y); }

// Fills `cb` with blocks of height x width tiles, which start at page `first` and then `advance` pages further each.
template <bool along_row, uint32_t height, uint32_t width>
void share(uint32_t cb, uint32_t first, uint32_t advance) {
    const uint32_t x = get_absolute_logical_x(), y = get_absolute_logical_y();
    const auto operand = TensorAccessor(TensorAccessorArgs<0>(), get_common_arg_val<uint32_t>(0));
    const uint32_t ready = get_semaphore(along_row ? 0 : 2), arrived = get_semaphore(along_row ? 1 : 3);
    const auto ready_count = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(ready);
    const auto arrived_flag = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(arrived);
    // Rows are served on NoC0 and columns on NoC1, where a rectangle's corners are given in reverse.
    const auto receivers = [&](uint32_t address) {
        return along_row ? get_noc_multicast_addr(noc_column(1), noc_row(y), noc_column(grid - 1), noc_row(y), address)
                         : get_noc_multicast_addr(noc_column(x), noc_row(grid - 1), noc_column(x), noc_row(1), address);
    };
    const bool sends = along_row ? x == 0 : y == 0;
    noc_semaphore_set(arrived_flag, sends);

    for (uint32_t step = 0; step < side / depth; ++step) {
        cb_reserve_back(cb, height * width);
        if (sends) {
            const uint32_t start = get_write_ptr(cb), size = get_tile_size(cb);
            for (uint32_t i = 0; i < height * width; ++i) {
                noc_async_read_page(first + step * advance + i / width * side + i % width, operand, start + i * size);
            }
            noc_async_read_barrier();
            noc_semaphore_wait(ready_count, grid - 1);
            noc_semaphore_set(ready_count, 0);
            // The flag follows the data on the same route, so it cannot overtake it.
            noc_async_write_multicast(start, receivers(start), height * width * size, grid - 1);
            noc_semaphore_set_multicast(arrived, receivers(arrived), grid - 1);
            noc_async_writes_flushed();
        } else {
            noc_semaphore_inc(get_noc_addr(noc_column(along_row ? 0 : x), noc_row(along_row ? y : 0), ready), 1);
            noc_semaphore_wait(arrived_flag, 1);
            noc_semaphore_set(arrived_flag, 0);
        }
        cb_push_back(cb, height * width);
    }
    noc_async_full_barrier();
}
