// An all-gather or a reduce-scatter that passes slices from chip to chip through DRAM, a chunk at a time.
#pragma once

constexpr uint32_t PAGE = 2048, OWN = 0, PASSED = 1, SUM = 16;
constexpr uint32_t per_packet = get_compile_time_arg_val(0), per_chunk = 4 * per_packet;

struct Relay {
    const uint32_t chips = get_common_arg_val<uint32_t>(0), ring = get_common_arg_val<uint32_t>(1);
    const uint32_t here = get_common_arg_val<uint32_t>(2), pages = get_common_arg_val<uint32_t>(5);
    const bool reducing = get_common_arg_val<uint32_t>(6), backwards = get_arg_val<uint32_t>(0);
    const uint32_t ahead = ring ? chips - 1 : backwards ? here : chips - 1 - here;
    const uint32_t behind = ring ? chips - 1 : chips - 1 - ahead;
    const uint32_t outgoing = slices(ahead, behind), incoming = behind ? slices(ahead + 1, behind - 1) : 0;
    // A chip that starts a slice waits for nothing. In a reduce-scatter, the last slice to arrive stays here.
    const uint32_t fresh = reducing && !ring ? (behind ? 0 : outgoing) : 1;
    const uint32_t steps = reducing && incoming ? incoming + fresh : outgoing;
    const uint32_t chunks = (pages + per_chunk - 1) / per_chunk;
    const uint32_t first = (2 * get_arg_val<uint32_t>(1) + backwards) * chips * pages;

    uint32_t slices(uint32_t ahead, uint32_t behind) const {
        return !ahead ? 0 : ring ? chips - 1 : reducing ? ahead : behind + 1;
    }

    // Calls `step(slice, chunk, page, count)`.
    template <typename Step>
    void for_each_chunk(Step step) const {
        for (uint32_t slice = 0; slice < steps; ++slice) {
            for (uint32_t chunk = 0, page = 0; chunk < chunks; ++chunk, page += per_chunk) {
                step(slice, chunk, first + slice * pages + page, pages - page < per_chunk ? pages - page : per_chunk);
            }
        }
    }
};
