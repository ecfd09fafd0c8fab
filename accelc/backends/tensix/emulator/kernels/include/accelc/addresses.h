// NoC addresses: 36 bits within the target, then its x and y, then a multicast's first x and y, 6 bits each.
#pragma once
#include "accelc/common.h"

constexpr uint8_t noc_index = NOC_INDEX;
constexpr uint32_t L1_ALIGNMENT = 16;
constexpr uint32_t NOC_L1_READ_ALIGNMENT_BYTES = 16, NOC_L1_WRITE_ALIGNMENT_BYTES = 16;
constexpr uint32_t NOC_DRAM_READ_ALIGNMENT_BYTES = DRAM_ALIGNMENT, NOC_DRAM_WRITE_ALIGNMENT_BYTES = 16;
constexpr uint32_t NOC_MAX_BURST_WORDS = 256, NOC_WORD_BYTES = NOC_MAX_BURST_SIZE / NOC_MAX_BURST_WORDS;

namespace accelc {
struct OwnCoordinate {
    uint32_t shift;
    FORCE_INLINE uint8_t operator[](uint32_t) const { return tt_position() >> shift; }
};

FORCE_INLINE constexpr uint64_t noc_address(uint32_t coordinates, uint32_t address) {
    return uint64_t(coordinates << 4) << 32 | address;
}

template <bool dram>
FORCE_INLINE uint64_t bank_address(uint32_t bank, uint32_t address) {
    if constexpr (dram) {
        return noc_address(ACCELC_DRAM_ROW << 6 | bank, address);
    } else {
        static constexpr uint8_t columns[] = {ACCELC_TRANSLATED_COLUMNS};
        return noc_address((ACCELC_FIRST_ROW + bank / sizeof(columns)) << 6 | columns[bank % sizeof(columns)], address);
    }
}

template <bool dram>
FORCE_INLINE uint64_t interleaved_address(uint32_t start, uint32_t stride, uint32_t page, uint32_t offset) {
    constexpr uint32_t banks = dram ? NUM_DRAM_BANKS : NUM_L1_BANKS;
    return bank_address<dram>(page % banks, start + page / banks * stride + offset);
}
}  // namespace accelc

constexpr accelc::OwnCoordinate my_x{16}, my_y{24};

FORCE_INLINE uint64_t get_noc_addr(uint32_t x, uint32_t y, uint32_t address, uint8_t = noc_index) {
    return accelc::noc_address(y << 6 | x, address);
}
FORCE_INLINE uint64_t get_noc_addr(uint32_t address, uint8_t = noc_index) {
    return get_noc_addr(my_x[0], my_y[0], address);
}
FORCE_INLINE uint64_t get_noc_multicast_addr(
    uint32_t x_start, uint32_t y_start, uint32_t x_end, uint32_t y_end, uint32_t address, uint8_t = noc_index) {
    return accelc::noc_address(y_start << 18 | x_start << 12 | y_end << 6 | x_end, address);
}
template <bool dram>
FORCE_INLINE uint64_t get_noc_addr_from_bank_id(uint32_t bank, uint32_t address, uint8_t = noc_index) {
    return accelc::bank_address<dram>(bank, address);
}
template <typename Generator>
FORCE_INLINE auto get_noc_addr(uint32_t page, const Generator& generator, uint32_t offset = 0, uint8_t = noc_index)
    -> decltype(generator.get_noc_addr(page)) {
    return generator.get_noc_addr(page, offset);
}

template <bool dram>
struct InterleavedAddrGen {
    static constexpr bool is_dram = dram;
    uint32_t bank_base_address;
    uint32_t page_size;
    uint32_t aligned_page_size = align_power_of_2(page_size, dram ? DRAM_ALIGNMENT : L1_ALIGNMENT);

    FORCE_INLINE uint32_t get_aligned_page_size() const { return aligned_page_size; }
    FORCE_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return accelc::interleaved_address<dram>(bank_base_address, aligned_page_size, page, offset);
    }
};

template <bool dram, uint32_t tile_hw = 1024>
struct InterleavedAddrGenFast {
    static constexpr bool is_dram = dram;
    uint32_t bank_base_address;
    uint32_t page_size;
    DataFormat data_format;

    FORCE_INLINE uint32_t get_aligned_page_size() const { return page_size; }
    FORCE_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return accelc::interleaved_address<dram>(bank_base_address, page_size, page, offset);
    }
};
