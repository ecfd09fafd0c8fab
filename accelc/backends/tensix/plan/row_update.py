"""Small updates of whole runs of memory, such as a KV cache's rows: a few cores move them, and read nothing back."""

from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.access import Read, window_starts
from accelc.backends.tensix.plan.index import Index, Lookup, flatten, unflatten, variable
from accelc.backends.tensix.plan.layout import FACE, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Code, Phase
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.render import render
from accelc.ir import Op

MAX_RUNS = 256  # beyond these, whole tiles are faster
MAX_CORES = 6  # a write holds up its core's later ones while it waits for a busy bank
RUN_BYTES = 4 * FACE  # a row of a face, and the least that DRAM reads on both chips


def update_runs(program: Program, op: Op, target: Tensor) -> bool:
    """Plans the update of `target` in place, if it is of this kind."""
    part = op.operands[1]
    runs, rest = divmod(part.size, FACE)
    if rest or not 0 < runs <= MAX_RUNS or target.element_bytes != 4:
        return False
    position = unflatten(variable("run", runs) * FACE + variable("lane", FACE), part.shape)
    source = program.resolver.access(part, position)
    if not isinstance(source, Read) or source.tensor.chosen is None or source.tensor.format != target.format:
        return False
    starts = window_starts(op, part.shape, program.resolver.offset)
    moved = [start + index * step for start, index, step in zip(starts, position, op.attrs["steps"], strict=True)]
    ends = source, Read(target, flatten(moved, op.result.shape))
    lookups = list(dict.fromkeys(lookup for end in ends for lookup in accesses.lookups(end)))
    places = [_run_at(end, lookups) for end in ends]
    if None in places or any(lookup.position.terms or lookup.source.chosen is None for lookup in lookups):
        return False

    cores = program.pick_cores(min(ceil_div(runs, 2), MAX_CORES), banked=False)
    share = ceil_div(runs, len(cores))
    phase = Phase("update", cores[: ceil_div(runs, share)], [op.location])
    phase.argument("first", {core: number * share for number, core in enumerate(phase.cores)})
    phase.buffer("cb_runs", "float32", len(lookups) + ceil_div(share * RUN_BYTES, 4096), 0, "writer", None)
    phase.reads("source", source.tensor)
    phase.writes("target", target)
    indices = []
    for number, lookup in enumerate(lookups):
        phase.reads(f"indices{number}", lookup.source)
        page, offset = lookup.source.layout.locate(lookup.position)
        indices.append((page, offset.constant // FACE * RUN_BYTES, offset.constant % FACE, lookup.high))
    phase.writer = Code(render("row_update.cpp.j2", runs=runs, share=share, indices=indices, places=places).strip())
    phase.notes["runs"] = runs
    program.add(phase)
    return True


def _run_at(end: Read, lookups: list[Lookup]) -> tuple[Index, Index] | None:
    """The page and byte at which a run starts, if its elements follow one another there."""
    named = {lookup.text: variable(f"index{number}", lookup.high + 1) for number, lookup in enumerate(lookups)}
    page, offset = end.tensor.layout.locate(end.element.substitute(named))
    start = offset - variable("lane", FACE)
    is_run = "lane" not in page.variables | start.variables and start % FACE == Index()
    return (page, start * 4) if is_run else None
