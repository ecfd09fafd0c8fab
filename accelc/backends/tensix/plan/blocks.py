"""Planning a block of IR, group by group: sweeps, claims, updates in place, and loops that stay rolled."""

from collections.abc import Sequence
from math import inf

from accelc.backends.tensix.movement.picks import pick
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan import sweeping
from accelc.backends.tensix.plan.access import every_position, window_starts
from accelc.backends.tensix.plan.algebra import cheapen
from accelc.backends.tensix.plan.buffering import TooLarge
from accelc.backends.tensix.plan.claims import Claim
from accelc.backends.tensix.plan.compute import ITERATION
from accelc.backends.tensix.plan.expression import Node, Source, walk
from accelc.backends.tensix.plan.graphs import picks_elements
from accelc.backends.tensix.plan.index import variable
from accelc.backends.tensix.plan.launches import does_not_fit
from accelc.backends.tensix.plan.layout import Layout, Tensor
from accelc.backends.tensix.plan.operands import Wish
from accelc.backends.tensix.plan.phase import Loop
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.row_update import update_runs
from accelc.backends.tensix.plan.stacking import plan_stacked
from accelc.backends.tensix.plan.stencils import IN_TILES
from accelc.backends.tensix.plan.sweep import Store, Sweep
from accelc.backends.tensix.plan.tiling import Tiling
from accelc.errors import CompileError
from accelc.ir import Block, Op, Value, ops
from accelc.passes.fuse import Group, fuse

FEW_PASSES = 3  # beyond which a carried array is worth keeping in L1, and copying out at the end
MAX_CARRIED = 6  # by a loop that stays in DST
MAX_GROUP = 96  # ops; about what the compute kernel's code space holds


def tensors_read(node: Node) -> set[Tensor]:
    loads = [inner.detail for inner in walk([node]) if inner.kind == "load"]
    tensors = [read.tensor for access in loads for read in accesses.reads(access)]
    tensors += [lookup.source for access in loads for lookup in accesses.lookups(access)]
    return {real for tensor in tensors for real in tensor.storage}


class BlockPlanner:
    def __init__(self, program: Program, block: Block) -> None:
        self.program, self.block = program, block
        self.groups = fuse(
            block,
            fusible=lambda op: op.kind in ops.ELEMENTWISE or op.kind == "reduce",
            fits=lambda group, op: len(group.ops) < MAX_GROUP,
            repeatable=program.repeatable.__contains__,
        )
        self.own = {*block.parameters, *(result for op in block.ops for result in op.results)}
        self.runs = {op.operands[0] for op in block.ops if op.kind == "slice" and _ends_runs(op)}
        self.now = 0
        self.last_read: dict[Value, float] = {}
        for number, values in [*enumerate(group.inputs for group in self.groups), (inf, block.results)]:
            self.last_read.update(dict.fromkeys(self.behind(values), number))
        for op in filter(picks_elements, block.ops):
            for value in self.behind(op.operands[1:]):
                if value.size == op.result.size:
                    program.wishes.setdefault(value, Wish(Layout.flat(value.shape)))

    def behind(self, values: Sequence[Value]) -> list[Value]:
        """The values, and all that the repeatable ones among them read."""
        found, seen = list(values), set(values)
        for value in found:
            if value.op in self.program.repeatable:
                found += [operand for operand in dict.fromkeys(value.operands) if operand not in seen]
                seen.update(value.operands)
        return found

    def may_overwrite(self, value: Value) -> bool:
        """Whether the current group is the last to read the value's array."""
        tensor = self.program.stored.get(value)
        if tensor is None or tensor.read_only or value not in self.own or value.op in self.program.repeatable:
            return False
        return self.last_read[value] <= self.now

    def plan(self, outermost: bool = False) -> None:
        claiming = [
            n for n, group in enumerate(self.groups) if any(op.kind == "custom" for op in Block(ops=group.ops).walk())
        ]
        for number, group in enumerate(self.groups):
            self.now, op = number, group.ops[0]
            self.program.claims_ended |= outermost and number > max(claiming, default=-1)
            try:
                self.plan_or_simplify(group)
            except TooLarge as problem:
                raise does_not_fit(op.kind, str(problem), op.location) from None

    def plan_or_simplify(self, group: Group) -> None:
        """If reading through the operands' movement takes too much code, they go to memory first."""
        try:
            self.plan_group(group)
        except TooLarge:
            if group.ops[0].kind in ("loop", "custom"):
                raise
            for value in group.inputs:
                if value.kind in ops.MOVEMENT and value.splat is None:
                    self.program.tensor(value)
            self.plan_group(group)

    def plan_group(self, group: Group) -> None:
        op = group.ops[0]
        if group.space is not None:
            self.sweep(group, group.ops, group.outputs)
        elif op.attrs.get("meaning") is IN_TILES:
            self.in_tiles(op)
        elif op.kind == "custom":
            self.claim(op, op.attrs["meaning"])
        elif op.kind == "loop":
            if not self.loop_in_dst(op):
                self.loop(op)
        elif op.kind == "update":
            self.update(op)
        elif op.kind == "cumsum":
            self.scan(op)
        elif picks_elements(op):
            pick(self.program, op)
        elif op.kind in ops.MOVEMENT:
            self.program.tensor(op.result)
        else:
            raise CompileError(f"{op.kind} is not supported on {self.program.chip.name}", op.location)

    def sweep(self, group: Group, members: Sequence[Op], outputs: Sequence[Value]) -> None:
        program, space = self.program, group.space or ()
        graph, reduces = program.graph(space, members), any(op.kind == "reduce" for op in members)
        for op in members:
            graph.of(op.result)  # in order, so that the recursion stays shallow
        reduced = tuple(axis for axis in group.reduced if space[axis] > 1)
        nodes = cheapen([graph.of(value) for value in outputs])
        stores = [program.store(value, node, value.shape != space) for value, node in zip(outputs, nodes, strict=True)]
        if not reduced and members is group.ops:
            for store, value in zip(stores, outputs, strict=True):
                self.write_in_place(store, value, stores)
        try:
            name = "reduce" if reduces else "map"
            sweep = Sweep(name, space, stores, reduced, location=members[0].location)
            if not reduced and plan_stacked(program, self.block, members, outputs, sweep):
                return
            sweeping.plan_sweep(program, sweep)
        except TooLarge:
            if len(members) == 1:
                raise
            first, second = members[: len(members) // 2], members[len(members) // 2 :]
            wanted = {*outputs, *(value for op in second for value in op.operands)}
            for half, results in ((first, wanted), (second, set(outputs))):
                if made := [op.result for op in half if op.result in results]:
                    self.sweep(group, half, made)
            return
        program.stored.update((value, store.tensor) for value, store in zip(outputs, stores, strict=True))

    def write_in_place(self, store: Store, value: Value, stores: Sequence[Store]) -> None:
        """An array's new contents go straight over the old, if each tile is read only by whoever writes it."""
        target = self.program.destined.get(value)
        if target is None or target.role != "inout" or target.alternates or target.shape != value.shape:
            return
        holders = [held for held, tensor in self.program.stored.items() if target in tensor.storage]
        loads = [node.detail for node in walk(other.node for other in stores) if node.kind == "load"]
        elsewhere = [access for access in loads if access != sweeping.whole(target, value.shape)]
        if all(self.last_read.get(held, -1) <= self.now for held in holders) and not any(
            target in tensors_read(Node("load", value.dtype, detail=access)) for access in elsewhere
        ):
            store.tensor = target

    def scan(self, op: Op) -> None:
        program, (operand,), axis = self.program, op.operands, op.attrs["axis"]
        store = program.store(op.result, Node("same", operand.dtype, (program.node(operand),), location=op.location))
        reduced = (axis,) if operand.shape[axis] > 1 else ()
        is_free = all(tensor.chosen is None for tensor in tensors_read(store.node)) and store.wish is None
        tilings = [Tiling.scanning_runs(operand.shape, axis)] if op.result in self.runs and is_free else None
        sweep = Sweep("scan", operand.shape, [store], reduced, bool(reduced), op.location)
        sweeping.plan_sweep(program, sweep, tilings)
        program.stored[op.result] = store.tensor

    def in_tiles(self, op: Op) -> None:
        program, shape = self.program, op.result.shape
        tensor = program.stored[op.result] = program.temporary("blocked", shape, op.result.dtype)
        tensor.chosen = Layout.tiled(shape)
        sweeping.fill(program, program.node(op.operands[0]), tensor, shape, op.location)

    def claim(self, op: Op, claim: Claim) -> None:
        program = self.program
        operands = [program.operand(*pair, op.location) for pair in zip(claim.needs, op.operands, strict=True)]
        program.claimed = dict(zip(claim.outputs, op.results, strict=True))
        claim.build(program, operands)

    def update(self, op: Op) -> None:
        """Rewrites only the tiles that the part touches, in the old array if nothing wants that any more."""
        program, (base, part, *_), shape = self.program, op.operands, op.result.shape
        is_spare = self.may_overwrite(base) and not program.stored[base].block_float
        # In `x[::-1] = x` the part still wants it.
        if is_spare and not (
            part in program.stored and {*program.stored[part].storage} & {*program.stored[base].storage}
        ):
            target = program.stored[base]
        elif 4 * part.size > base.size:
            program.tensor(op.result)
            return
        else:
            store = program.store(op.result, program.node(base))
            target = store.tensor
            target.chosen = store.wish or Layout.plain(shape)
            sweeping.fill(program, store.node, target, shape, op.location)
        target.chosen = target.chosen or Layout.plain(shape)
        position = every_position(part.shape)
        if tensors_read(sweeping.load(program.resolver.access(part, position), part.dtype)) & set(target.storage):
            program.tensor(part)
        if update_runs(program, op, target):
            program.stored[op.result] = target
            return
        access = program.resolver.updated(op, sweeping.whole(target, shape), every_position(shape))
        starts = window_starts(op, part.shape, program.resolver.offset)
        window = Tiling.window(shape, target.layout, tuple(starts), op.attrs["steps"], part.shape)
        store = Store(sweeping.load(access, target.dtype, op.location), target)
        sweeping.plan_sweep(program, Sweep("update", shape, [store], location=op.location), [window])
        program.stored[op.result] = target

    def loop_in_dst(self, op: Op) -> bool:
        """Plans a loop of elementwise ops as one sweep, each tile going through all the passes, if that fits."""
        program, (body,), shapes = self.program, op.regions, {result.shape for result in op.results}
        inner = [member for member in body.ops if member.kind not in ("constant", "iota")]
        broadcasts = all(x.kind in ops.ELEMENTWISE or x.kind == "broadcast" for x in inner)
        if len(shapes) > 1 or not broadcasts or len(inner) > MAX_GROUP or len(op.results) > MAX_CARRIED:
            return False
        (space,), (index, *carried) = shapes, body.parameters
        graph = program.graph(space, inner)
        graph.define(index, Node("tile", index.dtype, detail=Source("", "", "int32", value=ITERATION)))
        for number, (value, initial) in enumerate(zip(carried, op.operands, strict=True)):
            graph.define(value, Node("carried", value.dtype, (graph.of(initial, op),), number))
        nodes = cheapen([graph.of(value) for value in body.results])
        stores = [program.store(result, node) for result, node in zip(op.results, nodes, strict=True)]
        try:
            sweeping.plan_sweep(program, Sweep("loop", space, stores, location=op.location, repeats=op.attrs["count"]))
        except TooLarge:
            return False
        program.stored.update((result, store.tensor) for result, store in zip(op.results, stores, strict=True))
        return True

    def loop(self, op: Op) -> None:
        """Each carried value has one array if the body updates it in place, and otherwise two that take turns."""
        program, (body,), count = self.program, op.regions, op.attrs["count"]
        index = f"pass{len(program.loop_indices)}"
        program.loop_indices[body.parameters[0]] = variable(index, count)
        firsts, currents = [], []
        for number, (initial, carried) in enumerate(zip(op.operands, body.parameters[1:], strict=True)):
            others = self.behind([*op.operands[:number], *op.operands[number + 1 :], *body.captures()])
            if self.may_overwrite(initial) and initial not in others:
                first = program.stored[initial]
            else:
                wish = program.wished(carried)
                first = program.temporary("carried", carried.shape, carried.dtype, wish.format)
                first.chosen, first.zero_padded = wish.layout, wish.zero_padded
            current = program.stored[carried] = _alternating(first, first, index)
            program.destined.setdefault(body.results[number], current)
            firsts.append(first)
            currents.append(current)

        outer, program.steps = program.steps, []
        before = set(program.tensors.values())
        invariant = [x for x in before if not x.settled and x not in firsts]
        for tensor in invariant:
            tensor.settled = True
        BlockPlanner(program, body).plan()
        for tensor in invariant:
            tensor.settled = False
        nexts: list[Tensor] = []
        for value, current in zip(body.results, currents, strict=True):
            nexts.append(self.next_array(value, current, {*before, *currents, *nexts}))
        steps, program.steps = program.steps, outer

        for initial, first, current, following, result in zip(
            op.operands, firsts, currents, nexts, op.results, strict=True
        ):
            first.chosen = current.chosen = current.chosen or Layout.plain(result.shape)
            if program.stored.get(initial) is not first:
                sweeping.fill(program, program.node(initial), first, initial.shape, op.location)
            second = first
            if following is not current:
                second = program.scratch("carried", result.shape, result.dtype, first.layout, first.format)
                second.zero_padded = first.zero_padded
                current.alternates, following.alternates = (first, second, index), (second, first, index)
            program.stored[result] = second if count % 2 else first
            program.stored[result].kept_back = count > FEW_PASSES and first.suits_l1(program.chip)
        if steps:
            program.steps.append(Loop(index, count, steps, op.location))

    def next_array(self, value: Value, current: Tensor, taken: set[Tensor]) -> Tensor:
        """Where the body leaves a carried value: `current` itself, or a new array that lies just like it."""
        program, tensor = self.program, self.program.stored.get(value)
        if tensor is current:
            return current
        if tensor and tensor not in taken and tensor.role == "scratch" and tensor.alternates is None:
            current.chosen = current.chosen or tensor.layout
            if (tensor.layout, tensor.format) == (current.layout, current.format):
                if tensor.zero_padded or not current.zero_padded:
                    return tensor
        node = program.node(value)
        tensor = program.temporary("next", value.shape, value.dtype, current.format)
        tensor.chosen = current.chosen = current.chosen or Layout.plain(value.shape)
        tensor.zero_padded = current.zero_padded
        sweeping.fill(program, node, tensor, value.shape, value.op.location if value.op else None)
        return tensor


def _ends_runs(op: Op) -> bool:
    """Whether the slice takes the totals of the runs into which a long running sum was cut."""
    sums = op.operands[0]
    return sums.kind == "cumsum" and sums.attrs["axis"] > 0 and op.attrs["starts"][sums.attrs["axis"]] > 0


def _alternating(even: Tensor, odd: Tensor, index: str) -> Tensor:
    alternates = (even, odd, index)
    return Tensor(
        even.name, "scratch", even.shape, even.dtype, even.format, even.chosen, even.zero_padded, alternates=alternates
    )
