// Reads this core's share of a and b, with the object form of the data-movement calls.
#include "api/dataflow/circular_buffer.h"
#include "api/dataflow/dataflow_api.h"
#include "api/dataflow/noc.h"
#include "api/tensor/noc_traits.h"

void kernel_main() {
    constexpr uint32_t tiles = get_named_compile_time_arg_val("tiles_per_core");
    constexpr auto a_layout = TensorAccessorArgs<0>();
    constexpr auto b_layout = TensorAccessorArgs<a_layout.next_compile_time_args_offset()>();
    const auto a = TensorAccessor(a_layout, get_common_arg_val<uint32_t>(0));
    const auto b = TensorAccessor(b_layout, get_common_arg_val<uint32_t>(1));
    const uint32_t first = get_absolute_logical_x() * tiles;

    Noc noc;
    CircularBuffer a_tiles(0), b_tiles(1);
    for (uint32_t tile = first; tile < first + tiles; ++tile) {
        a_tiles.reserve_back(1);
        b_tiles.reserve_back(1);
        noc.async_read(a, a_tiles, a_tiles.get_tile_size(), {.page_id = tile}, {.offset_bytes = 0});
        noc.async_read(b, b_tiles, b_tiles.get_tile_size(), {.page_id = tile}, {.offset_bytes = 0});
        noc.async_read_barrier();
        a_tiles.push_back(1);
        b_tiles.push_back(1);
    }
}
