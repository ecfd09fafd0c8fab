#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
template <SrcOrder order = SrcOrder::Regular>
ALWI void reconfig_data_format(uint32_t old0, uint32_t new0, uint32_t old1, uint32_t new1) {
    if constexpr (order == SrcOrder::Regular) ACCELC_CALL(reconfigure_sources, old0, new0, old1, new1);
    else ACCELC_CALL(reconfigure_sources, old1, new1, old0, new0);
}

template <SrcOrder order = SrcOrder::Regular>
ALWI void reconfig_data_format(uint32_t icb0, uint32_t icb1) {
    reconfig_data_format<order>(accelc::absent, icb0, accelc::absent, icb1);
}

ALWI void reconfig_data_format_srca(uint32_t old_cb, uint32_t new_cb) {
    reconfig_data_format(old_cb, new_cb, accelc::absent, accelc::absent);
}

ALWI void reconfig_data_format_srcb(uint32_t old_cb, uint32_t new_cb) {
    reconfig_data_format(accelc::absent, accelc::absent, old_cb, new_cb);
}

ALWI void reconfig_data_format_srca(uint32_t cb) { reconfig_data_format_srca(accelc::absent, cb); }
ALWI void reconfig_data_format_srcb(uint32_t cb) { reconfig_data_format_srcb(accelc::absent, cb); }

template <bool tile_shape_too = false>
ALWI void pack_reconfig_data_format(uint32_t old_cb, uint32_t new_cb) { ACCELC_CALL(reconfigure_packer, old_cb, new_cb); }

template <bool tile_shape_too = false>
ALWI void pack_reconfig_data_format(uint32_t cb) { pack_reconfig_data_format(accelc::absent, cb); }

// Every emulated tile is 32x32, so changing an operand is changing its format.
#define reconfig_full_operand reconfig_data_format
#define reconfig_full_operand_srca reconfig_data_format_srca
#define reconfig_full_operand_srcb reconfig_data_format_srcb
}  // namespace ckernel
