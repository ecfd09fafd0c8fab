// Issues a batch of equal transfers, and waits for them all. x0 is also the bank, or the first page.
#include "api/dataflow/dataflow_api.h"

enum Mode { READ, WRITE, READ_PAGES, WRITE_PAGES, MULTICAST, LOOPBACK_MULTICAST };

void kernel_main() {
    constexpr uint32_t mode = get_compile_time_arg_val(0);
    const uint32_t size = get_common_arg_val<uint32_t>(0), count = get_common_arg_val<uint32_t>(1);
    const uint32_t array = get_common_arg_val<uint32_t>(2), receivers = get_common_arg_val<uint32_t>(3);
    const bool linked = get_common_arg_val<uint32_t>(4), in_dram = get_common_arg_val<uint32_t>(5);
    const uint32_t x0 = get_arg_val<uint32_t>(0), y0 = get_arg_val<uint32_t>(1);
    const uint32_t x1 = get_arg_val<uint32_t>(2), y1 = get_arg_val<uint32_t>(3);
    const uint32_t local = get_write_ptr(0), remote = get_write_ptr(1);
    const InterleavedAddrGen<true> pages{array, size};
    const uint64_t target = mode >= MULTICAST ? get_noc_multicast_addr(x0, y0, x1, y1, remote)
                            : in_dram         ? get_noc_addr_from_bank_id<true>(x0, array)
                                              : get_noc_addr(x0, y0, remote);
    if (!count) {
        return;
    }
    for (uint32_t index = 0; index < count; ++index) {
        if constexpr (mode == READ) {
            noc_async_read(target, local, size);
        } else if constexpr (mode == WRITE) {
            noc_async_write(local, target, size);
        } else if constexpr (mode == READ_PAGES) {
            noc_async_read_page(x0 + index, pages, local);
        } else if constexpr (mode == WRITE_PAGES) {
            noc_async_write_page(x0 + index, pages, local);
        } else if constexpr (mode == MULTICAST) {
            noc_async_write_multicast(local, target, size, receivers, linked && index + 1 < count);
        } else {
            noc_async_write_multicast_loopback_src(local, target, size, receivers, linked && index + 1 < count);
        }
    }
    mode == READ || mode == READ_PAGES ? noc_async_read_barrier() : noc_async_write_barrier();
}
