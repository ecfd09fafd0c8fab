// An all-gather or a reduce-scatter that passes slices from chip to chip through DRAM. The additions of a
// reduce-scatter overlap with its transfers, so only their operands are moved here.
#include "fabric.h"

constexpr uint32_t PAGE = 2048, PACKETS_PER_SIGNAL = 4, per_packet = get_compile_time_arg_val(0);

void kernel_main() {
    Worker worker;
    const uint32_t pages = get_common_arg_val<uint32_t>(5);
    const bool reducing = get_common_arg_val<uint32_t>(6);
    const InterleavedAddrGen<true> own{get_common_arg_val<uint32_t>(7), PAGE}, passed{get_common_arg_val<uint32_t>(8), PAGE};
    const uint32_t first = (2 * get_absolute_logical_y() + worker.backwards) * worker.chips * pages;
    auto slices = [&](uint32_t ahead, uint32_t behind) {
        return !ahead ? 0 : worker.ring ? worker.chips - 1 : reducing ? ahead : behind + 1;
    };
    const uint32_t outgoing = slices(worker.ahead, worker.behind);
    const uint32_t incoming = worker.behind ? slices(worker.ahead + 1, worker.behind - 1) : 0;
    const uint32_t per_chunk = per_packet * PACKETS_PER_SIGNAL, chunks = (pages + per_chunk - 1) / per_chunk;
    // A chip that starts a slice needs nothing for it. In a reduce-scatter, the last slice to arrive stays here.
    const uint32_t fresh = reducing && !worker.ring ? (worker.behind ? 0 : outgoing) : 1;
    const uint32_t steps = reducing && incoming ? incoming + fresh : outgoing;
#ifdef COMPILE_FOR_BRISC
    worker.open();
#endif
    for (uint32_t slice = 0; slice < steps; ++slice) {
        for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
            const uint32_t page = chunk * per_chunk, count = pages - page < per_chunk ? pages - page : per_chunk;
#ifdef COMPILE_FOR_NCRISC
            cb_reserve_back(0, 1);
            const uint32_t address = get_write_ptr(0);
            for (uint32_t index = 0; index < count && (slice < fresh || reducing); ++index) {
                noc_async_read_page(first + slice * pages + page + index, own, address + (per_chunk + index) * PAGE);
            }
            if (slice >= fresh) {
                noc_semaphore_wait_min(word(worker.arrived), (slice - fresh) * chunks + chunk + 1);
                for (uint32_t index = 0; index < count; ++index) {
                    noc_async_read_page(first + (slice - fresh) * pages + page + index, passed, address + index * PAGE);
                }
            }
            noc_async_read_barrier();
            cb_push_back(0, 1);
#else
            cb_wait_front(0, 1);
            const uint32_t address = get_read_ptr(0);
            if (slice < outgoing) {
                for (uint32_t done = 0; done < count; done += per_packet) {
                    const uint8_t taken = count - done < per_packet ? count - done : per_packet;
                    const uint16_t sizes[3] = {PAGE, PAGE, PAGE};
                    uint64_t targets[4];
#pragma unroll
                    for (uint32_t index = 0; index < per_packet; ++index) {
                        targets[index] = passed.get_noc_addr(first + slice * pages + page + done + index);
                    }
                    fabric_unicast_noc_scatter_write(
                        &worker.sender, worker.header(), address + done * PAGE, taken * PAGE, {targets, sizes, taken}, 1);
                }
                fabric_unicast_noc_unicast_atomic_inc(&worker.sender, worker.header(), {get_noc_addr(worker.arrived), 1}, 1);
            } else {
                for (uint32_t index = 0; index < count; ++index) {
                    noc_async_write_page(first + (worker.chips - 1) * pages + page + index, passed, address + index * PAGE);
                }
            }
            noc_async_writes_flushed();
            cb_pop_front(0, 1);
#endif
        }
    }
#ifdef COMPILE_FOR_BRISC
    noc_semaphore_wait_min(word(worker.arrived), incoming * chunks);
    worker.close();
    noc_async_write_barrier();
#endif
}
