"""A quick subset of the Challenge: right on the official and on random inputs, and no longer than now."""

import json

import pytest

from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.layout import lanes_of, parse_placement
from benchmarks.challenge.catalogue import PROBLEMS, VARIANTS
from benchmarks.challenge.problem import OFFICIAL_CASES

BY_ID = {problem.id: problem for problem in (*PROBLEMS, *VARIANTS)}
LINES = {
    "challenge/01-plus-one": 2,
    "challenge/03-a-plus-b": 6,
    "challenge/04-mul7": 9,
    "challenge/06-fadd-mul": 18,
    "challenge/07-mul2": 13,
    "challenge/12-convert-endian": 6,
    "challenge/13-mod3": 11,
    "challenge/21-hello-world": 13,
    "challenge/23-fizzbuzz-pe": 13,
    "mnist/01-a-b": 3,
    "mnist/03-relu": 2,
    "mnist/04-relu-grad": 3,
    "mnist/08-sumcol": 11,
    "mnist/17-dram-dl-256-16": 5,
}

SEARCH_WORK = 5000
pytestmark = pytest.mark.usefixtures("short_searches")


@pytest.mark.parametrize("id", LINES)
def test_answers_are_right_and_short(id):
    program = BY_ID[id].compile()
    assert BY_ID[id].failure(program, trials=2) == ""
    assert assemble(program.files["kernel.vsm"], rules="contest").lines <= LINES[id]


@pytest.mark.parametrize(
    "id", ["challenge/20-fizzbuzz", "challenge/13-mod3+modulo-5", "mnist/08-sumcol", "mnist/15-onehot-mini"]
)
def test_answers_under_the_hardware_rules(id):
    assert BY_ID[id].failure(BY_ID[id].compile(rules="hardware"), trials=1) == ""


def test_a_wrong_answer_is_noticed():
    other = BY_ID["challenge/13-mod3+modulo-5"]
    assert "not" in other.failure(BY_ID["challenge/13-mod3"].compile(), trials=1)


def test_the_search_is_deterministic():
    problem = BY_ID["challenge/25-hsv2rgb"]
    assert problem.compile().files == problem.compile().files


def test_problems_are_as_the_contest_states_them():
    path = OFFICIAL_CASES.parent / "problems.json"
    if not path.exists():
        pytest.skip("the contest's statements are not in ../shared")
    statements = json.loads(path.read_text())
    assert [each["id"] for each in statements] == [problem.id for problem in PROBLEMS]
    for statement, problem in zip(statements, PROBLEMS, strict=True):
        assert (problem.record, problem.peer) == (statement["record_lines"], statement["peer_lines"]), problem.id
        assert problem.atol == statement["outputs"][0]["atol"], problem.id
        inputs = [spec for spec in problem.inputs if spec.memory]
        for stated, spec in zip([*statement["inputs"], *statement["outputs"]], [*inputs, problem.output], strict=True):
            lanes = lanes_of(spec.dtype, spec.storage)
            ours = parse_placement(spec.memory, spec.layout, spec.shape, lanes)
            theirs = parse_placement(stated["memory"], stated["layout"], tuple(stated["shape"]), lanes)
            assert (ours.memory, ours.start, ours.table.shape) == (theirs.memory, theirs.start, theirs.table.shape)
            assert (ours.table == theirs.table).all(), problem.id
            assert spec is problem.output or list(spec.range) == stated["range"], problem.id
            assert spec.integral == any("integer-valued" in each for each in stated["constraints"]), problem.id
