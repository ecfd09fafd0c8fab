import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelc.backends.mncore.asm import AssemblyError, assemble
from accelc.backends.mncore.asm.operands import parse_literal
from accelc.backends.mncore.emulator import Machine, time_program
from accelc.errors import EmulationError, InputError
from tests.mncore.emulator.helpers import EFFORT


def check(text, **options):
    return assemble(text.replace("|", "\n"), **options)


def refusal(text, **options):
    with pytest.raises(AssemblyError) as caught:
        check(text, **options)
    return caught.value


ACCEPTED = [
    "l1bmm@3 $lr8v $lbi | mvp/n64i01 $d0 $lc0@.0 | noforward; l2bmb $lc256 $lb0; l2bmdarw; l1bmm $lbi $lr0v/$imr1; "
    "l1bmrdfadd $ls8v $lb256; gmmul $lx $lm0v $ln0v/$imr1; gmwrite $ls8v $ly0; hrelu/$imr1 $t $t $t; wait i01",
    "fvfma $lm0v -$lm0v $lm0ve $lm0v $lr0v $omr1;",
    "iadd $lr0v $lr[0,2,4,6] $lr8v; fvmul $lr0v2 $t $ls0v",
    "fvmul $lr0v -$ls0ve $t; fmwrite -$ls0ve $lx0",
    "dvadd $lr0v $ls0v $ln0v; dmwrite $lm0v $lx0",
    "hmwrite $llm0vr $lx12; hmread $lly14 $llr0v/ll0110",
    "hbfn/6/1100 $llm0v $llr0v | hbfe/9 $aluf $nowrite",
    "lpassa $lmt $lr0 | lpassa $llmt[0,4,8,12] $ls0 | ipassa $m1v2j2 $n0j0",
    "lpassa $llr0 $lls0v/1000p $lm0/1000 | lpassa $lr0 $ls8/$llimr3t",
    "lpassa $lr0x1fe $ls0b10v0o10 | uiinc $msb1 $mb $lnb",
    "l1bmp $llb56 $llr0v $t | l1bmp $lb8191 $s0v",
    "l1bmd-15 $lr0v $lbi | nop/9 | iinc $r0 $r1 | l1bmd+1 $lbi $ls0v",
    "l2bmb@[1,3,5,7] $lc0 $lb0 | l2bmb2@0/6 $lc64 $lb16 | nop | l2bmi@1/0 $lb64 $lb128",
    "l2bmdars $lc16@.1 $dar1023; l2bmdarw | mvr4sbor/i3fn32704nd31p3 $lc0 $di1023 | mvnop",
    "zero $lr0 | nop | noforward; fvpassa $ls0 $ls2 | mvnop | maskr 1 | d get $lr0 1 | mask 0 | linc $aluf $ls8",
    'imm f"1" $lr0 | quit | anything at all',
    "",
]


@pytest.mark.parametrize("text", ACCEPTED)
def test_valid_programs_assemble(text):
    assert check(text).lines >= bool(text)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("zero $lr0; linc $lm0 $ls0", "alu slot"),
        ("nop; zero $lr0", "only `wait`"),
        ("wait i01", "cannot stand alone"),
        ("mvp/n64 $d0 $lc0@.0; nop", "line to itself"),
        ("fvadd $lr0 $lr0 $t; fmwrite $ls0 $lx0; fmread $ly0 $lm0", "only two of"),
        ("fvadd $lr0 $lr0 $t; gmwrite $ls0 $lx0", "one precision"),
        ("fvmul $lr0 $ls0 $t; fmwrite -$ls0 $lx0", "second input"),
        ("fvmul $lr0 $ls0 $t; fmwrite $lr0 $lx0", "second input"),
        ("gmread $lx0 $lr0v; gmwrite $lr8v $lx4", "x is named twice"),
        ("zero $lr0 $lr8", "GRF0 has one write port"),
        ("zero $t; fvpassa $lr0 $t", "T has one write port"),
        ("zero $omr1; fvpassa $lr0 $omr2", "mask registers have one write port"),
        ("ladd $ls0v $ls[0,2,4,8] $t", "GRF1 is read at two"),
        ("ladd $lr0 $r0 $t", "GRF0 is read at two"),
        ("linc $ln0v $ln8v", "LM1 has one address"),
        ("linc $lm0 $lmt0", "LM0 has one address"),
        ("linc $lm0j1 $lm0", "LM0 has one address"),
        ('imm i"1" $lm0', "immediate"),
        ('imm i"1" $mb', "immediate"),
        ("linc $ln0 $nb", "LM1 has one address"),
        ("zero $lr0/$imr1 $ls0/$imr2", "one mask"),
        ("zero/1000 $lr0/0100", "one mask"),
        ("zero $lr0/1000 $lls0/ll1000", "one mask"),
        ("zero/1000 $lr0; fvpassa/1000 $ls0 $ls0", "zero-flush only one"),
        ("l1bmm $lb0 $lr0; l1bmm@0 $ls0 $lb64", "l1bm slot"),
        ("l1bmm $lb0 $lr0; l1bmm $lbi $ls0", "path from L1BM"),
    ],
)
def test_what_cannot_share_a_step(line, cause):
    error = refusal(f"l1bmm@0 $t $lbi | nop/4 | {line}")
    assert cause in error.message
    assert error.location.line == 3 and error.hint


HAZARDS = [
    ("l2bmd $lb0 $lc256", "mvp/n512 $lc0@.0 $d0", 2),
    ("l2bmd $lb0 $lc256", "mvp/n256 $lc0@.0 $d0", 1),
    ("l2bm@0 $lb0 $lc0", "l2bmb $lc640 $lb640", 4),
    ("l2bmrffadd $lb0 $lc0", "l2bmdars $lc640@.0 $dar0", 4),
    ("l2bmb $lc0 $lb0", "l2bm@0 $lb640 $lc640", 3),
    ("l2bmb@1 $lc0 $lb0", "l2bm@0 $lb0 $lc640", 1),
    ("l2bmi@0/0 $lb0 $lb64", "l2bm@1 $lb640 $lc0", 4),
    ("l2bmi@0/0 $lb0 $lb64", "l2bmi@0/0 $lb640 $lb704", 1),
    ("l2bmi@0/0 $lb0 $lb64", "l1bmm4 $lb64 $lr0", 3),
    ("l2bmi@0/0 $lb0 $lb64", "l1bmd $lb64 $lr0", 4),
    ("l2bmb $lc0 $lb0", "l1bmm $lb0 $lr0", 2),
    ("l2bmb $lc0 $lb0", "l1bmm $lb48 $lr0", 3),
    ("l2bmb $lc0 $lb64", "l1bmd $lb128 $lr0", 1),
    ("l2bmb $lc0 $lb64", "l1bmp $llb56 $llr0", 1),
    ("l2bmd $lc0 $lb8", "l1bmp $llb4 $llr0", 2),
    ("l1bmd $lr0 $lb0", "l2bmd $lb0 $lc0", 3),
    ("l1bmd $lr0 $lb0", "l2bmd $lb192 $lc0", 4),
    ("l1bmd $lr0 $lb0", "l1bmp $lb4096 $ls0", 3),
    ("zero $lm0", "linc $lm100 $t", 3),
    ("zero $nb", "linc $ln100 $t", 3),
    ("zero $lr0v", "linc $lr0v $t", 2),
    ("zero $lr0v", "linc $lr6 $t", 3),
    ("zero $lr0v", "linc $lr8 $t", 1),
    ("zero $llr0", "iinc $r3 $t", 3),
    ("zero $r2", "iinc $r3 $t", 1),
    ("zero $ls510v", "iinc $s5 $t", 3),
    ("zero $lr0/1100", "linc $lr0 $t", 2),
    ("zero $lr0/1000", "linc $lr[8,8,8,0] $t", 1),
    ("zero $lr0/$imr1", "linc $lr0 $t", 3),
    ("lpassa $t $omr1/1000 | zero $lr0/$imr1", "linc $lr0 $t", 2),
    ("maskr 24 | zero $lr0", "linc $lr0 $t", 2),
    ("zero $t", "linc $t $lr0", 2),
    ("zero $t", "zero $lmt0", 2),
]


@pytest.mark.parametrize(("write", "read", "distance"), HAZARDS)
def test_hazard_distances(write, read, distance):
    assert check(f"{write} | {'nop |' * (distance - 1)} {read}").lines > distance
    if distance > 1:
        assert "manual 3.6.3" in refusal(f"{write} | {'nop |' * (distance - 2)} {read}").message


def test_an_mv_is_no_step_for_the_pes():
    assert "data race" in refusal("zero $lr0v | mvnop | linc $lr0v $t").message


def test_an_mv_after_another_is_far_enough():
    assert check("l2bmd $lb0 $lc256 | mvnop | mvp/n512 $lc0@.0 $d0").moves == 2


@pytest.mark.parametrize(
    "text",
    [
        "l2bmd $lb0 $lc0 | mvp/n256 $lc0@.0 $d0",
        "l2bmriiadd $lb0 $lc0 | mvriiadd/n64 $lc0 $p0@0",
        "zero $lr0 | linc $mreadf $ls0",
        "zero $lr0 | linc $mauf $nowrite",
        "l1bmm@0 $lr0 $lbi | l1bmd $lbi $ls0",
    ],
)
def test_only_the_contest_takes_the_vendors_liberties(text):
    assert check(text, rules="contest").lines == 2
    assert refusal(text).location.line == 2


@pytest.mark.parametrize(
    "text",
    [
        "zero $lr0 | fvpassa $ls0 $t | linc $aluf $ls8",
        "l1bmm $lb0 $lr0 | zero $t | linc $lbf $nowrite",
        "l1bmm@0 $lr0 $lbi | l1bmm $lbi $ls0 | l1bmm $lbi $ls8",
        "nop | noforward; l1bmm@0 $lr0 $lbi | l1bmm $lbi $ls0",
    ],
)
def test_forwards_and_the_turnaround_register_do_not_last(text):
    error = refusal(text, rules="contest")
    assert "holds nothing" in error.message and error.location.line == 3


def test_a_hazard_shows_both_lines_the_resource_and_a_fix():
    assert str(refusal("zero $t;  fvpassa $lr0 $lm0  # keep | | ladd $lm8 $lr0 $ls0", name="a.vsm")) == (
        "a.vsm:3:2: port conflict: LM0 cannot be read until 3 steps after line 1 writes it (manual 3.6.3.9)\n"
        "     1 | zero $t;  fvpassa $lr0 $lm0  # keep\n"
        "       |           ^^^^^^^^^^^^^^^^^\n"
        "     3 |  ladd $lm8 $lr0 $ls0\n"
        "       |  ^^^^^^^^^^^^^^^^^^^\n"
        "Put `nop/2` or other work between the two, or use a forward."
    )


MALFORMED = """
^dvfma $lr0 $lr0 $lr0 $t : unknown opcode
^gvadd $lr0 $lr0 $t : unknown opcode
^gmmulr $lx $lr0 $t : unknown opcode
zero $t; linc ^$lq0 $lr0 : not an operand
zero $t; linc ^$lr[0,2,4] $ls0 : not an operand
linc ^$lr[0,2,4,6]v $ls0 : not an operand
linc ^$lr : address is missing
linc ^$lr0 : a destination
linc ^$t0 $lr0 : T takes no address
linc ^$lmt0j1 $lr0 : direct LM address
linc ^$lr1 $ls0 : address 1 is not a multiple of 2
linc $lr0 ^$lls[0,4,6,8] : address 6 is not a multiple of 4
linc ^$lr0v3 $ls0 : stride 3 is not a multiple of 2
linc ^$lr0v512 $ls0 : stride must be below 511
linc ^$lr512 $ls0 : below 512
linc ^$lm99999999999999999999999999 $ls0 : below 4096
linc ^-$lr0 $ls0 : cannot take `-`
iinc ^$lr0r $ls0 : cannot take `r`
linc ^$lr0/1000 $ls0 : cannot take a mask
ladd $lr0 ^$peid $ls0 : second input
fvadd ^$mreadf $lr0 $ls0 : input of the MAU
hvadd ^$lr0e $lr0 $ls0 : cannot take `e`
gmmul $lx ^$lr0e $ls0 : cannot take `e`
gmmul ^$lx0 $lr0 $ls0 : expected $lx
zero ^$aluf : destination
zero $lr0 ^$nowrite : only destination
zero ^$omr16 : no mask register 16
zero ^$lr0/$imr0 : no mask register 0
zero ^$lr0/100 : not a mask
zero ^$llr0/1000 : differ in width
^hbfn $lr0 $ls0 : bits to keep
^hbfn/5 $lr0 $ls0 : bits to keep
imm ^s"0x8000" $lr0 : out of range
imm ^ui"-1" $lr0 : unsigned
imm ^i"1.5" $lr0 : not an integer
imm ^f"1_0" $lr0 : not a floating-point
imm ^f"1 $lr0 : not an operand
imm ^$lr0 $ls0 : input of imm
dmwrite $lr0 ^$lx4 : below 4
hmwrite $llr0 ^$llx1 : multiple of 2
fmwrite $llr0 ^$llx0 : only halves
hmread ^$lx0 $llr0 : two columns
fmread $lx0 ^$omr1 : destination
l1bmd ^$lb32 $lr0 : multiple of 64
l1bmd ^$llb0 $llr0 : no $llb form
^l1bmd+16 $lb0 $lr0 : shift
l1bmm4 ^$llb16 $llr0 : multiple of 32
l1bmm $llb0 ^$lr0 : `ll` destination
l1bmp ^$llb57 $llr0 : at most 56
l1bmp ^$lbi $lr0 : source
^l1bmm4@4 $lr0 $lb0 : MABs 0 to 3
l1bmrdfadd $llr0 ^$llb0 : only singles
^l1bmrdfaddr $lr0 $lb0 : only reductions of singles
l1bmrffadd $lr0e ^$lb0 : writes $llb
^l2bmb@[0,3] $lc0 $lb0 : cannot select
^l2bm@0/1 $lb0 $lc0 : one L1B
^l2bmi@0/7 $lb0 $lb64 : senders
^l2bmd@1 $lb0 $lc0 : no set
l2bmb2 ^$lc16 $lb0 : multiple of 64
l2bmdars ^$lc0 $dar0 : @.0 or @.1
^mvp/n32 $d0 $lc0@.0 : multiple of 64
^mvp/n32768 $d0 $lc0@.0 : multiple of 64
^mvp $d0 $lc0@.0 : size is missing
^mvp/n64n64 $d0 $lc0@.0 : parameter
^mvp/n64i40 $d0 $lc0@.0 : no tag i40
^mvp/n64nd2 $d0 $lc0@.0 : $di
mvp/n64 ^$d8 $lc0@.0 : multiple of 16
mvp/n64 $d0 ^$lc16@.0 : multiple of 64
mvp/n64 ^$d0 $p0 : cannot move
mvp/n64 $p0@1 ^$p64@1 : to itself
mvr2ffadd/n64 $lc0@0 ^$p0@1 : same group
nop; wait ^i00 : no tag
^nop/0 : count of steps
^nop/99999999999 : count of steps
maskr ^32 : 0 to 31
d ^put $lm0 1 : expected set
d get ^$lm0c0 1 : need an `n`
d get ^$lm0n4 1 : no n4
d get ^$d536870912 1 : not below
d ^get $m0 1 : single word
d get $lm0 ^99999999 : count from 1
d set ^$d0 1 l0 : cannot write
d set $llm0 1 ^l0 : expected 2 long words
d set $lm0 1 ^s1_123456789 : payload
^r 0 000000000 002 0000000000000000 : `r` line
"""


@pytest.mark.parametrize("case", MALFORMED.strip().splitlines())
def test_malformed_text_is_pointed_at(case):
    text, cause = case.split(" : ")
    error = refusal("# first\n" + text.replace("^", ""))
    assert cause in error.message
    assert error.location[1:] == (2, text.index("^") + 1)


@pytest.mark.parametrize(
    ("literal", "word"),
    [
        ('f"-1.5e0"', 0xBFC00000),
        ('f"0x1.8p1"', 0x40400000),
        ('f"1e39"', 0x7F800000),
        ('f"-inf"', 0xFF800000),
        ('f"1.00000005960464477539062500000001"', 0x3F800001),
        ('f"1.000000178813934326171874999999"', 0x3F800001),
        ('f"0x1.000001000000000001p0"', 0x3F800001),
        ('f"16777217"', 0x4B800000),
        ('h"1"', 0x3E003E00),
        ('h"-0.1"', 0xB733B733),
        ('h"1.0009765625"', 0x3E003E00),
        ('h"1e10"', 0x7E007E00),
        ('h"1e-10"', 0),
        ('i"-2147483648"', 0x80000000),
        ('i"+010"', 10),
        ('ui"0xFFFFFFFF"', 0xFFFFFFFF),
        ('s"-0b10"', 0xFFFEFFFE),
        ('us"0o17"', 0x000F000F),
    ],
)
def test_literals(literal, word):
    assert parse_literal(literal) == word


def test_the_score_counts_steps_and_moves():
    program = check("# note | | nop/5 | mask 0 | zero $t; fvpassa $lr0 $ls0 | mvnop | d get $lr0 1 | quit | nop")
    assert (program.steps, program.moves, program.lines) == (6, 1, 7)


def test_the_mode_follows_the_text():
    assert [check(text).mode for text in ("zero $lr0v", "zero $lr[0,2,4,6]")] == ["auto_stride", "flat"]
    assert refusal("nop | zero $t $lr[0,2,4,6]", mode="auto_stride").location[1:] == (2, 10)
    with pytest.raises(InputError, match="unknown instruction mode"):
        check("nop", mode="packed")


def test_files_as_people_save_them():
    clean = 'imm f"2" $lr[0,2,4,6]\nd getf $lr0n0c0b0m0p0 1'
    saved = '\ufeff# 加算; "\r\n\r\n\timm\tf"2"  $lr[0, 2, 4, 6] ;\t# é\r\n  d  getf $lr0n0c0b0m0p0\t1 # x\r\n'
    assert Machine().run(assemble(saved)) == Machine().run(assemble(clean)) != ""


@pytest.mark.parametrize(
    "line", ["zero " + "$lr0 " * 100_000, "x" * 1_000_000, 'imm f"' + "1" * 100_000 + '" $t'], ids=len
)
def test_huge_expressions_get_a_short_error(line):
    error = refusal("nop|" + line)
    assert error.location.line == 2 and len(str(error)) < 600


WORDS = sorted({word for text in [*ACCEPTED, MALFORMED] for word in re.split(r"[ \n]+", text.replace("^", ""))})
LINES = sorted(
    {line for text in ACCEPTED for line in text.split("|")} | {line for case in HAZARDS for line in case[:2]}
)


@st.composite
def damaged_programs(draw):
    text = "|nop/3|".join(draw(st.lists(st.sampled_from(LINES), min_size=1, max_size=3)))
    for _ in range(draw(st.integers(0, 3))):
        at, length = draw(st.integers(0, len(text))), draw(st.sampled_from([0, 0, 1, 1, 4, 1000]))
        patch = draw(
            st.sampled_from(WORDS) | st.text('0189 ;|$/@.[],"#-lvert\t\r\0é', max_size=2) | st.text(max_size=2)
        )
        text = text[:at] + patch + text[at + length :]
    return text


@pytest.fixture(scope="module")
def machine():
    return Machine()


@settings(max_examples=400 * EFFORT, derandomize=True, deadline=None, database=None)
@given(text=damaged_programs())
def test_any_text_is_refused_with_a_place_or_runs(machine, text):
    try:
        program = check(text)
    except AssemblyError as error:
        assert error.location.line >= 1 and error.location.column >= 1 and error.excerpt
        return
    assert time_program(program, detail=True).cycles >= 4 * program.steps
    with contextlib.suppress(EmulationError):
        machine.run(program)
    machine.reset()
