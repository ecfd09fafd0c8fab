"""Building kernels, and running plain C++."""

import numpy as np
import pytest

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.emulator.kernels import hot_loops
from accelc.backends.tensix.launch import CircularBuffer, Stage
from accelc.errors import AccelcError, EmulationError
from tests.tensix.emulator.helpers import images_for, load, mover, run, simple, source

WORDS = 1024


def scalar_program(body, before=""):
    """`body` sees x's words as `in` and sets `out`, which become y's."""
    text = before + source(f"""
    noc_async_read_page(0, x, get_write_ptr(0));
    noc_async_read_barrier();
    auto* in = reinterpret_cast<uint32_t*>(get_write_ptr(0));
    auto* out = reinterpret_cast<uint32_t*>(get_write_ptr(1));
    {body}
    noc_async_write_page(0, y, get_write_ptr(1));
    noc_async_write_barrier();""")
    stage = Stage("main", [mover("reader")], [CircularBuffer(index, "uint32", 1) for index in (0, 1)])
    arrays = {name: ArrayInfo(role, (WORDS,), np.dtype(np.uint32), {"order": "row_major"}) for name, role in ROLES}
    return load({"reader.cpp": text}, [stage], arrays)


ROLES = [("x", "input"), ("y", "output")]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


INTEGER_EXPRESSIONS = {
    "a + b - 77": lambda a, b: a + b - 77,
    "(a & b) ^ (a | 1234) ^ ~b": lambda a, b: (a & b) ^ (a | 1234) ^ ~b,
    "(a << b % 32) + (a >> b % 32) + (a >> 7)": lambda a, b: (a << b % 32) + (a >> b % 32) + (a >> 7),
    "(int(a) >> b % 32) ^ (int(b) >> 9)": lambda a, b: (signed(a) >> b % 32) ^ (signed(b) >> 9),
    "(a < b) + 2 * (int(a) < int(b)) + 4 * (int(a) < -5)": lambda a, b: (
        (a < b) + 2 * (signed(a) < signed(b)) + 4 * (signed(a) < -5)
    ),
    "a * b + (uint64_t(a) * b >> 32)": lambda a, b: a * b + (a * b >> 32),
    "int64_t(int(a)) * int(b) >> 32": lambda a, b: signed(a) * signed(b) >> 32,
    "int64_t(int(a)) * b >> 32": lambda a, b: signed(a) * b >> 32,
    "a / b + a % (b >> 9 | 1)": lambda a, b: a // b + a % (b >> 9 | 1),
    "int(a) / (int(b) >> 20 | 2)": lambda a, b: truncated(signed(a), signed(b) >> 20 | 2),
    "int(a) % int(b | 2)": lambda a, b: signed(a) - truncated(signed(a), signed(b | 2)) * signed(b | 2),
    "(uint64_t(a) << 32 | b) / (a | 1) + (uint64_t(b) << 30) % (a | 1)": lambda a, b: (
        (a << 32 | b) // (a | 1) + (b << 30) % (a | 1)
    ),
    "int64_t(uint64_t(a) << 32 | b) / int(b | 2)": lambda a, b: truncated(signed(a << 32 | b, 64), signed(b | 2)),
    "((int8_t*)pair)[1] + ((int16_t*)pair)[3] + ((uint8_t*)pair)[2] + ((uint16_t*)pair)[2]": lambda a, b: (
        signed(a >> 8, 8) + signed(b >> 16, 16) + (a >> 16 & 255) + (b & 65535)
    ),
    "__builtin_popcount(a) + __builtin_clz(b)": lambda a, b: a.bit_count() + 32 - b.bit_length(),
    "int(a) >= int(b) ? a : a >= 99 ? b : 5": lambda a, b: a if signed(a) >= signed(b) else b if a >= 99 else 5,
}


@pytest.mark.parametrize("hot", [False, True], ids=["interpreted", "as machine code"])
def test_integer_arithmetic_is_that_of_cpp(hot, monkeypatch):
    monkeypatch.setattr(hot_loops, "HOT", 1 if hot else hot_loops.HOT)
    x = np.random.default_rng(0).integers(1, 2**32, WORDS, np.uint32)
    x[:8] = [0, 1, 2**31, 2**32 - 3, 2**32 - 1, 2**31, 5, 5]
    pairs = x.reshape(-1, 2).tolist()[: WORDS // len(INTEGER_EXPRESSIONS)]
    loop = f"for (auto* pair = in; pair < in + {2 * len(pairs)}; pair += 2) {{ uint32_t a = pair[0], b = pair[1];"
    executable = scalar_program("".join(f"{loop} *out++ = {expression}; }}\n" for expression in INTEGER_EXPRESSIONS))
    expected = [function(a, b) % 2**32 for function in INTEGER_EXPRESSIONS.values() for a, b in pairs]
    for _ in range(2):
        assert run(executable, x=x).tolist() == expected
    assert has_machine_code(executable) == hot


def has_machine_code(executable):
    return any((loops.entries > 0).any() for loops in executable.program.hot_loops.values())


def test_machine_code_changes_no_cycle_and_no_check(monkeypatch):
    transpose = """
    for (uint32_t pass = 0; pass < 9; ++pass)
        for (uint32_t row = 0; row < 32; ++row)
            for (uint32_t column = 0; column < 32; ++column)
                ((volatile uint32_t*)out)[column * 32 + row + (pass == 8 && in[0] == 77)] = in[row * 32 + column];"""
    x = np.arange(WORDS, dtype=np.uint32)
    interpreted = scalar_program(transpose)
    monkeypatch.setattr(hot_loops, "HOT", 100)
    built = scalar_program(transpose)
    assert (run(built, x=x) == x.reshape(32, 32).T.reshape(-1)).all()
    assert has_machine_code(built)
    assert built.time([images_for(built, x=x)]).cycles == interpreted.time([images_for(built, x=x)]).cycles
    with pytest.raises(EmulationError, match="outside every buffer"):
        run(built, x=x + 77)
    with pytest.raises(EmulationError, match="depends on data"):
        built.time(None)


def test_soft_floats_round_as_ieee():
    values = (np.random.default_rng(1).standard_normal(WORDS) * 1000).astype(np.float32)
    body = """
    for (uint32_t i = 0; i < 128; ++i) {
        float a = ((float*)in)[2 * i], b = ((float*)in)[2 * i + 1], *f = (float*)out + 8 * i;
        f[0] = a + b, f[1] = a - b, f[2] = a * b, f[3] = a / b, f[4] = int(a), f[5] = (a < b) + 2 * (a >= 3);
        f[6] = double(a) / 3.0 + double(b) * 0.1, f[7] = in[i];
    }"""
    (a, b), wide = values[:256].reshape(-1, 2).T, np.float64
    columns = [a + b, a - b, a * b, a / b, np.trunc(a), (a < b) + 2 * (a >= 3), wide(a) / 3 + wide(b) * 0.1]
    expected = np.stack([*columns, values.view(np.uint32)[:128]], axis=1).astype(np.float32).reshape(-1)
    assert (run(scalar_program(body), x=values.view(np.uint32)).view(np.float32) == expected).all()


def test_the_language_and_its_library():
    before = """
    #include <algorithm>
    #include <array>
    #include <cstring>
    #include <tuple>
    struct Shape { virtual uint32_t area() const = 0; };
    struct Square : Shape { uint32_t side; uint32_t area() const override { return side * side; } };
    static const char* names[] = {"a\\"#\\n\\377", "bc"};
    uint32_t counted = get_absolute_logical_x() + 40, zeros[9];
    __attribute__((noinline)) uint32_t measure(const Shape& shape) { return shape.area() + counted++; }
    """
    body = """
    Square square;
    square.side = in[3];
    out[0] = measure(square), out[1] = counted + zeros[in[2]];
    for (uint32_t i = 0; i < 5; ++i) out[2 + i] = uint8_t(names[in[0]][i]);
    std::array<uint32_t, 4> order{in[9], in[2], in[7], in[1]};
    std::reverse(order.begin(), order.end());
    auto [low, high] = std::make_tuple(std::min(order[0], order[1]), *std::max_element(order.begin(), order.end()));
    out[7] = low * 100 + high;
    std::memcpy(out + 8, in + 100, in[12]);
    switch (in[4]) { case 0: out[20] = 1; case 1: out[21] = 2; case 2: out[22] = 3;
        case 3: out[23] = 3; case 4: out[11] = 8; }
    """
    result = run(scalar_program(body, before), x=np.arange(WORDS, dtype=np.uint32))
    assert result[:12].tolist() == [49, 41, *b'a"#\n\xff', 109, 100, 101, 102, 8]


def test_dprint(capsys):
    body = r"""
    DPRINT("{} {:#x} {:.2f} {} {}", -3, 255u, 1.5f, true, "text");
    DPRINT(" {{{1}}} {0}\n", bf16_t(0x4040), uint64_t(1) << 40);
    DPRINT_DATA1("only the writer\n");
    *word(get_write_ptr(0)) = 7;
    tt::data_movement::common::print_u16_pages(get_write_ptr(0), 2, 1);
    for (int i = 0; i < 20000; ++i) DPRINT("{}", i % 10);"""
    run(simple(body, headers=["api/debug/dprint.h", "api/debug/dprint_pages.h"]))
    assert capsys.readouterr().out.splitlines() == [
        "core (0, 0) reader: -3 0xff 1.50 true text {1099511627776} 3.0",
        "core (0, 0) reader: 0: 7 0 ",
        "core (0, 0) reader: " + "0123456789" * 2000,
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("noc_async_read_pcie(0, 0, 0);", "uses `noc_async_read_pcie`, which is not in the headers"),
        ("int system(const char*); system(nullptr);", "uses `system`, which neither it nor the emulator defines"),
        ('asm volatile("ecall");', "inline assembly"),
        ("get_compile_time_arg_val(40);", "too few compile_args"),
        ('get_named_compile_time_arg_val("absent");', "does not compile"),
        ("int a = ;", "does not compile: expected expression"),
        ('#include "api/remote_circular_buffer.h"', "includes api/remote_circular_buffer.h"),
    ],
)
def test_what_cannot_be_built_is_named_with_its_line(body, message):
    with pytest.raises(EmulationError, match=message) as raised:
        simple("riscv_wait(1);\n" + body)
    assert raised.value.location[:2] == ("reader.cpp", 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("static volatile uint32_t table[1 << 28]; table[me] = 1;", "private RAM"),
        ("#pragma unroll\nfor (int i = 0; i < 400; ++i) cb_push_back(0, i);", "NCRISC can hold 16384"),
    ],
)
def test_a_kernel_that_is_too_large_is_refused(body, message):
    with pytest.raises(AccelcError, match=message):
        simple(body)


def test_files_as_editors_save_them():
    text = source("// données ☃\n\n\t*word(0) = 1;")
    with pytest.raises(EmulationError, match="outside every buffer") as raised:
        run(
            load({"é r.cpp": "\ufeff" + text.replace("\n", "\r\n")}, [Stage("main", [mover("reader", file="é r.cpp")])])
        )
    assert raised.value.location[:2] == ("é r.cpp", 4)


def test_unknown_data_may_be_moved_but_not_followed():
    moves = "for (uint32_t i = 0; i < 1024; ++i) out[i ^ 5] = in[i] > 9 ? 9 : in[i] * 3;"
    x = np.arange(WORDS, dtype=np.uint32)
    executable = scalar_program(moves)
    assert executable.time(None).cycles > 1024 * 13
    for follows in ("out[0] = in[in[1] % 8];", "for (volatile uint32_t i = 0; i < in[1]; i = i + 1) {}"):
        executable = scalar_program(follows)
        run(executable, x=x)
        with pytest.raises(EmulationError, match="depends on data"):
            executable.time(None)
