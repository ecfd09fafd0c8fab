"""Sorts a tile's slots by the work that they need. Most lie wholly inside or outside each slice, and need no mask."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from accelc.backends.interface import Check
from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.operands import CYCLES
from accelc.backends.mncore.chip.stencils.analysis import Cover, Field, Origin, Stage, Stencil, Tap, Window
from accelc.backends.mncore.chip.stencils.grid import Grid
from accelc.backends.mncore.chip.stencils.halos import Halo
from accelc.ir import Value

OUTSIDE, INSIDE, MIXED = range(3)
MASKS = None  # stands for the table of masks, among the fields

Leaf = Tap | Cover | Value


class Specialised(NamedTuple):
    body: Body
    leaves: tuple[Leaf, ...]
    outputs: tuple[Value, ...]


@dataclass
class Part:
    """A body on some slots. Each operand is a field or the masks, with its slots, or else a scalar."""

    body: Body
    operands: list[tuple[Field | None, np.ndarray | None]]
    count: int

    def cut(self, chosen: np.ndarray) -> "Part":
        operands = [(key, None if slots is None else slots[chosen]) for key, slots in self.operands]
        return Part(self.body, operands, len(chosen))


class Plan:
    def __init__(self, stencil: Stencil, grid: Grid, tile: Origin, code_of: Callable[[Check], int]) -> None:
        self.grid, self._start, self._code_of = grid, grid.window(tile).origin, code_of
        self.halos: dict[Field, Halo] = defaultdict(lambda: Halo(grid))
        for old, new in stencil.carried.items():  # an iteration's result becomes the next one's argument as it lies
            shared, merged = self.halos[old], self.halos[new]
            self.halos.update({field: shared for field, halo in self.halos.items() if halo is merged})
        self._masks: dict[tuple[bytes, ...], int] = {}
        stages = [(stage, self._parts(stage)) for stage in stencil.stages]
        # For each stage, the parts that make the edges of its fields, and the others.
        self.stages = [self._split(stage, parts) for stage, parts in stages]

    def masks(self) -> np.ndarray | None:
        """By the position along each axis, and then by slot."""
        table = np.ones((*self.grid.positions, len(self._masks)), bool)
        for slot, patterns in enumerate(self._masks):
            for pattern in np.ix_(*(np.frombuffer(pattern, np.uint8) for pattern in patterns)):
                table[..., slot] &= pattern > 0
        return ~table if self._masks else None

    @property
    def mask_slots(self) -> int:
        return len(self._masks)

    def _inside(self, window: Window) -> list[np.ndarray]:
        """For each axis, by local index and position."""
        rows = zip(self.grid.frame, self.grid.runs, self._start, *window, strict=True)
        indices = ((np.arange(extent).reshape(-1, run).T + start - at, size) for extent, run, start, at, size in rows)
        return [(index >= 0) & (index < size) for index, size in indices]

    def _patterns(self, cover: Cover) -> tuple[list[np.ndarray], np.ndarray]:
        """The cover along each axis, and each slot's state."""
        inside = self._inside(cover.window)
        if cover.within:
            patterns = [own | ~matters for own, matters in zip(inside, self._inside(cover.within), strict=True)]
        else:  # a check, which must not see the margins
            origin = tuple(map(sum, zip(self._start, self.grid.margins, strict=True)))
            patterns = [a & b for a, b in zip(inside, self._inside(Window(origin, self.grid.kept)), strict=True)]
        touched = _everywhere([(own & pattern).any(axis=1) for own, pattern in zip(inside, patterns, strict=True)])
        whole = _everywhere([pattern.all(axis=1) for pattern in patterns])
        return patterns, np.where(touched, np.where(whole, INSIDE, MIXED), OUTSIDE)

    def _parts(self, stage: Stage) -> list[Part]:
        covers = {node.detail: self._patterns(node.detail) for node in stage.nodes if isinstance(node.detail, Cover)}
        present = [self._patterns(Cover(window, window))[1] for _, window in stage.outputs.values()]
        states = np.transpose([*(state for _, state in covers.values()), *present])
        kinds, kind_of = np.unique(states, axis=0, return_inverse=True)
        alike: dict[Specialised, list[int]] = defaultdict(list)
        for index, kind in enumerate(kinds.tolist()):
            outputs = tuple(value for value, state in zip(stage.outputs, kind[len(covers) :], strict=True) if state)
            alike[self._specialised(stage, dict(zip(covers, kind, strict=False)), outputs)].append(index)
        parts = []
        for (body, leaves, outputs), indices in alike.items():
            slots = np.flatnonzero(np.isin(kind_of, indices))
            operands: list[tuple[Field | None, np.ndarray | None]] = []
            for leaf in leaves:
                if isinstance(leaf, Tap):
                    operands.append((leaf.field, self.halos[leaf.field].neighbours(slots, leaf.offset)))
                elif isinstance(leaf, Cover):
                    operands.append((MASKS, self._mask_slots(covers[leaf][0], slots)))
                else:
                    operands.append((leaf, None))
            if outputs or body.status is not None:
                parts.append(Part(body, operands + [(value, slots) for value in outputs], len(slots)))
        return parts

    def _mask_slots(self, patterns: Sequence[np.ndarray], slots: np.ndarray) -> np.ndarray:
        indices = zip(*np.unravel_index(slots, self.grid.runs), strict=True)
        keys = (tuple(pattern[at].tobytes() for pattern, at in zip(patterns, index, strict=True)) for index in indices)
        return np.array([self._masks.setdefault(key, len(self._masks)) for key in keys])

    def _specialised(self, stage: Stage, states: Mapping[Cover, int], outputs: Sequence[Value]) -> Specialised:
        nodes, same, first = list(stage.nodes), list(range(len(stage.nodes))), dict[Tap, int]()
        for index, node in enumerate(nodes):
            operands = tuple(same[operand] for operand in node.operands)
            nodes[index] = node._replace(operands=operands)
            if isinstance(tap := node.detail, Tap):  # shifts are cyclic, so both ends of a roll may be one tap
                offset = tuple(at % extent for at, extent in zip(tap.offset, self.grid.frame, strict=True))
                same[index] = first.setdefault(Tap(tap.field, offset), index)
            elif node.kind == "select":
                state = INSIDE if operands[1] == operands[2] else states.get(nodes[operands[0]].detail, MIXED)
                same[index] = (operands[1], operands[2], index)[state]
        failures = [(same[node], check) for node, check in stage.failures if same[node] != nodes[node].operands[1]]
        ends = [same[stage.outputs[value][0]] for value in outputs]
        needed = {*ends, *(node for node, _ in failures)}
        for index in reversed(range(len(nodes))):
            needed.update(nodes[index].operands if index in needed else ())
        b, made, leaves = BodyBuilder(), dict[int, int](), []
        for index in sorted(needed):
            kind, operands, dtype, detail, b.location = nodes[index]
            sources = (made[operand] for operand in operands)
            made[index] = b.input(dtype) if kind == "leaf" else b.add(kind, *sources, dtype=dtype, detail=detail)
            leaves += [detail] if kind == "leaf" else []
        status = b.worst([(made[node], self._code_of(check)) for node, check in failures]) if failures else None
        return Specialised(b.body(*(made[end] for end in ends), status=status), tuple(leaves), tuple(outputs))

    def _split(self, stage: Stage, parts: list[Part]) -> tuple[list[Part], list[Part]]:
        edges = list(set().union(*(self.halos[value].edges for value in stage.outputs)))
        early, late = [], []
        for part in parts:
            slots = part.operands[-1][1] if part.body.outputs else None
            is_edge = np.zeros(part.count, bool) if slots is None else np.isin(slots, edges)
            order, count = np.argsort(~is_edge, kind="stable"), CYCLES * math.ceil(is_edge.sum() / CYCLES)
            early += [part.cut(order[:count])] if count else []
            late += [part.cut(order[count:])] if count < part.count else []
        return early, sorted(late, key=lambda part: part.count)


def _everywhere(along: Sequence[np.ndarray]) -> np.ndarray:
    """For each slot, whether something holds of its index along every axis."""
    return np.logical_and.reduce(np.meshgrid(*along, indexing="ij")).ravel()
