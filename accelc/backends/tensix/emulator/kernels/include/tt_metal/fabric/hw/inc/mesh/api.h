// Packets for a chip that is named by its row-major number. They travel along mesh axis 0, then along axis 1.
#pragma once
#include "accelc/fabric.h"

#define ACCELC_MESH_CALL(name, Command, set)                                                             \
    template <typename Sender>                                                                           \
    FORCE_INLINE void fabric_unicast_noc_##name(                                                         \
        Sender* sender, volatile PacketHeader* header, uint8_t device, uint16_t mesh, Command command) { \
        fabric_set_unicast_route(header, device, mesh);                                                  \
        accelc::send_packet(sender, header->set(command));                                               \
    }

#define ACCELC_MESH_PAYLOAD_CALL(name, Command, set)                                                                  \
    template <typename Sender>                                                                                        \
    FORCE_INLINE void fabric_unicast_noc_##name(                                                                      \
        Sender* sender, volatile PacketHeader* header, uint8_t device, uint16_t mesh, uint32_t source, uint32_t size, \
        Command command) {                                                                                            \
        fabric_set_unicast_route(header, device, mesh);                                                               \
        accelc::send_packet(sender, header->set(command, size), source, size);                                        \
    }

namespace tt::tt_fabric::mesh::experimental {
ACCELC_FABRIC_CALLS(ACCELC_MESH_CALL, ACCELC_MESH_PAYLOAD_CALL)
}
