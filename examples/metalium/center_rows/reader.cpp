// Makes the reduction's scaler tile by hand, and reads 32 rows of a row-major array.
#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    constexpr uint32_t rows = 0, scaler = 1, width = get_named_compile_time_arg_val("width");
    constexpr uint32_t row_bytes = width * 32 * 2;

    // The first row of each face holds the factor, which here is a bfloat16 1; a word holds two values.
    cb_reserve_back(scaler, 1);
    const auto words = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(get_write_ptr(scaler));
    for (uint32_t i = 0; i < 512; ++i) words[i] = i % 128 < 8 ? 0x3F803F80 : 0;
    cb_push_back(scaler, 1);

    const auto x = TensorAccessor(TensorAccessorArgs<0>(), get_common_arg_val<uint32_t>(0));
    cb_reserve_back(rows, width);
    for (uint32_t row = 0; row < 32; ++row) {
        noc_async_read_page(get_absolute_logical_x() * 32 + row, x, get_write_ptr(rows) + row * row_bytes);
    }
    noc_async_read_barrier();
    cb_push_back(rows, width);
}
