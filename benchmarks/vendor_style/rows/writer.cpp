#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    constexpr uint32_t out = 16, block = 4, width = get_compile_time_arg_val(0);
    const auto array = TensorAccessor(TensorAccessorArgs<1>(), get_common_arg_val<uint32_t>(0));
    const uint32_t first = get_arg_val<uint32_t>(0), rows = get_arg_val<uint32_t>(1);
    for (uint32_t tile = first * width; tile < (first + rows) * width; tile += block) {
        cb_wait_front(out, block);
        for (uint32_t i = 0; i < block; ++i) {
            noc_async_write_page(tile + i, array, get_read_ptr(out) + i * get_tile_size(out));
        }
        noc_async_write_barrier();
        cb_pop_front(out, block);
    }
}
