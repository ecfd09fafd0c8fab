// A 512x512x512 product on 8x8 cores. Sizes are in tiles.
#pragma once
#include <cstdint>

constexpr uint32_t grid = 8;
constexpr uint32_t side = 16;
constexpr uint32_t block = side / grid;  // each core makes block x block tiles of the result
constexpr uint32_t depth = 4;            // of one step along K
constexpr uint32_t left = 0, right = 1, product = 16;
