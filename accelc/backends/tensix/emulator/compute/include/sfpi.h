// SFPI, the vector unit's C++ interface. A vector here is only a name for the result of a call to accelc_sfpi_*.
// The emulator lifts those calls out of the compiled kernel; their meanings and costs are in its compute/sfpi folder.
#pragma once
#include <cstdint>

#define sfpi_inline __attribute__((always_inline)) inline
#define ACCELC_INLINE __attribute__((always_inline, nodebug)) inline

namespace sfpi {
namespace impl_ {
enum class Name : uint32_t { undefined };

#define ACCELC_INSTRUCTION(name) __attribute__((nomerge)) Name name(...) __asm__("accelc_sfpi_" #name);
#define ACCELC_INSTRUCTIONS(a, b, c, d) ACCELC_INSTRUCTION(a) ACCELC_INSTRUCTION(b) ACCELC_INSTRUCTION(c) ACCELC_INSTRUCTION(d)
namespace op {
ACCELC_INSTRUCTIONS(word, field, assign, result)
ACCELC_INSTRUCTIONS(load, store, advance, next_face)
ACCELC_INSTRUCTIONS(read, write, exchange, transpose)
ACCELC_INSTRUCTIONS(add, subtract, multiply, negate)
ACCELC_INSTRUCTIONS(float_magnitude, magnitude, leading_zeros, reciprocal)
ACCELC_INSTRUCTIONS(exponent, fraction, add_exponent, set_exponent)
ACCELC_INSTRUCTIONS(copy_exponent, copy_fraction, copy_sign, to_sign_magnitude)
ACCELC_INSTRUCTIONS(to_bfloat16, to_tf32, to_float, to_integer)
ACCELC_INSTRUCTIONS(add_integers, subtract_integers, product_low, product_high)
ACCELC_INSTRUCTIONS(both, either, one_of, invert)
ACCELC_INSTRUCTIONS(shift, shift_arithmetically, rotate_lanes, shift_lanes)
ACCELC_INSTRUCTIONS(less_floats, less_integers, equal, restrict)
ACCELC_INSTRUCTIONS(all, any, opposite, otherwise)
ACCELC_INSTRUCTIONS(push, push_again, pop, multiply_add)
}  // namespace op

#ifdef ARCH_BLACKHOLE
constexpr bool blackhole = true;
#else
constexpr bool blackhole = false;
#endif

template <class T> concept Integer = __is_integral(T) || __is_enum(T) && !__is_scoped_enum(T);
template <class T, class... Bases> concept Kind = (__is_base_of(Bases, T) || ...);

struct vVal {
    Name name = Name::undefined;
    vVal() = default;
    vVal(const vVal&) = default;
    ACCELC_INLINE vVal(Name name) : name(name) {}
    ACCELC_INLINE vVal& operator=(const vVal& other) { name = op::assign(name, other.name); return *this; }
    ACCELC_INLINE Name get() const { return name; }
};

// A vector whose values are known to fit in `bits` bits.
template <class Wider, int bits> struct vNarrow : Wider {
    vNarrow() = default;
    ACCELC_INLINE explicit vNarrow(Name name) : Wider(name) {}
    template <Integer T> ACCELC_INLINE explicit vNarrow(T value) : Wider(value) {}
};
}  // namespace impl_

namespace op_ = impl_::op;
#define ACCELC_VECTOR(Type) Type() = default; Type(const Type&) = default; ACCELC_INLINE Type& operator=(const Type&) = default;

struct sFloat16b {
    uint32_t bits;
    ACCELC_INLINE explicit sFloat16b(float value) : bits(__builtin_bit_cast(uint32_t, value) >> 16) {}
    template <impl_::Integer T> ACCELC_INLINE explicit sFloat16b(T value) : bits(uint16_t(value)) {}
    ACCELC_INLINE uint32_t get() const { return bits; }
};

struct vFloat : impl_::vVal {
    ACCELC_VECTOR(vFloat)
    ACCELC_INLINE vFloat(impl_::Name name) : vVal(name) {}
    ACCELC_INLINE vFloat(float value) : vVal(op_::word(__builtin_bit_cast(uint32_t, value))) {}
    ACCELC_INLINE vFloat(sFloat16b value) : vVal(op_::word(value.bits << 16)) {}
};

struct vInt;
struct vUInt : impl_::vVal {
    ACCELC_VECTOR(vUInt)
    ACCELC_INLINE vUInt(impl_::Name name) : vVal(name) {}
    template <impl_::Integer T> ACCELC_INLINE vUInt(T value) : vVal(op_::word(uint32_t(value))) {}
    ACCELC_INLINE explicit vUInt(vInt);
};
using vMag = impl_::vNarrow<vUInt, 31>;
using vUInt16 = impl_::vNarrow<vMag, 16>;
using vUInt8 = impl_::vNarrow<vUInt16, 8>;

struct vInt : impl_::vVal {
    ACCELC_VECTOR(vInt)
    ACCELC_INLINE vInt(impl_::Name name) : vVal(name) {}
    template <impl_::Integer T> ACCELC_INLINE vInt(T value) : vVal(op_::word(uint32_t(value))) {}
    ACCELC_INLINE vInt(vMag value) : vVal(value.name) {}
    ACCELC_INLINE explicit vInt(vUInt value) : vVal(value.name) {}
};
ACCELC_INLINE vUInt::vUInt(vInt value) : vVal(value.name) {}

struct vSMag : impl_::vVal {
    ACCELC_VECTOR(vSMag)
    ACCELC_INLINE explicit vSMag(impl_::Name name) : vVal(name) {}
    ACCELC_INLINE explicit vSMag(uint32_t value) : vVal(op_::word(value)) {}
};
using vSMag16 = impl_::vNarrow<vSMag, 16>;
using vSMag8 = impl_::vNarrow<vSMag16, 8>;
using vFloat16a = impl_::vNarrow<vFloat, 19>;
using vFloat16b = impl_::vNarrow<vFloat, 16>;

template <class T> ACCELC_INLINE T as(impl_::vVal value) { return T(value.name); }
template <class T> ACCELC_INLINE T reinterpret(impl_::vVal value) { return as<T>(value); }

// Arithmetic

#define ACCELC_OPERATOR(Type, symbol, instruction) \
    ACCELC_INLINE Type operator symbol(Type a, Type b) { return op_::instruction(a.name, b.name); } \
    ACCELC_INLINE Type& operator symbol##=(Type& a, Type b) { return a = a symbol b; }
ACCELC_OPERATOR(vFloat, +, add)
ACCELC_OPERATOR(vFloat, *, multiply)
ACCELC_INLINE vFloat operator-(vFloat a) { return op_::negate(a.name); }
ACCELC_INLINE vFloat operator-(vFloat a, vFloat b) { return a + -b; }
// A constant on the left is loaded only after the right side has been computed.
ACCELC_INLINE vFloat operator+(float a, vFloat b) { return b + vFloat(a); }
ACCELC_INLINE vFloat operator*(float a, vFloat b) { return b * vFloat(a); }
ACCELC_INLINE vFloat operator-(float a, vFloat b) { return vFloat(a) - b; }
ACCELC_INLINE vFloat& operator-=(vFloat& a, vFloat b) { return a = impl_::blackhole ? a - b : vFloat(op_::subtract(a.name, b.name)); }

#define ACCELC_INTEGER_OPERATOR(symbol, instruction) \
    ACCELC_OPERATOR(vInt, symbol, instruction)       \
    ACCELC_OPERATOR(vUInt, symbol, instruction)      \
    template <impl_::Integer T> ACCELC_INLINE vUInt operator symbol(vUInt a, T b) { return a symbol vUInt(b); } \
    template <impl_::Integer T> ACCELC_INLINE vUInt operator symbol(T a, vUInt b) { return vUInt(a) symbol b; }
ACCELC_INTEGER_OPERATOR(+, add_integers)
ACCELC_INTEGER_OPERATOR(-, subtract_integers)
ACCELC_INTEGER_OPERATOR(&, both)
ACCELC_INTEGER_OPERATOR(|, either)
ACCELC_INTEGER_OPERATOR(^, one_of)
template <impl_::Integer T> ACCELC_INLINE vMag operator&(vMag a, T b) { return as<vMag>(a & vUInt(b)); }
ACCELC_INLINE vInt operator-(vInt a) { return vInt(0) - a; }
ACCELC_INLINE vUInt operator-(vUInt a) { return vUInt(0) - a; }
ACCELC_INLINE vInt operator~(vInt a) { return op_::invert(a.name); }
ACCELC_INLINE vUInt operator~(vUInt a) { return op_::invert(a.name); }
template <impl_::Kind<vFloat, vInt, vUInt> T> ACCELC_INLINE T operator++(T& a) { return a += 1; }
template <impl_::Kind<vFloat, vInt, vUInt> T> ACCELC_INLINE T operator--(T& a) { return a -= 1; }
template <impl_::Kind<vFloat, vInt, vUInt> T> ACCELC_INLINE T operator++(T& a, int) { T old = a; a += 1; return old; }
template <impl_::Kind<vFloat, vInt, vUInt> T> ACCELC_INLINE T operator--(T& a, int) { T old = a; a -= 1; return old; }

#define ACCELC_SHIFT(Type, symbol, sign, instruction)                                                          \
    ACCELC_INLINE Type operator symbol(Type a, vUInt count) { return Type(op_::instruction(a.name, (sign count).name)); } \
    template <impl_::Integer T> ACCELC_INLINE Type operator symbol(Type a, T count) {                          \
        return Type(op_::instruction(a.name, op_::field(sign int(count))));                                    \
    }                                                                                                          \
    template <class T> ACCELC_INLINE Type& operator symbol##=(Type& a, T count) { return a = a symbol count; }
ACCELC_SHIFT(vUInt, <<, , shift)
ACCELC_SHIFT(vInt, <<, , shift)
ACCELC_SHIFT(vUInt, >>, -, shift)
ACCELC_SHIFT(vMag, >>, -, shift)
#ifdef ARCH_BLACKHOLE
ACCELC_SHIFT(vInt, >>, -, shift_arithmetically)
#endif

// Conditions

struct vBool {
    impl_::Name name;
    ACCELC_INLINE vBool(impl_::Name name) : name(name) {}
    template <impl_::Kind<vInt, vUInt, vSMag> T> ACCELC_INLINE vBool(T value) : name(op_::opposite(op_::equal(value.name, op_::word(0)))) {}
};
ACCELC_INLINE vBool operator!(vBool a) { return op_::opposite(a.name); }
ACCELC_INLINE vBool operator&&(vBool a, vBool b) { return op_::all(a.name, b.name); }
ACCELC_INLINE vBool operator||(vBool a, vBool b) { return op_::any(a.name, b.name); }
ACCELC_INLINE vBool nearby(vBool a) { return a; }

#define ACCELC_COMPARISONS(prefix, Type, Other, less)                                                 \
    prefix ACCELC_INLINE vBool operator==(Type a, Other b) { return op_::equal(a.name, Type(b).name); } \
    prefix ACCELC_INLINE vBool operator<(Type a, Other b) { return op_::less(a.name, Type(b).name); }   \
    prefix ACCELC_INLINE vBool operator>(Type a, Other b) { return op_::less(Type(b).name, a.name); }   \
    prefix ACCELC_INLINE vBool operator!=(Type a, Other b) { return !(a == b); }                        \
    prefix ACCELC_INLINE vBool operator>=(Type a, Other b) { return !(a < b); }                         \
    prefix ACCELC_INLINE vBool operator<=(Type a, Other b) { return !(a > b); }
ACCELC_COMPARISONS(, vFloat, vFloat, less_floats)
ACCELC_COMPARISONS(, vInt, vInt, less_integers)
ACCELC_COMPARISONS(, vUInt, vUInt, less_integers)
ACCELC_COMPARISONS(template <impl_::Integer T>, vUInt, T, less_integers)

#define v_block { sfpi::op_::push();
#define v_and(condition) sfpi::op_::restrict(sfpi::vBool(condition).name)
#define v_endblock sfpi::op_::pop(); }
#define v_if(condition) v_block v_and(condition); {
#define v_elseif(condition) } sfpi::op_::otherwise(); sfpi::op_::push_again(); v_and(condition); {
#define v_else } sfpi::op_::otherwise(); {
#define v_endif } v_endblock

// DST and named registers

enum class DataLayout { Default, FSrcB, F32, F16a, F16b, I32, U32, U16, SM32, SM16, M32, LO16, HI16 };
enum class LRegs : uint8_t { LReg0, LReg1, LReg2, LReg3, LReg4, LReg5, LReg6, LReg7 };
constexpr unsigned SFP_DESTREG_STRIDE = 2;

namespace impl_ {
// The emulator's number for the way in which a type goes to and from DST, or -1 if it has none.
template <class T> consteval int layout_of(DataLayout layout) {
    using enum DataLayout;
    if (Kind<T, vFloat16a, vUInt16, vSMag16>) return -1;
    if (Kind<T, vFloat>) return layout == F32 ? 1 : layout == F16b || (layout == Default && Kind<T, vFloat16b>) ? 2 : layout <= FSrcB ? 0 : -1;
    if (Kind<T, vUInt>) return layout == Default || layout == U32 || layout == M32 ? 3 : -1;
    if (Kind<T, vSMag>) return layout == Default || layout == SM32 ? 3 : -1;
    return layout == I32 || (layout == Default && blackhole) ? 3 : !blackhole && (layout == Default || layout == SM32) ? 4 : -1;
}

template <DataLayout layout> struct DstRow {
    int index;
    template <DataLayout other> ACCELC_INLINE DstRow<other> mode() const { return {index}; }
    template <class T> static consteval int code() {
        static_assert(layout_of<T>(layout) >= 0, "DST is emulated for floats and 32-bit integers, in their own layouts");
        return layout_of<T>(layout);
    }
    template <Kind<vVal> T> ACCELC_INLINE void operator=(T value) const { op::store(value.name, index, code<T>()); }
    ACCELC_INLINE void operator=(float value) const { *this = vFloat(value); }
    ACCELC_INLINE void operator=(Name value) const { *this = vFloat(value); }
    void operator=(const DstRow&) const = delete;
    ACCELC_INLINE operator vFloat() const { return op::load(index, code<vFloat>()); }
    ACCELC_INLINE operator vInt() const { return op::load(index, code<vInt>()); }
    ACCELC_INLINE operator vUInt() const { return op::load(index, code<vUInt>()); }
    ACCELC_INLINE operator vSMag() const { return vSMag(op::load(index, code<vSMag>())); }
};

struct Dst {
    ACCELC_INLINE DstRow<DataLayout::Default> operator[](int index) const { return {index}; }
    ACCELC_INLINE void operator+=(int rows) const { op::advance(rows); }
    ACCELC_INLINE void operator++() const { op::advance(1); }
    ACCELC_INLINE void operator++(int) const { op::advance(1); }
};

template <class T, int number> struct Constant {
    ACCELC_INLINE operator T() const { return op::read(number); }
    ACCELC_INLINE void operator=(T value) const requires(number != 15) { op::write(value.name, number); }
};

struct Register {
    int number;
    template <Kind<vVal> T> ACCELC_INLINE operator T() const { return T(op::read(number)); }
    ACCELC_INLINE void operator=(vVal value) const { op::write(value.name, number); }
};

struct Registers {
    ACCELC_INLINE Register operator[](LRegs number) const { return {int(number) & 7}; }
};
}  // namespace impl_

constexpr impl_::Dst dst_reg;
constexpr impl_::Registers l_reg;
constexpr impl_::Constant<vFloat, 12> vConstFloatPrgm0;
constexpr impl_::Constant<vFloat, 13> vConstFloatPrgm1;
constexpr impl_::Constant<vFloat, 14> vConstFloatPrgm2;
constexpr impl_::Constant<vInt, 12> vConstIntPrgm0;
constexpr impl_::Constant<vInt, 13> vConstIntPrgm1;
constexpr impl_::Constant<vInt, 14> vConstIntPrgm2;
constexpr impl_::Constant<vInt, 15> vConstTileId;
constexpr float vConst0 = 0.0f, vConst1 = 1.0f, vConstNeg1 = -1.0f;
}  // namespace sfpi

#include "sfpi_lib.h"
