"""Every way in which one chip hangs or corrupts data silently, each as a whole program with and without its mistake.

`ok` is a runtime argument that mends the mistake. The line that the report must name is marked `// here`.
"""

from typing import NamedTuple

import numpy as np
import pytest

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.chips import rectangle
from accelc.backends.tensix.launch import CircularBuffer, ComputeConfig, Kernel, Semaphore, Stage
from accelc.errors import EmulationError
from tests.tensix.emulator.helpers import PAGE, load, mover, rows, run, source

CORES = rectangle(0, 0, 2, 0)
SHARDS = {"memory": "l1", "sharding": {"shape": [6], "shard_shape": [2], "banks": [list(core) for core in CORES]}}
ARRAYS = {
    "x": rows("input"),
    "y": rows("output"),
    "shards": ArrayInfo("inout", (192, 32), np.dtype(np.float32), SHARDS),
}
BUFFERS = [
    *(CircularBuffer(index, "uint32", 4, page_bytes=PAGE) for index in (0, 1)),
    *(CircularBuffer(index, "float32", 2) for index in (2, 3, 4)),
    CircularBuffer(5, "float32", 2, shares=4),
    CircularBuffer(6, "float32", 2, array="shards"),
    CircularBuffer(7, "bfloat16", 1),
    CircularBuffer(8, "float32", 1, page_bytes=2048),
    CircularBuffer(9, "int32", 1),
    # One buffer at two addresses
    CircularBuffer(10, "uint32", 1, CORES[2:], PAGE),
    CircularBuffer(11, "uint32", 1, CORES[:2], PAGE),
    CircularBuffer(11, "uint32", 1, CORES[2:], PAGE),
]

MOVING = """\
#define ok get_common_arg_val<uint32_t>(2)
#define A get_write_ptr(0)
#define B get_write_ptr(1)
#define ON(core, address) get_noc_addr(18 + core, 18, address)
#define OTHERS(address) get_noc_multicast_addr(19, 18, 20, 18, address)
#define SEM(id) word(get_semaphore(id))
#define TELL(core, id) noc_semaphore_inc(ON(core, get_semaphore(id)), 1)
#define AWAIT(id, count) noc_semaphore_wait_min(SEM(id), count)
#define LATER riscv_wait(20000)
#define GIVE(cb) cb_reserve_back(cb, 1), cb_push_back(cb, 1)
#define TAKE(cb) cb_wait_front(cb, 1), cb_pop_front(cb, 1)
#define ZERO(cb) __builtin_memset((void*)get_write_ptr(cb), 0, get_local_cb_interface(cb).fifo_page_size)
#define FEED(cb) cb_reserve_back(cb, 1), ZERO(cb), cb_push_back(cb, 1)
#define END noc_async_full_barrier()
"""
COMPUTING = "".join(
    f'#include "api/compute/{name}.h"\n'
    for name in "common tile_move_copy eltwise_binary matmul reduce reconfig_data_format compute_kernel_api".split()
)
COMPUTING += """\
#define ok get_common_arg_val<uint32_t>(0)
#define LOAD(cb) tile_regs_acquire(), copy_tile(cb, 0, 0), tile_regs_commit()
#define SAVE(cb) tile_regs_wait(), pack_tile(0, cb), tile_regs_release()
#define COPY(from, to) cb_reserve_back(to, 1), LOAD(from), SAVE(to), cb_push_back(to, 1)
void kernel_main() { compute_kernel_hw_startup(2, 2, 3); copy_init(2); cb_wait_front(2, 1);
"""


class Hazard(NamedTuple):
    report: str
    reader: str = "FEED(2);"
    writer: str = ""
    compute: str = ""


HANGS = {
    "pushes and waits that do not balance": Hazard(
        "waits for 1 pages of circular buffer 0",
        "for (int i = 0; i < 5 + ok; ++i) GIVE(0);",
        "for (int i = 0; i < 6; ++i) TAKE(0); // here",
    ),
    "a reserve that only a much later pop frees": Hazard(
        "waits for space for 1 pages in circular buffer 3",
        compute="""COPY(2, 3); COPY(2, 3);
        COPY(2, 3); // here
        if (!ok) { COPY(2, 3); COPY(2, 3); }
        cb_wait_front(3, 1); cb_pop_front(3, 1);""",
    ),
    "a wait for a push that follows the math": Hazard(
        "waits for 1 pages of circular buffer 3",
        compute="""cb_reserve_back(3, 1); LOAD(2); SAVE(3);
        if (!ok) { cb_wait_front(3, 1); LOAD(3); } // here
        cb_wait_front(3, 1); cb_push_back(3, 1);""",
    ),
    "a missing release": Hazard(
        "no section of DST",
        compute="""for (int i = 0; i < 3; ++i) {
        LOAD(2); // here
        if (ok) { tile_regs_wait(); tile_regs_release(); } }""",
    ),
    "an FPU call under another init": Hazard(
        "stale init",
        compute="""if (ok) add_init(2, 2);
        tile_regs_acquire(); add_tiles(2, 2, 0, 0, 0); // here
        tile_regs_commit(); cb_reserve_back(3, 1); SAVE(3);""",
    ),
    "a flag's num_dests that counts the sender": Hazard(
        "num_dests = 3",
        "if (!me) noc_semaphore_set_multicast(get_semaphore(0), OTHERS(get_semaphore(0)), 3 - ok); END; // here",
    ),
    "a chain that a read interrupts": Hazard(
        "chain of linked",
        """if (!me) { noc_async_write_multicast(B, OTHERS(A), 64, 2, !ok);
        noc_async_read_page(0, x, A); } END; // here""",
    ),
    "a flag that changes again unseen": Hazard(
        "past the value",
        """if (me == 1) { noc_semaphore_wait(SEM(0), 1); TELL(0, 0); }
        if (!me) { TELL(1, 0); if (ok) AWAIT(0, 1); LATER;
        noc_inline_dw_write(ON(1, get_semaphore(0)), 0); } END; // here""",
    ),
    "a semaphore cleared when a peer may have signalled": Hazard(
        "lost if it arrives before the set",
        """if (!me) { if (ok) AWAIT(1, 1); LATER; TELL(1, 0); }
        if (me == 1) { *SEM(0) = 0; TELL(0, 1);
        AWAIT(0, 1); } END; // here""",
    ),
    "a flag cleared after asking for it": Hazard(
        "lost if it arrives before the set",
        """if (!me) { AWAIT(1, 1); TELL(1, 0); }
        if (me == 1) { if (!ok) TELL(0, 1); noc_semaphore_set(SEM(0), 0); if (ok) TELL(0, 1);
        AWAIT(0, 1); } END; // here""",
    ),
    "a write of no bytes": Hazard("0 bytes", "noc_async_write(A, y.get_noc_addr(me), 64 * ok); END; // here"),
    "a signal to a harvested row": Hazard(
        "no worker core", "noc_semaphore_inc(get_noc_addr(18, ok ? 18 : 27, get_semaphore(0)), 1); END; // here"
    ),
    "a writer on the reader's NoC": Hazard(
        "uses NoC0", "TELL(0, 0); END;", "LATER; noc_async_write_page(me, y, A, 0, 0, ok); END; // here"
    ),
    "a return with a posted write in flight": Hazard(
        "posted write in flight",
        """noc_async_write<64, true, true>(A, y.get_noc_addr(me), 64); // here
        noc_async_write_barrier(); if (ok) noc_async_posted_writes_flushed();""",
    ),
    "a return with one tag's read in flight": Hazard(
        "read in flight",
        """noc_async_read_set_trid(3); noc_async_read_page(0, x, A); // here
        noc_async_read_set_trid(4); noc_async_read_page(1, x, B);
        noc_async_read_barrier_with_trid(4); if (ok) noc_async_read_barrier_with_trid(3);""",
    ),
}

CORRUPTIONS = {
    "read data that the other thread was not told of": Hazard(
        "before the read that fills",
        "noc_async_read_page(0, x, A); noc_async_read_barrier(); GIVE(1);",
        "LATER; if (ok) TAKE(1); noc_async_write_page(me, y, A); END; // here",
    ),
    "stored data that the other thread was not told of": Hazard(
        "a write to them",
        "for (int i = 0; i < 64; ++i) word(A)[i] = i; GIVE(1);",
        "LATER; if (ok) TAKE(1); noc_async_write_page(me, y, A + 128); END; // here",
    ),
    "a push that follows a wait, with no data between them": Hazard(
        "before the read that fills",
        "noc_async_read_page(0, x, A); END; FEED(2);",
        "TAKE(3); noc_async_write_page(me, y, A); END; // here",
        "if (ok) COPY(2, 3); else { cb_reserve_back(3, 1); cb_push_back(3, 1); }",
    ),
    "a signal to someone else": Hazard(
        "is known to have landed",
        """if (!me) { noc_async_write_page(0, y, A); END; TELL(1, 0); }
        if (me == 1) { AWAIT(0, 1); TELL(2, 0); }
        if (me == 2) { LATER; if (ok) AWAIT(0, 1); noc_async_read_page(0, y, A); } END; // here""",
    ),
    "a flush in place of a barrier": Hazard(
        "is known to have landed",
        """if (!me) { noc_async_write(A, ON(2, A), 64); ok ? END : noc_async_writes_flushed(); TELL(1, 0); }
        if (me == 1) { AWAIT(0, 1); TELL(2, 0); }
        if (me == 2) { AWAIT(0, 1); *word(A); } END; // here""",
    ),
    "a barrier after a posted write": Hazard(
        "is known to have landed",
        """if (!me && ok) noc_async_write(A, ON(2, A), 64);
        if (!me && !ok) noc_async_write<64, true, true>(A, ON(2, A), 64);
        if (!me) { END; TELL(1, 0); }
        if (me == 1) { AWAIT(0, 1); noc_async_read(ON(2, A), A, 64); } END; // here""",
    ),
    "a wait for the first of two blocks": Hazard(
        "is known to have landed",
        """if (!me) for (int i = 0; i < 2; ++i) { noc_async_write(A, ON(1, A + 64 * i), 64); TELL(1, 0); }
        if (me == 1) { LATER; AWAIT(0, 1 + ok); word(A)[16]; } END; // here""",
    ),
    "the earlier of two writes to a page": Hazard(
        "is known to have landed",
        """if (!me) { noc_async_write(A, y.get_noc_addr(0), 32); END; TELL(2, 1); }
        if (me == 1) { LATER; noc_async_write(A, y.get_noc_addr(0, 32), 32); END; TELL(2, 0); }
        if (me == 2) { AWAIT(0, 1); if (ok) AWAIT(1, 1); noc_async_read_page(0, y, A); } END; // here""",
    ),
    "two cores that write one page": Hazard(
        "writes bytes of page 0", "*word(A) = ok ? 7 : me; noc_async_write_page(0, y, A); END; // here"
    ),
    "two cores that write one place in L1": Hazard(
        "is known to have landed",
        "if (me) { *word(B) = me; noc_async_write(B, ON(0, A + 64 * me * ok), 64); } END; // here",
    ),
    "two reads into one place": Hazard(
        "before the read that fills",
        """noc_async_read_page(0, x, A); if (ok) END;
        noc_async_read_page(1, x, A); END; // here""",
    ),
    "two threads that store to one word": Hazard(
        "a write to them", "*word(A) = 1; GIVE(1);", "LATER; if (ok) TAKE(1); *word(A) = 2; // here"
    ),
    "a write that overtakes a read of DRAM": Hazard(
        "may still be fetching",
        """if (!me) { noc_async_read_page(0, y, A); if (ok) END; TELL(1, 0); }
        if (me == 1) { AWAIT(0, 1); noc_async_write_page(0, y, A); } END; // here""",
    ),
    "a store that overtakes another core's read": Hazard(
        "may still be fetching",
        """if (!me) { noc_async_read(ON(1, A), B, 64); if (ok) END; TELL(1, 0); }
        if (me == 1) { AWAIT(0, 1); word(A)[9] = 1; } END; // here""",
    ),
    "a write that overtakes another core's loads": Hazard(
        "another use of them",
        """if (me == 1) { for (int i = 0; i < 64; ++i) word(A)[i]; TELL(0, 0); }
        if (!me) { LATER; if (ok) AWAIT(0, 1); noc_async_write(A, ON(1, A + 96), 16); } END; // here""",
    ),
    "a source that is reused before any answer": Hazard(
        "may still be sending",
        """if (me == 1) { AWAIT(0, 1); TELL(0, 0); }
        if (!me) { noc_async_write(A, ON(1, A), 64); TELL(1, 0); LATER; if (ok) AWAIT(0, 1);
        noc_async_read_page(0, x, A); } END; // here""",
    ),
    "a write that is not congruent": Hazard(
        "modulo 16", "noc_async_write(A + 4, y.get_noc_addr(me, 4 * ok), 16); END; // here"
    ),
    "a tile beyond those waited for": Hazard(
        "only 1 pages have been waited for",
        compute="tile_regs_acquire(); copy_tile(2, !ok, 0); tile_regs_commit(); // here\n"
        "cb_reserve_back(3, 1); SAVE(3);",
    ),
    "two consumers": Hazard("as the reader", "GIVE(0); GIVE(0); if (!ok) TAKE(0);", "LATER; TAKE(0); // here"),
    "a shard that is unpacked while it is filled": Hazard(
        "another use of them",
        """noc_async_read_page(0, x, get_write_ptr(6)); END; FEED(2); LATER;
        if (!ok) noc_async_read_page(1, x, get_write_ptr(6)); END; // here""",
        compute="COPY(6, 3);",
    ),
    "a shard that is sent before it is packed": Hazard(
        "a write to them",
        writer="LATER; if (ok) cb_wait_front(6, 1); noc_async_write_page(me, y, get_read_ptr(6)); END; // here",
        compute="COPY(2, 6);",
    ),
    "a shard that is unpacked before its own pack": Hazard(
        "unpacks the bytes",
        compute="""COPY(2, 6); if (ok) cb_wait_front(6, 1);
        COPY(6, 3); // here""",
    ),
    "a pack over the buffer that shares its memory": Hazard(
        "a write to them",
        writer="cb_wait_front(4, 1); noc_async_write_page(me, y, get_read_ptr(4)); END; cb_pop_front(4, 1); // here",
        compute="COPY(2, 4); if (ok) cb_reserve_back(4, 2); COPY(2, 5);",
    ),
    "a read of another core's page before its push": Hazard(
        "before it is pushed",
        """FEED(2); if (me == 1) { if (ok) cb_wait_front(3, 1); TELL(0, 0); }
        if (!me) { AWAIT(0, 1); LATER; noc_async_read(ON(1, get_read_ptr(3)), A, 64); } END; // here""",
        compute="COPY(2, 3);",
    ),
    "a multicast before every receiver has said that it has space": Hazard(
        "on core \\(2, 0\\) before it is popped",
        """if (me) { for (int i = 0; i < 4; ++i) { GIVE(0); TAKE(0); } if (ok || me == 1) TELL(0, 0); }
        else { LATER; AWAIT(0, 1 + ok); noc_async_write_multicast(B, OTHERS(A), 64, 2); } END; // here""",
    ),
    "credits that one receiver could supply alone": Hazard(
        "could have completed instead",
        """if (me) { for (int i = 0; i < 4; ++i) { GIVE(0); TAKE(0); } TELL(0, 0); LATER; if (!ok) TELL(0, 0); }
        else { AWAIT(0, 2); noc_async_write_multicast(B, OTHERS(A), 64, 2); } END; // here""",
    ),
    "a count of one for two senders": Hazard(
        "could have completed instead",
        """if (me) { riscv_wait(me * 999); noc_async_write(B, ON(0, A + 64 * me), 64); TELL(0, 0); }
        else { LATER; AWAIT(0, 1 + ok); word(A)[16]; } END; // here""",
    ),
    "a multicast to buffers at different addresses": Hazard(
        "went to",
        """if (!me) { noc_async_write_multicast(B, OTHERS(get_write_ptr(ok ? 0 : 11)), 64, 2); END; TELL(2, 0); }
        if (me == 2) { AWAIT(0, 1); cb_push_back(ok ? 0 : 11, 1); } END; // here""",
    ),
    "a write to where the sender's own pointer is": Hazard(
        "went to page 0",
        """if (!me) { AWAIT(0, 1); noc_async_write(B, ON(1, A + 64 * ok), 64); TELL(1, 0); }
        if (me == 1) { GIVE(0); TAKE(0); TELL(0, 0); AWAIT(0, 1); GIVE(0); } END; // here""",
    ),
    "a slot beyond a 32-bit DST": Hazard(
        "only 4 slots",
        compute="tile_regs_acquire(); copy_tile(2, 0, 4 - ok); tile_regs_commit(); tile_regs_wait(); // here\n"
        "tile_regs_release();",
    ),
    "a value that should outlive a release": Hazard(
        "which nothing has written",
        compute="""COPY(2, 3); tile_regs_acquire(); if (ok) copy_tile(2, 0, 0);
        abs_tile_init(); abs_tile(0); // here
        tile_regs_commit(); cb_reserve_back(3, 1); SAVE(3);""",
    ),
    "a stale format": Hazard("stale format", compute="if (ok) pack_reconfig_data_format(7); COPY(2, 7); // here"),
    "a stale SFPU init": Hazard(
        "stale init",
        compute="""tile_regs_acquire(); copy_tile(2, 0, 0); tanh_tile_init(); if (!ok) log_tile_init();
        tanh_tile(0); // here
        tile_regs_commit(); cb_reserve_back(3, 1); SAVE(3);""",
    ),
    "a reduction's mask left on": Hazard(
        "mask of an earlier",
        compute="""reduce_init<PoolType::MAX, ReduceDim::REDUCE_COL>(2, 2, 3); if (ok) reduce_uninit(); copy_init(2);
        COPY(2, 3); // here""",
    ),
    "pages that are not tiles": Hazard("pages have 2048 bytes", compute="COPY(2, ok ? 3 : 8); // here"),
    "a page beyond the tensor": Hazard(
        "page 4 of the array 'y'", "noc_async_write_page(me + 2 - ok, y, A); END; // here"
    ),
    "a write into another core's firmware": Hazard(
        "outside every buffer", "if (!me) noc_async_write(A, ON(1, ok ? A : 0x400), 64); END; // here"
    ),
    "an argument that is read through a pointer": Hazard(
        "runtime argument 3", "*word(A) = word(get_common_arg_addr(0))[3 - ok]; // here"
    ),
    "uninitialised L1 along K": Hazard(
        "uninitialised",
        "cb_reserve_back(2, 1); __builtin_memset((void*)get_write_ptr(2), 63, ok ? 4096 : 1024); cb_push_back(2, 1);",
        compute="""matmul_init(2, 2); tile_regs_acquire();
        matmul_tiles(2, 2, 0, 0, 0); // here
        tile_regs_commit(); cb_reserve_back(3, 1); SAVE(3);""",
    ),
    "integers through a source register": Hazard(
        "19-bit",
        "FEED(9); FEED(2);",
        compute="""const uint32_t cb = ok ? 2 : 9; cb_wait_front(cb, 1); reconfig_data_format(cb, cb); add_init(cb, cb);
        tile_regs_acquire(); add_tiles(cb, cb, 0, 0, 0); // here
        tile_regs_commit(); cb_reserve_back(3, 1); SAVE(3);""",
    ),
}

HAZARDS = HANGS | CORRUPTIONS

# Programs that are right, in ways that a simpler watcher would take for races.
SOUND = {
    "a flag in scratch memory": Hazard(
        "",
        "*word(B) = 0; GIVE(7); noc_async_read_page(0, x, A); END; *word(B) = 1;",
        "TAKE(7); while (!*word(B)) {} noc_async_write_page(me, y, A); END;",
    ),
    "a barrier that polls another core": Hazard(
        "",
        """noc_async_write_page(me, y, A); END; TELL(0, 0); END;
        do { noc_async_read(ON(0, get_semaphore(0)), B, 4); END; } while (*word(B) < 3);
        noc_async_read_page((me + 1) % 3, y, A); END;""",
    ),
    "two threads that wait for one signal": Hazard(
        "",
        "if (!me) { noc_async_write(A, ON(1, A), 64); TELL(1, 0); } if (me == 1) while (!*SEM(0)) {} END;",
        "if (me == 1) { LATER; AWAIT(0, 1); noc_async_write_page(0, y, A); } END;",
    ),
    "an acknowledgement ahead of the pop": Hazard(
        "",
        """if (!me) for (int i = 0; i < 3; ++i) { AWAIT(0, i); noc_async_write(B, ON(1, A), 256); TELL(1, 0); }
        if (me == 1) for (int i = 1; i < 4; ++i) {
            AWAIT(0, i); cb_push_back(0, 4); cb_wait_front(0, 4); *word(A); TELL(0, 0); cb_pop_front(0, 4); }
        END;""",
    ),
    "rounds of a barrier on one count": Hazard(
        "",
        """for (int round = 1; round < 9; ++round) {
            riscv_wait((me + round) % 3 * 500); noc_async_write(B, ON((me + 1) % 3, A + round % 2 * 64), 64); END;
            for (int core = 0; core < 3; ++core) TELL(core, 0);
            AWAIT(0, 3 * round); word(A)[round % 2 * 16]; } END;""",
    ),
    "two writes that queue behind each other": Hazard(
        "", "*word(A) = 1; *word(B) = 2; noc_async_write_page(me, y, A); noc_async_write_page(me, y, B); END;"
    ),
    "a sum that is updated in a full buffer": Hazard(
        "",
        compute="""COPY(2, 3); COPY(2, 3);
        for (int i = 0; i < 99; ++i) { cb_wait_front(3, 1); COPY(3, 3); cb_pop_front(3, 1); }""",
    ),
}


def program(hazard, ok):
    files = {f"{kind}.cpp": MOVING + source(getattr(hazard, kind)) for kind in ("reader", "writer")}
    files["compute.cpp"] = f"{COMPUTING}{hazard.compute}\n}}\n"
    kernels = [mover(kind, CORES, extra=[ok]) for kind in ("reader", "writer") if getattr(hazard, kind)]
    if hazard.compute:
        config = ComputeConfig(fp32_dest_acc_en=True)
        kernels.append(Kernel("compute.cpp", "compute", CORES, common_args=[ok], config=config))
    return load(files, [Stage("main", kernels, BUFFERS, [Semaphore(0), Semaphore(1)])], ARRAYS)


@pytest.mark.parametrize("name", HAZARDS)
def test_the_mistake_is_reported_and_the_mended_program_runs(name):
    hazard = HAZARDS[name]
    with pytest.raises(EmulationError, match=hazard.report) as raised:
        run(program(hazard, ok=0))
    assert "// here" in str(raised.value)
    run(program(hazard, ok=1))


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_program_runs_with_and_without_arrays(name):
    executable = program(SOUND[name], ok=1)
    run(executable)
    assert executable.time(None).cycles > 0
