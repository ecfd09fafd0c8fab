// Arguments, buffers, semaphores and tensors by name. The loader writes the names from program.json's `bindings`.
#pragma once
#include "api/dataflow/dataflow_buffer.h"
#include "api/scratchpad.h"
#include "api/tensor/local_tensor_accessor.h"
#ifdef COMPILE_FOR_TRISC
#include "api/compute/common.h"
#endif

namespace experimental {
template <typename T>
struct RtaArg {
    uint32_t byte_offset;
};
template <typename T>
struct CrtaArg {
    uint32_t byte_offset;
};
template <typename T>
struct CtaVal {
    T value;
};

template <typename T>
FORCE_INLINE T get_arg(RtaArg<T> argument) { return get_arg_val<T>(argument.byte_offset / 4); }
template <typename T>
FORCE_INLINE T get_arg(CrtaArg<T> argument) { return get_common_arg_val<T>(argument.byte_offset / 4); }
template <typename T>
FORCE_INLINE constexpr T get_arg(CtaVal<T> argument) { return argument.value; }
}  // namespace experimental

#ifdef ACCELC_BINDINGS
ACCELC_BINDINGS

// The arguments without a name follow those with one.
FORCE_INLINE uint32_t get_vararg(uint32_t index) { return get_arg_val<uint32_t>(accelc::named_runtime + index); }
FORCE_INLINE uint32_t get_common_vararg(uint32_t index) {
    return get_common_arg_val<uint32_t>(accelc::named_common + index);
}
FORCE_INLINE constexpr uint32_t get_compile_time_vararg(uint32_t index) { return accelc::compile_arguments[index]; }
#endif
