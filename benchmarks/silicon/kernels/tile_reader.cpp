// Reads one tile of each input at a time, as the vendor's elementwise operations do.
#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    constexpr uint32_t inputs = get_compile_time_arg_val(0);
    const uint32_t first = get_arg_val<uint32_t>(0), count = get_arg_val<uint32_t>(1);
    uint32_t arrays[inputs];
    for (uint32_t input = 0; input < inputs; ++input) {
        arrays[input] = get_common_arg_val<uint32_t>(input);
    }
    for (uint32_t tile = first; tile < first + count; ++tile) {
        for (uint32_t input = 0; input < inputs; ++input) {
            cb_reserve_back(input, 1);
            noc_async_read_page(tile, TensorAccessor(TensorAccessorArgs<1>(), arrays[input]), get_write_ptr(input));
        }
        noc_async_read_barrier();
        for (uint32_t input = 0; input < inputs; ++input) {
            cb_push_back(input, 1);
        }
    }
}
