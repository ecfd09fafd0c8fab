"""Which values a property reaches, against the flow of data."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from accelc.ir import Block, Op, Value, ops
from accelc.ir.interpreter import window

Sources = Callable[[Op], Iterable[Value]]
"""The operands that have a property, given that the op's result has it."""


def moved_operands(op: Op) -> Sequence[Value]:
    """The operands whose elements the op only copies."""
    if op.kind in ops.MOVEMENT or op.kind in ("all_gather", "shift"):
        return op.operands[: {"concat": None, "update": 2}.get(op.kind, 1)]
    return ()


def surely_reached(block: Block, seeds: Iterable[Value], sources: Sources) -> set[Value]:
    """A loop hands a value on only if the property holds for it both in the next iteration and after the last."""
    found = set(seeds)
    covered: dict[tuple[Value, int], np.ndarray] = {}
    for op in reversed(block.ops):
        if op.kind == "loop":
            (body,) = op.regions
            handed = [index for index, result in enumerate(op.results) if result in found]
            while True:
                inside = surely_reached(body, [*found, *(body.results[index] for index in handed)], sources)
                before, handed = handed, [index for index in handed if body.parameters[index + 1] in inside]
                if handed == before:
                    break
            found = inside | {
                x for x, carried in zip(op.operands, body.parameters[1:], strict=True) if carried in inside
            }
        elif op.results and op.result in found:
            found.update(op.operands if _completes_cover(op, covered) else sources(op))
    return found


def _completes_cover(op: Op, covered: dict[tuple[Value, int], np.ndarray]) -> bool:
    """Notes a slice along one axis, and tells whether those noted so far make up their whole source."""
    if op.kind != "slice" or op.attrs["axes"]:
        return False
    (source,), shape = op.operands, op.result.shape
    cut = [axis for axis, size in enumerate(shape) if size != source.shape[axis]]
    if len(cut) != 1:
        return not cut
    seen = covered.setdefault((source, cut[0]), np.zeros(source.shape[cut[0]], bool))
    seen[window(shape, (), op.attrs)[cut[0]]] = True
    return bool(seen.all())


def origins(block: Block, seeds: Iterable[Value], sources: Sources = moved_operands) -> set[Value]:
    """The seeds, and every value that may reach one: by default, as a copied element."""
    carried: dict[Value, tuple[Value, Value]] = {}
    for loop in (op for op in block.walk() if op.kind == "loop"):
        (body,) = loop.regions
        for initial, parameter, yielded, result in zip(
            loop.operands, body.parameters[1:], body.results, loop.results, strict=True
        ):
            carried[parameter] = carried[result] = initial, yielded
    found, waiting = set(), list(seeds)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += carried.get(value) or (sources(value.op) if value.op else ())
    return found
