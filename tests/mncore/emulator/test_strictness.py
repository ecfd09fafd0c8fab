"""What the hardware rules report, and what they must not."""

import numpy as np
import pytest

from accelc.errors import EmulationError
from tests.mncore.emulator.helpers import PES, noise, run

ONE_PE = "n0c0b0m0p0 1"
ONES = np.full((8, PES), 0x3F8000003F800000, np.uint64)


def fault(text, rules="hardware", **memories):
    with pytest.raises(EmulationError) as caught:
        run(text, rules=rules, **memories)
    return caught.value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nop", "GRF0 at $lr0, where it was never written"),
        ("fvadd $lm0 $ln6 $lr0", "LM1 at $ln6, where it was never written (line 1)"),
        ("fmax $lm0 $ls0 $lr0 | fmin $aluf $ls0 $lr0", "GRF1"),
        ("fvmul $ls0 $ls0 $lr0", "GRF1"),
        ("isub $ls0 $ln2 $lr0", "never written"),
        ("zero $r0", "GRF0"),
        ("lpassa $t $lr0", "T, where"),
        ("zero $lr0 | lpassa $lm0 $lr0/$imr3", "mask register 3"),
        ("lpassa $ls0 $omr1 | zero $lr0 | lpassa $lm0 $lr0/$imr1", "GRF1"),
        ("gbfn $lm0 $nowrite | gmwrite $aluf $lx4; gbfn $lm0 $nowrite | gmmul $lx $aluf $lr0", "matrix register x"),
        ("l1bmm@0 $lm0 $lb0 | nop/2 | l1bmp $lb16 $lr0/1000 $ls0/1000", "L1BM 0 to 63"),
        ("l2bmb $lc512 $lb0 | nop/2 | l1bmp $lb0 $lr0", "L2BM 512 to 1023"),
        (
            "mvb2/n64i01 $d0 $lc0 | l2bmb $lc0 $lb0; wait i01 | nop/2 | l1bmp $lb0 $lr0",
            "DRAM that was never written (line 1)",
        ),
        ('imm i"40" $t | nop | lpassa $lmt0 $lr0', "LM0 at $lm40"),
        ("lpassa $peid $t | nop | lpassa $lmt14 $nowrite | msl $aluf $lr0", "LM0"),
        ("fmwrite $lm0v $lx0 | fmwrite $lm0v $lx4 | fmmul $lx $ln0 $lr0", "not valid block floats (line 3)"),
    ],
)
def test_undefined_values_that_reach_a_dump_are_reported(text, cause):
    assert cause in fault(f"{text} | d get $lr0{ONE_PE}", lm0=ONES, lm1=noise((1, PES))).message


@pytest.mark.parametrize(
    "text",
    [
        "zero $t | nop | land $ls0 $t $lr0",
        "zero $t | nop | fvmul $ls0 $t $lr0",
        "lxor $ls0 $ls0 $lr0",
        "lpassa/0000 $ls0 $lr0",
        "lpassa $subpeid $omr1 | lpassa $lm0 $lr0/$imr1",
        "zero $r0 | zero $r1",
        "lpassa $llm[12,16,16,16] $llr0v",
        "l1bmm@0 $lm0 $lb0 | nop/2 | l1bmd $lb0 $lr0/1000",
        "lpassa $peid $t | nop | lpassa $lmt0 $lr0",
        "lpassa $subpeid $t | nop | lpassa $ls0 $lmt100 | nop/2 | lpassa $lm0 $lr0",
        "l1bmd $lm0v $lb0 | nop/3 | l2bm@0 $lb0 $lc0 | nop/2 | mvp/n512i01 $lc0@.0 $d0 | nop; wait i01 | "
        "mvb2/n512i01 $d0 $lc512 | l2bmd $lc512 $lb512; wait i01 | nop/2 | l1bmp $lb512 $lr0/1000",
    ],
)
def test_garbage_that_reaches_no_result_is_not(text):
    machine = run(f"{text} | d get $lr0{ONE_PE}", rules="hardware", lm0=ONES)
    assert machine.output == run(f"{text} | d get $lr0{ONE_PE}", lm0=ONES).output


def test_partly_written_dram_is_followed_by_the_long_word():
    text = "r 0 000000001 001 0000000000000007 | mvp/n64i01 $d0@0 $p0@0 | nop; wait i01 | d get $p{}n0 1"
    assert "v:0x7)" in run(text.format(1), rules="hardware").output
    assert "DRAM that was never written" in fault(text.format(2)).message


def test_the_contest_refuses_to_store_a_product_of_invalid_blocks():
    text = "gmwrite $lm0v $lx0 | gmmul $lx $lm0 {}"
    assert run(text.format("$nowrite"), lm0=noise((4, PES))).output == ""
    assert fault(text.format("$lr0"), "contest", lm0=noise((4, PES))).location.line == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "mvp/n128i01 $d0 $lc0@.1 | nop/999 | l2bmb $lc112 $lb0",
            "reads L2BM that the MV at line 1 may still be writing",
        ),
        (
            "mvp/n64 $lc0@.0 $d0 | nop | l2bm@0 $lb0 $lc32752",
            "overwrites L2BM that the MV at line 1 may still be reading",
        ),
        ("mvp/n64 $lc0@.0 $d48 | nop | mvb2/n64 $d0 $lc64", "reads DRAM"),
        ("mvd/n64 $lc0 $p0@1 | nop | mvp/n64 $p496@1 $d0@0", "reads PDM"),
        ("mvp/n64 $d0 $lc0@.0 | mvb2/n64i01 $d0 $lc64 | l2bmb $lc0 $lb0; wait i01", "reads L2BM"),
        ("mvp/n64i01 $d0 $lc0@.0 | mvp/n64 $d0 $lc64@.0 | l2bmb $lc64 $lb0; wait i01", "MV at line 2"),
        ("mvp/n640 $d0@1 $lc0@1.0 | mvp/n64i01 $d0@0 $lc0@0.0 | l2bmb $lc0 $lb0; wait i01", "MV at line 1"),
        ("mvp/n64i01 $d0 $lc0@.0 | mvp/n64i01 $d0 $lc0@.1 | nop; wait i01", "more than once"),
        ("mvp/n64i01 $d0 $lc0@.0 | nop; wait i01 | nop; wait i01", "for ever"),
        ("nop | nop | mvp/n64 $di0 $lc0@.0", "DAR is undefined"),
    ],
)
def test_missing_waits_are_reported(text, cause):
    error = fault(text)
    assert cause in error.message and error.location.line == 3


def test_an_indirect_mv_races_where_its_addresses_lead():
    text = "l2bmdars $lc0@.0 $dar0; l2bmdarw | mvp/n64 $lc0@.0 $di0 | mvb2/n64 $d{} $lc256"
    table = np.full((8, 256), 4 << 32, np.uint64)
    assert run(text.format(0), rules="hardware", l2bm=table).output == ""
    assert "missing wait" in fault(text.format(16), l2bm=table).message


@pytest.mark.parametrize(
    "text",
    [
        "mvp/n64i01 $d0 $lc0@.0 | l2bmb $lc0 $lb0; wait i01",
        "mvp/n64 $d0 $lc0@.0 | l2bmb $lc64 $lb0",
        "mvp/n64 $lc0@.0 $d0 | l2bmb $lc0 $lb0",
        "mvp/n640 $d0 $lc0@.0 | mvp/n64i01 $d0 $lc0@.1 | l2bmb $lc0 $lb0; wait i01",
        "mvp/n64 $p0@1 $d0@1 | mvp/n64i01 $p0@2 $d0@2 | nop; wait i01 | mvp/n64 $d0@1 $p0@0",
        "mvp/n64 $d0 $lc0@.0 | mvp/n64 $lc0@.1 $d64",
        "c 0 0 i10 i00 0 000000000 001 0000000000000000 | nop; wait i10",
    ],
)
def test_ordered_transfers_pass(text):
    assert not run(text, rules="hardware").is_stopped


def test_the_contest_needs_no_waits_and_stops_at_one_that_nothing_answers():
    machine = run(f"mvb2/n64 $d0 $lc0 | l2bmb $lc0 $lb0 | d get $lr0{ONE_PE} | nop; wait i01 | d get $lr0{ONE_PE}")
    assert machine.is_stopped and machine.output.count("DEBUG") == 1
