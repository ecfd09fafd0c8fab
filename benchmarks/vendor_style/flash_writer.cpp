#include "api/dataflow/dataflow_api.h"
#include "flash.h"

void kernel_main() {
    const InterleavedAddrGen<true> out{get_common_arg_val<uint32_t>(4), 2048};
    each_chunk([&](uint32_t head, uint32_t row, uint32_t) {
        cb_wait_front(OUT, ROWS * WIDTH);
        for (uint32_t place = 0; place < ROWS * WIDTH; ++place) {
            noc_async_write_page((head * TILES + row) * WIDTH + place, out, get_read_ptr(OUT) + place * 2048);
        }
        noc_async_write_barrier();
        cb_pop_front(OUT, ROWS * WIDTH);
    });
}
