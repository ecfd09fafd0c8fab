// DPRINT("x = {:#x}\n", x): each value goes to the host with a letter for its type, and then the format does.
#pragma once
#include "accelc/common.h"

struct bf16_t {
    uint16_t bits;
    FORCE_INLINE bf16_t(uint16_t value) : bits(value) {}
};

namespace accelc {
FORCE_INLINE void print_value(bool value) { tt_print('b', value); }
FORCE_INLINE void print_value(char value) { tt_print('c', value); }
FORCE_INLINE void print_value(float value) { tt_print('f', __builtin_bit_cast(uint32_t, value)); }
FORCE_INLINE void print_value(double value) { tt_print('d', __builtin_bit_cast(uint64_t, value)); }
FORCE_INLINE void print_value(bf16_t value) { tt_print('f', uint32_t(value.bits) << 16); }
FORCE_INLINE void print_value(const char* text) { tt_print('s', uintptr_t(text)); }
template <typename T>
FORCE_INLINE void print_value(T value) {
    tt_print(__is_signed(T) ? 'i' : 'u', int64_t(value));
}

template <typename... Values>
FORCE_INLINE void print(const char* format, Values... values) {
    (print_value(values), ...);
    tt_print('F', uintptr_t(format));
}
}  // namespace accelc

#define DPRINT(format, ...) accelc::print(ACCELC_HOST_TEXT(format) __VA_OPT__(, ) __VA_ARGS__)
#define DEVICE_PRINT DPRINT
#define ACCELC_SILENT(...)

#ifdef COMPILE_FOR_TRISC
#define DPRINT_UNPACK DPRINT
#else
#define DPRINT_UNPACK ACCELC_SILENT
#endif
#define DPRINT_MATH DPRINT_UNPACK
#define DPRINT_PACK DPRINT_UNPACK

#if !defined(COMPILE_FOR_TRISC) && NOC_INDEX == 0
#define DPRINT_DATA0 DPRINT
#else
#define DPRINT_DATA0 ACCELC_SILENT
#endif
#if !defined(COMPILE_FOR_TRISC) && NOC_INDEX == 1
#define DPRINT_DATA1 DPRINT
#else
#define DPRINT_DATA1 ACCELC_SILENT
#endif
