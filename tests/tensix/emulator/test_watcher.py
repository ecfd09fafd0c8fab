"""One kernel for each way to hang or to corrupt memory. The line that the report must name is marked `// here`."""

import os
import signal
import threading

import pytest

from accelc.backends.tensix.chips import rectangle
from accelc.backends.tensix.launch import CircularBuffer, Semaphore, Stage
from accelc.errors import EmulationError
from tests.tensix.emulator.helpers import PAGE, load, mover, rows, run, simple, source
from tests.tensix.emulator.test_data_movement import SQUARE, square

FILL = "cb_reserve_back(0, 1); cb_push_back(0, 1);"
ROW = "get_noc_multicast_addr(19, 18, 20, 18, get_write_ptr(0))"
SECOND = "get_noc_addr(19, 18, get_write_ptr(0))"
SIGNAL_SECOND = "noc_semaphore_inc(get_noc_addr(19, 18, get_semaphore(0)), 1"
SIGNAL_FIRST = "noc_semaphore_inc(get_noc_addr(18, 18, get_semaphore(0)), 1);"
AWAIT = "noc_semaphore_wait(word(get_semaphore(0)), 1);"

# By name: the reader's lines, the writer's, and what the report says. Three cores run them.
FAULTS = {
    "wait larger than the buffer": (["cb_wait_front(0, 5); // here"], [], "holds only 4"),
    "buffer that the core lacks": (["cb_reserve_back(9, 1); // here"], [], "circular buffer 9, which program.json"),
    "push before the read barrier": (
        ["cb_reserve_back(0, 1); noc_async_read_page(0, x, get_write_ptr(0));", "cb_push_back(0, 1); // here"],
        [],
        r"pushes the bytes .* before the read that fills them \(reader.cpp:2",
    ),
    "load before the read barrier": (
        ["noc_async_read_page(0, x, get_write_ptr(0));", "word(get_write_ptr(0))[3]; // here"],
        [],
        "loads the bytes .* before the read",
    ),
    "loop that runs into a read": (
        [
            "noc_async_read_page(0, x, get_write_ptr(0) + 64); auto p = word(get_write_ptr(0));",
            "for (int i = 0; i < 17; ++i) p[i]; // here",
        ],
        [],
        "loads the bytes .* before the read",
    ),
    "barrier for another tag": (
        [
            "noc_async_read_set_trid(1); noc_async_read_page(0, x, get_write_ptr(0));",
            "noc_async_read_barrier_with_trid(2);",
            "noc_async_write_page(0, y, get_write_ptr(0)); // here",
        ],
        [],
        "sends the bytes .* before the read",
    ),
    "pop before the flush": (
        [FILL],
        ["cb_wait_front(0, 1); noc_async_write_page(me, y, get_read_ptr(0));", "cb_pop_front(0, 1); // here"],
        "pops the bytes .* may still be sending",
    ),
    "source changed before the flush": (
        ["noc_async_write_page(me, y, get_write_ptr(0));", "*word(get_write_ptr(0)) = 1; // here"],
        [],
        "stores to the bytes .* may still be sending",
    ),
    "semaphore changed before the flush": (
        [
            "noc_semaphore_set_remote(get_semaphore(0), get_noc_addr(25, 18, get_semaphore(0)));",
            "noc_semaphore_set(word(get_semaphore(0)), 1); // here",
        ],
        [],
        "may still be sending",
    ),
    "unicast signal after multicast data": (
        [
            f"if (!me) {{ noc_async_write_multicast(get_write_ptr(1), {ROW}, 64, 2); {SIGNAL_SECOND}); }}",
            f"if (me == 1) {{ {AWAIT} riscv_wait(100000);",
            "*word(get_write_ptr(0)); } // here",
            "noc_async_full_barrier();",
        ],
        [],
        "before the write that fills them",
    ),
    "signal on another virtual channel": (
        [
            f"if (!me) {{ noc_async_write(get_write_ptr(1), {SECOND}, 64); {SIGNAL_SECOND}, 0, 2); }}",
            f"if (me == 1) {{ {AWAIT}",
            "cb_push_back(0, 1); } // here",
            "noc_async_full_barrier();",
        ],
        [],
        "before the write that fills them",
    ),
    "DRAM read before the writer's barrier": (
        [
            f"if (!me) {{ noc_async_write_page(0, y, get_write_ptr(1)); {SIGNAL_SECOND}); }}",
            f"if (me == 1) {{ {AWAIT}",
            "noc_async_read_page(0, y, get_write_ptr(0)); } // here",
            "noc_async_full_barrier();",
        ],
        [],
        "page 0 of the array .* known to have landed",
    ),
    "incongruent read": (["noc_async_read(x.get_noc_addr(0), get_write_ptr(0) + 16, 16); // here"], [], "modulo 32"),
    "misaligned store": (["*word(get_write_ptr(0) + 2) = 0; // here"], [], "not a multiple of 4"),
    "page beyond those waited for": (
        [FILL],
        ["cb_wait_front(0, 1);", "word(get_read_ptr(0))[16]; // here"],
        "page 1 of circular buffer 0, which it has neither",
    ),
    "store to a pushed page": (
        ["uint32_t page = get_write_ptr(0);", FILL, "*word(page) = 0; // here"],
        [],
        "page 0 of circular buffer 0, which it has neither",
    ),
    "block across the end": (
        ["cb_reserve_back(0, 3); cb_push_back(0, 3); cb_reserve_back(0, 3);", "cb_push_back(0, 3); // here"],
        ["cb_wait_front(0, 3); cb_pop_front(0, 3);"],
        "across its end",
    ),
    "two producers": ([FILL], ["cb_wait_front(0, 1);", FILL + " // here"], "as the reader on core"),
    "push without a reserve": (["cb_push_back(0, 4);", "cb_push_back(0, 1); // here"], [], "has not reserved"),
    "waits taken to add up": (
        [FILL, FILL],
        ["cb_wait_front(0, 1); cb_wait_front(0, 1);", "cb_pop_front(0, 2); // here"],
        "has not waited for",
    ),
    "multicast onto pages in use": (
        [
            f"if (me) {{ {FILL} return; }} riscv_wait(500);",
            f"noc_async_write_multicast(get_write_ptr(1), {ROW}, 64, 2); // here",
        ],
        [],
        "before it is popped",
    ),
    "write pointers that differ": (
        [
            f"if (me == 1) {{ {FILL} cb_wait_front(0, 1); cb_pop_front(0, 1); {SIGNAL_FIRST} {AWAIT}",
            "cb_push_back(0, 1); } // here",
            f"if (!me) {{ {AWAIT} noc_async_write_multicast(get_write_ptr(1), {ROW}, 64, 2);",
            f"noc_async_write_barrier(); {SIGNAL_SECOND}); noc_async_atomic_barrier(); }}",
        ],
        [],
        "the data went to page 0",
    ),
    "wrong num_dests": ([f"noc_async_write_multicast(get_write_ptr(1), {ROW}, 64, 3); // here"], [], "num_dests = 3"),
    "corners not swapped": ([], [f"noc_async_write_multicast(get_write_ptr(1), {ROW}, 64, 2); // here"], "against its"),
    "loopback to itself alone": (
        [
            "uint64_t self = get_noc_multicast_addr(18, 18, 18, 18, get_write_ptr(0));",
            "noc_async_write_multicast_loopback_src(get_write_ptr(1), self, 64, 1); // here",
        ],
        [],
        "itself alone",
    ),
    "interrupted chain": (
        [
            f"if (me) return; noc_async_write_multicast(get_write_ptr(1), {ROW}, 64, 2, true);",
            f"{SIGNAL_SECOND}); // here",
        ],
        [],
        "chain of linked multicasts is open",
    ),
    "chain left open": (
        [
            f"if (!me) noc_async_write_multicast(get_write_ptr(1), {ROW}, 64, 2, true); // here",
            "noc_async_write_barrier();",
        ],
        [],
        "returns with this chain open",
    ),
    "increment that races an equality wait": (
        [
            f"if (me == 1) {{ {AWAIT} riscv_wait(100000); return; }}",
            f"riscv_wait(me * 2000); {SIGNAL_SECOND}); // here",
            "noc_async_atomic_barrier();",
        ],
        [],
        "past the value",
    ),
    "no bytes": (["noc_async_read(x.get_noc_addr(0), get_write_ptr(0), 0); // here"], [], "transfer of 0 bytes"),
    "logical coordinates": (
        ["noc_async_read(get_noc_addr(1, 0, get_write_ptr(0)), get_write_ptr(0), 16); // here"],
        [],
        "translated coordinates",
    ),
    "both kernels on one NoC": (
        ["noc_async_read_page(0, x, get_write_ptr(0)); noc_async_read_barrier();"],
        ["riscv_wait(100);", "noc_async_read_page(0, x, get_write_ptr(1), 0, 0); // here"],
        "uses NoC0, as the reader",
    ),
    "return with a read in flight": (["noc_async_read_page(0, x, get_write_ptr(0)); // here"], [], "read in flight"),
    "return after only a flush": (
        ["noc_async_write_page(me, y, get_write_ptr(0)); // here", "noc_async_writes_flushed();"],
        [],
        "write in flight",
    ),
    "return with an atomic in flight": ([f"{SIGNAL_SECOND}); // here"], [], "atomic in flight"),
    "page beyond the array": (
        ["noc_async_read_page(1000, x, get_write_ptr(0)); // here"],
        [],
        "page 1000 of the array 'x'",
    ),
    "write to an input": (["noc_async_write_page(0, x, get_write_ptr(0)); // here"], [], "an input or a constant"),
    "read past a buffer's end": (
        ["noc_async_read_page(0, x, get_write_ptr(0) + 224); // here"],
        [],
        "past the end of circ",
    ),
    "store into the firmware": (["*word(0x100) = 1; // here"], [], "0x100 .* outside every buffer"),
    "null pointer": (["*word(0); // here"], [], "outside every buffer"),
    "wild pointer": (["*word(0xdeadbee0) = 1; // here"], [], "outside every buffer"),
    "wild memset": (["__builtin_memset((void*)get_write_ptr(0), 0, me - 1); // here"], [], "past the end"),
    "wild jump": (["reinterpret_cast<void (*)()>(get_write_ptr(0))(); // here"], [], "not in its code"),
    "undeclared semaphore": (["noc_semaphore_set(word(get_semaphore(5)), 1); // here"], [], "outside every buffer"),
    "argument never set": (["*word(get_write_ptr(0)) = get_arg_val<uint32_t>(0); // here"], [], "runtime argument 0"),
    "failed assertion": (["ASSERT(me < 2); // here"], [], r"core \(2, 0\) fails ASSERT\(me < 2\)"),
    "trap": (["if (me) __builtin_trap(); // here"], [], "traps"),
}


def three_cores(reader, writer):
    everywhere = rectangle(0, 0, 7, 0)
    return simple("\n".join(reader), "\n".join(writer), rectangle(0, 0, 2, 0), semaphores=[Semaphore(0, 0, everywhere)])


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_reported_at_its_line(name):
    reader, writer, message = FAULTS[name]
    ((file, line),) = [
        (file, number + 2)
        for file, lines in (("reader.cpp", reader), ("writer.cpp", writer))
        for number, text in enumerate(lines)
        if "// here" in text
    ]
    executable = three_cores(reader, writer)
    for attempt in (lambda: run(executable), lambda: executable.time(None)):
        with pytest.raises(EmulationError, match=message) as raised:
            attempt()
        assert raised.value.location[:2] == (file, line)


@pytest.mark.parametrize(
    "confirmation",
    [f"{SIGNAL_SECOND});", f"noc_async_write_barrier(); {SIGNAL_SECOND}, 0, 2);"],
    ids=["same channel", "barrier"],
)
def test_an_ordered_signal_makes_data_safe(confirmation):
    reader = [
        f"if (!me) {{ *word(get_write_ptr(1)) = 42; noc_async_write(get_write_ptr(1), {SECOND}, 64); {confirmation} }}",
        f"if (me == 1) {{ {AWAIT} noc_async_write_page(0, y, get_write_ptr(0)); }}",
        "noc_async_full_barrier();",
    ]
    assert run(three_cores(reader, []))[0, 0] == 42


def test_a_deadlock_names_every_blocked_thread():
    reader = [f"if (me < 2) for (int i = 0; i < 5; ++i) {{ {FILL} }}", "while (!*word(get_semaphore(0))) {}"]
    with pytest.raises(EmulationError) as raised:
        run(three_cores(reader, ["cb_wait_front(1, 2);"]))
    report = str(raised.value)
    assert (
        "reader.cpp:2: the reader on core (0, 0), core (1, 0) waits for space for 1 pages in circular buffer 0"
        in report
    )
    assert "reader.cpp:3: the reader on core (2, 0) spins" in report
    assert (
        "writer.cpp:2: the writer on core (0, 0), core (1, 0), core (2, 0) waits for 2 pages of circular buffer 1"
        in report
    )
    assert "cb_wait_front(1, 2);" in report


def test_a_deadlock_explains_a_lost_increment():
    reader = [
        f"if (!me) {SIGNAL_SECOND}); noc_async_atomic_barrier();",
        f"if (me == 1) {{ riscv_wait(5000); noc_semaphore_set(word(get_semaphore(0)), 0); {AWAIT} }}",
    ]
    with pytest.raises(EmulationError, match="semaphore 0 to be 1, but it is 0: it was set after 1 increments"):
        run(three_cores(reader, []))


def test_a_fault_of_the_compute_engine_names_its_line():
    with pytest.raises(EmulationError, match="the compute kernel on core") as raised:
        run(square(compute=SQUARE.replace("mul_tiles(0, 0, 0, 0, 0)", "mul_tiles(0, 0, 1, 0, 0)")))
    assert raised.value.location.text == "mul_tiles(0, 0, 1, 0, 0);"


def test_a_stack_overflow_is_caught():
    text = "int down(int n) { volatile int a[50]; a[n % 50] = n; return n ? down(n - 1) + a[0] : 0; }\n" + source(
        "down(99);"
    )
    stage = Stage("main", [mover("reader")], [CircularBuffer(0, "uint32", 1, page_bytes=PAGE)])
    with pytest.raises(EmulationError, match="overflows its stack") as raised:
        run(load({"reader.cpp": text}, [stage]))
    assert raised.value.location.line == 1


@pytest.mark.parametrize(
    "loop", ["for (;;) {}", "auto p = word(get_write_ptr(0)); for (;;) *p = 0xFFFFFFFF / (*p | 1);"]
)
def test_an_endless_loop_ends(loop):
    with pytest.raises(EmulationError, match="endless loop|nothing will end"):
        run(simple(loop))


def test_ctrl_c_interrupts_a_run_and_the_next_one_works():
    forever = "for (;;) { noc_async_read_page(0, x, get_write_ptr(0)); noc_async_read_barrier(); }"
    executable = simple(forever, cores=rectangle(0, 0, 7, 7))
    run(simple("return;"))
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            run(executable)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    copy = "noc_async_read_page(1, x, get_write_ptr(0)); noc_async_read_barrier();"
    copy += "noc_async_write_page(0, y, get_write_ptr(0)); noc_async_write_barrier();"
    assert run(simple(copy, arrays={"x": rows("input"), "y": rows("output", 1)}))[0, 0] == 16
