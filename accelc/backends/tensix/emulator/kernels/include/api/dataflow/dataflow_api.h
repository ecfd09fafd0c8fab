// The data-movement calls. What a NoC command buffer would remember between calls is kept in accelc::state.
#pragma once
#include "accelc/addresses.h"
#include "api/tensor/tensor_accessor.h"
#include "hostdevcommon/common_values.hpp"

extern "C" {
void tt_read(uint64_t source, uint32_t target, uint32_t size, uint32_t flags);
void tt_write(uint32_t source, uint64_t target, uint32_t size, uint32_t flags, uint32_t receivers);
void tt_signal(uint64_t target, uint32_t value, uint32_t flags, uint32_t receivers);
void tt_barrier(uint32_t kind, uint32_t noc, uint32_t tag);
void tt_semaphore_wait(volatile uint32_t* word, uint32_t value, bool at_least);
void tt_semaphore_set(volatile uint32_t* word, uint32_t value, bool add);
}

constexpr uint8_t NOC_UNICAST_WRITE_VC = 1, NOC_MULTICAST_WRITE_VC = 4;
constexpr uint8_t write_cmd_buf = 0, read_cmd_buf = 1, write_reg_cmd_buf = 2, write_at_cmd_buf = 3;
enum class InlineWriteDst : uint8_t { DEFAULT, L1, REG };

namespace accelc {
struct CommandState {
    uint32_t read_tag, read_target, read_size, write_flags, write_target, write_size;
};
static CommandState state[2];
constexpr uint32_t all_tags = 16, unicast = NOC_UNICAST_WRITE_VC, multicast = NOC_MULTICAST_WRITE_VC;

FORCE_INLINE constexpr uint32_t flags(uint8_t noc, uint32_t channel, bool posted = false, uint32_t tag = 0) {
    return noc | posted * ACCELC_POSTED | tag << ACCELC_TAG_SHIFT | channel << ACCELC_CHANNEL_SHIFT;
}
FORCE_INLINE constexpr uint32_t multicast_flags(uint8_t noc, uint32_t channel, bool linked, bool loopback) {
    return flags(noc, channel) | ACCELC_MULTICAST | linked * ACCELC_LINKED | loopback * ACCELC_LOOPBACK;
}
FORCE_INLINE void read(uint64_t source, uint32_t target, uint32_t size, uint8_t noc, uint32_t more = 0) {
    tt_read(source, target, size, noc | state[noc].read_tag | more);
}
FORCE_INLINE uint64_t join(uint32_t high, uint32_t low) { return uint64_t(high) << 32 | low; }
}  // namespace accelc

FORCE_INLINE uint32_t get_write_ptr(uint32_t cb) { return tt_buffer_property(cb, ACCELC_WRITE_POINTER); }
FORCE_INLINE uint32_t get_read_ptr(uint32_t cb) { return tt_buffer_property(cb, ACCELC_READ_POINTER); }
FORCE_INLINE bool cb_pages_reservable_at_back(uint32_t cb, uint32_t pages) { return tt_buffer_has(cb, pages, true); }
FORCE_INLINE bool cb_pages_available_at_front(uint32_t cb, uint32_t pages) { return tt_buffer_has(cb, pages, false); }

// A copy, so a kernel cannot move its pointers through it.
struct LocalCBInterface {
    uint32_t fifo_page_size, fifo_num_pages, fifo_size, fifo_rd_ptr, fifo_wr_ptr;
};
FORCE_INLINE const LocalCBInterface get_local_cb_interface(uint32_t cb) {
    uint32_t size = tt_buffer_property(cb, ACCELC_PAGE_BYTES), pages = tt_buffer_property(cb, ACCELC_PAGES);
    return {size, pages, size * pages, get_read_ptr(cb), get_write_ptr(cb)};
}

// Reads

template <uint32_t max_size = NOC_MAX_BURST_SIZE + 1, bool traced = true>
FORCE_INLINE void noc_async_read(
    uint64_t source, uint32_t target, uint32_t size, uint8_t noc = noc_index, uint32_t = 0) {
    accelc::read(source, target, size, noc, max_size <= NOC_MAX_BURST_SIZE ? ACCELC_ONE_PACKET : 0);
}
template <bool traced = true>
FORCE_INLINE void noc_async_read_one_packet(
    uint64_t source, uint32_t target, uint32_t size, uint8_t noc = noc_index, uint32_t = 0) {
    accelc::read(source, target, size, noc, ACCELC_ONE_PACKET);
}
FORCE_INLINE void noc_async_read_set_state(uint64_t source, uint8_t noc = noc_index) {
    accelc::state[noc].read_target = source >> 32;
}
template <bool counted = true, bool unchecked = false>
FORCE_INLINE void noc_async_read_with_state(uint32_t source, uint32_t target, uint32_t size, uint8_t noc = noc_index) {
    accelc::read(accelc::join(accelc::state[noc].read_target, source), target, size, noc, ACCELC_STATEFUL);
}
template <bool use_channel = false>
FORCE_INLINE void noc_async_read_one_packet_set_state(
    uint64_t source, uint32_t size, uint32_t = 0, uint8_t noc = noc_index) {
    noc_async_read_set_state(source, noc);
    accelc::state[noc].read_size = size;
}
template <bool counted = true, bool use_channel = false>
FORCE_INLINE void noc_async_read_one_packet_with_state(
    uint32_t source, uint32_t target, uint32_t = 0, uint8_t noc = noc_index) {
    auto& state = accelc::state[noc];
    accelc::read(
        accelc::join(state.read_target, source), target, state.read_size, noc, ACCELC_STATEFUL | ACCELC_ONE_PACKET);
}
FORCE_INLINE void noc_async_read_inc_num_issued(uint32_t, uint8_t = noc_index) {}
FORCE_INLINE void noc_async_read_set_trid(uint32_t tag = 0, uint8_t noc = noc_index) {
    accelc::state[noc].read_tag = tag % accelc::all_tags << ACCELC_TAG_SHIFT;
}
template <bool skip_update = false, bool unchecked = false>
FORCE_INLINE void noc_async_read_one_packet_with_state_with_trid(
    uint32_t base, uint32_t source, uint32_t target, uint32_t = 0, uint8_t noc = noc_index) {
    noc_async_read_one_packet_with_state(base + source, target, 0, noc);
}

// Writes

template <uint32_t max_size = NOC_MAX_BURST_SIZE + 1, bool traced = true, bool posted = false>
FORCE_INLINE void noc_async_write(
    uint32_t source, uint64_t target, uint32_t size, uint8_t noc = noc_index, uint32_t channel = accelc::unicast) {
    uint32_t one_packet = max_size <= NOC_MAX_BURST_SIZE ? ACCELC_ONE_PACKET : 0;
    tt_write(source, target, size, accelc::flags(noc, channel, posted) | one_packet, 1);
}
template <bool traced = true, bool posted = false>
FORCE_INLINE void noc_async_write_one_packet(
    uint32_t source, uint64_t target, uint32_t size, uint8_t noc = noc_index, uint32_t channel = accelc::unicast) {
    noc_async_write<NOC_MAX_BURST_SIZE, traced, posted>(source, target, size, noc, channel);
}
template <bool posted = false>
FORCE_INLINE void noc_async_write_set_state(
    uint64_t target, uint8_t noc = noc_index, uint8_t channel = accelc::unicast) {
    accelc::state[noc].write_target = target >> 32;
    accelc::state[noc].write_flags = accelc::flags(noc, channel, posted) | ACCELC_STATEFUL;
}
template <bool posted = false, bool counted = true, bool unchecked = false>
FORCE_INLINE void noc_async_write_with_state(uint32_t source, uint32_t target, uint32_t size, uint8_t noc = noc_index) {
    tt_write(source, accelc::join(accelc::state[noc].write_target, target), size, accelc::state[noc].write_flags, 1);
}
template <bool posted = false>
FORCE_INLINE void noc_async_write_one_packet_set_state(
    uint64_t target, uint32_t size, uint8_t noc = noc_index, uint8_t channel = accelc::unicast) {
    noc_async_write_set_state<posted>(target, noc, channel);
    accelc::state[noc].write_flags |= ACCELC_ONE_PACKET;
    accelc::state[noc].write_size = size;
}
template <bool posted = false>
FORCE_INLINE void noc_async_write_one_packet_with_state(uint32_t source, uint32_t target, uint8_t noc = noc_index) {
    noc_async_write_with_state(source, target, accelc::state[noc].write_size, noc);
}
template <bool counted = true, bool posted = false>
FORCE_INLINE void noc_async_write_one_packet_with_trid(
    uint32_t source, uint64_t target, uint32_t size, uint32_t tag, uint8_t = write_cmd_buf, uint8_t noc = noc_index,
    uint8_t channel = accelc::unicast) {
    tt_write(source, target, size, accelc::flags(noc, channel, posted, tag % accelc::all_tags) | ACCELC_ONE_PACKET, 1);
}
template <InlineWriteDst kind = InlineWriteDst::DEFAULT, bool posted = false, bool flush = true>
FORCE_INLINE void noc_inline_dw_write(
    uint64_t target, uint32_t value, uint8_t bytes = 0xF, uint8_t noc = noc_index, uint8_t channel = accelc::unicast,
    uint32_t = 0) {
    tt_fail(ACCELC_HOST_TEXT("masks the bytes of an inline write, which the emulator lacks"), bytes == 0xF);
    tt_signal(target, value, accelc::flags(noc, channel, posted), 1);
}

// Multicasts

template <uint32_t max_size = NOC_MAX_BURST_SIZE + 1>
FORCE_INLINE void noc_async_write_multicast(
    uint32_t source, uint64_t target, uint32_t size, uint32_t receivers, bool linked = false, uint8_t noc = noc_index,
    uint8_t channel = accelc::multicast) {
    uint32_t one_packet = max_size <= NOC_MAX_BURST_SIZE ? ACCELC_ONE_PACKET : 0;
    tt_write(source, target, size, accelc::multicast_flags(noc, channel, linked, false) | one_packet, receivers);
}
template <bool traced = true>
FORCE_INLINE void noc_async_write_multicast_one_packet(
    uint32_t source, uint64_t target, uint32_t size, uint32_t receivers, bool linked = false, uint8_t noc = noc_index) {
    noc_async_write_multicast<NOC_MAX_BURST_SIZE>(source, target, size, receivers, linked, noc);
}
FORCE_INLINE void noc_async_write_multicast_loopback_src(
    uint32_t source, uint64_t target, uint32_t size, uint32_t receivers, bool linked = false, uint8_t noc = noc_index) {
    tt_write(source, target, size, accelc::multicast_flags(noc, accelc::multicast, linked, true), receivers);
}

// Pages and shards

template <typename Pages, bool traced = true>
FORCE_INLINE void noc_async_read_page(
    uint32_t page, const Pages& pages, uint32_t target, uint32_t offset = 0, uint8_t noc = noc_index) {
    noc_async_read(pages.get_noc_addr(page, offset), target, pages.page_size, noc);
}
template <typename Pages, bool traced = true, bool posted = false>
FORCE_INLINE void noc_async_write_page(
    uint32_t page, const Pages& pages, uint32_t source, uint32_t size = 0, uint32_t offset = 0,
    uint8_t noc = noc_index) {
    noc_async_write<NOC_MAX_BURST_SIZE + 1, traced, posted>(
        source, pages.get_noc_addr(page, offset), size ? size : pages.page_size, noc);
}
template <typename Pages>
FORCE_INLINE void noc_async_read_tile(
    uint32_t page, const Pages& pages, uint32_t target, uint32_t offset = 0, uint8_t noc = noc_index) {
    noc_async_read_page(page, pages, target, offset, noc);
}
template <typename Pages>
FORCE_INLINE void noc_async_write_tile(uint32_t page, const Pages& pages, uint32_t source, uint8_t noc = noc_index) {
    noc_async_write_page(page, pages, source, 0, 0, noc);
}
template <typename Args>
FORCE_INLINE void noc_async_read_shard(
    uint32_t shard, const TensorAccessor<Args>& pages, uint32_t target, uint8_t noc = noc_index) {
    noc_async_read(pages.get_shard_noc_addr(shard), target, pages.shard_bytes(), noc);
}
template <typename Args>
FORCE_INLINE void noc_async_write_shard(
    uint32_t shard, const TensorAccessor<Args>& pages, uint32_t source, uint8_t noc = noc_index) {
    noc_async_write(source, pages.get_shard_noc_addr(shard), pages.shard_bytes(), noc);
}

// Barriers

FORCE_INLINE void noc_async_read_barrier(uint8_t noc = noc_index) { tt_barrier(ACCELC_READS, noc, accelc::all_tags); }
FORCE_INLINE void noc_async_write_barrier(uint8_t noc = noc_index) { tt_barrier(ACCELC_WRITES, noc, accelc::all_tags); }
FORCE_INLINE void noc_async_writes_flushed(uint8_t noc = noc_index) { tt_barrier(ACCELC_FLUSH, noc, accelc::all_tags); }
FORCE_INLINE void noc_async_posted_writes_flushed(uint8_t noc = noc_index) {
    tt_barrier(ACCELC_FLUSH, noc, accelc::all_tags + 1);
}
FORCE_INLINE void noc_async_atomic_barrier(uint8_t noc = noc_index) {
    tt_barrier(ACCELC_ATOMICS, noc, accelc::all_tags);
}
FORCE_INLINE void noc_async_full_barrier(uint8_t noc = noc_index) {
    noc_async_read_barrier(noc);
    noc_async_write_barrier(noc);
    noc_async_posted_writes_flushed(noc);
    noc_async_atomic_barrier(noc);
}
FORCE_INLINE void noc_async_read_barrier_with_trid(uint32_t tag, uint8_t noc = noc_index) {
    tt_barrier(ACCELC_READS, noc, tag % accelc::all_tags);
}
FORCE_INLINE void noc_async_write_barrier_with_trid(uint32_t tag, uint8_t noc = noc_index) {
    tt_barrier(ACCELC_WRITES, noc, tag % accelc::all_tags);
}
FORCE_INLINE void noc_async_write_flushed_with_trid(uint32_t tag, uint8_t noc = noc_index) {
    tt_barrier(ACCELC_FLUSH, noc, tag % accelc::all_tags);
}
FORCE_INLINE void reset_noc_trid_barrier_counter(uint32_t = 0, uint32_t = noc_index) {}

// Semaphores

template <ProgrammableCoreType type = ProgrammableCoreType::TENSIX>
FORCE_INLINE uintptr_t get_semaphore(uint32_t id) {
    return ACCELC_SEMAPHORE_BASE + id * L1_ALIGNMENT;
}
FORCE_INLINE void noc_semaphore_wait(volatile uint32_t* word, uint32_t value) { tt_semaphore_wait(word, value, false); }
FORCE_INLINE void noc_semaphore_wait_min(volatile uint32_t* word, uint32_t value) {
    tt_semaphore_wait(word, value, true);
}
FORCE_INLINE void noc_semaphore_set(volatile uint32_t* word, uint32_t value) { tt_semaphore_set(word, value, false); }
template <bool posted = false>
FORCE_INLINE void noc_semaphore_inc(
    uint64_t target, uint32_t amount, uint8_t noc = noc_index, uint8_t channel = accelc::unicast) {
    tt_signal(target, amount, accelc::flags(noc, channel, posted) | ACCELC_INCREMENT, 1);
}
template <bool posted = false>
FORCE_INLINE void noc_semaphore_inc_multicast(
    uint64_t target, uint32_t amount, uint32_t receivers, uint8_t noc = noc_index,
    uint8_t channel = accelc::multicast) {
    tt_signal(target, amount, accelc::flags(noc, channel, posted) | ACCELC_MULTICAST | ACCELC_INCREMENT, receivers);
}
FORCE_INLINE void noc_semaphore_set_remote(uint32_t source, uint64_t target, uint8_t noc = noc_index) {
    tt_write(source, target, 4, accelc::flags(noc, accelc::unicast) | ACCELC_SEMAPHORE, 1);
}
FORCE_INLINE void noc_semaphore_set_multicast(
    uint32_t source, uint64_t target, uint32_t receivers, bool linked = false, uint8_t noc = noc_index,
    uint8_t channel = accelc::multicast) {
    tt_write(source, target, 4, accelc::multicast_flags(noc, channel, linked, false) | ACCELC_SEMAPHORE, receivers);
}
FORCE_INLINE void noc_semaphore_set_multicast_loopback_src(
    uint32_t source, uint64_t target, uint32_t receivers, bool linked = false, uint8_t noc = noc_index) {
    uint32_t flags = accelc::multicast_flags(noc, accelc::multicast, linked, true);
    tt_write(source, target, 4, flags | ACCELC_SEMAPHORE, receivers);
}
