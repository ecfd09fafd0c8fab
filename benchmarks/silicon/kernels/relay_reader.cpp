#include "api/dataflow/dataflow_api.h"
#include "relay.h"

void kernel_main() {
    const Relay relay;
    const InterleavedAddrGen<true> own{get_common_arg_val<uint32_t>(7), PAGE},
        passed{get_common_arg_val<uint32_t>(8), PAGE};
    auto* arrived = reinterpret_cast<volatile uint32_t*>(get_common_arg_val<uint32_t>(4));
    relay.for_each_chunk([&](uint32_t slice, uint32_t chunk, uint32_t page, uint32_t count) {
        auto fetch = [&](uint32_t cb, const auto& array, uint32_t first) {
            cb_reserve_back(cb, per_chunk);
            for (uint32_t index = 0, address = get_write_ptr(cb); index < count; ++index) {
                noc_async_read_page(first + index, array, address + index * PAGE);
            }
        };
        const bool relayed = slice >= relay.fresh;
        if (!relayed || relay.reducing) {
            fetch(OWN, own, page);
        }
        if (relayed) {
            noc_semaphore_wait_min(arrived, (slice - relay.fresh) * relay.chunks + chunk + 1);
            fetch(relay.reducing ? PASSED : OWN, passed, page - relay.fresh * relay.pages);
        }
        noc_async_read_barrier();
        cb_push_back(OWN, per_chunk);
        if (relayed && relay.reducing) {
            cb_push_back(PASSED, per_chunk);
        }
    });
}
