// Brings the row from L1 a block at a time, on the other NoC, and then stores this core's results.
#include "api/dataflow/dataflow_api.h"

constexpr uint32_t ROW = 0, OUT = 2;

void kernel_main() {
    const InterleavedAddrGen<false> row{get_common_arg_val<uint32_t>(0), 2048}, out{get_common_arg_val<uint32_t>(2), 4096};
    for (uint32_t k = 0; k < DEPTH; k += INNER) {
        cb_reserve_back(ROW, INNER);
        for (uint32_t place = 0; place < INNER; ++place) {
            noc_async_read_page(k + place, row, get_write_ptr(ROW) + place * 2048);
        }
        noc_async_read_barrier();
        cb_push_back(ROW, INNER);
    }
    const uint32_t first = get_arg_val<uint32_t>(0) * WIDTH;
    cb_wait_front(OUT, WIDTH);
    for (uint32_t place = 0; place < WIDTH && first + place < COLUMNS; ++place) {
        noc_async_write_page(first + place, out, get_read_ptr(OUT) + place * 4096);
    }
    noc_async_write_barrier();
    cb_pop_front(OUT, WIDTH);
}
