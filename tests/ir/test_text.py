import numpy as np
import pytest

from accelc.errors import EmulationError, InputError, InternalError
from accelc.ir import Op, verify
from accelc.ir.interpreter import interpret
from accelc.ir.parser import parse
from accelc.ir.printer import digest

EXAMPLE = """\
func example(%x: float32[3] {"range": [-8, 8]}, %n: int32[] {"resident": true}) {"updates": [[1, 1]]} {
  %0 = constant {"value": 0.0} : float32[]  # "a b.py":3
  %1 = lt %x, %0 : bool[3]
  %2 = if %1 : float32[3]
  () {
    %3 = neg %x : float32[3]
    yield %3
  }
  () {
    check %1 {"message": "never"}
    yield %x
  }
  %4, %5 = loop %2, %n {"count": 3} : float32[3], int32[]
  (%6, %7, %8) {
    %9 = add %7, %7 : float32[3]
    %10 = add %8, %6 : int32[]
    yield %9, %10
  }
  return %4, %5
}
"""


def test_text_round_trips():
    function = parse(EXAMPLE)
    verify(function)
    assert str(function) == EXAMPLE


def test_interpreter_follows_regions():
    doubled, total = interpret(parse(EXAMPLE), np.float32([-1, 0, 2]), np.int32(10))
    assert doubled.tolist() == [8, 0, 16] and total == 13


def test_a_failed_check_raises():
    function = parse('func f(%x: bool[2]) {\n check %x {"message": "bad index"}\n return\n}')
    with pytest.raises(EmulationError, match="bad index"):
        interpret(function, np.array([False, True]))


def test_digest_sees_the_sign_of_zero():
    assert digest(parse(EXAMPLE)) != digest(parse(EXAMPLE.replace("0.0", "-0.0")))


@pytest.mark.parametrize(
    "line, reason",
    [
        ("%0 = add %x, %i", "add does not take"),
        ("%0 = add %x, %y", "do not broadcast"),
        ("%0 = exp %i", "exp does not take"),
        ("%0 = frob %x", "unknown op"),
        ("%0 = neg %z", "not defined"),
        ('%0 = reshape %x {"shape": [4]}', "cannot reshape"),
        ('%0 = transpose %x {"axes": [1]}', "no permutation"),
        ('%0 = slice %x {"shape": [2], "starts": [2], "steps": [1], "axes": []}', "out of range"),
        ('%0 = reduce %x {"op": "sum", "axes": [1]}', "bad axes"),
        ('%0 = take %x, %y {"axis": 0}', "indices are int32"),
        ("%0 = matmul %x, %y", "equal ranks"),
        ("%0 = neg %x : float32[4]", "neg gives"),
    ],
)
def test_ill_typed_ops_are_rejected(line, reason):
    with pytest.raises(InputError, match=f"line 2 .*{reason}"):
        parse(f"func f(%x: float32[3], %y: float32[2], %i: int32[3]) {{\n {line}\n return %0\n}}")


def test_verifier_marks_a_use_before_definition():
    function = parse(EXAMPLE)
    function.body.ops[:2] = function.body.ops[1::-1]
    with pytest.raises(InternalError, match=r"(?s)not defined.*lt .*<<<<<< here"):
        verify(function)


def test_verifier_rejects_wrong_types_and_kinds():
    function = parse(EXAMPLE)
    with pytest.raises(InternalError, match="if is not allowed"):
        verify(function, allowed={"constant", "lt"})
    x, n = function.body.parameters
    function.body.ops.append(Op("neg", (x,), {}, [n.type]))
    with pytest.raises(InternalError, match="wrong type"):
        verify(function)
