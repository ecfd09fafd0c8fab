// SFPI's functions.
#pragma once
#include "sfpi.h"

namespace sfpi {
enum class ExponentMode { Unbiased, Biased };
enum class MantissaMode { FractionOnly, WithUnitBit, ImplicitOne = WithUnitBit };
enum class RoundMode { NearestAway, Nearest = NearestAway };
#ifdef ARCH_BLACKHOLE
enum class ShiftMode { Logical, Arithmetic };
#else
enum class ShiftMode { Logical };
#endif

// Fields

ACCELC_INLINE vInt exexp(vFloat v, ExponentMode mode = ExponentMode::Unbiased) {
    return op_::exponent(v.name, op_::field(mode == ExponentMode::Biased ? 0 : 127));
}
ACCELC_INLINE vMag exman(vFloat v, MantissaMode mode = MantissaMode::FractionOnly) {
    return vMag(op_::fraction(v.name, op_::field(int(mode) << 23)));
}
template <impl_::Kind<vFloat, vInt, vSMag> T> ACCELC_INLINE vUInt exsgn(T v) { return as<vUInt>(v) >> 31; }
ACCELC_INLINE vFloat setexp(vFloat v, int exponent) { return op_::set_exponent(v.name, op_::field(exponent)); }
ACCELC_INLINE vFloat setexp(vFloat v, vInt exponent) { return op_::set_exponent(v.name, exponent.name); }
ACCELC_INLINE vFloat copyexp(vFloat v, vFloat from) { return op_::copy_exponent(v.name, from.name); }
ACCELC_INLINE vFloat addexp(vFloat v, int amount) { return op_::add_exponent(v.name, op_::field(amount)); }
ACCELC_INLINE vFloat setman(vFloat v, unsigned top) { return op_::copy_fraction(v.name, op_::field(top << 11)); }
template <impl_::Kind<vUInt, vSMag> T> ACCELC_INLINE vFloat setman(vFloat v, T bits) { return op_::copy_fraction(v.name, bits.name); }
ACCELC_INLINE vFloat copyman(vFloat v, vFloat from) { return op_::copy_fraction(v.name, from.name); }
template <impl_::Kind<vFloat, vSMag> T> ACCELC_INLINE T setsgn(T v, int sign) {
    return T(op_::copy_sign(v.name, op_::field(unsigned(sign) << 31)));
}
ACCELC_INLINE vSMag setsgn(vUInt v, int sign) { return setsgn(as<vSMag>(v), sign); }
template <impl_::Kind<vFloat, vSMag> T, impl_::Kind<vFloat, vInt, vSMag> From> ACCELC_INLINE T copysgn(T v, From from) {
    return T(op_::copy_sign(v.name, from.name));
}
ACCELC_INLINE vSMag copysgn(vUInt v, vInt from) { return copysgn(as<vSMag>(v), from); }
ACCELC_INLINE vFloat abs(vFloat v) { return op_::float_magnitude(v.name); }
ACCELC_INLINE vMag abs(vInt v) { return vMag(op_::magnitude(v.name)); }
ACCELC_INLINE vMag abs(vSMag v) { return as<vMag>(setsgn(v, 0)); }
template <impl_::Kind<vInt, vUInt, vSMag> T> ACCELC_INLINE vMag lz(T v) { return vMag(op_::leading_zeros(v.name)); }

namespace impl_ {
ACCELC_INLINE Name shifted(vVal v, Name count, ShiftMode mode) {
    return mode == ShiftMode::Logical ? op::shift(v.name, count) : op::shift_arithmetically(v.name, count);
}
}  // namespace impl_
ACCELC_INLINE vUInt shft(vUInt v, vInt count, ShiftMode mode = ShiftMode::Logical) { return impl_::shifted(v, count.name, mode); }
ACCELC_INLINE vUInt shft(vUInt v, int count, ShiftMode mode = ShiftMode::Logical) { return impl_::shifted(v, op_::field(count), mode); }
ACCELC_INLINE vInt shft(vInt v, vInt count, ShiftMode mode) { return impl_::shifted(v, count.name, mode); }
ACCELC_INLINE vInt shft(vInt v, int count, ShiftMode mode) { return impl_::shifted(v, op_::field(count), mode); }

ACCELC_INLINE vBool is_finite(vFloat v) { return exexp(v, ExponentMode::Biased) < 255; }
ACCELC_INLINE vBool is_nan(vFloat v) { return !is_finite(v) && exman(v) != 0; }
ACCELC_INLINE vBool is_inf(vFloat v) { return !is_finite(v) && exman(v) == 0; }
ACCELC_INLINE vBool is_zero(vFloat v) { return as<vUInt>(v) << 1 == 0; }
ACCELC_INLINE vBool is_neg(vFloat v) { return lz(as<vUInt>(v)) == 0; }
ACCELC_INLINE vBool is_pos(vFloat v) { return !is_neg(v); }

// Order

namespace impl_ {
template <class T> struct Pair { T first, second; };
}  // namespace impl_
template <impl_::Kind<vFloat, vSMag> T> ACCELC_INLINE impl_::Pair<T> min_max(T a, T b) {
    auto both = op_::exchange(a.name, b.name);
    return {T(op_::result(both, 2)), T(op_::result(both, 3))};
}
template <impl_::Kind<vFloat, vSMag> T> ACCELC_INLINE T min(T a, T b) { return T(op_::result(op_::exchange(a.name, b.name), 2)); }
template <impl_::Kind<vFloat, vSMag> T> ACCELC_INLINE T max(T a, T b) { return T(op_::result(op_::exchange(a.name, b.name), 3)); }
ACCELC_INLINE vFloat min(vFloat a, float b) { return min(a, vFloat(b)); }
ACCELC_INLINE vFloat max(vFloat a, float b) { return max(a, vFloat(b)); }
template <impl_::Kind<vFloat, vSMag> T> ACCELC_INLINE T clamp(T v, T lowest, T highest) { return min(max(v, lowest), highest); }
ACCELC_INLINE vFloat clamp(vFloat v, float lowest, float highest) { return clamp(v, vFloat(lowest), vFloat(highest)); }
ACCELC_INLINE vFloat symmetric_clamp(vFloat v, float bound) { return copysgn(min(abs(v), bound), v); }
template <impl_::Kind<impl_::vVal> T> ACCELC_INLINE void swap(T& a, T& b) {
    auto both = op_::exchange(a.name, b.name);
    a = T(op_::result(both, 0));
    b = T(op_::result(both, 1));
}

template <impl_::Kind<vFloat> T> ACCELC_INLINE void vec_min_max(T& a, T& b) {
    auto [lower, higher] = min_max(a, b);
    a = lower;
    b = higher;
}

// Conversions. The vendor's default mode is stochastic, which is not emulated.

template <class To, class From> ACCELC_INLINE To convert(From v, RoundMode mode) {
    using impl_::Kind;
    if constexpr (__is_same(To, From)) {
        return v;
    } else if constexpr (Kind<From, vFloat> && Kind<To, vFloat16b>) {
        return To(op_::to_bfloat16(v.name));
    } else if constexpr (Kind<From, vFloat> && Kind<To, vFloat16a>) {
        return To(op_::to_tf32(v.name));
    } else if constexpr (Kind<From, vFloat>) {
        static_assert(Kind<To, vUInt16, vSMag16>, "a float converts only to 16 or 8 bits");
        constexpr uint32_t limit = Kind<To, vUInt8> ? 0xFF : Kind<To, vUInt16> ? 0xFFFF : Kind<To, vSMag8> ? 0x8000007F : 0x80007FFF;
        return To(op_::to_integer(v.name, op_::field(limit)));
    } else if constexpr (Kind<From, vMag>) {
        if constexpr (Kind<To, vInt>) return To(v.name);
        else return convert<To>(as<vSMag>(v), mode);
    } else if constexpr (Kind<From, vSMag> && Kind<To, vFloat>) {
        return convert<To>(vFloat(op_::to_float(v.name)), mode);
    } else if constexpr (Kind<From, vInt> && impl_::blackhole) {
        return convert<To>(vSMag(op_::to_sign_magnitude(v.name)), mode);
    } else {
        static_assert(Kind<From, vInt> || (Kind<From, vSMag> && Kind<To, vInt>), "these types do not convert");
        vInt other = v.name;  // the same steps lead from two's complement to sign and magnitude, and back
        v_if(other < 0) {
            other = as<vInt>(abs(as<vSMag>(other)));
            other = -other;
        }
        v_endif;
        if constexpr (Kind<From, vInt>) return convert<To>(as<vSMag>(other), mode);
        else return other;
    }
}

template <class First, class... Others> ACCELC_INLINE vFloat polynomial(vFloat x, First first, Others... others) {
    if constexpr (sizeof...(others) == 0) return first;
    else return vFloat(first) + x * polynomial(x, others...);
}

// Between lanes

template <impl_::Kind<vFloat, vInt, vUInt> T> ACCELC_INLINE void subvec_transp(T& a, T& b, T& c, T& d) {
    auto all = op_::transpose(a.name, b.name, c.name, d.name);
    a = op_::result(all, 0);
    b = op_::result(all, 1);
    c = op_::result(all, 2);
    d = op_::result(all, 3);
}
ACCELC_INLINE impl_::Name subvec_shflror1(impl_::vVal v) { return op_::rotate_lanes(v.name); }

#ifdef ARCH_BLACKHOLE
enum class FractionalHalf { Low, High };
ACCELC_INLINE impl_::Name subvec_shflshr1(impl_::vVal v) { return op_::shift_lanes(v.name); }
ACCELC_INLINE vInt shft(vInt v, vInt count) { return shft(v, count, ShiftMode::Arithmetic); }
ACCELC_INLINE vInt shft(vInt v, int count) { return shft(v, count, ShiftMode::Arithmetic); }
ACCELC_INLINE vFloat approx_recip(vFloat v) { return op_::reciprocal(v.name); }
template <impl_::Kind<vFloat, vUInt, vSMag> A, impl_::Kind<vFloat, vUInt, vSMag> B>
ACCELC_INLINE vMag fractional_mul(A a, B b, FractionalHalf half = FractionalHalf::Low) {
    return vMag(half == FractionalHalf::Low ? op_::product_low(a.name, b.name) : op_::product_high(a.name, b.name));
}
#endif

constexpr unsigned SFPMAD_MOD1_OFFSET_NONE = 0;
}  // namespace sfpi

// The one builtin that kernels often name, to say which product is fused.
#define __builtin_rvtt_sfpmad(a, b, c, mode) \
    ({ static_assert(mode == 0, "only the plain multiply-add is emulated"); sfpi::op_::multiply_add(a, b, c); })
