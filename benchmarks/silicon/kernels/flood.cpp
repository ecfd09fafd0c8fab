// Every chip sends packets to the chips ahead of it, up to a distance: one at a time, or all at once.
#include "fabric.h"

void kernel_main() {
    Worker worker;
    const uint32_t size = get_common_arg_val<uint32_t>(5), count = get_common_arg_val<uint32_t>(6);
    const uint32_t distance = get_common_arg_val<uint32_t>(7), multicast = get_common_arg_val<uint32_t>(8);
    const bool one_way = get_common_arg_val<uint32_t>(9);
    const uint32_t reach = worker.ahead < distance ? worker.ahead : distance, source = get_write_ptr(0);
    const uint64_t target = get_noc_addr(get_write_ptr(1));
    worker.open();
    if (!(one_way && worker.backwards)) {
        for (uint32_t packet = 0; packet < count && reach; ++packet) {
            for (uint32_t hops = 1; hops <= (multicast ? 1 : reach); ++hops) {
                fabric_multicast_noc_unicast_write(
                    &worker.sender, worker.header(), source, size, {target}, hops, multicast ? reach : 1);
            }
        }
        if (reach) {
            fabric_multicast_noc_unicast_atomic_inc(
                &worker.sender, worker.header(), {get_noc_addr(worker.arrived), 1}, 1, reach);
        }
        noc_semaphore_wait_min(word(worker.arrived), worker.behind < distance ? worker.behind : distance);
    }
    worker.close();
}
