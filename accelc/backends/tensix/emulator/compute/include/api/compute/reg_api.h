#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
ACCELC_INIT(tile_regs_acquire);
ACCELC_INIT(tile_regs_commit);
ACCELC_INIT(tile_regs_wait);
ACCELC_INIT(tile_regs_release);

ALWI void acquire_dst() {
    tile_regs_acquire();
    tile_regs_wait();
}

ALWI void release_dst() {
    tile_regs_commit();
    tile_regs_release();
}
}  // namespace ckernel
