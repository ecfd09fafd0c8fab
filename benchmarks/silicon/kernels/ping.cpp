// Two chips pass a packet back and forth. On each, the worker that faces the other chip plays.
#include "fabric.h"

void kernel_main() {
    Worker worker;
    const uint32_t size = get_common_arg_val<uint32_t>(5), count = get_common_arg_val<uint32_t>(6);
    const bool by_device = get_common_arg_val<uint32_t>(7);
    const uint32_t source = get_write_ptr(0), x = worker.opposite_x, y = worker.opposite_y;
    const NocUnicastAtomicIncFusedCommandHeader command{
        get_noc_addr(x, y, get_write_ptr(1)), get_noc_addr(x, y, worker.arrived), 1};
    worker.open();
    for (uint32_t trip = 0; trip < count && worker.here == worker.backwards; ++trip) {
        noc_semaphore_wait_min(word(worker.arrived), trip + worker.here);
        if (by_device) {
            mesh::experimental::fabric_unicast_noc_fused_unicast_with_atomic_inc(
                &worker.sender, worker.header(), 1 - worker.here, 0, source, size, command);
        } else {
            fabric_unicast_noc_fused_unicast_with_atomic_inc(&worker.sender, worker.header(), source, size, command, 1);
        }
        noc_semaphore_wait_min(word(worker.arrived), trip + 1);
    }
    worker.close();
}
