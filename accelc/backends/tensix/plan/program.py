"""A program while it is being planned: its arrays, where each value is, and the phases so far."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from accelc.backends.interface import Options, Role
from accelc.backends.tensix.chips import Chip, Core
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan import sweeping
from accelc.backends.tensix.plan.access import Read, Resolver
from accelc.backends.tensix.plan.claims import Need, Operand
from accelc.backends.tensix.plan.expression import Node
from accelc.backends.tensix.plan.graphs import Graph
from accelc.backends.tensix.plan.index import Index, flatten
from accelc.backends.tensix.plan.layout import Layout, Shape, Tensor, default_format
from accelc.backends.tensix.plan.operands import Wish, as_operand, position_in, tiling_of, wish_for, without_padding
from accelc.backends.tensix.plan.phase import Loop, Phase
from accelc.backends.tensix.plan.placement import cores_by_bank
from accelc.backends.tensix.plan.settings import Settings
from accelc.backends.tensix.plan.sweep import Store, Sweep
from accelc.errors import Location
from accelc.ir import Op, Value, ops
from accelc.ir.types import FLOATS
from accelc.passes.intervals import Range

SMALL_PHASE = 4  # jobs for each unreserved core, up to which a phase leaves the reserved ones alone


class Program:
    """It is the `Context` of claims, the `Memory` of accesses and the `Program` of sweeps."""

    def __init__(self, chip: Chip, options: Options, settings: Settings) -> None:
        self.chip, self.options, self.settings = chip, options, settings
        self.cores: Sequence[Core] = chip.cores[: settings.cores]
        self.l1_bytes = chip.l1_free_bytes
        self.steps: list[Phase | Loop] = []  # of the block that is being planned
        self.tensors: dict[str, Tensor] = {}
        self.constants: dict[Tensor, np.ndarray] = {}
        self.ranges: dict[Tensor, Range] = {}  # of the inputs, as declared
        self.stored: dict[Value, Tensor] = {}
        self.loop_indices: dict[Value, Index] = {}
        self.wishes: dict[Value, Wish] = {}
        self.destined: dict[Value, Tensor] = {}  # values that must end up in these arrays, or in their likeness
        self.results: set[Value] = set()
        self.final: set[Value] = set()  # results that only the host reads
        self.repeatable: set[Op] = set()
        self.may_be_nan: set[Value] = set()
        self.readers: dict[Value, list[Op | None]] = {}
        self.claimed: dict[Value, Value] = {}  # the outputs of the claim being built, as it knows them and as we do
        self.resolver = Resolver(self)
        self._reserved: set[Core] = set()
        self.claims_ended = False  # the reserved cores then take the larger phases
        self._next_core = 0

    # Arrays

    def unique(self, name: str) -> str:
        numbered = (f"{name}_{count}" for count in range(len(self.tensors), 2 * len(self.tensors) + 1))
        return name if name not in self.tensors else next(other for other in numbered if other not in self.tensors)

    def declare(self, name: str, role: Role, shape: Shape, dtype: np.dtype, format: str) -> Tensor:
        tensor = Tensor(self.unique(name), role, shape, dtype, format)
        self.tensors[tensor.name] = tensor
        return tensor

    def temporary(self, name: str, shape: Shape, dtype: np.dtype, format: str | None = None) -> Tensor:
        """Floats stay float32 between phases unless asked otherwise: packing to bfloat16 would lose NaN."""
        return self.declare(
            name, "scratch", shape, dtype, format or ("float32" if dtype in FLOATS else default_format(dtype))
        )

    def scratch(self, name: str, shape: Shape, dtype: np.dtype, layout: Layout, format: str | None = None) -> Tensor:
        tensor = self.temporary(name, shape, dtype, format or default_format(dtype))
        tensor.chosen = layout.over(shape)
        return tensor

    def suit(self, tensor: Tensor, value: Value) -> None:
        """Lays out one of the host's arrays as a claim wishes. The host may widen it, and never narrows it."""
        wish = self.wishes.get(value)
        if wish and tensor.chosen is None:
            if not (tensor.block_float and wish.layout and wish.layout.linear):
                tensor.chosen = wish.layout
            tensor.zero_padded |= wish.zero_padded
            if wish.format == "float32" and tensor.format == "bfloat16":
                tensor.format = "float32"
        if tensor.block_float and tensor.chosen is None:
            tensor.chosen = Layout.tiled(tensor.shape)

    def wished(self, value: Value) -> Wish:
        if target := self.destined.get(value):
            return Wish(target.chosen, target.format, target.zero_padded)
        wish = self.wishes.get(value, Wish())
        return wish if wish.format in ("float32", default_format(value.dtype)) else replace(wish, format=None)

    def store(self, value: Value, node: Node, per_item: bool = False) -> Store:
        """A new array for a value. What is only moved keeps its format."""
        wish = self.wished(value)
        formats = {read.tensor.format for read in accesses.reads(node.detail)} if node.kind == "load" else set()
        format = wish.format or ("bfloat16" if formats == {"bfloat16"} else None)
        tensor = self.temporary(value.kind, value.shape, value.dtype, format)
        tensor.zero_padded, tensor.is_result = wish.zero_padded, value in self.results
        if tensor.block_float:
            tensor.chosen = wish.layout
        return Store(node, tensor, per_item, wish.layout, value in self.final)

    def graph(self, shape: Shape, group: Iterable[Op] = ()) -> Graph:
        members = set(group)

        def inlined(op: Op) -> bool:
            return op in members or (op in self.repeatable and op.result not in self.stored)

        return Graph(self.resolver, inlined, shape, self.may_be_nan)

    def node(self, value: Value) -> Node:
        """The graph that reads a value, from memory or through the ops that are repeated."""
        return self.graph(value.shape).of(value)

    def tensor(self, value: Value) -> Tensor:
        if value not in self.stored:
            if value.kind == "constant":
                tensor = self.declare("constant", "constant", value.shape, value.dtype, default_format(value.dtype))
                tensor.zero_padded, self.constants[tensor] = True, value.attrs["value"]
                self.suit(tensor, value)
            else:
                assert value.op and value.kind in ops.MOVEMENT | ops.ELEMENTWISE | {"iota"}, f"{value} is not planned"
                store = self.store(value, self.node(value))
                name, tensor = "copy" if store.node.kind == "load" else "map", store.tensor
                sweeping.plan_sweep(self, Sweep(name, value.shape, [store], location=value.op.location))
            self.stored[value] = tensor
        return self.stored[value]

    # Cores and phases

    def reserve(self, cores: Iterable[Core]) -> None:
        self._reserved.update(cores)

    def pick_cores(self, jobs: int, banked: bool = False, writes: bool = False, local: bool = False) -> list[Core]:
        """Job j goes to the j-th, modulo their number. Small phases take turns, so that they can run side by side."""
        spare = [core for core in self.cores if core not in self._reserved]
        if self.claims_ended and jobs > len(spare):
            spare = [core for core in self.cores if core in self._reserved]
        if not spare or jobs > SMALL_PHASE * len(spare):
            spare = list(self.cores)
        if jobs < len(spare) // 2:
            first = self._next_core if self._next_core + jobs <= len(spare) else 0
            self._next_core = first + jobs
            return spare[first : first + jobs]
        if local:  # in the order in which an array in L1 is dealt out
            return spare[:jobs]
        count = len(spare) - len(spare) % self.chip.dram_banks * banked or len(spare)
        return list(cores_by_bank(self.chip, tuple(spare), writes)[: min(jobs, count)])

    def add(self, phase: Phase) -> None:
        self.steps.append(phase)

    # Claims

    def users(self, value: Value) -> Sequence[Op | None]:
        return self.readers.get(value, [])

    def peek(self, value: Value) -> tuple[Layout | None, str]:
        while value.kind in ops.VIEWS:
            value = value.operands[0]
        tensor = self.stored.get(value)
        return (tensor.chosen, tensor.format) if tensor else (None, default_format(value.dtype))

    def wish(self, value: Value) -> Layout | None:
        return self.wished(self.claimed.get(value, value)).layout

    def output(self, value: Value, layout: Layout, format: str | None = None, zero_padded: bool = False) -> Tensor:
        tensor = self.stored[self.claimed[value]] = self.scratch("product", value.shape, value.dtype, layout, format)
        tensor.zero_padded = zero_padded
        return tensor

    def operand(self, need: Need, value: Value, location: Location | None) -> Operand:
        """Reads `value` where it lies if that meets the need, and otherwise from a copy that does."""
        space = value.shape if need.shape is None else need.shape
        layout = need.layout or self.peek(value)[0] or Layout.tiled(space)
        tiling = tiling_of(need, layout)
        if value.splat is None and _is_plain_view(value, self.stored):
            for choice in dict.fromkeys([layout, without_padding(layout)]):
                plain = tiling_of(need, choice)
                if found := as_operand(need, self.resolver.access(value, position_in(plain, value)), plain):
                    return found
        _, wish = wish_for(need, value, through_views=False)
        for shape, chosen in ((value.shape, wish.layout), (space, tiling.layout)):
            format = self.peek(value)[1] if need.format is None and wish.format != "float32" else wish.format
            tensor = self.temporary(
                "operand",
                shape,
                value.dtype,
                "bfloat16" if format in ("bfp8_b", "bfp4_b") and not need.format else format,
            )
            tensor.chosen, tensor.zero_padded = chosen, need.zero_padding
            position = accesses.broadcast_position(position_in(tiling, Value(space, value.dtype)), shape)
            if found := as_operand(need, Read(tensor, flatten(position, shape)), tiling):
                sweeping.fill(self, self.graph(shape).of(value), tensor, shape, location)
                return found
        if layout != without_padding(layout):  # whole tiles of padding only serve to place pages in banks
            return self.operand(replace(need, layout=without_padding(layout)), value, location)
        raise AssertionError("an array in the needed layout does not meet the need")


def _is_plain_view(value: Value, stored: dict[Value, Tensor]) -> bool:
    while value not in stored and value.kind in ops.VIEWS:
        value = value.operands[0]
    return value in stored or value.kind == "constant"
