// The right operand travels down the columns of cores; then the core's block of the result goes out.
#include "share.h"

void kernel_main() {
    const uint32_t column = get_absolute_logical_x() * block, row = get_absolute_logical_y() * block;
    share<false, depth, block>(right, column, depth * side);

    constexpr auto layout = TensorAccessorArgs<TensorAccessorArgs<0>().next_compile_time_args_offset()>();
    const auto out = TensorAccessor(layout, get_common_arg_val<uint32_t>(1));
    cb_wait_front(product, block * block);
    for (uint32_t i = 0; i < block * block; ++i) {
        const uint32_t tile = get_read_ptr(product) + i * get_tile_size(product);
        noc_async_write_page((row + i / block) * side + column + i % block, out, tile);
    }
    noc_async_write_barrier();
    cb_pop_front(product, block * block);
}
