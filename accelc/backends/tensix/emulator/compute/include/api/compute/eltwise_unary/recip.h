#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
enum class ReciprocalDestAcc { BF16, FP32 };
enum class ReciprocalApproxMode { Default, Precise, Approximate };

template <ReciprocalDestAcc = ReciprocalDestAcc::FP32, ReciprocalApproxMode = ReciprocalApproxMode::Default>
ALWI void recip_tile_init() { ACCELC_CALL(recip_tile_init); }

template <ReciprocalDestAcc = ReciprocalDestAcc::FP32, ReciprocalApproxMode = ReciprocalApproxMode::Default>
ALWI void recip_tile(uint32_t idst, VectorMode faces = VectorMode::RC) { ACCELC_CALL(recip_tile, idst, uint32_t(faces)); }
}  // namespace ckernel
