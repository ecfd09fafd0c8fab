// A matrix product in the vendor's 2D multicast scheme. Sizes are in tiles.
#pragma once

// `inner` is the block along K. A core's share of the output is cut into blocks, and those into DST's sub-blocks.
const uint32_t K = get_common_arg_val<uint32_t>(0), N = get_common_arg_val<uint32_t>(1);
const uint32_t inner = get_common_arg_val<uint32_t>(2), steps = K / inner;
const uint32_t height = get_common_arg_val<uint32_t>(3), width = get_common_arg_val<uint32_t>(4);
const uint32_t blocks_down = get_common_arg_val<uint32_t>(5), blocks_across = get_common_arg_val<uint32_t>(6);
const uint32_t sub_height = get_common_arg_val<uint32_t>(7), sub_width = get_common_arg_val<uint32_t>(8);
const bool sharded = get_common_arg_val<uint32_t>(9);
constexpr uint32_t LEFT = 0, RIGHT = 1, PARTIAL = 2, OUT = 16;
