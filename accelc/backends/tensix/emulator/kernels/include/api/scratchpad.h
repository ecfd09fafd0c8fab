// A kernel's own stretch of L1. Here that is a circular buffer which nothing pushes.
#pragma once
#include "api/core_local_mem.h"

struct ScratchpadBindingToken {
    uint32_t buffer;
};

template <typename T>
class Scratchpad {
    uint32_t buffer_, address_;

public:
    using element_type = T;

    FORCE_INLINE explicit Scratchpad(ScratchpadBindingToken token) :
        buffer_(token.buffer), address_(tt_buffer_property(buffer_, ACCELC_WRITE_POINTER)) {}
    FORCE_INLINE uint32_t get_base_address() const { return address_; }
    FORCE_INLINE uint32_t size_in_bytes() const {
        return tt_buffer_property(buffer_, ACCELC_PAGES) * tt_buffer_property(buffer_, ACCELC_PAGE_BYTES);
    }
    FORCE_INLINE uint32_t size() const { return size_in_bytes() / sizeof(T); }
    FORCE_INLINE CoreLocalMem<T> local_mem() const { return address_; }
    FORCE_INLINE CoreLocalMem<T> begin() const { return local_mem(); }
    FORCE_INLINE CoreLocalMem<T> end() const { return local_mem() + size(); }
    FORCE_INLINE T& operator[](uint32_t index) const { return local_mem()[index]; }
    FORCE_INLINE accelc::Lock<T> scoped_lock(uint32_t offset, uint32_t) const { return {address_ + offset * sizeof(T)}; }
};

#ifndef COMPILE_FOR_TRISC
#include "api/dataflow/noc.h"
template <typename T>
struct accelc::Endpoint<Scratchpad<T>> : accelc::LocalEndpoint<Scratchpad<T>> {};
#endif
