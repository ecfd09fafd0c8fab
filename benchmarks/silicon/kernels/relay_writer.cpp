#include "fabric.h"
#include "relay.h"

void kernel_main() {
    const Relay relay;
    Worker worker;
    const InterleavedAddrGen<true> passed{get_common_arg_val<uint32_t>(8), PAGE};
    const uint32_t cb = relay.reducing ? SUM : OWN;
    worker.open();
    relay.for_each_chunk([&](uint32_t slice, uint32_t, uint32_t page, uint32_t count) {
        cb_wait_front(cb, per_chunk);
        const uint32_t address = get_read_ptr(cb);
        if (slice < relay.outgoing) {
            for (uint32_t done = 0; done < count; done += per_packet) {
                const uint8_t taken = count - done < per_packet ? count - done : per_packet;
                const uint16_t sizes[3] = {PAGE, PAGE, PAGE};
                uint64_t targets[4];
#pragma unroll
                for (uint32_t index = 0; index < per_packet; ++index) {
                    targets[index] = passed.get_noc_addr(page + done + index);
                }
                fabric_unicast_noc_scatter_write(
                    &worker.sender, worker.header(), address + done * PAGE, taken * PAGE, {targets, sizes, taken}, 1);
            }
            fabric_unicast_noc_unicast_atomic_inc(
                &worker.sender, worker.header(), {get_noc_addr(worker.arrived), 1}, 1);
        }
        // This chip's own part of the result: the finished sum, or a copy of its input.
        if (relay.reducing ? slice >= relay.outgoing : !slice && (relay.ring || !relay.backwards || !relay.behind)) {
            for (uint32_t index = 0; index < count; ++index) {
                noc_async_write_page(
                    page + (relay.chips - 1 - slice) * relay.pages + index, passed, address + index * PAGE);
            }
        }
        noc_async_writes_flushed();
        cb_pop_front(cb, per_chunk);
    });
    noc_semaphore_wait_min(word(worker.arrived), relay.incoming * relay.chunks);
    worker.close();
    noc_async_write_barrier();
}
