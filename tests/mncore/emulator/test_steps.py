"""What a step reads and writes: addresses, masks, forwards and matrix registers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.mncore.emulator.helpers import PES, noise, run, to_lanes, to_longs

M, N, R = noise((32, PES), 1), noise((32, PES), 2), noise((32, PES), 3)
PE = np.arange(PES)


def words(longs):
    """[long, PE] as [word, PE]."""
    return to_lanes(longs.T, 32).T


def from_words(values):
    return to_longs(values.T, 32).T


@pytest.mark.parametrize(
    ("source", "target", "reads", "writes", "width"),
    [
        ("$m3v", "$r8v", [3, 4, 5, 6], [8, 9, 10, 11], 1),
        ("$m1v2", "$r5", [1, 3, 5, 7], [5, 5, 5, 5], 1),
        ("$lm[6,0,6,2]", "$lr510v", [6, 0, 6, 2], [510, 0, 2, 4], 2),
        ("$llm4v8", "$llr0v", [4, 12, 20, 28], [0, 4, 8, 12], 4),
    ],
)
def test_addressing(source, target, reads, writes, width):
    expected = words(np.vstack([R, np.zeros((224, PES), np.uint64)]))
    for read, write in zip(reads, writes, strict=True):
        expected[write : write + width] = words(M)[read : read + width]
    assert_array_equal(run(f"lpassa {source} {target}", lm0=M, grf0=R).read("grf0", 0, 256), from_words(expected))


def test_a_short_read_is_padded_and_the_low_long_passes_through():
    found = run("lpassa $m1 $llr0 | linc $llm0 $llr4 | msl $llm0 $llr8 | msr $lm0 $lr12", lm0=M, grf0=R).read(
        "grf0", 0, 7
    )
    by_mab, zero = M[0].reshape(-1, 4), np.zeros(PES, np.uint64)
    rolled = [np.roll(by_mab, shift, axis=1).ravel() for shift in (1, -1)]
    assert_array_equal(found, [M[0] << 32, zero, M[0] + 1, M[1], rolled[0], zero, rolled[1]])


def test_reads_see_the_state_before_the_step():
    machine = run("lpassa $lr0v $lr2v $t; dmwrite $lr0v $lx0 | nop | lpassa $t $lr[6,4,2,0]; l1bmd $lr2v $lb0", grf0=R)
    assert_array_equal(machine.read("grf0", 0, 5), R[[3, 2, 1, 0, 3]])
    assert_array_equal(machine.read("l1bm", 0, 256).reshape(64, 4, 64).transpose(1, 0, 2).reshape(4, -1), R[:4])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("subpeid", PE % 4),
        ("mabid", PE // 4 % 16),
        ("peid", PE % 64),
        ("l1bid", PE // 64 % 8),
        ("l2bid", PE // 512),
        ("msb1", None),
    ],
)
def test_fixed_values(name, value):
    machine = run(f"lpassa ${name} $llr0 | ipassa ${name} $llr4 | spassa ${name} $llr8")
    for address, bits in (0, 64), (4, 32), (8, 16):
        lanes = to_lanes(machine.read("grf0", address, 2).T, bits)
        assert (lanes == (2 ** (bits - 1) if value is None else value[:, None])).all()


def test_immediates():
    found = run('imm s"-2" $llr0 | immu f"1" $llr4 | zero $llr8', grf0=R).read("grf0", 0, 6)
    assert found[:, 77].tolist() == [0xFFFEFFFEFFFEFFFE] * 2 + [0x3F800000 << 32] * 2 + [0] * 2


@pytest.mark.parametrize(("prefix", "width"), [("", 1), ("l", 2), ("ll", 4)])
@pytest.mark.parametrize("is_uniform", [False, True])
def test_each_pe_has_its_own_address(prefix, width, is_uniform):
    base, index = (np.full(PES, 9), np.full(PES, 4090)) if is_uniform else (PE % 7 + 8, (PE // 7 % 9 - 4) % 4096)
    setup = np.array([base, index], np.uint64) | np.uint64(0xABCDE000)
    prepare = "lpassa $ls0 $lmb $lnb | lpassa $ls2 $t | nop/2"
    machine = run(f"{prepare} | lpassa ${prefix}mt4v $llr0v | lpassa $aluf ${prefix}n0vj1", lm0=M, lm1=N, grf1=setup)
    gathered, scattered = np.zeros((4, 4, PES), np.uint32), words(N)
    for cycle, word in np.ndindex(4, width):
        gathered[cycle, word] = words(M)[(4 + cycle * width + base + index) % 4096 // width * width + word, PE]
        scattered[(cycle * width + base + width * (PE % 4 <= 1)) // width * width + word, PE] = gathered[cycle, word]
    assert_array_equal(machine.read("grf0", 0, 8), from_words(gathered.reshape(16, PES)))
    assert_array_equal(machine.read("lm1", 0, 32), from_words(scattered))


def test_a_base_register_lasts_into_the_next_program():
    machine = run('imm i"6" $nb/0001', lm1=N)
    assert_array_equal(run("lpassa $ln2 $lr0", machine).read("grf0", 0, 1), N[4:5])


FLAGS = to_lanes(N[:4, :, None], 16) < 0x8000  # [cycle, PE, flag], as `spackbit` of N sets them
SET_FLAGS = "spackbit $ln0v $ln0v $omr5 |"


def spread(flags, bits):
    return to_longs(np.where(flags, 2**bits - 1, 0), bits).transpose(0, 2, 1)


LONG_MASK = np.concatenate([spread(FLAGS, 16), spread(np.ones_like(FLAGS), 16)], axis=1).reshape(8, PES)
WIDE_MASK = spread(FLAGS, 32).reshape(8, PES)
FIXED_MASK = np.repeat(np.array([0, 1, 1, 0], np.uint64) * np.uint64(2**64 - 1), 2)[:, None]


@pytest.mark.parametrize(
    ("line", "mask", "old"),
    [
        ("lpassa $llm0v $llr0v/$llimr5", WIDE_MASK, R[:8]),
        ("lpassa $llm0v $llr0v/$imr5p", LONG_MASK, R[:8]),
        ("lpassa $llm0v $llr0v/ll0110", FIXED_MASK, R[:8]),
        ("maskllsr 5 | lpassa $llm0v $llr0v", WIDE_MASK, R[:8]),
        ("maskr 5 | mask 0 | lpassa $llm0v $llr0v", ~np.uint64(0), 0),
        ("masks 5 | lpassa $llm0v $llr0v", ~np.uint64(0), 0),
        ("maskr 5 | lpassa $llm0v $llr0v $ls0/1000", ~np.uint64(0), 0),
        ("lpassa/$llimr5 $llm0v $llr0v", WIDE_MASK, 0),
        ("lpassa/$imr5 $llm0v $nowrite | lpassa $aluf $llr0v", LONG_MASK, 0),
        ("lpassa/ll0110 $llm0v $llr0v", FIXED_MASK, 0),
        ("lpassa $llm0v $llr0v/$llimr5 $omr5/$llimr5t", WIDE_MASK, R[:8]),
        ("lpassa $llm0v $ls0v/$imr5 | lpassa $aluf $llr0v", ~np.uint64(0), 0),
    ],
)
def test_masks(line, mask, old):
    assert_array_equal(run(SET_FLAGS + line, lm0=M, lm1=N, grf0=R).read("grf0", 0, 8), M[:8] & mask | old & ~mask)


def test_a_masked_word_takes_the_first_two_flags():
    found = run(SET_FLAGS + "lpassa $lm0v $r1v/$imr5", lm0=M, lm1=N, grf0=R).read("grf0", 0, 3)
    expected, mask = words(R[:3]), words(LONG_MASK)[::4]
    expected[1:5] = words(M)[0:8:2] & mask | expected[1:5] & ~mask
    assert_array_equal(words(found), expected)


def test_the_low_long_of_t_is_kept_only_if_no_flag_is_set():
    machine = run(
        SET_FLAGS + "lpassa $llr0v $t | lpassa $llm0v $lt/$imr5 | nop | lpassa $t $lls0v", lm0=M, lm1=N, grf0=R
    )
    assert_array_equal(machine.read("grf1", 0, 8)[1::2], np.where(FLAGS.any(axis=2), M[1:8:2], R[1:8:2]))


def test_masked_flags_become_zero():
    text = (
        SET_FLAGS + "lpassa $ls0 $omr6 | lpassa $ls0 $omr6/$imr5 | lpassa $ls0 $omr7/0110 | "
        'imm i"-1" $lr0v/$imr6 | imm i"-1" $lr8v/$imr7'
    )
    found = run(text, lm1=N).read("grf0", 0, 8)
    assert_array_equal(found, np.vstack([LONG_MASK[::2], np.broadcast_to(FIXED_MASK[::2], (4, PES))]))


def test_a_base_register_follows_the_flag_of_its_half():
    machine = run(SET_FLAGS + "lpassa $ls0 $mb/$imr5", lm0=M, lm1=N, grf1=np.full((1, PES), 2 << 32, np.uint64))
    assert_array_equal(run("lpassa $lm0 $lr0", machine).read("grf0", 0, 1)[0], M[FLAGS[:, :, 1].any(axis=0) * 1, PE])


@pytest.mark.parametrize(
    ("opcode", "values", "flags"),
    [
        ("dvpassa", [0xC000000000000000], 0b0000),
        ("dvpassa", [0x8000000000000000], 0b1111),
        ("dvpassar", [0x4000000000000000], 0b1100),
        ("fvpassa", [0xC000000040000000], 0b0011),
        ("fvpassar", [0xC000000040000000], 0b0100),
        ("hvpassa", [0x4000C0004000C000], 0b1010),
        ("hvpassar", [0x4000C000C0000000], 0b1001),
        ("zero", [], 0),
        ("msl", [0], 0),
    ],
)
def test_flags_of_the_mau_and_of_opcodes_without_any(opcode, values, flags):
    machine = run(
        f"{opcode} {'$lm0' * len(values)} $omr1 | d get $omr1n0c0b0m0p0 1",
        lm0=np.full((1, PES), values or 0, np.uint64),
    )
    assert machine.output.count(f"Mask{{{flags}}}") == 4


def test_a_forward_outlasts_idle_and_noforward_steps():
    text = "linc $lm0v $nowrite | nop/3 | noforward; ldec $lm0v $ls0v | mvnop | lpassa $aluf $lr0v"
    machine = run(text, lm0=M)
    assert_array_equal([machine.read(name, 0, 4) for name in ("grf0", "grf1")], [M[:4] + 1, M[:4] - 1])


def test_an_absent_mreadf_reads_zero_in_the_contest():
    text = "dmwrite $lm0v $lx0 | dmread $lx0 $nowrite | zero $t | lpassa $mreadf $lr0v"
    assert not run(text, lm0=M, grf0=R).read("grf0", 0, 4).any()


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (4, "dmwrite $lm0v $ly1 | dmread $ly3 $lr0v"),
        (8, "fmwrite $lm0v $lx1 | gmwrite $lm8v $lx5 | gmread $lx3 $lr0v | fmread $lx7 $lr8v"),
        (16, "hmwrite $lm0v $lx1 | hmwrite $lm8v $lx5 | hmwrite $lm16v $lx9 | hmwrite $lm24v $lx13"),
        (16, "hmwrite $llm0v $llx2 | hmwrite $llm16v $llx10"),
    ],
)
def test_matrix_registers_transpose(size, text):
    first_row, first_column = 2 if "llx" in text else 1, 6 if size == 16 else 3
    text += " | hmread $llx6 $llr0v | hmread $llx14 $llr16v" * (size == 16)
    rows = to_lanes(M[:size], 256 // size).reshape(size, -1, size)
    columns = np.roll(np.roll(rows, first_row, axis=0).transpose(2, 1, 0), -first_column, axis=0)
    assert_array_equal(run(text, lm0=M).read("grf0", 0, size), to_longs(columns.reshape(size, -1), 256 // size))


def test_a_matrix_is_negated_as_it_is_written():
    ones = np.full((1, PES), 0x3F8000003F800000, np.uint64)
    text = "gbfn $lm0 $lr0 | gmwrite -$aluf $lx0 | nop | gmwrite $lr0 $lx4 | gmfma $lx -$lr0 -$lm0 $ls0"
    assert to_lanes(run(text, lm0=ones).read("grf1", 0, 1), 32).view(np.float32)[0, :8].tolist() == [7] * 4 + [-9] * 4
