// The part of an L1 tensor that lies on this core.
#pragma once
#include "api/core_local_mem.h"

namespace tensor_accessor {
template <uint32_t first, uint32_t address_offset>
struct TensorBindingToken {};
}  // namespace tensor_accessor

template <typename T>
class LocalTensorAccessor {
    uint32_t address_;

public:
    FORCE_INLINE explicit LocalTensorAccessor(uint32_t address) : address_(address) {}
    template <uint32_t first, uint32_t address_offset>
    FORCE_INLINE explicit LocalTensorAccessor(tensor_accessor::TensorBindingToken<first, address_offset>) :
        address_(get_common_arg_val<uint32_t>(address_offset / 4)) {}
    FORCE_INLINE uint32_t get_bank_base_address() const { return address_; }
    FORCE_INLINE CoreLocalMem<T> local_mem() const { return address_; }
    FORCE_INLINE T& operator[](uint32_t index) const { return local_mem()[index]; }
};

#ifndef COMPILE_FOR_TRISC
#include "api/dataflow/noc.h"
template <typename T>
struct accelc::Endpoint<LocalTensorAccessor<T>> : accelc::LocalEndpoint<LocalTensorAccessor<T>> {};
#endif
