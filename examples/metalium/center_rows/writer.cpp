// Writes 32 rows of a row-major array.
#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    constexpr uint32_t rows = 16, width = get_named_compile_time_arg_val("width");
    constexpr uint32_t row_bytes = width * 32 * 2;

    const auto out = TensorAccessor(TensorAccessorArgs<0>(), get_common_arg_val<uint32_t>(0));
    cb_wait_front(rows, width);
    for (uint32_t row = 0; row < 32; ++row) {
        noc_async_write_page(get_absolute_logical_x() * 32 + row, out, get_read_ptr(rows) + row * row_bytes);
    }
    noc_async_write_barrier();
    cb_pop_front(rows, width);
}
