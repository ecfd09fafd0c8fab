#pragma once
#include "accelc/common.h"

class CircularBuffer {
    uint32_t id_;

public:
    enum class AddrSelector { WRITE_PTR, READ_PTR };

    FORCE_INLINE constexpr explicit CircularBuffer(uint32_t id) : id_(id) {}
    FORCE_INLINE constexpr uint32_t get_cb_id() const { return id_; }
    FORCE_INLINE void reserve_back(int32_t pages) { cb_reserve_back(id_, pages); }
    FORCE_INLINE void push_back(int32_t pages) { cb_push_back(id_, pages); }
    FORCE_INLINE void wait_front(int32_t pages) { cb_wait_front(id_, pages); }
    FORCE_INLINE void pop_front(int32_t pages) { cb_pop_front(id_, pages); }
    FORCE_INLINE bool pages_reservable_at_back(int32_t pages) const { return tt_buffer_has(id_, pages, true); }
    FORCE_INLINE bool pages_available_at_front(int32_t pages) const { return tt_buffer_has(id_, pages, false); }
    FORCE_INLINE uint32_t get_write_ptr() const { return tt_buffer_property(id_, ACCELC_WRITE_POINTER); }
    FORCE_INLINE uint32_t get_read_ptr() const { return tt_buffer_property(id_, ACCELC_READ_POINTER); }
    FORCE_INLINE uint32_t get_tile_address(uint32_t tile) { return ::get_tile_address(id_, tile); }
    FORCE_INLINE uint32_t read_tile_value(uint32_t tile, uint32_t word) { return ::read_tile_value(id_, tile, word); }
    FORCE_INLINE constexpr uint32_t get_tile_size() const { return ::get_tile_size(id_); }
    FORCE_INLINE uint32_t get_tile_hw() const { return ::get_tile_hw(id_); }
    FORCE_INLINE constexpr DataFormat get_dataformat() const { return ::get_dataformat(id_); }
};

template <CircularBuffer::AddrSelector selector>
struct CircularBufferView {
    const CircularBuffer& cb;
};

template <CircularBuffer::AddrSelector selector>
FORCE_INLINE constexpr CircularBufferView<selector> use(const CircularBuffer& cb) {
    return {cb};
}

#ifndef COMPILE_FOR_TRISC
#include "api/dataflow/noc.h"
#endif
