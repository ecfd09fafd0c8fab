"""`accelc judge` and `accelc emulate`."""

import lzma
from pathlib import Path

import pytest
from click.testing import CliRunner

from accelc.backends.mncore.judge import MARKER, judge, read_source
from accelc.cli import main
from accelc.errors import InputError

OFFICIAL = Path(__file__).parents[4] / "shared" / "challenge" / "testcases"
TESTCASE = f"""# ======= In(0): ((2_W:1))@LM0 / Float =======
d set $lm0 1 3F800000C0000000 # values=[1.0, -2.0] / Float @[0],[1]
{MARKER}
# ======= Output =======
d getd $ln0n0c0b0m0p0 1 # expect=[2.05, -4.0] / Float @[0],[1] atol=0.1
"""


def invoke(tmp_path, *arguments, **files):
    for name, text in files.items():
        data = text.encode()
        (tmp_path / name.replace("_", ".")).write_bytes(lzma.compress(data) if name.endswith("xz") else data)
    return CliRunner().invoke(main, [str(tmp_path / word) if "." in word else word for word in arguments])


def test_a_right_answer_is_accepted_and_counted(tmp_path):
    answer = "! doubling\r\nfvadd $lm0 $lm0 $ln0 # it\r\nnop/2\r\nmvnop\r\nd get $ln0 1\r\n"
    result = invoke(tmp_path, "judge", "case.xz", "a.vsm", case_xz=TESTCASE, a_vsm=answer)
    assert (result.exit_code, result.stdout) == (0, "ACCEPTED: 4 lines (3 PE steps, 1 MVs), 45 bytes\n")


def test_a_wrong_answer_shows_its_first_wrong_elements(tmp_path):
    result = invoke(tmp_path, "judge", "case.vsm", "a.vsm", case_vsm=TESTCASE, a_vsm='imm f"2" $ln0')
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "REJECTED: 1 of 2 elements are wrong; 1 lines (1 PE steps, 0 MVs), 13 bytes",
        "  [1]: got 2.0, expected -4.0 within 0.1",
    ]


@pytest.mark.parametrize("answer", ["d set $ln0 1 40000000C0800000", "fvadd $lm0 $lm0 $ln0\nnop; wait i01"])
def test_an_answer_cannot_set_its_result_or_skip_the_check(answer):
    assert not judge(TESTCASE, answer).is_accepted


@pytest.mark.parametrize(
    ("long", "expectation", "is_accepted"),
    [
        ("FFFFFFFFFFFFFFFE", "[-2] / Long @[0]", True),
        ("FFFFFFFFFFFFFFFE", "[18446744073709551615] / ULong @[0]", False),
        ("FFFFFFFF00000001", "[-1, 1] / Int @[0],[1]", True),
        ("FFFFFFFF00000001", "[4294967295] / UInt @[0]", True),
        ("80000001FF800001", "[0.0, -inf] / Float @[0],[1]", True),
        ("7F80000000000000", "[-inf, 0.0] / Float @[0],[1] atol=1.0", False),
        ("3E004000BE000000", "[1.0, 2.0, -1.0, 0.0] / Half @[0],[1],[2],[3]", True),
        ("3FF0000000000001", "[1.0] / Double @[0]", False),
        ("3FF0000000000001", "[1.0] / Double @[0] atol=0 rtol=1e-15", True),
        ("46697A7A0A000000", r"'Fizz\n' / String @[0],[1],[2],[3],[4]", True),
        ("46697A7A0A000000", "'Buzz' / String @[0],[1],[2],[3]", False),
    ],
)
def test_results_are_compared_as_numbers(long, expectation, is_accepted):
    testcase = f"d set $ln0 1 {long}\n{MARKER}\nd getd $ln0n0c0b0m0p0 1 # expect={expectation}"
    assert judge(testcase, "nop").is_accepted == is_accepted


@pytest.mark.parametrize(
    ("testcase", "cause"),
    [("nop", "not a test case"), (MARKER, "checks nothing"), (TESTCASE[:-30], ":5: cannot read what")],
)
def test_a_damaged_test_case_is_refused(testcase, cause):
    with pytest.raises(InputError, match=cause):
        judge(testcase, "nop")


def test_pasted_blanks_and_notes_change_nothing(tmp_path):
    testcase = TESTCASE.replace("HERE =======", "HERE ======= ここ").replace(" ", "\u00a0")
    assert (
        invoke(tmp_path, "judge", "case.vsm", "a.vsm", case_vsm=testcase, a_vsm="fvadd\u3000$lm0 $lm0 $ln0").exit_code
        == 0
    )


def test_unreadable_files_are_refused(tmp_path):
    (tmp_path / "cut.xz").write_bytes(lzma.compress(TESTCASE.encode())[:-9])
    for name, cause in ("cut.xz", "damaged"), ("absent.vsm", "cannot read"):
        with pytest.raises(InputError, match=cause):
            read_source(tmp_path / name)


@pytest.mark.skipif(not OFFICIAL.is_dir(), reason="the official test cases are kept outside the repository")
@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("mnist/03-relu", "zero $t | fmax $lm0v $aluf $ln0v | fmax $lm8v $t $ln8v"),
        (
            "mnist/17-dram-dl-256-16",
            "mvp/n256 $d0 $lc0@.0 | mvp/n256 $d256 $lc0@.1 | l2bmd $lc0 $lb0 | "
            "nop/2 | l1bmm $lb0 $lm0v | l1bmm $lb16 $lm8v",
        ),
    ],
)
def test_official_test_cases(name, answer):
    testcase = read_source(OFFICIAL / f"{name}.vsm.xz")
    verdict = judge(testcase, answer.replace("|", "\n"))
    assert verdict.is_accepted and verdict.checked == 4096


def test_emulate_prints_dumps_and_time(tmp_path):
    result = invoke(tmp_path, "emulate", "a.vsm", "--time", a_vsm='imm f"2" $r0\nd getf $r0n0c0b0m0p0 1')
    assert result.stdout == "DEBUG-GREG0(n0c0b0m0p0,0):(2) (0x40000000) #d getf $r0n0c0b0m0p0 1\n"
    assert "4 cycles" in result.stderr and "modelled" in result.stderr


def test_emulate_is_strict_unless_told_otherwise(tmp_path):
    strict = invoke(tmp_path, "emulate", "a.vsm", a_vsm="nop\nd get $lm0n0c0b0m0p0 1")
    assert strict.exit_code == 1 and "a.vsm:2:1: " in strict.stderr and "never written" in strict.stderr
    assert "v:0x0" in invoke(tmp_path, "emulate", "--rules", "contest", "a.vsm").stdout
    assert invoke(tmp_path, "emulate", "--check-only", "a.vsm").output == ""
