"""The nodes of the IR. Nothing changes once built: a pass makes a new function."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from accelc.errors import Location
from accelc.ir.types import Shape, Spec, Type


class Value:
    """An array, made by `op`, or a block's parameter if that is None. Values compare by identity."""

    __slots__ = ("dtype", "op", "shape")

    def __init__(self, shape: Shape, dtype: np.dtype, op: Op | None = None) -> None:
        self.shape, self.dtype, self.op = shape, dtype, op

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> str:
        return self.op.kind if self.op else "parameter"

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.op.operands if self.op else ()

    @property
    def attrs(self) -> dict[str, Any]:
        return self.op.attrs if self.op else {}

    @property
    def splat(self) -> Any:
        """The NumPy scalar that every element is known to equal, or None."""
        source = self.operands[0] if self.kind == "broadcast" else self
        return source.attrs["value"].flat[0] if source.kind == "constant" and source.size == 1 else None

    def __repr__(self) -> str:
        return f"<{self.kind} {self.type}>"


class Op:
    """One operation; `ops` says what each kind means."""

    __slots__ = ("attrs", "kind", "location", "operands", "regions", "results")

    def __init__(
        self,
        kind: str,
        operands: tuple[Value, ...],
        attrs: dict[str, Any],
        types: Iterable[Type],
        regions: tuple[Block, ...] = (),
        location: Location | None = None,
    ) -> None:
        self.kind, self.operands, self.attrs, self.regions, self.location = kind, operands, attrs, regions, location
        self.results = tuple(Value(shape, dtype, self) for shape, dtype in types)

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The operands, and the outer values that the regions read."""
        if not self.regions:
            return self.operands
        return (*self.operands, *(value for region in self.regions for value in region.captures()))

    def __repr__(self) -> str:
        return f"<op {self.kind} {', '.join(str(result.type) for result in self.results)}>"


@dataclass(eq=False)
class Block:
    """Operations in order. They may read any value defined earlier in an enclosing block."""

    parameters: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every op, at any depth; an op comes before those of its regions."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def captures(self) -> list[Value]:
        """The values read here and defined outside."""
        defined = {*self.parameters, *(result for op in self.ops for result in op.results)}
        read = [*(value for op in self.ops for value in op.inputs), *self.results]
        return [value for value in dict.fromkeys(read) if value not in defined]

    def users(self) -> dict[Value, list[Op]]:
        """For each value, the ops of this block that read it, directly or in a region."""
        users: dict[Value, list[Op]] = defaultdict(list)
        for op in self.ops:
            for value in dict.fromkeys(op.inputs):
                users[value].append(op)
        return users


@dataclass(frozen=True)
class Parameter:
    name: str
    spec: Spec
    layout: dict[str, Any] | None = None  # fixed, for an array that is already on the device
    resident: bool = False  # a device array: it keeps whatever layout it gets here, for later kernels too


@dataclass(eq=False)
class Function:
    """A kernel. `parameters` describes `body.parameters`, one for one."""

    name: str
    parameters: list[Parameter]
    body: Block
    result_specs: dict[int, Spec] = field(default_factory=dict)  # by result, where the user gave one
    updates: dict[int, int] = field(default_factory=dict)  # result -> the parameter that it overwrites in place

    def __str__(self) -> str:
        from accelc.ir.printer import to_text

        return to_text(self)
