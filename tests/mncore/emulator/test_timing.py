import pytest

from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.emulator import time_program, time_programs


def timed(text, mode=None, **options):
    return time_program(assemble(text.replace("|", "\n"), mode=mode), **{"mv_latency": 100, **options})


@pytest.mark.parametrize(
    ("text", "cycles"),
    [
        ("", 0),
        ("zero $t | nop/9 | mask 0 | d get $lt 1", 40),
        ("mvp/n1600 $d0 $lc0@.0", 100 + 100),
        ("mvp/n1600i01 $d0 $lc0@.0 | nop/10 | nop; wait i01 | nop", 200 + 8),
        ("mvp/n1600i01 $d0 $lc0@.0 | nop/70 | nop; wait i01", 284),
        ("mvp/n1600 $d0 $lc0@.0 | mvp/n1600 $d0 $lc0@.1", 300),
        ("mvp/n1600 $d0 $lc0@.0 | mvp/n1600 $p0 $lc0@.1", 12 + 200),
        ("mvp/n1600 $d0@0 $lc0@1.0", 200 + 100),
        ("mvp/n1600 $d0@1 $p0@1", 200 + 100),
        ("mvd/n64 $p0@0 $lc0", 64 + 100),
        ("nop | mvb/n64 $d0 $lc0", 12 + 2 + 100),
        ("mvnop | mvnop | mvnop | nop", 28),
    ],
)
def test_cycles(text, cycles):
    assert timed(text).cycles == cycles


def test_flat_mode_has_more_slots_and_a_longer_stream():
    auto, flat = (timed("mvnop | mvnop | nop/6", mode) for mode in ("auto_stride", "flat"))
    assert (auto.cycles, auto.instruction_bytes, flat.cycles, flat.instruction_bytes) == (36, 3 * 128, 32, 4 * 128)


STREAM = (
    "mvp/n256i01 $d0 $lc0@.0 | l2bmd $lc0 $lb0; wait i01 | nop/2 | l1bmd $lb0 $lr0v; zero $lm0 | mvb/n64 $d0 $lc512"
)


def test_bytes_and_use_of_units():
    timing = timed(STREAM)
    assert timing.dram_bytes == 8 * (4 * 256 + 64)
    assert timing.traffic == {
        "dram": 8704,
        "l2bm": 8 * (1024 + 2048 + 512),
        "l1bm": 8 * 64 * (32 + 256),
        "pe": 2 * 4096 * 32,
    }
    assert timing.buffers == {"grf0": 32, "lm0": 8, "l1bm": 256, "l2bm": 8 * 320}
    assert {unit: round(share * timing.cycles) for unit, share in timing.busy.items() if share} == {
        "alu": 4,
        "l1bm": 4,
        "l2bm": 4,
        "dram": 18,
    }


def test_detail_accounts_for_every_cycle():
    timing = timed(STREAM, detail=True)
    assert timing.cycles_by_line == {
        ("kernel.vsm", line): cycles for line, cycles in {2: 120, 3: 8, 4: 4, 5: 110}.items()
    }
    assert [(span.track, span.start, span.end) for span in timing.timeline] == [
        ("DRAM to L2BM", 0, 16),
        ("DRAM to L2BM", 140, 142),
    ]
    (stream,), slots = timing.detail["streams"], timing.detail["slots"]
    assert (stream["line"], stream["cycle"], stream["steps"]) == ([2, 3, 4], [116, 120, 128], [1, 2, 1])
    assert stream["used"][2] == 1 << slots.index("alu") | 1 << slots.index("l1bm")


def test_repeats_multiply():
    program = assemble(STREAM.replace("|", "\n"))
    once, many = time_program(program), time_programs([(program, 3), (program, 2)], detail=True)
    assert (many.cycles, many.dram_bytes) == (5 * once.cycles, 5 * once.dram_bytes)
    assert sum(many.cycles_by_line.values()) == many.cycles
