#pragma once
#include "api/dataflow/noc.h"

template <ProgrammableCoreType type = ProgrammableCoreType::TENSIX>
class Semaphore {
    uint32_t address_;
    FORCE_INLINE volatile uint32_t* word() const { return reinterpret_cast<volatile uint32_t*>(address_); }

public:
    FORCE_INLINE explicit Semaphore(uint32_t id) : address_(get_semaphore(id)) {}
    FORCE_INLINE uint32_t value() const { return *word(); }
    FORCE_INLINE void set(uint32_t value) { noc_semaphore_set(word(), value); }
    FORCE_INLINE void wait(uint32_t value) const { noc_semaphore_wait(word(), value); }
    FORCE_INLINE void wait_min(uint32_t value) const { noc_semaphore_wait_min(word(), value); }
    FORCE_INLINE void up(uint32_t amount) { tt_semaphore_set(word(), amount, true); }
    FORCE_INLINE void down(uint32_t amount) {
        wait_min(amount);
        up(-amount);
    }
    FORCE_INLINE void up(const Noc& noc, uint32_t x, uint32_t y, uint32_t amount, uint8_t channel = accelc::unicast) {
        noc_semaphore_inc(get_noc_addr(x, y, address_), amount, noc.get_noc_id(), channel);
    }
    FORCE_INLINE void inc_multicast(
        const Noc& noc, uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1, uint32_t amount, uint32_t receivers) {
        noc_semaphore_inc_multicast(
            get_noc_multicast_addr(x0, y0, x1, y1, address_), amount, receivers, noc.get_noc_id());
    }
    FORCE_INLINE void relay_unicast(const Noc& noc, const Semaphore& target, uint32_t x, uint32_t y) {
        noc_semaphore_set_remote(address_, get_noc_addr(x, y, target.address_), noc.get_noc_id());
    }
    template <NocOptions options = NocOptions::DEFAULT>
    FORCE_INLINE void relay_multicast(
        const Noc& noc, const Semaphore& target, uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1, uint32_t receivers,
        bool linked = false) {
        noc.async_write_multicast<options>(
            UnicastEndpoint{}, MulticastEndpoint{}, 4, receivers, {.addr = address_},
            {x0, y0, x1, y1, {target.address_}}, linked);
    }
    template <NocOptions options = NocOptions::DEFAULT>
    FORCE_INLINE void set_multicast(
        const Noc& noc, uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1, uint32_t receivers, bool linked = false) {
        relay_multicast<options>(noc, *this, x0, y0, x1, y1, receivers, linked);
    }
};
