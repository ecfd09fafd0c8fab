// Reads whole rows of tiles from an interleaved tensor, four pages at a time. The first row brings the gain and bias.
#include "api/dataflow/dataflow_api.h"

constexpr uint32_t x = 0, scaler = 1, gain = 2, bias = 3, block = 4;
constexpr uint32_t width = get_compile_time_arg_val(0), is_norm = get_compile_time_arg_val(1);

// With `halves`, only each tile's first row of elements, which lies in two faces.
void read_row(uint32_t cb, uint32_t address, uint32_t first, bool halves) {
    const auto array = TensorAccessor(TensorAccessorArgs<2>(), address);
    const uint32_t bytes = get_tile_size(cb);
    for (uint32_t tile = first; tile < first + width; tile += block) {
        cb_reserve_back(cb, block);
        for (uint32_t i = 0; i < block; ++i) {
            const uint32_t place = get_write_ptr(cb) + i * bytes;
            if (halves) {
                noc_async_read(array.get_noc_addr(tile + i), place, 64);
                noc_async_read(array.get_noc_addr(tile + i, 512), place + 512, 64);
            } else {
                noc_async_read_page(tile + i, array, place);
            }
        }
        noc_async_read_barrier();
        cb_push_back(cb, block);
    }
}

void kernel_main() {
    const uint32_t first = get_arg_val<uint32_t>(0), rows = get_arg_val<uint32_t>(1);
    cb_reserve_back(scaler, 1);  // only the time is wanted, so the constants' values do not matter
    cb_push_back(scaler, 1);
    for (uint32_t row = first; row < first + rows; ++row) {
        read_row(x, get_common_arg_val<uint32_t>(0), row * width, false);
        if (is_norm && row == first) {
            read_row(gain, get_common_arg_val<uint32_t>(1), 0, true);
            read_row(bias, get_common_arg_val<uint32_t>(1), width, true);
        }
    }
}
