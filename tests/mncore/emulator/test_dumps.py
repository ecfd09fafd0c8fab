import numpy as np
import pytest

from accelc.backends.mncore.emulator import Machine
from accelc.errors import InputError
from tests.mncore.emulator.helpers import run

PE = "n1c0b2m3p1"


@pytest.mark.parametrize(
    ("setup", "statement", "lines"),
    [
        (
            "d set $lc7n1c0 1 40040000000000ab",
            "d get $lc7n1c0 1",
            ["L2BM(n1c0,7):(f:2.5, i:{{0x4004,0x0},{0x0,0xAB}}, v:0x40040000000000AB)"],
        ),
        (
            "d set $ls6 1 s3f000000_C0400000",
            f"d getf $ls6{PE} 1",
            [f"GREG1({PE},6):(0.5, -3) (0x3f000000, 0xc0400000)"],
        ),
        ("r 2 000000040 001 8000000000000001", "d getd $d64n2 1", ["DRAM(n2,64):(-0) (0x8000000000000001)"]),
        (
            "d set $m1 2 h3e00_7e01_0_0l8000000000000000",
            f"d geth $m0{PE} 3",
            [
                f"LM0({PE},0):(0, 0) (0x0000, 0x0000)",
                f"LM0({PE},1):(1, inf) (0x3e00, 0x7e01)",
                f"LM0({PE},2):(-0, 0) (0x8000, 0x0000)",
            ],
        ),
        (
            "d set $lln0 1 l7FF0000000000001l4444444444444444",
            f"d get $lln0{PE} 1",
            [
                f"LM1({PE},0):{{(f:inf, i:{{{{0x7FF0,0x0}},{{0x0,0x1}}}}, v:0x7FF0000000000001), "
                "(f:7.47708E+20, i:{{0x4444,0x4444},{0x4444,0x4444}}, v:0x4444444444444444)}"
            ],
        ),
        ("d set $lr2 1 l5", f"d getd $lr3{PE} 1", [f"GREG0({PE},3):(0) (0x0000000000000005)"]),
        (
            "d set $llt 2 l1l2l3l4",
            f"d getd $t{PE} 5",
            [f"TREG({PE},{cycle}):(0) (0x{value:016x})" for cycle, value in [(0, 1), (1, 3), (2, 0), (3, 0), (0, 1)]],
        ),
        (
            "d set $llb1n0 1 l1l2",
            "d getd $llb1n0c1b7m9 1",
            ["L1BM(n0c1b7,1):{(0) (0x0000000000000001), (0) (0x0000000000000002)}"],
        ),
        (
            "spassa $lr0 $omr15/0010",
            f"d get $omr15{PE} 3",
            [
                f"OMR({PE},{entry}):Mask{{{15 * (on == cycle)}}}"
                for cycle in range(4)
                for entry, on in [(15, 2), (16, 9), (17, 3)]
            ],
        ),
        (
            "d set $lm0m1 1 l1",
            "d getd $lm0n3c1b7p2 1",
            [f"LM0(n3c1b7m{mab}p2,0):(0) (0x{int(mab == 1):016x})" for mab in range(16)],
        ),
    ],
)
def test_dump_text(setup, statement, lines):
    repeated = statement.replace("$t", "$lt")
    assert run(f"{setup} | {statement} # a note").output == "".join(f"DEBUG-{line} #{repeated}\n" for line in lines)


def test_setting_a_shared_value_changes_one_address():
    machine = run('imm i"0" $lr0v $ls0v | d set $lr2p1 1 l7')
    assert (
        machine.read("grf0", 0, 4).sum(axis=1).tolist() == [0, 7 * 1024, 0, 0] and not machine.read("grf1", 0, 4).any()
    )


def test_the_host_stays_within_a_memory():
    machine = Machine()
    for memory, address, shape in (
        ("lm0", 1, (1, 4096)),
        ("grf0", 510, (2, 4096)),
        ("l2bm", 0, (4, 1)),
        ("l3bm", 0, (1, 1)),
    ):
        with pytest.raises(InputError):
            machine.write(memory, address, np.zeros(shape, np.uint64))
