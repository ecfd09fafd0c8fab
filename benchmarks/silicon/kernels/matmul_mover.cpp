// Brings one operand's blocks to a row or a column of cores. The right operand's kernel also writes the output.
#include "api/dataflow/dataflow_api.h"
#include "matmul.h"

constexpr uint32_t cb = get_compile_time_arg_val(0), tile_bytes = get_compile_time_arg_val(1);
constexpr uint8_t columns[] = {COLUMNS}, rows[] = {ROWS};
constexpr uint32_t receivers = (cb == LEFT ? sizeof(columns) : sizeof(rows)) - 1;

void kernel_main() {
    const uint32_t x = get_absolute_logical_x(), y = get_absolute_logical_y();
    const InterleavedAddrGen<true> source{get_common_arg_val<uint32_t>(10 + cb), tile_bytes};
    const InterleavedAddrGen<true> output{get_common_arg_val<uint32_t>(12), tile_bytes};
    const uint32_t ready = get_semaphore(2 * cb), valid = get_semaphore(2 * cb + 1), one = get_semaphore(4);
    auto word = [](uint32_t address) { return reinterpret_cast<volatile uint32_t*>(address); };
    auto line = [&](uint32_t address) {
        uint32_t first = noc_index ? receivers : 0, last = receivers - first;
        return cb == LEFT ? get_noc_multicast_addr(columns[first], rows[y], columns[last], rows[y], address)
                          : get_noc_multicast_addr(columns[x], rows[first], columns[x], rows[last], address);
    };
    const uint32_t down = cb == LEFT ? height : inner, across = cb == LEFT ? inner : width, tiles = down * across;
    const bool resident = sharded && cb == LEFT;  // then each core of the row in turn sends its own shard

    for (uint32_t block = 0; block < blocks_down * blocks_across; ++block) {
        const uint32_t top = (y * blocks_down + block / blocks_across) * height;
        const uint32_t left = (x * blocks_across + block % blocks_across) * width;
        for (uint32_t step = 0; step < steps; ++step) {
            const uint32_t sender = resident ? step * sizeof(columns) / steps : 0;
            cb_reserve_back(cb, tiles);
            const uint32_t address = get_write_ptr(cb);
            noc_semaphore_set(word(valid), 0);
            if ((cb == LEFT ? x : y) != sender) {
                noc_semaphore_inc(get_noc_addr(columns[cb == LEFT ? sender : x], rows[cb == LEFT ? y : 0], ready), 1);
                noc_semaphore_wait(word(valid), 1);
            } else if (resident) {
                noc_semaphore_wait(word(ready), receivers);
                noc_semaphore_set(word(ready), 0);
                noc_async_write_multicast_loopback_src(
                    get_write_ptr(3), line(address), tiles * tile_bytes, receivers + 1, true);
                noc_semaphore_set_multicast_loopback_src(one, line(valid), receivers + 1);
                noc_semaphore_wait(word(valid), 1);
                noc_async_writes_flushed();
            } else {
                uint32_t page = cb == LEFT ? top * K + step * inner : step * inner * N + left, target = address;
                for (uint32_t row = 0; row < down; ++row, page += cb == LEFT ? K : N) {
                    for (uint32_t column = 0; column < across; ++column, target += tile_bytes) {
                        noc_async_read_page(page + column, source, target);
                    }
                }
                noc_async_read_barrier();
                noc_semaphore_wait(word(ready), receivers);
                noc_semaphore_set(word(ready), 0);
                noc_async_write_multicast(address, line(address), tiles * tile_bytes, receivers, true);
                noc_semaphore_set_multicast(one, line(valid), receivers);
                noc_async_writes_flushed();
            }
            cb_push_back(cb, tiles);
        }
        for (uint32_t part = 0; cb == RIGHT && !sharded && part < height * width / (sub_height * sub_width); ++part) {
            const uint32_t parts_across = width / sub_width;
            uint32_t page = (top + part / parts_across * sub_height) * N + left + part % parts_across * sub_width;
            cb_wait_front(OUT, sub_height * sub_width);
            uint32_t address = get_read_ptr(OUT);
            for (uint32_t row = 0; row < sub_height; ++row, page += N) {
                for (uint32_t column = 0; column < sub_width; ++column, address += tile_bytes) {
                    noc_async_write_page(page + column, output, address);
                }
            }
            noc_async_write_barrier();
            cb_pop_front(OUT, sub_height * sub_width);
        }
    }
    noc_async_full_barrier();
}
