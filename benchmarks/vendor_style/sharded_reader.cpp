// Streams this core's shard from the bank beside it, in the largest packets, with two blocks in flight.
#include "api/dataflow/dataflow_api.h"

constexpr uint32_t MATRIX = 1, PAGES = INNER * WIDTH, BYTES = PAGES * 2048, STEPS = DEPTH / INNER;

void kernel_main() {
    const uint64_t shard = get_noc_addr_from_bank_id<true>(get_arg_val<uint32_t>(0), get_common_arg_val<uint32_t>(1));
    const uint32_t ring = get_write_ptr(MATRIX);
    for (uint32_t step = 0; step <= STEPS; ++step) {
        if (step < STEPS) {
            cb_reserve_back(MATRIX, step ? 2 * PAGES : PAGES);
            noc_async_read_set_trid(1 + step % 3);
            for (uint32_t at = 0; at < BYTES; at += PACKET) {
                noc_async_read(shard + step * BYTES + at, ring + step % 3 * BYTES + at, BYTES - at < PACKET ? BYTES - at : PACKET);
            }
        }
        if (step > 0) {
            noc_async_read_barrier_with_trid(1 + (step - 1) % 3);
            cb_push_back(MATRIX, PAGES);
        }
    }
}
