// Reads blocks from one DRAM bank, with a number of them in flight under their own tags.
#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    const uint32_t size = get_common_arg_val<uint32_t>(0), per_block = get_common_arg_val<uint32_t>(1);
    const uint32_t blocks = get_common_arg_val<uint32_t>(2), depth = get_common_arg_val<uint32_t>(3);
    const uint64_t source = get_noc_addr_from_bank_id<true>(get_arg_val<uint32_t>(0), get_common_arg_val<uint32_t>(4));
    const uint32_t local = get_write_ptr(0);
    for (uint32_t block = 0, tag = 0; block < blocks; ++block, tag = tag + 1 == depth ? 0 : tag + 1) {
        noc_async_read_barrier_with_trid(tag);
        noc_async_read_set_trid(tag);
        for (uint32_t part = 0; part < per_block; ++part) {
            noc_async_read(source, local, size);
        }
    }
    noc_async_read_barrier();
}
