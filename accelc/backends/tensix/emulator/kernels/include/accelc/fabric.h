// TT-Fabric's packet headers and a worker's connection to a router. The header's layout is the emulator's own.
#pragma once
#include "api/dataflow/dataflow_api.h"

extern "C" {
void tt_fabric_connect(uint32_t router, bool open);
void tt_fabric_send(uint32_t router, uint32_t header, uint32_t source, uint32_t size);
}

namespace tt::tt_fabric {
struct MulticastRoutingCommandHeader {
    uint8_t start_distance_in_hops, range_hops;
};
struct NocUnicastCommandHeader {
    uint64_t noc_address;
};
struct NocUnicastInlineWriteCommandHeader {
    uint64_t noc_address;
    uint32_t value;
};
struct NocUnicastAtomicIncCommandHeader {
    uint64_t noc_address;
    uint32_t val;
    bool flush = true;
};
struct NocUnicastAtomicIncFusedCommandHeader {
    uint64_t noc_address, semaphore_noc_address;
    uint32_t val;
    bool flush = true;
};
struct NocUnicastScatterCommandHeader {
    uint64_t noc_address[4] = {};
    uint16_t chunk_size[3] = {};  // the last chunk is the rest of the payload
    uint8_t chunk_count;

    FORCE_INLINE NocUnicastScatterCommandHeader(const uint64_t* addresses, const uint16_t* sizes, uint8_t count) :
        chunk_count(count) {
#pragma unroll
        for (uint32_t index = 0; index < 4; ++index) {
            noc_address[index] = index < count ? addresses[index] : 0;
            if (index && index < count) {
                chunk_size[index - 1] = sizes[index - 1];
            }
        }
    }
    template <size_t count>
    FORCE_INLINE NocUnicastScatterCommandHeader(
        const uint64_t (&addresses)[count], const uint16_t (&sizes)[count - 1]) :
        NocUnicastScatterCommandHeader(addresses, sizes, count) {}
};
struct NocUnicastScatterAtomicIncFusedCommandHeader {
    uint64_t noc_address[2], semaphore_noc_address;
    uint16_t chunk_size[1], val;
    bool flush = true;
};

// machine/fabric.py reads it. Its 64 bytes take about as many stores as the real one's 48 do.
struct PacketHeader {
    uint32_t route;
    struct Piece {
        uint32_t address, target, amount;  // the target is a NoC address's upper word, with the command above it
    } pieces[4];
    uint32_t contents, padding[2];

    using Self = volatile PacketHeader*;

    FORCE_INLINE Self to_chip_unicast(uint8_t hops) volatile { return to_chip_multicast({hops, 1}); }
    FORCE_INLINE Self to_chip_multicast(const MulticastRoutingCommandHeader& route) volatile {
        this->route = route.start_distance_in_hops | route.range_hops << 8;
        return this;
    }
    FORCE_INLINE Self to_noc_unicast_write(const NocUnicastCommandHeader& command, size_t size) volatile {
        set(0, command.noc_address, size, ACCELC_WRITE);
        return finish(1, size);
    }
    FORCE_INLINE Self to_noc_unicast_inline_write(const NocUnicastInlineWriteCommandHeader& command) volatile {
        set(0, command.noc_address, command.value, ACCELC_INLINE_WRITE);
        return finish(1, 0);
    }
    FORCE_INLINE Self to_noc_unicast_atomic_inc(const NocUnicastAtomicIncCommandHeader& command) volatile {
        set_increment(0, command.noc_address, command.val, command.flush);
        return finish(1, 0);
    }
    FORCE_INLINE Self
    to_noc_fused_unicast_write_atomic_inc(const NocUnicastAtomicIncFusedCommandHeader& command, size_t size) volatile {
        set(0, command.noc_address, size, ACCELC_WRITE);
        set_increment(1, command.semaphore_noc_address, command.val, command.flush);
        return finish(2, size);
    }
    FORCE_INLINE Self
    to_noc_unicast_scatter_write(const NocUnicastScatterCommandHeader& command, size_t size) volatile {
#pragma unroll
        for (uint32_t index = 0, left = size; index < 4; ++index) {
            if (index >= command.chunk_count) {
                break;
            }
            uint32_t chunk = index + 1 < command.chunk_count && index < 3 ? command.chunk_size[index] : left;
            set(index, command.noc_address[index], chunk, ACCELC_WRITE);
            left -= chunk;
        }
        return finish(command.chunk_count, size);
    }
    FORCE_INLINE Self to_noc_fused_unicast_scatter_write_atomic_inc(
        const NocUnicastScatterAtomicIncFusedCommandHeader& command, size_t size) volatile {
        set(0, command.noc_address[0], command.chunk_size[0], ACCELC_WRITE);
        set(1, command.noc_address[1], size - command.chunk_size[0], ACCELC_WRITE);
        set_increment(2, command.semaphore_noc_address, command.val, command.flush);
        return finish(3, size);
    }

private:
    FORCE_INLINE void set(uint32_t index, uint64_t address, uint32_t amount, uint32_t command) volatile {
        pieces[index].address = address, pieces[index].amount = amount;
        pieces[index].target = address >> 32 | command << 30;
    }
    FORCE_INLINE void set_increment(uint32_t index, uint64_t address, uint32_t amount, bool flush) volatile {
        set(index, address, amount, flush ? ACCELC_FLUSH_AND_ADD : ACCELC_ADD);
    }
    FORCE_INLINE Self finish(uint32_t count, uint32_t size) volatile {
        contents = size | count << 24;
        return this;
    }
};

FORCE_INLINE void fabric_set_unicast_route(volatile PacketHeader* header, uint16_t device, uint16_t = 0) {
    header->route = (device + 1) << 16;
}

class WorkerToFabricEdmSender {
    uint32_t router_ = -1, source_ = 0, size_ = 0;

public:
    template <ProgrammableCoreType type>
    FORCE_INLINE static WorkerToFabricEdmSender build_from_args(size_t& index) {
        WorkerToFabricEdmSender sender;
        sender.router_ = get_arg_val<uint32_t>(index);
        index += ACCELC_CONNECTION_WORDS;
        return sender;
    }

    template <bool... options>
    FORCE_INLINE void open() {
        tt_fabric_connect(router_, true);
    }
    template <bool... options>
    FORCE_INLINE void open_start() {}
    template <bool... options>
    FORCE_INLINE void open_finish() {
        open();
    }
    FORCE_INLINE void close() {
        tt_fabric_connect(router_, false);
        noc_async_write_barrier();
    }
    FORCE_INLINE void close_start() {}
    FORCE_INLINE void close_finish() { close(); }

    // The emulator waits for a slot when the header is sent.
    FORCE_INLINE void wait_for_empty_write_slot() const {}
    FORCE_INLINE void send_payload_without_header_non_blocking_from_address(uint32_t source, size_t size) {
        source_ = source, size_ = size;
    }
    FORCE_INLINE void send_payload_flush_non_blocking_from_address(uint32_t header, size_t size) {
        if (size > sizeof(PacketHeader)) {
            source_ = header + sizeof(PacketHeader), size_ = size - sizeof(PacketHeader);
        }
        tt_fabric_send(router_, header, source_, size_);
        size_ = 0;
    }
    FORCE_INLINE void send_payload_non_blocking_from_address(uint32_t header, size_t size) {
        send_payload_flush_non_blocking_from_address(header, size);
    }
    FORCE_INLINE void send_payload_flush_blocking_from_address(uint32_t header, size_t size) {
        send_payload_flush_non_blocking_from_address(header, size);
        noc_async_writes_flushed();
    }
    FORCE_INLINE void send_payload_blocking_from_address(uint32_t header, size_t size) {
        send_payload_flush_non_blocking_from_address(header, size);
        noc_async_write_barrier();
    }
};
}  // namespace tt::tt_fabric

#define PACKET_HEADER_TYPE tt::tt_fabric::PacketHeader

class PacketHeaderPool {
    static inline uint32_t used_ = 0;

public:
    FORCE_INLINE static void reset() { used_ = 0; }
    FORCE_INLINE static volatile PACKET_HEADER_TYPE* allocate_header(uint8_t count = 1) {
        used_ += count;
        tt_fail(ACCELC_HOST_TEXT("takes more packet headers than the pool has"), used_ <= ACCELC_HEADERS);
        return reinterpret_cast<volatile PACKET_HEADER_TYPE*>(ACCELC_OWN_HEADERS) + used_ - count;
    }
};

namespace accelc {
template <typename Sender>
FORCE_INLINE void send_packet(
    Sender* sender, volatile PACKET_HEADER_TYPE* header, uint32_t source = 0, uint32_t size = 0) {
    sender->send_payload_without_header_non_blocking_from_address(source, size);
    sender->send_payload_flush_non_blocking_from_address(uint32_t(header), sizeof(PACKET_HEADER_TYPE));
}
}  // namespace accelc

// The calls differ in the command that they set, and in the parameters of their route.
#define ACCELC_FABRIC_CALLS(CALL, PAYLOAD_CALL)                                                                      \
    CALL(unicast_atomic_inc, NocUnicastAtomicIncCommandHeader, to_noc_unicast_atomic_inc)                            \
    CALL(unicast_inline_write, NocUnicastInlineWriteCommandHeader, to_noc_unicast_inline_write)                      \
    PAYLOAD_CALL(unicast_write, NocUnicastCommandHeader, to_noc_unicast_write)                                       \
    PAYLOAD_CALL(scatter_write, NocUnicastScatterCommandHeader, to_noc_unicast_scatter_write)                        \
    PAYLOAD_CALL(                                                                                                    \
        fused_unicast_with_atomic_inc, NocUnicastAtomicIncFusedCommandHeader, to_noc_fused_unicast_write_atomic_inc) \
    PAYLOAD_CALL(                                                                                                    \
        fused_scatter_write_atomic_inc, NocUnicastScatterAtomicIncFusedCommandHeader,                                \
        to_noc_fused_unicast_scatter_write_atomic_inc)
