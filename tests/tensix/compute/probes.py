"""One-core programs that exercise every compute call through the kernel API.

The same programs ran on ttsim, the vendor's simulator; `ttsim.json` holds what they gave there.
"""

import json
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from accelc.backends.tensix.formats import FORMATS

CHIPS = ("wormhole", "blackhole")
TILES = 2  # of each input: moderate values, then special and extreme ones

READER = """#include "api/dataflow/dataflow_api.h"
void kernel_main() {
    for (uint32_t cb = 0; cb < 3; ++cb) {
        const uint32_t size = get_tile_size(cb), tiles = get_arg_val<uint32_t>(3);
        const auto input = TensorAccessor(TensorAccessorArgs<0>(), get_arg_val<uint32_t>(cb), size);
        cb_reserve_back(cb, tiles);
        for (uint32_t i = 0; i < tiles; ++i) noc_async_read_page(i, input, get_write_ptr(cb) + i * size);
        noc_async_read_barrier();
        cb_push_back(cb, tiles);
    }
}
"""
WRITER = """#include "api/dataflow/dataflow_api.h"
void kernel_main() {
    const uint32_t size = get_tile_size(16), tiles = get_arg_val<uint32_t>(1);
    const auto output = TensorAccessor(TensorAccessorArgs<0>(), get_arg_val<uint32_t>(0), size);
    for (uint32_t i = 0; i < tiles; ++i) {
        cb_wait_front(16, 1);
        noc_async_write_page(i, output, get_read_ptr(16));
        noc_async_write_barrier();
        cb_pop_front(16, 1);
    }
}
"""


@dataclass(frozen=True, eq=False)
class Step:
    """C++ that packs one tile for each input tile `t`. `kept` selects the elements that are defined."""

    name: str
    header: str
    code: str
    kept: tuple = (slice(None), slice(None))
    exact: bool = True


@dataclass(frozen=True)
class Probe:
    name: str
    chip: str
    steps: tuple[Step, ...]
    data: str  # a key of INPUTS
    formats: tuple[str, str]  # of the inputs, and of the output
    config: dict = field(default_factory=dict)

    def inputs(self):
        dtype = FORMATS[self.formats[0]].dtype
        tiles = [INPUTS[self.data](seed).reshape(TILES * 32, 32) for seed in range(3)]
        if dtype.itemsize == 2:
            return [(bits >> 16).astype(np.uint16).view(dtype) for bits in tiles]
        if FORMATS[self.formats[0]].is_block_float:
            return [np.nan_to_num(bits.view(dtype), posinf=1, neginf=-1) for bits in tiles]
        return [bits.view(dtype) for bits in tiles]

    def source(self, tiles=TILES):
        headers = dict.fromkeys(["common", "tile_move_copy", *(step.header for step in self.steps)])
        lines = [f'#include "api/compute/{header}.h"' for header in headers]
        lines += ["void kernel_main() {", f"volatile uint32_t tiles = {tiles};", "compute_kernel_hw_startup(0, 1, 16);"]
        lines += [f"for (uint32_t cb = 0; cb < 3; ++cb) cb_wait_front(cb, {tiles});"]
        for step in self.steps:
            lines += [f"// {step.name}", "#pragma GCC unroll 1", "for (uint32_t t = 0; t < tiles; ++t) {"]
            lines += ["cb_reserve_back(16, 1);", step.code, "cb_push_back(16, 1);", "}"]
        return "\n".join([*lines, f"for (uint32_t cb = 0; cb < 3; ++cb) cb_pop_front(cb, {tiles});", "}", ""])

    def write(self, folder, tiles=TILES):
        def array(role, format, count):
            dtype = FORMATS[format].dtype.name
            return {"role": role, "shape": [count * 32, 32], "dtype": dtype, "layout": {"format": format}}

        def kernel(kind, **rest):
            return {"file": f"{kind}.cpp", "kind": kind, "cores": [[0, 0]], **rest}

        count = tiles * len(self.steps)
        arrays = {name: array("input", self.formats[0], tiles) for name in "abc"}
        addresses = [{"address": name} for name in "abc"]
        stage = {
            "name": "probe",
            "kernels": [
                kernel("reader", compile_args=[{"accessor": "a"}], runtime_args=[[*addresses, tiles]]),
                kernel("compute", config=self.config),
                kernel("writer", compile_args=[{"accessor": "out"}], runtime_args=[[{"address": "out"}, count]]),
            ],
            "buffers": [{"index": index, "format": self.formats[0], "pages": tiles} for index in range(3)]
            + [{"index": 16, "format": self.formats[1], "pages": 2}],
        }
        arrays["out"] = array("output", self.formats[1], count)
        manifest = {"format": 1, "target": self.chip, "arrays": arrays, "stages": [stage]}
        files = {"reader.cpp": READER, "compute.cpp": self.source(tiles), "writer.cpp": WRITER}
        for name, text in (files | {"program.json": json.dumps(manifest)}).items():
            (folder / name).write_text(text)

    def results(self, output):
        """Each step's defined elements, as bits."""
        tiles = output.view(f"u{output.itemsize}").reshape(len(self.steps), -1, 32, 32)
        return {step: np.ascontiguousarray(tile[:, *step.kept]) for step, tile in zip(self.steps, tiles, strict=True)}


def random_words(seed):
    return (np.random.PCG64(seed).random_raw(TILES * 1024) >> np.uint64(32)).astype(np.uint32)


SPECIAL_FLOATS = np.array(
    [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -2.5, 3, 1e-40, 3e38, -3e38, 2e-38, 100, -100], np.float32
).view(np.uint32)
SPECIAL_INTEGERS = np.array(
    [0, 1, -1, 2, -2, 7, -7, 31, 32, 33, 65535, 65536, 2**24 + 1, 2**31 - 1, -(2**31), 1 - 2**31]
)


def with_specials(words, specials, seed):
    """The last 256 elements pair each special value with each other, across the first two inputs."""
    words[-256:] = (np.tile, np.repeat, lambda values, count: np.tile(values[::-1], count))[seed](specials, 16)
    return words


def floats(seed, spread=(4, 100)):
    words = random_words(seed)
    exponents = 128 - spread[0] + random_words(seed + 10) % (2 * spread[0])
    exponents[1024:] = 127 - spread[1] + random_words(seed + 10)[1024:] % (2 * spread[1])
    return with_specials(words & 0x807FFFFF | exponents << 23, SPECIAL_FLOATS, seed)


def matrices(seed):
    """The third input is a pair of scalers for reductions."""
    if seed < 2:
        return floats(seed, (3, 40))
    scalers = np.zeros((TILES, 32, 32), np.float32)
    scalers[:, ::16] = np.array([1, 0.3671875])[:, None, None]
    return scalers.view(np.uint32).ravel()


def integers(seed, divisors=False):
    words = (random_words(seed).view(np.int32) >> (random_words(seed + 10) % 32)).astype(np.uint32)
    words = with_specials(words, SPECIAL_INTEGERS.astype(np.uint32), seed)
    return np.where(words == 0, 3, words).astype(np.uint32) if divisors and seed == 1 else words


INPUTS = {"floats": floats, "matrices": matrices, "integers": integers, "divisions": lambda s: integers(s, True)}


def section(math, before="", after=""):
    return (
        f"{before}\ntile_regs_acquire(); {math}\n"
        f"tile_regs_commit(); tile_regs_wait(); pack_tile(0, 16); tile_regs_release(); {after}"
    )


def sfpu(header, call, init=None, **options):
    """A call on slots 0, 1 and 2, which hold the three inputs."""
    init = init or call.split("(")[0].split("<")[0] + "_init"
    loads = "for (uint32_t cb = 0; cb < 3; ++cb) copy_tile(cb, t, cb);"
    return Step(call, header, section(f"{loads} {init}(); {call};", "copy_init(0);"), **options)


def launch(body, mode="RC"):
    """An SFPI function, launched over the slots from 0."""
    call = f"_llk_math_eltwise_unary_sfpu_params_([&] {{ using namespace sfpi; {body} }}, 0, VectorMode::{mode});"
    return f"\n#ifdef TRISC_MATH\n{call}\n#endif\n"


def each(header, names, form, init=None, **options):
    """`form` and `init` have {} for each of the names."""
    return [sfpu(header, form.format(name), init and init.format(name), **options) for name in names.split()]


UNARY, API, BINARY = "eltwise_unary/", "compute_kernel_api", "eltwise_binary_sfpu"
TESTS = "eq ne lt gt le ge"
ROW_0, COLUMN_0 = (slice(1), slice(None)), (slice(None), slice(1))


def exact_float_steps(format):
    format = f"DataFormat::{format}"
    return [
        *each(BINARY, f"add sub rsub mul {TESTS}", "{}_binary_tile(0, 1, 0)"),
        *each(BINARY, "add sub rsub", "{}_binary_tile<DstRoundingMode::NearestEven>(0, 1, 0)"),
        *each(
            UNARY + "binop_with_scalar",
            "add sub mul div rsub",
            "{}_unary_tile(0, 0x3fa12345)",
            "binop_with_scalar_tile_init",
        ),
        sfpu(UNARY + "addcmul", f"addcmul_tile<{format}>(2, 0, 1, 0, 0xbf800000)"),
        sfpu(UNARY + "mac", f"mac_tile<{format}>(0, 1, 2, 0)", f"mac_tile_init<{format}>"),
        *each(API, "square abs sign", "{}_tile(0)"),
        sfpu(UNARY + "negative", "negative_tile(0)"),
        sfpu(UNARY + "identity", "identity_tile(0)"),
        *each(UNARY + "comp", TESTS, "{}z_tile(0)"),
        *each(UNARY + "comp", TESTS, "unary_{}_tile(0, 0x3f000000)"),
        *each(UNARY + "isinf_isnan", "nan inf posinf neginf finite", "is{}_tile(0)"),
        *each("binary_max_min", "max min", "binary_{}_tile(0, 1, 0)"),
        sfpu("binary_max_min", "binary_max_tile(0, 1, 0, VectorMode::C)"),
        sfpu("binary_max_min", "binary_min_tile(0, 1, 0, VectorMode::R)"),
        *each(API, "max min", "unary_{}_tile(0, 0x3f000000)"),
        sfpu(UNARY + "relu", "relu_tile(0)"),
        *each(UNARY + "relu", "relu_min relu_max leaky_relu", "{}_tile(0, 0x3f000000)"),
        sfpu(UNARY + "where", f"where_tile<{format}>(0, 1, 2, 0)"),
        sfpu(UNARY + "where", f"where_tile<{format}>(1, 0, 2, 0)"),
        sfpu(UNARY + "fill", "fill_tile(0, 1.2345678f)"),
        sfpu("copy_dest_values", f"copy_dest_values<{format}>(1, 0)"),
        *each(UNARY + "rounding", "floor ceil trunc frac", "{}_tile(0)", "rounding_op_tile_init"),
        *each(UNARY + "rounding", "0 2", "round_tile(0, {})", "rounding_op_tile_init"),
        sfpu("cumsum", "cumsum_tile(1, true); cumsum_tile(0, false)"),
        *reduce_steps(format),
    ]


def reduce_steps(format):
    init = f"sfpu_reduce_init<PoolType::{{}}, {format}>"
    call = f"sfpu_reduce<PoolType::{{}}, {format}, ReduceDim::REDUCE_"
    return [
        *each(API, "SUM AVG MAX MIN", call + "COL>(0)", init, kept=ROW_0),
        *each(API, "SUM MAX MIN", call + "ROW>(0, 3)", init, kept=COLUMN_0),
    ]


def typecasts(*pairs):
    return each(UNARY + "typecast", " ".join(pairs), "typecast_tile<{}>(0)", "typecast_tile_init<{}>")


def integer_steps(format):
    return [
        *each("add_int_sfpu", "add", f"{{}}_int_tile<{format}>(0, 1, 0)"),
        *each("sub_int_sfpu", "sub rsub", f"{{}}_int_tile<{format}>(0, 1, 0)"),
        sfpu("mul_int_sfpu", f"mul_int_tile<{format}>(0, 1, 0)", f"mul_int_tile_init<{format}>"),
        *each("binary_comp", TESTS, f"{{}}_int_tile<{format}>(0, 1, 0)", f"{{}}_int_tile_init<{format}>"),
        *each(
            "binary_bitwise_sfpu",
            "and or xor",
            f"bitwise_{{}}_binary_tile<{format}>(0, 1, 0)",
            "binary_bitwise_tile_init",
        ),
        *each(UNARY + "bitwise", "and or xor", f"bitwise_{{}}_tile<{format}>(0, 0x80ff00f1)"),
        *each(
            "binary_shift",
            "left right logical_right",
            f"binary_{{}}_shift_tile<{format}>(0, 1, 0)",
            "binary_shift_tile_init",
        ),
        *each(UNARY + "shift", "left right", f"{{}}_shift_tile<{format}>(0, 5)"),
        sfpu(UNARY + "fill", f"fill_tile_int<{format}>(0, -5)", "fill_tile_init"),
        sfpu(UNARY + "where", f"where_tile<{format}>(0, 1, 2, 0)"),
        sfpu("copy_dest_values", f"copy_dest_values<{format}>(1, 0)"),
        *reduce_steps(format),
    ]


UNTYPED_INTEGER_STEPS = [
    *each(UNARY + "binop_with_scalar", "add sub", "{}_unary_tile_int32(0, -70000)", "binop_with_scalar_tile_init"),
    sfpu(UNARY + "rsub", "rsub_unary_int32_tile(0, 0)"),
    sfpu(API, "abs_tile_int32(0)", "abs_tile_init"),
    sfpu(UNARY + "negative", "negative_tile_int32(0)", "negative_tile_init"),
    sfpu(UNARY + "bitwise_not", "bitwise_not_tile(0)"),
    *each(UNARY + "comp", TESTS, "{}z_tile_int32(0)", "{}z_tile_init"),
    *each(UNARY + "comp", "eq ne", "unary_{}_tile_int32(0, -7)", "unary_{}_tile_init"),
    *each("binary_max_min", "max_int32 min_int32 max_uint32 min_uint32", "binary_{}_tile(0, 1, 0)"),
    *each(API, "max_int32 min_int32 max_uint32 min_uint32", "unary_{}_tile(0, -7)"),
    *typecasts("8,0", "8,5", "24,0", "24,5"),
]
DIVISION_STEPS = [
    *each("div_int32_floor", "floor trunc", "div_int32_{}_tile(0, 1, 0)"),
    *each("binary_remainder", "int32 uint32", "remainder_{}_tile(0, 1, 0)"),
    sfpu("binary_fmod", "fmod_int32_tile(0, 1, 0)"),
]
WIDE_FLOAT_STEPS = [
    *typecasts("0,8", "0,24", "0,5"),
    *each("sfpu_binary_bcast", "add sub mul", "sfpu_{}_bcast_row(0, 1)"),
    *each("sfpu_binary_bcast", "add sub mul", "sfpu_{}_bcast_col(0, 1)", kept=(slice(24), slice(None))),
]
ELEMENTARY_STEPS = [
    *each(BINARY, "div power", "{}_binary_tile(0, 1, 0)", exact=False),
    sfpu("atan2", "atan2_binary_tile(0, 1, 0)", exact=False),
    *(sfpu(UNARY + name, f"{name}_tile(0)", exact=False) for name in "recip sqrt rsqrt cbrt exp log1p gelu".split()),
    sfpu(UNARY + "exp", "exp_tile<false, true>(0, VectorMode::RC, 0x3f00)", exact=False),
    sfpu(UNARY + "exp", "exp_tile<true>(0)", "exp_tile_init<true>", exact=False),
    sfpu(
        UNARY + "exp",
        "exp_tile<true, false, InputClamping::None>(0)",
        "exp_tile_init<true, 0x3f000000, InputClamping::None>",
        exact=False,
    ),
    *each(API, "exp2 expm1 log tanh sigmoid silu", "{}_tile(0)", exact=False),
    sfpu(API, "log_with_base_tile<false, true>(0, 0x3fb8aa3b)", exact=False),
    sfpu(API, "log_with_base_tile(0, 0x3ede5bd9)", exact=False),
    sfpu(API, "tanh_tile<true>(0)", "tanh_tile_init<true>", exact=False),
    sfpu(API, "sigmoid_tile<VectorMode::RC, true>(0)", "sigmoid_tile_init<true>", exact=False),
    sfpu(UNARY + "gelu", "gelu_tile<false>(0)", "gelu_tile_init<false>", exact=False),
    sfpu(UNARY + "gelu", "gelu_tanh_tile(0)", exact=False),
    sfpu(UNARY + "erf_erfc", "erf_tile<false>(0)", "erf_tile_init<false>", exact=False),
    *each(UNARY + "trigonometry", "sin cos tan asin acos atan sinh cosh asinh acosh atanh", "{}_tile(0)", exact=False),
]


def fpu(header, init, call, after="", **options):
    return Step(call, header, section(f"{call};", f"{init};", after), **options)


def movement_steps(broadcasts="COL ROW SCALAR", is_wide=False):
    return [
        fpu("tile_move_copy", "copy_init(0)", "copy_tile(0, t, 0)"),
        fpu("transpose", "transpose_init(0)", "transpose_tile(0, t, 0)"),
        fpu(
            "transpose_dest",
            "copy_init(0)",
            f"copy_tile(0, t, 0); transpose_dest_init<{is_wide:d}>(); transpose_dest<{is_wide:d}>(0)",
        ),
        *(
            fpu(
                "bcast",
                f"unary_bcast_init<{kind}>(0)",
                f"unary_bcast<{kind}>(0, t, 0)",
                f"unary_bcast_uninit<{kind}>(0);",
            )
            for kind in (f"BroadcastType::{name}" for name in broadcasts.split())
        ),
    ]


def fpu_steps():
    steps, preload = [], "copy_tile(1, 0, 0);"
    for name in ("add", "sub", "mul"):
        call = f"{name}_tiles(0, 1, t, t, 0)"
        steps.append(fpu("eltwise_binary", f"{name}_init(0, 1)", call))
        steps.append(fpu("eltwise_binary", "copy_init(1)", f"{preload} {name}_init(0, 1, true); {call}"))
        for source in "AB":
            reuse = f"<EltwiseBinaryReuseDestType::DEST_TO_SRC{source}>"
            calls = f"{preload} {name}_reuse_dest_init{reuse}(0); {name}_reuse_dest_tiles{reuse}(0, t, 0)"
            steps.append(fpu("eltwise_binary", "copy_init(1)", calls))
        for kind in ("rows", "cols", "scalar"):
            steps.append(fpu("bcast", f"{name}_bcast_{kind}_init(0, 1)", f"{name}_tiles_bcast_{kind}(0, 1, t, t, 0)"))
    steps += [
        fpu("matmul", "matmul_init(0, 1)", "matmul_tiles(0, 1, t, t, 0); matmul_tiles(0, 1, 0, 0, 0)"),
        fpu("matmul", "matmul_block_init(0, 1, 1, 2, 2, 1)", "matmul_block(0, 1, 0, 0, 0, 1, 2, 2, 1)"),
    ]
    for pool, dimension in product(("SUM", "MAX"), ("ROW", "COL", "SCALAR")):
        kind, scaler = f"<PoolType::{pool}, ReduceDim::REDUCE_{dimension}>", "t" if pool == "SUM" else 0
        calls = f"reduce_tile{kind}(0, 2, t, {scaler}, 0); reduce_tile{kind}(1, 2, 0, {scaler}, 0)"
        steps.append(fpu("reduce", f"reduce_init{kind}(0, 2, 16)", calls, "reduce_uninit();"))
    return steps


def pack_steps(format):
    copy = "copy_init(0);"
    steps = [fpu("pack", "copy_init(0)", "copy_tile(0, t, 0)")]
    for relu in ("zero()", "min_threshold(0x3f80)", "max_threshold(0x3f80)"):
        before = f"{copy} pack_relu_config(ReluConfig::{relu});"
        steps.append(
            Step(relu, "pack", section("copy_tile(0, t, 0);", before, "pack_relu_config(ReluConfig::none());"))
        )
    if format in ("float32", "bfloat16"):
        first = section("copy_tile(0, t, 0);", copy)
        second = section("copy_tile(1, t, 0);", "pack_reconfig_l1_acc(1);", "pack_reconfig_l1_acc(0);")
        steps.append(Step("l1_acc", "pack", first + second.replace("pack_tile(0, 16)", "pack_tile<true>(0, 16, 0)")))
        steps.append(
            Step("tilize", "tilize", "tilize_init(0, 1, 16); tilize_block(0, 1, 16, t); tilize_uninit(0, 16);")
        )
        untilize = "pack_untilize_init<1>(0, 16); pack_untilize_block<1>(0, 1, 16); pack_untilize_uninit(16);"
        steps.append(Step("untilize", "pack_untilize", untilize))
    return steps


def lanewise(kind, body, **options):
    """SFPI statements or an expression that make `r` from `x`, `y` and `z`."""
    loads = "vUInt u = dst_reg[0], v = dst_reg[32], w = dst_reg[64];"
    loads += f"{kind} x = as<{kind}>(u), y = as<{kind}>(v), z = as<{kind}>(w);"
    statements = body if ";" in body else f"auto r = {body};"
    store = "dst_reg[0] = r;" if kind == "vFloat" and "as<" not in body else "dst_reg[0] = as<vUInt>(r);"
    if options.pop("narrow", False):
        loads, store = "vFloat x = dst_reg[0], y = dst_reg[32], z = dst_reg[64];", "dst_reg[0] = r;"
    code = launch(f"for (int row = 0; row < 8; ++row) {{ {loads} {statements} {store} dst_reg++; }}")
    copies = "for (uint32_t cb = 0; cb < 3; ++cb) copy_tile(cb, t, cb);"
    return Step(body, "compute_kernel_api", section(copies + code, SFPI_INIT), **options)


SFPI_INIT = "copy_init(0); MATH((SFPU_UNARY_INIT(unused)));"
ORDINARY = (slice(24), slice(None))  # compilers differ in how they compare special values


def sfpi_float_steps(chip):
    nearest = "RoundMode::Nearest"
    expressions = f"""
        x * y + z | x * y | x + y | x - y | x * y - z | -x * y + z | x * 0.3f + 0.1f | x * 1.5f | -x
        abs(x) | setsgn(x, 1) | copysgn(x, y) | min(x, y) | max(x, y) | clamp(x, -2.0f, 0.3f) | addexp(x, 100)
        setexp(x, 130) | setexp(x, as<vInt>(y)) | copyexp(x, y) | copyman(x, y) | setman(x, 0)
        as<vInt>(exexp(x)) | as<vInt>(exexp(x, ExponentMode::Biased)) | as<vInt>(exman(x))
        as<vInt>(exman(x, MantissaMode::ImplicitOne)) | vFloat(convert<vFloat16b>(x, {nearest}))
        as<vInt>(convert<vSMag16>(x, {nearest})) | as<vInt>(convert<vUInt16>(x, {nearest}))
        as<vInt>(convert<vSMag8>(x, {nearest})) | as<vInt>(convert<vUInt8>(x, {nearest}))
        vFloat(subvec_shflror1(x)) | x + convert<vFloat>(vInt(vConstTileId), {nearest}) | x * float(t + 3) + y
    """
    if chip == "blackhole":
        expressions += "approx_recip(x)"
    bodies = [part.strip() for line in expressions.splitlines() for part in line.split(" | ") if part.strip()]
    bodies += [
        "vConstFloatPrgm1 = 0.3f; vFloat r = x * vConstFloatPrgm1 + 1.0f;",
        "vFloat r = x; r -= y;",
        "vFloat r = x, s = x + z; subvec_transp(z, r, y, s);",
        "vFloat r = z; v_if(x < 0.0f) { r = y; } v_endif;",
        "vFloat r = 0.0f; v_if(is_nan(x)) { r = 1.0f; } v_elseif(is_inf(x)) { r = 2.0f; } v_endif;",
    ]
    conditions = [
        "vFloat r = z; v_if(x < y) { r = x * y + r; } v_else { r = -y; } v_endif;",
        "vFloat r = z; v_if(x >= 1.5f || y > z) { v_if(!(y <= x) && z != x) { r = y; } v_endif; r += 2.0f; } v_endif;",
    ]
    return [lanewise("vFloat", body) for body in bodies] + [
        lanewise("vFloat", body, kept=ORDINARY) for body in conditions
    ]


def sfpi_integer_steps(chip):
    bodies = """
        x + y, x - y, x + 5, x & y, x | y, x ^ y, ~x, x << 3, x >> 7, x << y, x >> y, lz(x), abs(as<vInt>(x))
    """.strip().split(", ")
    bodies += [
        "shft(x, as<vInt>(y))",
        "convert<vFloat>(as<vSMag>(x), RoundMode::Nearest)",
        "convert<vFloat>(as<vInt>(x), RoundMode::Nearest)",
        "convert<vInt>(as<vSMag>(x), RoundMode::Nearest)",
        "vInt r = dst_reg[32]; r += 1;",
        "vUInt r = z; v_if(nearby(as<vInt>(x) < as<vInt>(y))) { r = x; } v_elseif(x == y) { r = 77; } v_endif;",
    ]
    if chip == "blackhole":
        bodies += ["as<vInt>(x) >> 5", "fractional_mul(x, y)", "fractional_mul(x, y, FractionalHalf::High)"]
    return [lanewise("vUInt", body) for body in bodies]


def _probes(chip):
    wide = {"fp32_dest_acc_en": True}
    direct = wide | {"unpack_to_dest": [0, 1, 2]}

    def probes(name, steps, data, formats, config, at_once=100):
        """A kernel's code must fit the chip, so long routines go a few at a time."""
        for start in range(0, len(steps), at_once):
            part = tuple(steps[start : start + at_once])
            yield Probe(f"{chip} {name} {start // at_once}", chip, part, data, formats, config)

    floats32, floats16 = ("float32", "float32"), ("bfloat16", "bfloat16")
    yield from probes("sfpu float32", exact_float_steps("Float32") + WIDE_FLOAT_STEPS, "floats", floats32, direct, 14)
    yield from probes("sfpu bfloat16", exact_float_steps("Float16_b"), "floats", floats16, {}, 14)
    yield from probes("functions float32", ELEMENTARY_STEPS, "floats", floats32, direct, 9)
    yield from probes("functions bfloat16", ELEMENTARY_STEPS, "floats", floats16, {}, 9)
    signed = integer_steps("DataFormat::Int32") + UNTYPED_INTEGER_STEPS + movement_steps(is_wide=True)
    yield from probes("int32", signed, "integers", ("int32", "int32"), wide, 14)
    yield from probes("uint32", integer_steps("DataFormat::UInt32"), "integers", ("uint32", "uint32"), wide, 14)
    yield from probes("division", DIVISION_STEPS, "divisions", ("int32", "int32"), wide)
    widened = [*typecasts("9,24", "9,0"), sfpu(UNARY + "shift", "left_shift_tile<DataFormat::UInt32>(0, 16)")]
    yield from probes("from uint16", widened, "floats", ("uint16", "uint32"), wide)
    yield from probes("to uint16", typecasts("24,9"), "integers", ("uint32", "uint16"), wide)
    yield from probes("uint16", movement_steps("")[:2], "integers", ("uint16", "uint16"), {})
    yield from probes("sfpi float32", sfpi_float_steps(chip), "floats", floats32, direct, 14)
    yield from probes("sfpi uint32", sfpi_integer_steps(chip), "integers", ("uint32", "uint32"), wide, 14)
    rounded = "x * y + z", "convert<vFloat16b>(x * y + z, RoundMode::Nearest)"
    yield from probes("sfpi bfloat16", [lanewise("vFloat", b, narrow=True) for b in rounded], "floats", floats16, {})
    yield from probes("direct", movement_steps(is_wide=True), "floats", floats32, direct)

    for format, is_wide, fidelity in [
        *product(("bfloat16", "float32"), (False, True), ["HiFi4"]),
        ("bfloat16", True, "HiFi3"),
        ("bfloat16", False, "HiFi2"),
        ("bfp8_b", True, "HiFi2"),
        ("bfp4_b", False, "LoFi"),
    ]:
        steps = fpu_steps() + movement_steps(
            "COL SCALAR" if is_wide and format != "float32" else "COL ROW SCALAR", is_wide
        )
        config = {"math_fidelity": fidelity, "fp32_dest_acc_en": is_wide}
        formats = format, "float32" if is_wide else "bfloat16"
        yield from probes(f"fpu {format} {fidelity} dst{16 << is_wide}", steps, "matrices", formats, config, 24)
    for format, is_wide, precise in product(("float32", "bfloat16", "bfp8_b", "bfp4_b"), (False, True), (False, True)):
        if not precise or format == "bfp8_b":
            config = (direct if is_wide else {}) | {"bfp8_pack_precise": precise}
            name = f"pack {format} dst{16 << is_wide}" + " precise" * precise
            yield from probes(
                name, pack_steps(format), "floats", ("float32" if is_wide else "bfloat16", format), config
            )


PROBES = [probe for chip in CHIPS for probe in _probes(chip)]
