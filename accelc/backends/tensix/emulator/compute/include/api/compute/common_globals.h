// What every compute header needs. The meaning of each call is in the emulator's compute engine.
#pragma once
#include "accelc/common.h"

constexpr bool DST_ACCUM_MODE = ACCELC_FP32_DEST_ACC_EN;
constexpr bool APPROX = ACCELC_MATH_APPROX_MODE;

namespace ckernel {
enum class BroadcastType : uint8_t { NONE, COL, ROW, SCALAR };
enum class DstRoundingMode : uint8_t { Default, NearestEven };
enum class DstSync : uint8_t { SyncHalf, SyncFull };
enum class EltwiseBinaryReuseDestType { NONE, DEST_TO_SRCA, DEST_TO_SRCB };
enum class EltwiseBinaryType : uint8_t { ELWMUL = 0, ELWADD = 2, ELWSUB = 3 };
enum class MathFidelity : uint8_t { LoFi = 0, HiFi2 = 2, HiFi3 = 3, HiFi4 = 4 };
enum class PoolType : uint8_t { SUM, AVG, MAX, MIN };
enum class ReduceDim : uint8_t { REDUCE_ROW, REDUCE_COL, REDUCE_SCALAR };
enum class SrcOrder : uint8_t { Regular, Reverse };
enum class VectorMode : uint8_t { None = 0, R = 1, C = 2, RC = 4 };
}  // namespace ckernel
using namespace ckernel;

constexpr MathFidelity MATH_FIDELITY = MathFidelity(ACCELC_MATH_FIDELITY);
constexpr DstSync DST_SYNC_MODE = DstSync(ACCELC_DST_FULL_SYNC_EN);

namespace accelc {
constexpr uint32_t absent = ~0u;
constexpr bool is_32_bit_integer(DataFormat format) { return format == DataFormat::Int32 || format == DataFormat::UInt32; }
}  // namespace accelc

// Calls the engine from a wrapper. The assembler name keeps its symbol apart from the wrapper's own.
#define ACCELC_CALL(symbol, ...)                                           \
    do {                                                                   \
        extern void accelc_##symbol(...) __asm__(#symbol);                 \
        accelc_##symbol(__VA_ARGS__);                                      \
    } while (0)

// Calls that the engine takes as they are.
#define ACCELC_INIT(name) extern "C" void name()
#define ACCELC_UNARY(name) extern "C" void name(uint32_t idst)
#define ACCELC_WITH_SCALAR(name) extern "C" void name(uint32_t idst, uint32_t scalar)
#define ACCELC_BINARY(name) extern "C" void name(uint32_t idst0, uint32_t idst1, uint32_t odst)

// Integer calls, with the engine's symbols for Int32 and for UInt32.
#define ACCELC_BY_FORMAT(name, parameters, for_signed, for_unsigned, ...)                          \
    template <DataFormat format>                                                                   \
    ALWI void name parameters {                                                                    \
        static_assert(accelc::is_32_bit_integer(format), #name " is emulated for Int32 and UInt32"); \
        if constexpr (format == DataFormat::Int32) ACCELC_CALL(for_signed, __VA_ARGS__);           \
        else ACCELC_CALL(for_unsigned, __VA_ARGS__);                                               \
    }
#define ACCELC_INTEGER_INIT(name, for_unsigned) ACCELC_BY_FORMAT(name, (), name, for_unsigned)
#define ACCELC_INTEGER_WITH_SCALAR(name, for_unsigned) \
    ACCELC_BY_FORMAT(name, (uint32_t idst, uint32_t scalar), name, for_unsigned, idst, scalar)
#define ACCELC_INTEGER_BINARY(name, for_unsigned) \
    ACCELC_BY_FORMAT(name, (uint32_t idst0, uint32_t idst1, uint32_t odst), name, for_unsigned, idst0, idst1, odst)
