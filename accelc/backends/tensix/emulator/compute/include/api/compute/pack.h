#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
struct ReluConfig {
    uint32_t mode, threshold;
    static constexpr ReluConfig none() { return {0, 0}; }
    static constexpr ReluConfig zero() { return {1, 0}; }
    static constexpr ReluConfig min_threshold(uint32_t bfloat16) { return {2, bfloat16}; }
    static constexpr ReluConfig max_threshold(uint32_t bfloat16) { return {3, bfloat16}; }
    static constexpr ReluConfig from_packed(uint32_t packed) { return {packed & 3, packed >> 16}; }
};

template <bool out_of_order = false>
ALWI void pack_tile(uint32_t idst, uint32_t ocb, uint32_t index = 0) {
    ACCELC_CALL(pack_tile, idst, ocb, out_of_order ? index : accelc::absent);
}

ALWI void pack_block(uint32_t idst, uint32_t ocb, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) pack_tile(idst + i, ocb);
}

extern "C" void pack_reconfig_l1_acc(uint32_t enable);
ALWI void pack_relu_config(const ReluConfig& config) { ACCELC_CALL(pack_relu_config, config.mode, config.threshold); }
}  // namespace ckernel
