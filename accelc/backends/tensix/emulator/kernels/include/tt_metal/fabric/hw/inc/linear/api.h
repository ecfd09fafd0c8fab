// Packets that go a number of hops along one mesh axis.
#pragma once
#include "accelc/fabric.h"

#define ACCELC_LINEAR_CALL(name, Command, set)                                                             \
    template <typename Sender>                                                                             \
    FORCE_INLINE void fabric_multicast_noc_##name(                                                         \
        Sender* sender, volatile PacketHeader* header, Command command, uint8_t distance, uint8_t range) { \
        accelc::send_packet(sender, header->to_chip_multicast({distance, range})->set(command));           \
    }                                                                                                      \
    template <typename Sender>                                                                             \
    FORCE_INLINE void fabric_unicast_noc_##name(                                                           \
        Sender* sender, volatile PacketHeader* header, Command command, uint8_t hops) {                    \
        fabric_multicast_noc_##name(sender, header, command, hops, 1);                                     \
    }

#define ACCELC_LINEAR_PAYLOAD_CALL(name, Command, set)                                                               \
    template <typename Sender>                                                                                       \
    FORCE_INLINE void fabric_multicast_noc_##name(                                                                   \
        Sender* sender, volatile PacketHeader* header, uint32_t source, uint32_t size, Command command,              \
        uint8_t distance, uint8_t range) {                                                                           \
        accelc::send_packet(sender, header->to_chip_multicast({distance, range})->set(command, size), source, size); \
    }                                                                                                                \
    template <typename Sender>                                                                                       \
    FORCE_INLINE void fabric_unicast_noc_##name(                                                                     \
        Sender* sender, volatile PacketHeader* header, uint32_t source, uint32_t size, Command command,              \
        uint8_t hops) {                                                                                              \
        fabric_multicast_noc_##name(sender, header, source, size, command, hops, 1);                                 \
    }

namespace tt::tt_fabric::linear::experimental {
ACCELC_FABRIC_CALLS(ACCELC_LINEAR_CALL, ACCELC_LINEAR_PAYLOAD_CALL)
}
