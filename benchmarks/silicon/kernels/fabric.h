// A worker's connection, and where its chip lies along the line or the ring. `ahead` counts chips in its direction.
#pragma once
#include "api/dataflow/dataflow_api.h"
#include "tt_metal/fabric/hw/inc/linear/api.h"
#include "tt_metal/fabric/hw/inc/mesh/api.h"
#include "tt_metal/fabric/hw/inc/packet_header_pool.h"

using namespace tt::tt_fabric;
using namespace linear::experimental;

inline volatile uint32_t* word(uint32_t address) { return reinterpret_cast<volatile uint32_t*>(address); }

struct Worker {
    const uint32_t chips = get_common_arg_val<uint32_t>(0), ring = get_common_arg_val<uint32_t>(1);
    const uint32_t here = get_common_arg_val<uint32_t>(2);
    const uint32_t started = get_common_arg_val<uint32_t>(3), arrived = get_common_arg_val<uint32_t>(4);
    const bool backwards = get_arg_val<uint32_t>(0);
    const uint32_t opposite_x = get_arg_val<uint32_t>(2), opposite_y = get_arg_val<uint32_t>(3);
    const uint32_t ahead = ring ? chips - 1 : backwards ? here : chips - 1 - here;
    const uint32_t behind = ring ? chips - 1 : chips - 1 - ahead;
    WorkerToFabricEdmSender sender;
    volatile PACKET_HEADER_TYPE* headers;
    uint32_t sent = 0;

    // Tells every chip ahead that this one has started, and waits to hear the same from them.
    void open() {
        if (!ahead) {
            return;
        }
        size_t index = 4;
        sender = WorkerToFabricEdmSender::build_from_args<ProgrammableCoreType::TENSIX>(index);
        headers = PacketHeaderPool::allocate_header(4);
        sender.open();
        const uint32_t reach = ring ? chips / 2 : ahead;
        const uint64_t opposite = get_noc_addr(opposite_x, opposite_y, started);
        fabric_multicast_noc_unicast_atomic_inc(&sender, header(), {opposite, 1}, 1, reach);
        noc_semaphore_wait_min(word(started), reach);
    }
    volatile PACKET_HEADER_TYPE* header() {
        if (sent % 4 == 0) {
            noc_async_writes_flushed();
        }
        return headers + sent++ % 4;
    }
    void close() {
        if (ahead) {
            sender.close();
        }
    }
};
