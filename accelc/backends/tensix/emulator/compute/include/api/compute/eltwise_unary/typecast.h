#pragma once
#include "api/compute/common_globals.h"

namespace ckernel {
template <uint32_t from_code, uint32_t to_code, bool is_init>
ALWI void accelc_typecast(uint32_t idst) {
    using enum DataFormat;
    constexpr DataFormat from = DataFormat(from_code), to = DataFormat(to_code);
    constexpr auto is_float = [](DataFormat format) {
        return format == Float32 || format == Float16_b || format == Bfp8_b || format == Bfp4_b;
    };
#define ACCELC_CAST(symbol)                                 \
    {                                                       \
        if constexpr (is_init) ACCELC_CALL(symbol##_init);  \
        else ACCELC_CALL(symbol, idst);                     \
    }
    if constexpr (is_float(from) && to == Int32) ACCELC_CAST(typecast_float_to_int32)
    else if constexpr (is_float(from) && to == UInt32) ACCELC_CAST(typecast_float_to_uint32)
    else if constexpr (from == Int32 && to == Float32) ACCELC_CAST(typecast_int32_to_float32)
    else if constexpr (from == Int32 && to == Float16_b) ACCELC_CAST(typecast_int32_to_bfloat16)
    else if constexpr (from == UInt32 && to == Float16_b) ACCELC_CAST(typecast_uint32_to_bfloat16)
    else if constexpr (from == UInt32 && to == Float32) ACCELC_CAST(typecast_uint32_to_float32)
    else if constexpr (from == UInt16 && to == UInt32) ACCELC_CAST(typecast_uint16_to_uint32)
    else if constexpr (from == UInt16 && to == Float32) ACCELC_CAST(typecast_uint16_to_float32)
    else if constexpr (from == Float32 && to == Float16_b) ACCELC_CAST(typecast_float32_to_bfloat16)
    else if constexpr (from == UInt32 && to == UInt16) ACCELC_CAST(typecast_uint32_to_uint16)
    else static_assert(is_float(from) && is_float(to), "this typecast_tile is not emulated");  // the packer converts these
#undef ACCELC_CAST
}

template <uint32_t from, uint32_t to>
ALWI void typecast_tile_init() { accelc_typecast<from, to, true>(0); }

template <uint32_t from, uint32_t to>
ALWI void typecast_tile(uint32_t idst) { accelc_typecast<from, to, false>(idst); }
}  // namespace ckernel
