// Finds the pages of interleaved and sharded arrays. Everything that describes an array is a compile-time argument.
#pragma once
#include "accelc/addresses.h"

// The words are: flags, the page size, and for a sharded array its rank, its number of banks, its shape, a shard's
// shape, and each bank's x and y in a byte each.
template <size_t first, size_t first_common = 0>
struct TensorAccessorArgs {
    static constexpr uint32_t flags = get_compile_time_arg_val(first);
    static_assert(
        flags < 4, "these compile_args are not an {\"accessor\": ...}, or they put its shape in runtime_args");
    static constexpr bool is_sharded = flags & 1, is_dram = flags & 2;
    static constexpr uint32_t AlignedPageSize = get_compile_time_arg_val(first + 1);
    static constexpr uint32_t rank = is_sharded ? get_compile_time_arg_val(first + 2 * is_sharded) : 0;
    static constexpr uint32_t banks = is_sharded ? get_compile_time_arg_val(first + 3 * is_sharded) : 0;

    static constexpr uint32_t get_aligned_page_size() { return AlignedPageSize; }
    static constexpr uint32_t get_rank() { return rank; }
    static constexpr uint32_t get_num_banks() { return banks; }
    static constexpr uint32_t num_compile_time_args() { return is_sharded ? 4 + 2 * rank + (banks + 1) / 2 : 2; }
    static constexpr uint32_t next_compile_time_args_offset() { return first + num_compile_time_args(); }
    static constexpr uint32_t num_common_runtime_args() { return 0; }
    static constexpr uint32_t next_common_runtime_args_offset() { return first_common; }

    FORCE_INLINE static constexpr const uint32_t* extents() { return accelc::compile_arguments + first + 4; }
    FORCE_INLINE static constexpr uint32_t extent(uint32_t axis) { return extents()[axis]; }
    FORCE_INLINE static constexpr uint32_t shard_extent(uint32_t axis) { return extent(rank + axis); }
    FORCE_INLINE static constexpr uint32_t bank_xy(uint32_t bank) {
        return extent(2 * rank + bank / 2) >> bank % 2 * 16 & 0xFFFF;
    }
    static constexpr uint32_t shard_pages() {
        uint32_t pages = 1;
        for (uint32_t axis = 0; axis < rank; ++axis) {
            pages *= shard_extent(axis);
        }
        return pages;
    }
};

namespace tensor_accessor {
template <uint32_t first, uint32_t address_offset>
struct TensorBindingToken;

class Page {
    uint64_t address_;
    uint32_t id_;

public:
    FORCE_INLINE Page(uint64_t address, uint32_t id) : address_(address), id_(id) {}
    FORCE_INLINE uint64_t noc_addr() const { return address_; }
    FORCE_INLINE uint32_t page_id() const { return id_; }
    FORCE_INLINE const Page* operator->() const { return this; }  // for the iterators' own
};

// Both the range and its iterator.
template <typename Accessor>
struct Pages {
    const Accessor& accessor;
    uint32_t page, stop;

    FORCE_INLINE Pages begin() const { return *this; }
    FORCE_INLINE Pages end() const { return {accessor, stop, stop}; }
    FORCE_INLINE Page operator*() const { return {accessor.get_noc_addr(page), page}; }
    FORCE_INLINE Page operator->() const { return **this; }
    FORCE_INLINE Pages& operator+=(uint32_t count) { return page = page + count < stop ? page + count : stop, *this; }
    FORCE_INLINE Pages& operator++() { return ++page, *this; }
    FORCE_INLINE bool operator==(const Pages& other) const { return page == other.page; }
};

// Likewise for one shard, without the padding that lies beyond the tensor.
template <typename Accessor>
struct ShardPages {
    const Accessor& accessor;
    uint32_t shard, slot, stop;

    FORCE_INLINE ShardPages begin() const { return ++ShardPages{accessor, shard, slot - 1, stop}; }
    FORCE_INLINE ShardPages end() const { return {accessor, shard, stop, stop}; }
    FORCE_INLINE Page operator*() const {
        return {accessor.get_noc_addr(accessor.page_in(shard, slot)), accessor.page_in(shard, slot)};
    }
    FORCE_INLINE Page operator->() const { return **this; }
    FORCE_INLINE ShardPages& operator+=(uint32_t count) {
        return slot = (slot + count < stop ? slot + count : stop) - 1, ++*this;
    }
    FORCE_INLINE ShardPages& operator++() {
        while (++slot < stop && accessor.page_in(shard, slot) == ~0u) {}
        return *this;
    }
    FORCE_INLINE ShardPages operator++(int) {
        const ShardPages before = *this;
        return ++*this, before;
    }
    FORCE_INLINE bool operator==(const ShardPages& other) const { return slot == other.slot; }
};
}  // namespace tensor_accessor

template <typename Args>
class TensorAccessor {
    uint32_t start_, stride_;

public:
    static constexpr bool is_dram = Args::is_dram;
    const uint32_t page_size;
    struct DSpec {
        static constexpr bool is_interleaved = !Args::is_sharded, is_dram = Args::is_dram;
        static constexpr uint32_t rank() { return Args::rank; }
        static constexpr uint32_t num_banks() { return Args::banks; }
        static constexpr uint32_t shard_volume() { return Args::shard_pages(); }
        static constexpr const uint32_t* tensor_shape() { return Args::extents(); }
        static constexpr const uint32_t* shard_shape() { return Args::extents() + Args::rank; }
    };
    FORCE_INLINE constexpr DSpec dspec() const { return {}; }
    struct PageMapping {
        size_t bank_id, bank_page_offset;
    };

    FORCE_INLINE constexpr TensorAccessor(const Args&, uint32_t start, uint32_t size = Args::AlignedPageSize) :
        start_(start),
        stride_(Args::is_sharded ? size : align_power_of_2(size, is_dram ? DRAM_ALIGNMENT : L1_ALIGNMENT)),
        page_size(size) {}

    template <uint32_t first, uint32_t address_offset>
    FORCE_INLINE TensorAccessor(
        const tensor_accessor::TensorBindingToken<first, address_offset>&, uint32_t size = Args::AlignedPageSize) :
        TensorAccessor(Args{}, get_common_arg_val<uint32_t>(address_offset / 4), size) {}

    FORCE_INLINE constexpr uint32_t get_bank_base_address() const { return start_; }
    FORCE_INLINE constexpr uint32_t get_aligned_page_size() const { return page_size; }
    FORCE_INLINE constexpr uint32_t shard_bytes() const { return Args::shard_pages() * stride_; }

    FORCE_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        if constexpr (Args::is_sharded) {
            return locate(get_bank_and_offset(page), offset);
        } else {
            return accelc::interleaved_address<is_dram>(start_, stride_, page, offset);
        }
    }
    FORCE_INLINE uint64_t get_shard_noc_addr(uint32_t shard, uint32_t offset = 0, uint8_t = noc_index) const {
        return locate(in_shard(shard, 0), offset);
    }
    FORCE_INLINE PageMapping get_bank_and_offset(uint32_t page) const {
        uint32_t shard = 0, shards = 1, within = 0, pages = 1;
#pragma unroll
        for (uint32_t axis = Args::rank; axis-- > 0;) {
            uint32_t extent = Args::extent(axis), cut = Args::shard_extent(axis);
            uint32_t coordinate = axis ? page % extent : page;
            shard += coordinate / cut * shards, within += coordinate % cut * pages;
            shards *= (extent + cut - 1) / cut, pages *= cut, page /= extent;
        }
        return in_shard(shard, within);
    }

    FORCE_INLINE bool is_local_bank(uint32_t x, uint32_t y, uint8_t = noc_index) const {
        return x == my_x[0] && y == my_y[0];
    }
    FORCE_INLINE bool is_local_addr(uint64_t address, uint8_t = noc_index) const {
        return address >> 32 == ::get_noc_addr(0) >> 32;
    }
    FORCE_INLINE bool is_local_page(uint32_t page, uint8_t = noc_index) const {
        return is_local_addr(get_noc_addr(page));
    }
    FORCE_INLINE bool is_local_shard(uint32_t shard, uint8_t = noc_index) const {
        return is_local_addr(get_shard_noc_addr(shard));
    }
    FORCE_INLINE tensor_accessor::Pages<TensorAccessor> pages(
        uint32_t first = 0, uint32_t stop = 0, uint8_t = 0) const {
        if (Args::is_sharded && !stop) {
            stop = 1;
            for (uint32_t axis = 0; axis < Args::rank; ++axis) {
                stop *= Args::extent(axis);
            }
        }
        return {*this, first, stop};
    }
    FORCE_INLINE tensor_accessor::ShardPages<TensorAccessor> shard_pages(
        uint32_t shard, uint32_t first = 0, uint32_t stop = 0, uint8_t = 0) const {
        return {*this, shard, first, stop ? stop : Args::shard_pages()};
    }
    // The page in a shard's slot, or all ones for padding.
    static uint32_t page_in(uint32_t shard, uint32_t slot) {
        uint32_t page = 0, pages = 1;
#pragma unroll
        for (uint32_t axis = Args::rank; axis-- > 0;) {
            uint32_t extent = Args::extent(axis), cut = Args::shard_extent(axis), shards = (extent + cut - 1) / cut;
            uint32_t coordinate = shard % shards * cut + slot % cut;
            if (coordinate >= extent) {
                return ~0u;
            }
            page += coordinate * pages, pages *= extent, shard /= shards, slot /= cut;
        }
        return page;
    }

private:
    FORCE_INLINE static PageMapping in_shard(uint32_t shard, uint32_t page) {
        static_assert(Args::is_sharded, "an interleaved array has no shards");
        constexpr uint32_t pages = Args::shard_pages();
        return {shard % Args::banks, shard / Args::banks * pages + page};
    }
    FORCE_INLINE uint64_t locate(PageMapping place, uint32_t offset) const {
        uint32_t xy = Args::bank_xy(place.bank_id), address = start_ + place.bank_page_offset * stride_ + offset;
        return is_dram ? accelc::bank_address<true>(xy >> 8, address) : ::get_noc_addr(xy >> 8, xy & 0xFF, address);
    }
};

template <uint32_t first, uint32_t address_offset, typename... Size>
TensorAccessor(const tensor_accessor::TensorBindingToken<first, address_offset>&, Size...)
    -> TensorAccessor<TensorAccessorArgs<first>>;

#include "accelc/tuples.h"
