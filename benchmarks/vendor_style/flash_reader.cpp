#include "api/dataflow/dataflow_api.h"
#include "flash.h"

// `rows` tile rows from `first` on. The tiles of keys are laid side by side, as their transposed matrix has them.
static void read(uint32_t cb, uint32_t first, uint32_t rows, uint32_t width) {
    const InterleavedAddrGen<true> array{get_common_arg_val<uint32_t>(cb), 2048};
    cb_reserve_back(cb, rows * width);
    for (uint32_t row = 0; row < rows; ++row) {
        for (uint32_t k = 0; k < width; ++k) {
            const uint32_t place = cb == KEYS ? k * rows + row : row * width + k;
            noc_async_read_page((first + row) * width + k, array, get_write_ptr(cb) + place * 2048);
        }
    }
    noc_async_read_barrier();
    cb_push_back(cb, rows * width);
}

void kernel_main() {
    read(CONSTANTS, 0, 3, 1);
    each_chunk([](uint32_t head, uint32_t row, uint32_t blocks) {
        read(QUERIES, head * TILES + row, ROWS, WIDTH);
        for (uint32_t block = 0; block < blocks; ++block) {
            read(KEYS, head * TILES + block * BLOCK, BLOCK, WIDTH);
            read(VALUES, head * TILES + block * BLOCK, BLOCK, WIDTH);
        }
    });
}
