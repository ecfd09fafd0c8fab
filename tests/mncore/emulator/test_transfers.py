"""Transfers and MVs, against the manual's index formulas written out one by one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.mncore.emulator.helpers import PES, noise, run, to_longs

B, C, R = noise((64, 1024), 1), noise((8, 1024), 2), noise((8, PES), 3)
L1B, MAB, PE = np.unravel_index(np.arange(PES), (64, 16, 4))

L1_ADDRESSES = {  # of the high long in cycle c
    ("l1bmp", "l"): lambda c: c + 0 * PE,
    ("l1bmp", "ll"): lambda c: c + 0 * PE,
    ("l1bmm", "l"): lambda c: 4 * c + PE,
    ("l1bmm", "ll"): lambda c: 8 * c + PE,
    ("l1bmm4", "l"): lambda c: 16 * c + MAB // 4 * 4 + PE,
    ("l1bmm4", "ll"): lambda c: 32 * c + MAB // 4 * 8 + PE,
    ("l1bmd", "l"): lambda c: 64 * c + 4 * MAB + PE,
    ("l1bmd+3", "l"): lambda c: 64 * c + 4 * ((MAB - 3) % 16) + PE,
    ("l1bmd-1", "l"): lambda c: 64 * c + 4 * ((MAB + 1) % 16) + PE,
}


def start_of(name, width):
    return {"l1bmp": 56 if width == "ll" else 62, "l1bmm": 56, "l1bmm4": 32}.get(name, 64)


@pytest.mark.parametrize(("name", "width"), L1_ADDRESSES)
def test_l1bm_to_pes(name, width):
    start = start_of(name, width)
    found = run(f"{name} ${width}b{start} $llr0v", l1bm=B, grf0=R).read("grf0", 0, 8)
    for cycle in range(4):
        at = start + L1_ADDRESSES[name, width](cycle)
        assert_array_equal(found[2 * cycle : 2 * cycle + 2], [B[L1B, at], B[L1B, at + 4] * (width == "ll")])


@pytest.mark.parametrize(
    ("opcode", "width", "senders"),
    [
        *(
            (opcode, width, senders)
            for opcode, senders in [("l1bmm@9", MAB == 9), ("l1bmm4@2", MAB % 4 == 2)]
            for width in ("l", "ll")
        ),
        ("l1bmd", "l", MAB >= 0),
        ("l1bmd+1", "l", MAB >= 0),
    ],
)
def test_pes_to_l1bm_and_the_turnaround_register(opcode, width, senders):
    name = opcode.split("@")[0]
    start, expected = start_of(name, width), B.copy()
    machine = run(f"{opcode} $llr0v ${width}b{start} | {name} ${width}bi $lls0v", l1bm=B, grf0=R)
    for cycle, part in np.ndindex(4, len(width)):
        at = start + L1_ADDRESSES[name.replace("+", "-"), width](cycle) + 4 * part
        expected[L1B[senders], at[senders]] = R[2 * cycle + part, senders]
    assert_array_equal(machine.read("l1bm", 0, 1024), expected)
    run(f"{name.split('+')[0]} ${width}b{start} $llm0v", machine)
    assert_array_equal(machine.read("grf1", 0, 8), machine.read("lm0", 0, 8))


def test_a_turnaround_read_beside_a_transfer_sees_the_older_one():
    machine = run("l1bmd $lr0v $lbi | l1bmd $lr8v $lbi; l1bmd $lbi $ls0v | l1bmd $lbi $ls8v", l1bm=B, grf0=R)
    assert_array_equal(machine.read("grf1", 0, 8), R)
    assert_array_equal(machine.read("l1bm", 0, 1024), B)


def test_the_later_cycle_wins_when_both_sides_write_l1bm():
    def rows(text):
        return run(text, l2bm=C, grf0=R).read("l1bm", 0, 256)

    up, down = "l1bmd $lr0v $lb0", "l2bmb $lc0 $lb48"
    expected = rows(up)
    expected[:, 48:112] = rows(down)[:, 48:112]
    assert_array_equal(rows(f"{down}; {up}"), expected)
    expected = rows(up)
    expected[:, 192:256] = rows("l2bmb $lc0 $lb192")[:, 192:256]
    expected[:, 192:240] = rows(up)[:, 192:240]
    assert_array_equal(rows(f"{up}; l2bmb $lc0 $lb192"), expected)


def l2_pairs(family, l1bs):
    """(L2B, L1B, L1BM offset, L2BM offset)"""
    for l2b, cycle, l1b in ((l2b, cycle, l1b) for l2b, cycle in np.ndindex(8, 4) for l1b in l1bs):
        j = np.arange(8 if family == "each" else 16)
        in_l2bm = {"whole": 16 * cycle, "pairs": 64 * cycle + 16 * (l1b // 2), "each": 64 * cycle + 8 * l1b}[family]
        yield l2b, 8 * l2b + l1b, len(j) * cycle + j, in_l2bm + j


@pytest.mark.parametrize(
    ("opcode", "family", "l1bs"),
    [
        ("l2bmb", "whole", range(8)),
        ("l2bmb@5/2", "whole", [5, 7]),
        ("l2bmb2", "pairs", range(8)),
        ("l2bmd", "each", range(8)),
        ("l2bmd@[2,3,6,7]", "each", [2, 3, 6, 7]),
    ],
)
def test_l2bm_to_l1bm(opcode, family, l1bs):
    expected = B.copy()
    for l2b, l1b, low, high in l2_pairs(family, l1bs):
        expected[l1b, 48 + low] = C[l2b, 448 + high]
    assert_array_equal(run(f"{opcode} $lc448 $lb48", l1bm=B, l2bm=C).read("l1bm", 0, 1024), expected)


@pytest.mark.parametrize(
    ("opcode", "family", "l1bs"),
    [
        ("l2bm@6", "whole", [6]),
        ("l2bmrliadd@1/4", "whole", [1, 5]),
        ("l2bmr2liadd", "pairs", range(8)),
        ("l2bmd", "each", range(8)),
    ],
)
def test_l1bm_to_l2bm(opcode, family, l1bs):
    expected = C.copy()
    expected[:, 448 : 448 + (64 if family == "whole" else 256)] = 0
    for l2b, l1b, low, high in l2_pairs(family, l1bs):
        expected[l2b, 448 + high] += B[l1b, 48 + low]
    assert_array_equal(run(f"{opcode} $lb48 $lc448", l1bm=B, l2bm=C).read("l2bm", 0, 1024), expected)


def test_multicast():
    expected = B.copy()
    for l1b in (each for each in range(64) if each % 8 not in (4, 6)):
        expected[l1b, 32:96] = B[l1b & ~7 | 4 | l1b & 2, 16:80]
    assert_array_equal(run("l2bmi@4/2 $lb16 $lb32", l1bm=B).read("l1bm", 0, 1024), expected)


SIZE = 576  # crosses rows of L2BM, and wraps around from these addresses
STARTS = {"$d": 2**29 - 48, "$p": 2**19 - 80, "$lc": 2**15 - 128}
NAMES = {"$d": "dram", "$p": "pdm", "$lc": "l2bm"}
K = np.arange(SIZE)
U, S, J = K // 64, K // 16 % 4, K % 16
GROUPS, L2BMS = range(4), range(8)

# Each gives (source unit, source offsets, destination unit, destination offsets); a reduction adds them up.
MOVES = {
    "mvp $p@1 $d@2": [(1, K, 2, K)],
    "mvp $d@3 $p@3": [(3, K, 3, K)],
    "mvp $p@0 $lc@2.1": [(0, K, 5, K)],
    "mvp $lc@1.0 $p@3": [(2, K, 3, K)],
    "mvp $d@2 $lc@0.1": [(2, K, 1, K)],
    "mvp $lc@3.1 $d@0": [(7, K, 0, K)],
    "mvp $p@2 $p@1": [(2, K, 1, K)],
    "mvp $p $lc@.1": [(g, K, 2 * g + 1, K) for g in GROUPS],
    "mvp $lc@.0 $p": [(2 * g, K, g, K) for g in GROUPS],
    "mvp $d $lc@.0": [(g, K, 2 * g, K) for g in GROUPS],
    "mvp $lc@.1 $d": [(2 * g + 1, K, g, K) for g in GROUPS],
    "mvb2 $d $lc": [(c // 2, K, c, K) for c in L2BMS],
    "mvr2liadd $lc $d": [(c, K, c // 2, K) for c in L2BMS],
    "mvr2liadd $lc@2 $p@2": [(4, K, 2, K), (5, K, 2, K)],
    "mvb4 $d $lc": [(S, 32 * U + 16 * (c % 2) + J, c, K) for c in L2BMS],
    "mvr4liadd $lc $d": [(c, K, S, 32 * U + 16 * (c % 2) + J) for c in L2BMS],
    "mvb $p@3 $lc": [(3, K, c, K) for c in L2BMS],
    "mvrliadd $lc $p@1": [(c, K, 1, K) for c in L2BMS],
    "mvb $d $lc": [(S, 16 * U + J, c, K) for c in L2BMS],
    "mvrliadd $lc $d": [(c, K, S, 16 * U + J) for c in L2BMS],
    "mvd $p@2 $lc": [(2, 128 * (K // 16) + 16 * c + J, c, K) for c in L2BMS],
    "mvd $lc $p@0": [(c, K, 0, 128 * (K // 16) + 16 * c + J) for c in L2BMS],
    "mvd $p@1 $d": [(1, K, S, 16 * U + J)],
    "mvd $d $p@2": [(S, 16 * U + J, 2, K)],
}


@pytest.mark.parametrize("move", MOVES)
def test_the_24_forms_of_mv(move):
    opcode, *operands = move.split()
    (source, _, from_unit), (target, _, to_unit) = (operand.partition("@") for operand in operands)
    machine, window, before = run(""), np.arange(8 * SIZE + 16), {}
    for seed, memory in enumerate({source: 0, target: 0}):
        before[memory] = noise((8 if memory == "$lc" else 4, len(window)), seed)
        machine.memories.write(NAMES[memory], np.arange(len(before[memory])), STARTS[memory] + window, before[memory])
    spelled = [
        f"{memory}{STARTS[memory]}{'@' * bool(unit)}{unit}" for memory, unit in ((source, from_unit), (target, to_unit))
    ]
    run(f"{opcode}/n{SIZE} {' '.join(spelled)}", machine)
    expected = before[target].copy()
    for _, _, unit, at in MOVES[move]:
        expected[unit, at] = 0
    for origin, offsets, unit, at in MOVES[move]:
        expected[unit, at] += before[source][origin, offsets]
    assert_array_equal(
        machine.memories.read(NAMES[target], np.arange(len(expected)), STARTS[target] + window), expected
    )


def with_table(entries, l2b=1):
    """L2BM holding each group's 32-bit entries."""
    l2bm = np.zeros((8, 256), np.uint64)
    l2bm[l2b::2, : entries.shape[1] // 2] = to_longs(entries, 32)
    return l2bm


@pytest.mark.parametrize("share", [0, 1, 3])
def test_indirect_addresses(share):
    entries, dram = np.random.default_rng(0).integers(0, 50, (4, 8)), noise((4, 1024))
    text = f"l2bmdars $lc0@.1 $dar1022; l2bmdarw | l2bmdarw | mvp/n128{f'nd{share}' * bool(share)} $di1022 $lc512@.0"
    found = run(text, l2bm=with_table(entries | 1 << 31), dram=dram).read("l2bm", 512, 128)[::2]
    chunk = np.arange(8)
    chunks = entries[:, chunk // share] + chunk % share if share else entries[:, :1] + chunk
    assert_array_equal(found.reshape(4, 8, 16), dram.reshape(4, -1, 16)[np.arange(4)[:, None], chunks])


def test_a_second_l2bmdars_keeps_the_first_ones_pointers():
    entries, data = np.arange(4)[:, None] + [8, 16, 24, 32], noise((8, 64))
    machine = run("", l2bm=np.hstack([np.zeros((8, 256), np.uint64), with_table(entries), data]))
    run("l2bmdars $lc0@.1 $dar4 | l2bmdars $lc256@.0 $dar100 | l2bmdarw | mvp/n64nd1 $lc512@.0 $di4", machine)
    assert_array_equal(
        machine.read("dram", 0, 640).reshape(4, -1, 16)[np.arange(4)[:, None], entries], data[::2].reshape(4, 4, 16)
    )
