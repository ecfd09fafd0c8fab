// bfloat16 values as their bits.
#pragma once
#include "accelc/common.h"

constexpr uint16_t POS_INF_BFLOAT16 = 0x7F80, NEG_INF_BFLOAT16 = 0xFF80, NAN_BFLOAT16 = 0x7FFF;
constexpr uint16_t BFLOAT16_SIGN_MASK = 0x8000, BFLOAT16_MAGNITUDE_MASK = 0x7FFF;
constexpr uint16_t BFLOAT16_EXPONENT_MASK = 0x7F80, BFLOAT16_MANTISSA_MASK = 0x007F;

FORCE_INLINE float bf16_to_fp32(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
FORCE_INLINE uint16_t fp32_to_bf16_truncate(float value) { return __builtin_bit_cast(uint32_t, value) >> 16; }
FORCE_INLINE uint16_t fp32_to_bf16(float value) {
    return (__builtin_bit_cast(uint32_t, value) + 0x7FFF + (fp32_to_bf16_truncate(value) & 1)) >> 16;
}
// By sign and magnitude, so +0 is above -0.
FORCE_INLINE bool bfloat16_greater(uint16_t left, uint16_t right) {
    const auto rank = [](int bits) { return bits & BFLOAT16_SIGN_MASK ? ~(bits & BFLOAT16_MAGNITUDE_MASK) : bits; };
    return rank(left) > rank(right);
}
