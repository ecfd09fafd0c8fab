// What a Noc object can move data between. Each kind of endpoint has arguments, from which it gives a NoC address.
#pragma once
#include "api/core_local_mem.h"
#include "api/dataflow/dataflow_api.h"

struct UnicastEndpoint {
    FORCE_INLINE uint64_t get_noc_unicast_addr(uint32_t x, uint32_t y, uint32_t address, uint8_t) const {
        return get_noc_addr(x, y, address);
    }
};
struct PrecomposedUnicastEndpoint {};
struct MulticastEndpoint {};
enum class AllocatorBankType { L1, DRAM };
template <AllocatorBankType type>
struct AllocatorBank {};
template <typename Accessor>
struct PageView {
    const Accessor& accessor;
    FORCE_INLINE explicit PageView(const Accessor& pages) : accessor(pages) {}
};
template <typename Accessor>
struct ShardView {
    const Accessor& accessor;
    FORCE_INLINE explicit ShardView(const Accessor& pages) : accessor(pages) {}
};

namespace accelc {
struct Offset {
    uint32_t offset_bytes = 0;
};
struct AtPage {
    uint32_t page_id = 0, offset_bytes = 0;
};
struct AtShard {
    uint32_t shard_id = 0, offset_bytes = 0;
};
struct AtCore {
    uint32_t noc_x = 0, noc_y = 0, addr = 0;
};
struct AtBank {
    uint32_t bank_id = 0, addr = 0;
};
struct AtAddress {
    uint64_t noc_addr = 0;
};
struct AtRectangle {
    uint32_t noc_x_start = 0, noc_y_start = 0, noc_x_end = 0, noc_y_end = 0;
    union {
        uint32_t addr = 0, offset_bytes;
    };
};

template <typename T>
struct Endpoint;

template <typename T>
struct LocalEndpoint {
    using Arguments = Offset;
    FORCE_INLINE static uint64_t locate(const T& it, const Offset& at, bool) {
        return get_noc_addr(it.local_mem().get_address() + at.offset_bytes);
    }
};

#define ACCELC_ENDPOINT(Type, Where, address)                                                                 \
    struct Endpoint<Type> {                                                                                   \
        using Arguments = Where;                                                                              \
        FORCE_INLINE static uint64_t locate(const Type& it, const Where& at, bool source) { return address; } \
    }

template <>
ACCELC_ENDPOINT(UnicastEndpoint, AtCore, get_noc_addr(at.noc_x, at.noc_y, at.addr));
template <>
ACCELC_ENDPOINT(PrecomposedUnicastEndpoint, AtAddress, at.noc_addr);
template <>
ACCELC_ENDPOINT(MulticastEndpoint, Offset, at.offset_bytes);
template <>
ACCELC_ENDPOINT(tensor_accessor::Page, Offset, it.noc_addr() + at.offset_bytes);
template <AllocatorBankType type>
ACCELC_ENDPOINT(AllocatorBank<type>, AtBank, bank_address<type == AllocatorBankType::DRAM>(at.bank_id, at.addr));
template <typename Args>
ACCELC_ENDPOINT(TensorAccessor<Args>, AtPage, it.get_noc_addr(at.page_id, at.offset_bytes));
template <>
ACCELC_ENDPOINT(AbstractTensorAccessorWrapper, AtPage, it.get_noc_addr(at.page_id, at.offset_bytes));
template <typename Accessor>
ACCELC_ENDPOINT(PageView<Accessor>, AtPage, it.accessor.get_noc_addr(at.page_id, at.offset_bytes));
template <typename Accessor>
ACCELC_ENDPOINT(ShardView<Accessor>, AtShard, it.accessor.get_shard_noc_addr(at.shard_id, at.offset_bytes));
template <typename T>
ACCELC_ENDPOINT(CoreLocalMem<T>, Offset, get_noc_addr(it.get_address() + at.offset_bytes));
template <>
ACCELC_ENDPOINT(
    CircularBuffer, Offset, get_noc_addr((source ? it.get_read_ptr() : it.get_write_ptr()) + at.offset_bytes));
template <CircularBuffer::AddrSelector selector>
ACCELC_ENDPOINT(
    CircularBufferView<selector>, Offset,
    Endpoint<CircularBuffer>::locate(it.cb, at, selector == CircularBuffer::AddrSelector::READ_PTR));
}  // namespace accelc

template <typename T>
struct noc_traits_t {
    using src_args_type = typename accelc::Endpoint<T>::Arguments;
    using dst_args_type = src_args_type;
    using dst_args_mcast_type = accelc::AtRectangle;
};
