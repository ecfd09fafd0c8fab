"""Simplification, if-conversion, unrolling, checks and fusion, through the IR's text."""

import numpy as np
import pytest

from accelc.errors import CompileError
from accelc.ir import verify
from accelc.ir.interpreter import interpret
from accelc.ir.parser import parse
from accelc.passes.checks import checks_to_status
from accelc.passes.fuse import fuse
from accelc.passes.if_convert import if_convert
from accelc.passes.simplify import simplify
from accelc.passes.unroll import unroll

LOOP = """func f(%x: float32[4], %y: float32[4]) {
  %a, %dead, %same = loop %x, %x, %y {"count": 3}
  (%i, %p, %q, %r) {
    %e = exp %r
    %s = add %p, %e
    %t = mul %q, %q
    %bad = lt %s, %x
    check %bad {"message": "fell"}
    yield %s, %t, %r
  }
  return %a
}"""


def kinds(block):
    return [op.kind for op in block.ops]


def simplified(body):
    function = simplify(parse(f"func f(%x: float32[2,3], %c: bool[3]) {{\n{body}\n}}"))
    verify(function)
    return kinds(function.body)


def test_simplify_hoists_invariants_and_drops_dead_carries():
    function = simplify(parse(LOOP))
    assert kinds(function.body) == ["exp", "loop"]
    assert kinds(function.body.ops[1].regions[0]) == ["add", "lt", "check"]


def test_simplify_shares_equal_ops():
    assert simplified("%a = exp %x\n%b = exp %x\n%d = add %a, %b\nreturn %d") == ["exp", "add"]


@pytest.mark.parametrize("zero, left", [("0.0", ["constant", "add"]), ("-0.0", [])])
def test_simplify_keeps_the_sign_of_zero(zero, left):
    assert simplified(f'%z = constant {{"value": {zero}}} : float32[]\n%a = add %z, %x\nreturn %a') == left


def test_simplify_computes_before_broadcasting():
    assert simplified('%a = broadcast %c {"shape": [9, 3]}\n%b = not %a\nreturn %b') == ["not", "broadcast"]


def test_if_conversion_masks_checks():
    function = if_convert(
        parse("""func f(%c: bool[2], %bad: bool[2]) {
          %r = if %c () { check %bad {"message": "taken"}
            yield %bad } () { yield %c }
          return %r }""")
    )
    assert "if" not in kinds(function.body)
    assert interpret(function, [True, False], [False, True])[0].tolist() == [False, False]


def test_unrolling_keeps_the_result():
    function, x = parse(LOOP), np.float32([1, 2, 3, 4])
    unrolled = simplify(unroll(function))
    assert kinds(unrolled.body).count("add") == 3
    np.testing.assert_array_equal(interpret(unrolled, x, x), interpret(function, x, x))


def test_unrolling_has_a_limit():
    with pytest.raises(CompileError, match="limit"):
        unroll(parse(LOOP.replace('"count": 3', '"count": 1000000000')))


def test_checks_become_a_status_word():
    function, checks = checks_to_status(parse(LOOP.replace("exp %r", "neg %r")))
    verify(function)
    x = np.zeros(4, np.float32)
    assert checks == [("fell", None)]
    assert [interpret(function, x, y)[-1] for y in (x, x + 1)] == [0, 1]


def test_softmax_fuses_into_one_group():
    function = parse("""func f(%x: float32[4,8]) {
      %m = reduce %x {"op": "max", "axes": [1]}
      %d = sub %x, %m
      %e = exp %d
      %s = reduce %e {"op": "sum", "axes": [1]}
      %q = sqrt %s
      %y = div %e, %q
      return %y }""")
    (group,) = fuse(function.body)
    assert (group.space, group.reduced) == ((4, 8), (1,))
    assert (group.inputs, group.outputs) == (function.body.parameters, function.body.results)


@pytest.mark.parametrize("views_repeat", [False, True])
def test_fusion_makes_no_cycle(views_repeat):
    function = parse("""func f(%x: float32[4,4]) {
      %e = exp %x
      %t = transpose %e {"axes": [1, 0]}
      %y = add %e, %t
      return %y }""")
    groups = fuse(function.body, repeatable=lambda op: views_repeat and op.kind == "transpose")
    assert [kinds(group) for group in groups] == [["exp"], *([] if views_repeat else [["transpose"]]), ["add"]]
