// On Wormhole and Blackhole, a dataflow buffer is a circular buffer.
#pragma once
#include "api/core_local_mem.h"
#include "api/dataflow/circular_buffer.h"

class DataflowBuffer : public CircularBuffer {
public:
    FORCE_INLINE constexpr DataflowBuffer(uint16_t id) : CircularBuffer(id) {}
    FORCE_INLINE constexpr uint16_t get_id() const { return get_cb_id(); }
    FORCE_INLINE uint32_t get_entry_size() const { return tt_buffer_property(get_id(), ACCELC_PAGE_BYTES); }
    FORCE_INLINE uint32_t get_stride_size() const { return get_entry_size(); }
    FORCE_INLINE uint32_t get_total_num_entries() const { return tt_buffer_property(get_id(), ACCELC_PAGES); }
    FORCE_INLINE uint32_t get_total_size_bytes() const { return get_entry_size() * get_total_num_entries(); }
    FORCE_INLINE accelc::Lock<uint32_t> scoped_write_lock(uint16_t = 1) { return {get_write_ptr()}; }
    FORCE_INLINE accelc::Lock<const uint32_t> scoped_read_lock(uint16_t = 1) { return {get_read_ptr()}; }
    FORCE_INLINE void finish() {}
};

#ifndef COMPILE_FOR_TRISC
template <>
struct accelc::Endpoint<DataflowBuffer> : Endpoint<CircularBuffer> {};
#endif
