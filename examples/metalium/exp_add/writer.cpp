// Writes this core's share of the result.
#include "api/dataflow/circular_buffer.h"
#include "api/dataflow/dataflow_api.h"
#include "api/dataflow/noc.h"
#include "api/tensor/noc_traits.h"

void kernel_main() {
    constexpr uint32_t tiles = get_named_compile_time_arg_val("tiles_per_core");
    const auto out = TensorAccessor(TensorAccessorArgs<0>(), get_common_arg_val<uint32_t>(0));
    const uint32_t first = get_absolute_logical_x() * tiles;

    Noc noc;
    CircularBuffer results(16);
    for (uint32_t tile = first; tile < first + tiles; ++tile) {
        results.wait_front(1);
        noc.async_write(results, out, results.get_tile_size(), {.offset_bytes = 0}, {.page_id = tile});
        noc.async_writes_flushed();
        results.pop_front(1);
    }
    noc.async_write_barrier();
}
