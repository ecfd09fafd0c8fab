// The object form of the data-movement calls.
#include "api/dataflow/circular_buffer.h"

#ifndef ACCELC_NOC_H  // the two headers include each other
#define ACCELC_NOC_H
#include "accelc/endpoints.h"

enum class NocOptions : uint32_t {
    DEFAULT = 0,
    TXN_ID = 1,
    POSTED = 2,
    CUSTOM_VC = 4,
    MCAST_INCL_SRC = 8,
    INLINE_L1 = 16,
    INLINE_REG = 32,
};
constexpr NocOptions operator|(NocOptions a, NocOptions b) { return NocOptions(uint32_t(a) | uint32_t(b)); }
FORCE_INLINE constexpr bool has_flag(NocOptions options, NocOptions flag) { return uint32_t(options) & uint32_t(flag); }

struct NocOptVals {
    uint32_t vc = NOC_UNICAST_WRITE_VC, trid = 0;
};

class Noc {
    uint8_t id_;

    template <typename T>
    using At = typename accelc::Endpoint<T>::Arguments;
    template <typename T>
    FORCE_INLINE static uint64_t from(const T& endpoint, const At<T>& at) {
        return accelc::Endpoint<T>::locate(endpoint, at, true);
    }
    template <typename T>
    FORCE_INLINE static uint64_t to(const T& endpoint, const At<T>& at) {
        return accelc::Endpoint<T>::locate(endpoint, at, false);
    }
    template <NocOptions options>
    FORCE_INLINE uint32_t flags(const NocOptVals& values) const {
        uint32_t channel = has_flag(options, NocOptions::CUSTOM_VC) ? values.vc : accelc::unicast;
        return accelc::flags(
            id_, channel, has_flag(options, NocOptions::POSTED), tag<options>(values) % accelc::all_tags);
    }
    template <NocOptions options>
    FORCE_INLINE static uint32_t tag(const NocOptVals& values) {
        return has_flag(options, NocOptions::TXN_ID) ? values.trid % accelc::all_tags : accelc::all_tags;
    }
    static constexpr uint32_t any_size = NOC_MAX_BURST_SIZE + 1;

public:
    FORCE_INLINE Noc() : id_(noc_index) {}
    FORCE_INLINE explicit Noc(uint8_t id) : id_(id) {}
    FORCE_INLINE uint8_t get_noc_id() const { return id_; }
    FORCE_INLINE bool is_local_bank(uint32_t x, uint32_t y) const { return x == my_x[id_] && y == my_y[id_]; }
    FORCE_INLINE bool is_local_addr(uint64_t address) const { return address >> 32 == get_noc_addr(0) >> 32; }

    template <
        NocOptions options = NocOptions::DEFAULT, uint32_t max_size = any_size, bool = true, typename S, typename T>
    FORCE_INLINE void async_read(
        const S& source, const T& target, uint32_t size, const At<S>& a, const At<T>& b,
        const NocOptVals& values = {}) const {
        if constexpr (has_flag(options, NocOptions::TXN_ID)) {
            noc_async_read_set_trid(values.trid, id_);
        }
        noc_async_read<max_size>(from(source, a), to(target, b), size, id_);
    }
    template <NocOptions options = NocOptions::DEFAULT, uint32_t max_size = any_size, typename S>
    FORCE_INLINE void set_async_read_state(
        const S& source, uint32_t size, const At<S>& a, const NocOptVals& = {}) const {
        noc_async_read_one_packet_set_state(from(source, a), size, 0, id_);
    }
    template <NocOptions options = NocOptions::DEFAULT, uint32_t max_size = any_size, typename S, typename T>
    FORCE_INLINE void async_read_with_state(
        const S& source, const T& target, uint32_t size, const At<S>& a, const At<T>& b,
        const NocOptVals& values = {}) const {
        if constexpr (has_flag(options, NocOptions::TXN_ID)) {
            noc_async_read_set_trid(values.trid, id_);
        }
        size = max_size < any_size ? accelc::state[id_].read_size : size;
        noc_async_read_with_state(from(source, a), to(target, b), size, id_);
    }

    template <
        NocOptions options = NocOptions::DEFAULT, uint32_t max_size = any_size, bool = true, typename S, typename T>
    FORCE_INLINE void async_write(
        const S& source, const T& target, uint32_t size, const At<S>& a, const At<T>& b,
        const NocOptVals& values = {}) const {
        uint32_t one_packet = max_size < any_size ? ACCELC_ONE_PACKET : 0;
        tt_write(from(source, a), to(target, b), size, flags<options>(values) | one_packet, 1);
    }
    template <NocOptions options = NocOptions::DEFAULT, uint32_t max_size = any_size, typename T>
    FORCE_INLINE void set_async_write_state(
        const T& target, uint32_t size, const At<T>& b, const NocOptVals& values = {}) const {
        noc_async_write_one_packet_set_state(to(target, b), size, id_);
        accelc::state[id_].write_flags = flags<options>(values) | ACCELC_STATEFUL;
    }
    template <NocOptions options = NocOptions::DEFAULT, uint32_t max_size = any_size, typename S, typename T>
    FORCE_INLINE void async_write_with_state(
        const S& source, const T& target, uint32_t size, const At<S>& a, const At<T>& b, const NocOptVals& = {}) const {
        size = max_size < any_size ? accelc::state[id_].write_size : size;
        noc_async_write_with_state(from(source, a), to(target, b), size, id_);
    }
    template <
        NocOptions options = NocOptions::DEFAULT, uint32_t max_size = any_size, bool = true, typename S, typename T>
    FORCE_INLINE void async_write_multicast(
        const S& source, const T& target, uint32_t size, uint32_t receivers, const At<S>& a,
        const accelc::AtRectangle& b, bool linked = false) const {
        uint32_t address = to(target, {b.addr});
        tt_write(
            from(source, a), get_noc_multicast_addr(b.noc_x_start, b.noc_y_start, b.noc_x_end, b.noc_y_end, address),
            size,
            accelc::multicast_flags(id_, accelc::multicast, linked, has_flag(options, NocOptions::MCAST_INCL_SRC)),
            receivers);
    }
    template <NocOptions options = NocOptions::DEFAULT, typename T>
    FORCE_INLINE void inline_dw_write(
        const T& target, uint32_t value, const At<T>& b, uint8_t bytes = 0xF, const NocOptVals& values = {}) const {
        noc_inline_dw_write<InlineWriteDst::DEFAULT, has_flag(options, NocOptions::POSTED)>(
            to(target, b), value, bytes, id_, values.vc);
    }
    template <typename T>
    FORCE_INLINE void async_write_zeros(const T& target, uint32_t size, const At<T>& b = {}) const {
        for (uint32_t address = to(target, b), end = address + size; address < end; address += MEM_ZEROS_SIZE) {
            uint32_t part = end - address < MEM_ZEROS_SIZE ? end - address : MEM_ZEROS_SIZE;
            noc_async_read(get_noc_addr(MEM_ZEROS_BASE), address, part, id_);
        }
    }

    template <NocOptions options = NocOptions::DEFAULT>
    FORCE_INLINE void async_read_barrier(const NocOptVals& values = {}) const {
        tt_barrier(ACCELC_READS, id_, tag<options>(values));
    }
    template <NocOptions options = NocOptions::DEFAULT>
    FORCE_INLINE void async_write_barrier(const NocOptVals& values = {}) const {
        tt_barrier(ACCELC_WRITES, id_, tag<options>(values));
    }
    template <NocOptions options = NocOptions::DEFAULT>
    FORCE_INLINE void async_writes_flushed(const NocOptVals& values = {}) const {
        constexpr bool posted = has_flag(options, NocOptions::POSTED);
        tt_barrier(ACCELC_FLUSH, id_, posted ? accelc::all_tags + 1 : tag<options>(values));
    }
    FORCE_INLINE void async_atomic_barrier() const { noc_async_atomic_barrier(id_); }
    FORCE_INLINE void async_full_barrier() const { noc_async_full_barrier(id_); }
    FORCE_INLINE void write_zeros_l1_barrier() const { noc_async_read_barrier(id_); }
};
#endif
