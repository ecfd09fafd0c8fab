// A chunk is ROWS tile rows of queries, and a block BLOCK tile rows of keys and values, each WIDTH tiles long.
#pragma once

enum : uint32_t { QUERIES, KEYS, VALUES, CONSTANTS, SCORES, WEIGHTS, DECAY, MAXIMA, TOTALS = MAXIMA + 2, SUMS = TOTALS + 2, OUT = SUMS + 2 };
enum : uint32_t { ONES, DIAGONAL, HIDDEN };  // the constants

// Calls `work(head, first tile row, blocks of keys)` for this core's chunks.
template <typename Work>
inline void each_chunk(Work work) {
    constexpr uint32_t chunks = TILES / ROWS;
    for (uint32_t pair = get_arg_val<uint32_t>(0); pair < PAIRS; pair += CORES) {
        for (uint32_t late = 0; late < 2; ++late) {
            const uint32_t early = pair % (chunks / 2), row = (late ? chunks - 1 - early : early) * ROWS;
            work(pair / (chunks / 2), row, (row + ROWS + BLOCK - 1) / BLOCK);
        }
    }
}
