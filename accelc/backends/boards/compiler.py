"""Compiles a function with collectives as segments and exchanges. docs/program-format.md describes the stages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from accelc.backends.interface import ArrayInfo, Emitted, Options
from accelc.ir import Block, Builder, Function, Op, Parameter, Spec, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.printer import digest
from accelc.ir.types import FLOATS
from accelc.passes.pipeline import run_passes
from accelc.passes.simplify import simplify
from accelc.passes.unroll import unroll

CompileChip = Callable[[Function, Options], Emitted]


def compile(function: Function, options: Options, compile_chip: CompileChip) -> Emitted:
    passes = {
        "unroll": lambda f: unroll(f, lambda loop: any(op.kind in ops.COLLECTIVES for op in loop.regions[0].walk())),
        "sum_on_boards": lambda f: rewrite(f, _sum_on_boards),
        "simplify": simplify,
    }
    return _Linker(run_passes(function, passes, options.observe), replace(options, mesh=None), compile_chip).link()


def _sum_on_boards(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
    if op.kind not in ("all_reduce", "reduce_scatter"):
        return None
    b, (x,), along = rewriter.b, operands, {name: op.attrs[name] for name in ("mesh_axis", "parts")}
    if op.kind == "all_reduce":
        terms = b.op("all_gather", b.reshape(x, (1, *x.shape)), axis=0, **along)
    else:
        axis, size = op.attrs["axis"], op.result.shape[op.attrs["axis"]]
        parts = [
            b.reshape(b.narrow(x, axis, part * size, size), (1, *op.result.shape)) for part in range(along["parts"])
        ]
        terms = b.op("all_to_all", b.concat(parts, 0), **along)
    return b.reshape(b.reduce(op.attrs.get("op", "sum"), terms, [0]), op.result.shape)


def _is_remade(op: Op) -> bool:
    """Views and scalars are made anew in each segment that reads them, so that no copy is stored."""
    return op.kind in ops.VIEWS or op.kind == "iota" or (op.kind == "constant" and op.result.size == 1)


class _Linker:
    def __init__(self, function: Function, options: Options, compile_chip: CompileChip) -> None:
        self.function, self.options, self.compile_chip = function, options, compile_chip
        names = [parameter.name for parameter in function.parameters]
        self.emitted = Emitted(function.name, options.target, {}, {}, names, [], [], rules=options.rules)
        self.parameters = dict(zip(function.body.parameters, function.parameters, strict=True))
        self.names = {value: parameter.name for value, parameter in self.parameters.items()}
        self.compiled: dict[str, tuple[str, Emitted, int]] = {}

    def link(self) -> Emitted:
        body, emitted = self.function.body, self.emitted
        # An op runs in the segment after the last exchange that it waits for, or as late as its readers allow.
        rounds: dict[Op, int] = {}
        for op in body.ops:
            rounds[op] = max((rounds[x.op] + (x.kind in ops.COLLECTIVES) for x in op.inputs if x.op), default=0)
        last = max((rounds[op] + (op.kind in ops.COLLECTIVES) for op in body.ops), default=0)
        users = body.users()
        for op in reversed(body.ops):
            if op.results and op.kind not in ops.COLLECTIVES:
                rounds[op] = min((rounds[user] for result in op.results for user in users[result]), default=last)
        self.last_read: dict[Value, int] = {}
        for op in body.ops:
            for value in self.sources(op.inputs):
                self.last_read[value] = max(self.last_read.get(value, 0), rounds[op])
        self.last_read.update(dict.fromkeys(self.sources(body.results), last))
        by_round: list[list[Op]] = [[] for _ in range(last + 1)]
        for op in body.ops:
            by_round[rounds[op]].append(op)
        for number, round_ops in enumerate(by_round):
            exchanges = [op for op in round_ops if op.kind in ops.COLLECTIVES]
            work = [op for op in round_ops if op.kind not in ops.COLLECTIVES and not _is_remade(op)]
            if number == last:
                emitted.results = self.segment(number, work, body.results, is_last=True)
                break
            kept = [x for op in work for x in op.results if self.last_read.get(x, 0) > number]
            wanted = [x for x in dict.fromkeys([*kept, *(op.operands[0] for op in exchanges)]) if x not in self.names]
            if work or wanted:
                self.names.update(zip(wanted, self.segment(number, work, wanted), strict=True))
            for op in exchanges:
                target = self.names[op.result] = f"{op.kind}.{len(emitted.stages)}"
                attrs = {name: value for name, value in op.attrs.items() if name != "parts"}
                emitted.stages.append({"exchange": op.kind, "from": self.names[op.operands[0]], "to": target, **attrs})
        return emitted

    def sources(self, values: Sequence[Value]) -> list[Value]:
        """The stored values behind these."""
        return [s for x in values for s in (self.sources(x.operands) if x.op and _is_remade(x.op) else [x])]

    def segment(self, number: int, work: list[Op], outputs: Sequence[Value], is_last: bool = False) -> list[str]:
        """Compiles some ops as a stage, and gives the names of the arrays that hold `outputs`."""
        rewriter, inputs = Rewriter(Builder()), {}

        def bring(value: Value) -> Value:
            if value not in rewriter.new:
                if value not in self.names and value.op:
                    rewriter.b.location = value.op.location
                    (rewriter.new[value],) = rewriter.copy(value.op, list(map(bring, value.operands)))
                else:
                    rewriter.new[value] = inputs[value] = Value(*value.type)
            return rewriter.new[value]

        if is_last:
            # Every parameter needs a layout, and each updated one ends in its own array, whatever that holds by now.
            latest = {name: value for value, name in self.names.items()}
            names = self.emitted.parameters
            targets = {result: latest[names[index]] for result, index in self.function.updates.items()}
            needed = [*targets.values(), *(latest[name] for name in names if name not in self.emitted.arrays)]
        else:
            bases = {self.overwritten(value, number): result for result, value in enumerate(outputs)}
            targets, needed = {result: base for base, result in bases.items() if base}, []
        for value in needed:
            bring(value)
        for op in work:
            for value in op.inputs:
                bring(value)
            rewriter.inline(Block(ops=[op]))
        body = rewriter.b.block
        body.results = list(map(bring, outputs))
        body.parameters, order = list(inputs.values()), list(inputs)
        function = Function(
            self.function.name,
            [self.parameter(value, place) for place, value in enumerate(order)],
            body,
            self.function.result_specs if is_last else {},
            {result: order.index(base) for result, base in targets.items()},
        )
        return self.add_stage(simplify(function), [self.names[value] for value in order], is_last)

    def overwritten(self, value: Value, number: int) -> Value | None:
        """The array that a chain of updates can change in place, since nothing later reads its old contents."""
        base = value
        while base.kind == "update" and base not in self.names:
            base = base.operands[0]
        updated = {self.function.parameters[index].name for index in self.function.updates.values()}
        is_free = base is not value and self.names.get(base) in updated and self.last_read[base] <= number
        return base if is_free else None

    def parameter(self, value: Value, place: int) -> Parameter:
        name = self.names[value]
        given = next((parameter for parameter in self.function.parameters if parameter.name == name), None)
        # Nobody looks at an array between segments, so nothing may be assumed of it.
        spec = (
            given.spec if given else Spec(*value.type, range=(-math.inf, math.inf) if value.dtype in FLOATS else None)
        )
        known = self.emitted.arrays.get(name)
        layout = known.layout if known else given.layout if given else None
        return Parameter(f"a{place}", spec, layout, resident=True)

    def add_stage(self, function: Function, inputs: list[str], is_last: bool) -> list[str]:
        emitted, number = self.emitted, len(self.emitted.stages)
        if (key := digest(function)) not in self.compiled:
            part = self.compile_chip(function, self.options)
            self.compiled[key] = f"segment{len(self.compiled)}", part, len(emitted.checks)
            emitted.files |= {f"{self.compiled[key][0]}/{file}": text for file, text in part.files.items()}
            emitted.checks += part.checks
        folder, part, first_check = self.compiled[key]
        names = {own: f"{own}.{folder if info.role == 'constant' else number}" for own, info in part.arrays.items()}
        names |= dict(zip(part.parameters, inputs, strict=True))
        uses: dict[str, Any] = {}
        for own, info in part.arrays.items():
            name = names[own]
            uses[own] = {"array": name, "role": info.role, "place": info.place}
            if name in emitted.parameters:
                _merge(emitted.arrays.setdefault(name, replace(info, place={})), info)
            elif name not in emitted.arrays:
                is_outer = info.role in ("constant", "status") or (is_last and info.role == "output")
                place = {"first_check": first_check} if info.role == "status" else {}
                emitted.arrays[name] = replace(info, role=info.role if is_outer else "scratch", place=place)
            if info.role == "constant":
                emitted.constants[name] = part.constants[own]
        emitted.stages.append({"folder": folder, "arrays": uses, "stages": part.stages})
        return [names[own] for own in part.results]


def _merge(whole: ArrayInfo, part: ArrayInfo) -> None:
    """A parameter must keep the promises of every segment. NaN could reach a later one's arithmetic unseen."""
    whole.role = "inout" if "inout" in (whole.role, part.role) else "input"
    whole.integral |= part.integral
    whole.refuses_nan = whole.dtype in FLOATS
    if part.range:
        low, high = whole.range or part.range
        whole.range = max(low, part.range[0]), min(high, part.range[1])
