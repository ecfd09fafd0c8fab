"""Cuts a failing kernel down, while it keeps failing the same way."""

from dataclasses import replace

import numpy as np

from tests.fuzz.generator import without_unused_inputs
from tests.fuzz.program import Assign, Branch, Jump, Loop, Step, walk
from tests.fuzz.reference import Reference, Unsuitable
from tests.fuzz.runner import judge
from tests.fuzz.targets import has_float64

MOST_TRIALS = 30


def shrink(kernel, target, outcome):
    """The smallest kernel found, and its outcome."""
    trials, tried = MOST_TRIALS, set()
    while True:
        for candidate in map(_pruned, _simpler(kernel, target)):
            key = (
                candidate.source,
                tuple(x.shape for x in candidate.inputs.values()),
                (*candidate.ranges, *candidate.resident),
            )
            if key in tried or not trials:
                continue
            tried.add(key)
            try:
                found = judge(candidate, target)
            except Unsuitable:
                continue
            trials -= 1
            if found.verdict == outcome.verdict:
                kernel, outcome = candidate, found
                break
        else:
            return kernel, outcome


def _names_read(statement):
    match statement:
        case Step():
            return statement.reads
        case Assign(target, value):
            return [target, value]
        case Branch(condition):
            return condition[::2]
    return []


def _edited(statements, edit):
    """`edit` gives the statements that replace each one, inner ones first."""
    result = []
    for statement in statements:
        blocks = [name for name in ("then", "otherwise", "body") if hasattr(statement, name)]
        inner = {name: _edited(getattr(statement, name), edit) for name in blocks}
        result += edit(statement, replace(statement, **inner))
    return tuple(result)


def _pruned(kernel):
    """Without the statements that no output depends on."""
    live, statements = {*kernel.outputs, *(kernel.early_return or ())}, list(walk(kernel.body))

    def matters(statement):
        inner = list(walk([statement]))
        return any(isinstance(each, Jump) or getattr(each, "target", None) in live for each in inner)

    for _ in statements:
        live.update(name for statement in statements if matters(statement) for name in _names_read(statement))
    return without_unused_inputs(replace(kernel, body=_edited(kernel.body, lambda old, new: [new] * matters(old))))


def _simpler(kernel, target):
    steps = [statement for statement in kernel.body if isinstance(statement, Step)]
    for step in steps:
        if kernel.outputs != (step.target,) or kernel.early_return:
            yield replace(kernel, outputs=(step.target,), early_return=None)
    for name in kernel.outputs if len(kernel.outputs) > 1 else ():
        yield replace(kernel, outputs=tuple(other for other in kernel.outputs if other != name))
    reference = Reference(kernel.inputs, has_float64(target))
    reference.run(kernel.body)
    assigned = {statement.target for statement in walk(kernel.body) if isinstance(statement, Assign)}
    for step in reversed(steps):  # a computed value becomes an input
        value, name = reference.value(step.target), "x" + step.target[1:]
        if step.target not in assigned and step.source != (source := f"{step.target} = {name}"):
            if value.dtype != np.float64 or has_float64(target):
                yield _swapped(
                    replace(kernel, inputs={**kernel.inputs, name: value}), step, [Step(step.target, source)]
                )
    for statement in walk(kernel.body):
        if not isinstance(statement, Step):
            yield _swapped(kernel, statement, [])
        if isinstance(statement, Branch) and not any(isinstance(inner, Jump) for inner in statement.then):
            yield _swapped(kernel, statement, statement.then)
        if isinstance(statement, Loop) and statement.count > 1:
            yield _swapped(kernel, statement, [replace(statement, count=4 if statement.count > 4 else 1)])
    if kernel.ranges or kernel.resident:
        yield replace(kernel, ranges={}, resident={}, overwritten=frozenset())
    for size in sorted({size for x in kernel.inputs.values() for size in x.shape if size > 2}, reverse=True):
        for kept in (slice(2), slice(size // 2 + 1), slice(size // 2, None)):
            cut = {
                name: x[(*(kept if n == size else slice(None) for n in x.shape), ...)]
                for name, x in kernel.inputs.items()
            }
            yield replace(kernel, inputs=cut)


def _swapped(kernel, statement, replacement):
    return replace(kernel, body=_edited(kernel.body, lambda old, new: replacement if old is statement else [new]))
