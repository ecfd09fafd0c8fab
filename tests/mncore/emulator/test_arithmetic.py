"""The native routines against the plain model, on edge and random values."""

import numpy as np
import pytest

from tests.mncore.emulator import model
from tests.mncore.emulator.helpers import EFFORT, PES, assert_lanes, edgy_floats, noise, run, to_lanes, to_longs
from tests.mncore.emulator.model import BITS, FORMATS, D, F, H

COMPARED = 64 * EFFORT  # PEs


def planes(lanes, bits):
    """[PE, lane] as [long, PE]."""
    return to_longs(lanes, bits).T


def lanes_of(machine, memory, longs, bits, address=0):
    return to_lanes(machine.read(memory, address, longs).T, bits)


ALU_CASES = [
    (prefix, precision, name)
    for prefixes, precisions, names in [
        ([""], "lis", "passa not lnot and or xor lsl bsl bsr packbit"),
        (["", "u"], "lis", "inc dec add sub lsr max min"),
        ([""], "dfh", "max min relu relu1 relu3 lrelud lreluo ilrelud floor rsqrt"),
        (["", "u"], "dfh", "ftoi"),
    ]
    for name in names.split()
    for precision in precisions
    for prefix in prefixes
]


@pytest.mark.parametrize(("prefix", "precision", "name"), ALU_CASES)
def test_alu(prefix, precision, name):
    rng, bits = np.random.default_rng(1), BITS[precision]
    form, shape = {16: H, 32: F, 64: D}[bits], (PES, 64 // bits)
    x, y = (
        np.where(rng.random(shape) < 0.5, edgy_floats(rng, shape, form), edgy_floats(rng, shape, form, bits + 2))
        for _ in "xy"
    )
    y = np.where(rng.random(shape) < 0.1, x, y)
    is_unary = name in ("passa", "not", "lnot", "inc", "dec", "floor", "ftoi", "rsqrt")
    text = f'{prefix}{precision}{name} $lm0 {"" if is_unary else "$ln0"} $lr0 $omr1 | imm i"-1" $ls0/$imr1'
    machine = run(text, lm0=planes(x, bits), lm1=planes(y, bits))
    pairs = zip(x[: 4 * COMPARED].ravel().tolist(), y.ravel().tolist(), strict=False)
    results, flags = zip(*[model.alu(name, precision, prefix, *pair) for pair in pairs], strict=True)
    assert_lanes(lanes_of(machine, "grf0", 1, bits), results, x, y)
    assert_lanes(lanes_of(machine, "grf1", 1, bits), [bool(flag) * (2**bits - 1) for flag in flags], x, y)


def addends_near(rng, scale, wide, reach):
    """Addends from far below to far above 2^scale: over the adder's whole window, and past both its edges."""
    c = edgy_floats(rng, scale.shape, wide)
    exponent = np.clip(scale + wide.bias + rng.integers(-reach, reach * 2 // 3, scale.shape), 0, wide.emax)
    moved = c & ~np.uint64(wide.emax << wide.m) | exponent.astype(np.uint64) << np.uint64(wide.m)
    return np.where(rng.random(scale.shape) < 0.9, moved, c)


def exponents(x, form):
    return (x >> np.uint64(form.m)).astype(np.int64) & form.emax


def result_format(opcode):
    return (F if opcode[0] == "d" else H) if opcode.endswith("r") else D if opcode[0] == "d" else F


VECTOR_OPCODES = (
    "fvfma fvmul fvadd fvpassa fvfmar dvfmau dvmuld dvadd dvpassa dvfmadr dvpassar hvfma hvmul hvadd hvpassa hvfmar"
)


@pytest.mark.parametrize("opcode", VECTOR_OPCODES.split())
def test_vector_unit(opcode):
    rng, precision, out = np.random.default_rng(2), opcode[0], result_format(opcode)
    factors, wide = FORMATS[precision], D if precision == "d" else F
    shape = (PES, 64 // factors.bits)
    a, b = (
        np.where(rng.random(shape) < 0.2, edgy_floats(rng, shape, factors), edgy_floats(rng, shape, factors, 9))
        for _ in "ab"
    )
    if "fma" not in opcode and "mul" not in opcode:
        b = np.full(shape, factors.make(0, factors.bias), np.uint64)
    c = addends_near(rng, exponents(a, factors) + exponents(b, factors) - 2 * factors.bias, wide, 2 * wide.m)
    compared = min(8 * COMPARED // shape[1], PES)
    for pe in range(0, compared, 5):  # these all but cancel the product
        product = model.vector_fma(int(a[pe, 0]), int(b[pe, 0]), 0, precision, wide)
        c[pe, 0] = product ^ 1 << wide.bits - 1 ^ pe % 3
    if "mul" in opcode or "passa" in opcode:
        c[:] = 0
    inputs = {"vfma": "$lm0 $ln0 $llr0", "vmul": "$lm0 $ln0", "vadd": "$lm0 $llr0", "vpas": "$lm0"}[opcode[1:5]]
    machine = run(
        f"{opcode} {inputs} $lls0", lm0=planes(a, factors.bits), lm1=planes(b, factors.bits), grf0=planes(c, wide.bits)
    )
    if opcode[5:6] in ("u", "d"):
        b[np.arange(PES) // 2 % 2 == (opcode[5] == "u")] = 0
    triples = zip(*(each[:compared].ravel().tolist() for each in (a, b, c)), strict=True)
    found = lanes_of(machine, "grf1", 2, out.bits)
    assert_lanes(found[:, : shape[1]], [model.vector_fma(*triple, precision, out) for triple in triples], a, b, c)
    assert not found[:, shape[1] :].any()


@pytest.mark.parametrize("opcode", ["fvfma", "fvmul", "dvfmau"])
def test_the_quick_paths_agree_with_the_full_arithmetic(opcode):
    """One awkward lane sends its MAB down the slow path, which gives a second opinion on the other lanes."""
    rng, form = np.random.default_rng(3), FORMATS[opcode[0]]
    shape, real = (64, PES, 64 // form.bits), f"f{form.bits // 8}"
    lines = [f"{opcode} $lm{at}v $ln{at}v {f'$lr{at}v' * ('fma' in opcode)} $ls{at}v" for at in range(0, 128, 8)]
    for make in (
        lambda: rng.standard_normal(shape).astype(real).view(f"u{form.bits // 8}"),
        lambda: edgy_floats(rng, shape, form, form.m),
    ):
        a, b, c = make(), make(), make()
        found = []
        for awkward in (False, True):
            if awkward:
                a[:, ::4, 0], b[:, ::4, 0], c[:, ::4, 0] = form.make(0, 1, 1), form.make(0, form.bias, 1), 0
            longs = [to_longs(each, form.bits)[..., 0] for each in (a, b, c)]
            results = run("|".join(lines), lm0=longs[0], lm1=longs[1], grf0=longs[2]).read("grf1", 0, 64)
            found.append(to_lanes(results, form.bits).reshape(64, PES // 4, -1)[..., 1:])
        assert_lanes(*found)


def random_blocks(rng, count, size, precision, extends=False):
    form = FORMATS[precision]
    values = edgy_floats(rng, (count, size), form, 5)
    values[rng.random(count) < 0.05] = 0
    return np.array(
        [model.to_block(block, precision, 9 if precision == "h" else None, extends) for block in values.tolist()],
        np.uint64,
    )


@pytest.mark.parametrize("opcode", ["dbfn", "fbfn", "gbfn", "hbfn/9", "hbfn/6", "hbfe/9", "hbfe/7"])
def test_block_conversion(opcode):
    rng, form = np.random.default_rng(4), FORMATS[opcode[0]]
    shape, near = (PES // 4, 4, 64 // form.bits), np.arange(PES // 4)[:, None, None] % 4
    values = np.choose(near, [edgy_floats(rng, shape, form, spread) for spread in (None, 1, 5, 20)])
    values[5] &= np.uint64(form.make(1, 0, 7))
    found = lanes_of(run(f"{opcode} $lm0 $lr0", lm0=planes(values.reshape(PES, -1), form.bits)), "grf0", 1, form.bits)
    found = found.reshape(shape)
    if opcode == "fbfn":
        values, found = (each.transpose(0, 2, 1).reshape(-1, 4) for each in (values, found))
    blocks = values.reshape(len(values), -1)[: 2 * COMPARED].tolist()
    assert_lanes(
        found, [model.to_block(block, opcode[0], int(opcode[5:] or 0), "bfe" in opcode) for block in blocks], values
    )


@pytest.mark.parametrize(
    ("opcode", "extends"),
    [*((name, False) for name in "dmfmau dmfmad dmfmaur fmfma gmfma hmfma hmfmar".split()), ("hmfma", True)],
)
def test_matrix_unit(opcode, extends):
    rng, precision, out = np.random.default_rng(5), opcode[0], result_format(opcode)
    factors, wide = FORMATS[precision], D if precision == "d" else F
    size, mabs = 256 // factors.bits, min(factors.bits // 4 * EFFORT, PES // 4)
    used = slice(None, None, 2 if precision == "f" else 1)
    rows, vectors = (noise((PES // 4, count, size), count) >> np.uint64(64 - factors.bits) for count in (size, 4))
    for blocks in (rows, vectors):
        blocks[mabs:], shape = 0, blocks[:mabs, :, used].shape
        blocks[:mabs, :, used] = random_blocks(rng, shape[0] * shape[1], shape[2], precision, extends).reshape(shape)
    vectors[0, 0] = rows[0, 0]
    vectors[0, 0, : size // 2] ^= np.uint64(1 << factors.bits - 1)
    powers = [exponents(blocks[..., used], factors).max(axis=2) - factors.bias for blocks in (rows, vectors)]
    c = addends_near(rng, powers[0][:, None, :] + powers[1][:, :, None], wide, 2 * wide.m)

    def by_pe(blocks, bits):
        return (
            to_longs(blocks.transpose(1, 0, 2).reshape(blocks.shape[1], PES, -1), bits)
            .transpose(0, 2, 1)
            .reshape(-1, PES)
        )

    loads = "|".join(f"{precision}mwrite $lm{2 * row}v $ly{row}" for row in range(0, size, 4))
    text = f"{loads} | {opcode} $ly $ln0v {'$llr0v' if precision == 'h' else '$lr0v'} $lls0v"
    machine = run(text, lm0=by_pe(rows, factors.bits), lm1=by_pe(vectors, factors.bits), grf0=by_pe(c, wide.bits))
    found = lanes_of(machine, "grf1", 8, out.bits).reshape(PES // 4, 4, 4, -1)[..., : size // 4].transpose(0, 2, 1, 3)
    if precision == "d":
        rows[:, slice(2, 4) if opcode[5] == "u" else slice(0, 2)] = 0
    expected = [
        model.matrix_fma(row[used], vector[used], addend, precision, out)
        for mab in range(mabs)
        for vector, addends in zip(vectors[mab].tolist(), c[mab].tolist(), strict=True)
        for row, addend in zip(rows[mab].tolist(), addends, strict=True)
    ]
    assert_lanes(found, expected, c)


def reduction_inputs(operation, shape):
    """Lanes with the reduced axis first."""
    rng, bits = np.random.default_rng(6), BITS[operation[0]]
    form = {16: H, 32: F, 64: D}[bits]
    values = edgy_floats(rng, shape, form, form.m // 2 + 3)
    values[1::2, ::5] = values[::2, ::5] ^ np.uint64(1 << bits - 1)
    values[:, 1::7] *= rng.random(values[:, 1::7].shape) < 0.1
    return values


@pytest.mark.parametrize("operation", "dfadd ffadd hfadd dmax fmin hmax liadd siadd iband lbor sand ior".split())
def test_reductions_above_l1bm(operation):
    bits = BITS[operation[0]]
    values = reduction_inputs(operation, (8, 64 * 64 // bits))
    longs, columns = to_longs(values, bits), values.T.tolist()
    text = f"mvr{operation}/n64 $lc0 $p0@1 | l2bmr{operation} $lb0 $lc64"
    machine = run(text, l1bm=np.tile(longs, (8, 1)), l2bm=longs)
    assert_lanes(
        to_lanes(machine.read("pdm", 0, 64)[1], bits), [model.reduce_tree(x, operation, (2, 4)) for x in columns]
    )
    assert_lanes(to_lanes(machine.read("l2bm", 64, 64)[5], bits), [model.reduce_stage(x, operation) for x in columns])


@pytest.mark.parametrize(
    ("opcode", "source", "target"),
    [
        ("l1bmrdfadd", "$lm0", "$lb0"),
        ("l1bmrffadd", "$llm0", "$llb0"),
        ("l1bmr4ffadd", "$lm0", "$lb0"),
        ("l1bmrffaddr", "$llm0", "$lb0"),
        ("l1bmr4fmaxr", "$llm0", "$lb0"),
        ("l1bmrhfadd", "$lm0", "$lb0"),
        ("l1bmrhmin", "$lm0", "$lb0"),
        ("l1bmr4ffadd", "$lm0e", "$llb0"),
        ("l1bmriiadd", "$lm0", "$lb0"),
    ],
)
def test_reductions_to_l1bm(opcode, source, target):
    stages = (4,) if opcode[5] == "4" else (4, 4)
    operation, mabs = opcode[5:].lstrip("4"), int(np.prod(stages))
    widens, narrows = operation[0] == "h" or source[-1] == "e", operation[0] == "h" or operation[-1] == "r"
    bits, operation = 16 if widens else BITS[operation[0]], operation.removesuffix("r").replace("h", "f")
    lanes = (128 if "ll" in source else 64) // bits
    values = reduction_inputs("h" if widens else operation, (mabs, PES // mabs * lanes))
    by_pe = values.reshape(mabs, -1, 4, lanes).transpose(1, 0, 2, 3).reshape(PES, lanes)
    machine = run(f"{opcode} {source} {target}", lm0=planes(by_pe, bits))
    longs = machine.read("l1bm", 0, 64 // mabs * (2 if "ll" in target else 1))
    longs = longs.reshape(-1, 2 if "ll" in target else 1, 4).transpose(0, 2, 1)

    def widened(x):
        sign, exponent, fraction = H.fields(x)
        return F.make(sign, {0: 0, 63: 255}.get(exponent, exponent + 96), fraction << 14) if widens else x

    expected = [
        model.reduce_tree(list(map(widened, x)), operation, stages, narrows) for x in values.T[: 2 * COMPARED].tolist()
    ]
    assert_lanes(to_lanes(longs, 16 if narrows else BITS[operation[0]]), expected)


def test_inputs_are_converted():
    rng = np.random.default_rng(7)
    singles = np.where(rng.random((PES, 4)) < 0.3, edgy_floats(rng, (PES, 4), F), edgy_floats(rng, (PES, 4), F, 34))
    text = "hpassa $llm0r $lr0 | hvpassar -$llm0r $lr2 | dvpassa $m1e $lr4 | fvpassa $m0e $lr6"
    machine, some = run(text, lm0=planes(singles, 32)), singles[:COMPARED].tolist()
    assert_lanes(lanes_of(machine, "grf0", 1, 16), [model.narrow_input(x) for pe in some for x in pe])
    assert_lanes(lanes_of(machine, "grf0", 1, 16, 2), [model.convert(x ^ 1 << 31, F, H) for pe in some for x in pe])
    assert_lanes(lanes_of(machine, "grf0", 1, 64, 4), [model.convert(pe[1], F, D) for pe in some])
    assert_lanes(
        lanes_of(machine, "grf0", 1, 32, 6), [model.convert(x, H, F) for pe in some for x in divmod(pe[0], 1 << 16)]
    )


@pytest.mark.parametrize(
    ("line", "m", "n", "r", "expected"),
    [
        ("fvfma $m0 $m0 $r0", 0x49800008 << 32, 0, 0xD3800000 << 32, 0x4A000010 << 32),
        ("dvfmau $lm0 $ln0 $lr0", 0xA6459C860B63A7B1, 0x561FFFFFFFFFFFFF, 0x3FD << 52, 0x3FD << 52),
        ("hvfma $lm0 $lm0 $lr0", 0x44004400 << 32, 0, 0x36800000_36800001, 0x42800000_42800001),
        ("hpassa $lm0r", 0x80000000_307FDFFF, 0, 0, 0x8000_01FF << 32),
        ("fvmul $m0 $n0", 0x7F800000 << 32, 0, 0, 0),
        ("fvadd $m0 -$m0", 0x7F800000 << 32, 0, 0, 0x7F800000 << 32),
    ],
)
def test_values_measured_on_the_vendors_emulator(line, m, n, r, expected):
    memories = {
        name: np.full((1, PES), value, np.uint64) for name, value in zip(["lm0", "lm1", "grf0"], [m, n, r], strict=True)
    }
    assert run(f"{line} $ls0", **memories).read("grf1", 0, 1)[0, 0] == expected
