// Chip 0 sends one increment a number of hops, and the chip there waits for it.
#include "fabric.h"

void kernel_main() {
    Worker worker;
    const uint32_t hops = get_common_arg_val<uint32_t>(5), by_device = get_common_arg_val<uint32_t>(6);
    const NocUnicastAtomicIncCommandHeader command{
        get_noc_addr(worker.opposite_x, worker.opposite_y, worker.arrived), 1};
    worker.open();
    if (worker.here == 0 && !worker.backwards) {
        riscv_wait(10000);  // until the barrier's packets have all arrived
        if (by_device) {
            mesh::experimental::fabric_unicast_noc_unicast_atomic_inc(
                &worker.sender, worker.header(), hops, 0, command);
        } else {
            fabric_unicast_noc_unicast_atomic_inc(&worker.sender, worker.header(), command, hops);
        }
    }
    if (worker.here == hops && worker.backwards) {
        noc_semaphore_wait(word(worker.arrived), 1);
    }
    worker.close();
}
