"""Elementwise bodies: each is scheduled once for a few vectors, and stamped over any blocks."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from accelc.backends.mncore import pe
from accelc.backends.mncore.chip.layout import parts_of
from accelc.backends.mncore.chip.memory import Block
from accelc.backends.mncore.chip.operands import CYCLES, spelled
from accelc.backends.mncore.chip.timeline import Timeline
from accelc.errors import Location
from accelc.ir.types import INT32

UNROLLED_NODES = 320  # a template holds several vectors, to fill latencies, up to about this size
MOST_VECTORS = 8


class Node(NamedTuple):
    """A primitive elementwise op on earlier nodes, or one of these, which `detail` completes:

    input       its number
    constant    its bytes
    position    a fixed value such as "$peid", or "lane", which is 1 in the high word
    alu         an ALU opcode that acts on whole longs
    turnaround  an upward L1BM opcode
    swap        the other lane's element
    """

    kind: str
    operands: tuple[int, ...]
    dtype: np.dtype
    detail: Any = None
    location: Location | None = None


@dataclass(frozen=True)
class Body:
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    status: int | None = None  # the node whose greatest value is kept in the status block

    @cached_property
    def _hash(self) -> int:
        return hash((self.nodes, self.outputs, self.status))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def inputs(self) -> list[np.dtype]:
        return [node.dtype for node in self.nodes if node.kind == "input"]

    @cached_property
    def results(self) -> list[np.dtype]:
        return [self.nodes[output].dtype for output in self.outputs]


class BodyBuilder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._inputs = 0
        self.location: Location | None = None

    def add(self, kind: str, *operands: int, dtype: np.dtype | None = None, detail: Any = None) -> int:
        """By default a node has the dtype of its last operand."""
        self.nodes.append(
            Node(kind, operands, self.nodes[operands[-1]].dtype if dtype is None else dtype, detail, self.location)
        )
        return len(self.nodes) - 1

    def input(self, dtype: np.dtype) -> int:
        self._inputs += 1
        return self.add("input", dtype=dtype, detail=self._inputs - 1)

    def constant(self, value: Any, dtype: np.dtype = INT32) -> int:
        return self.add("constant", dtype=dtype, detail=np.asarray(value, dtype).tobytes())

    def worst(self, failures: Sequence[tuple[int, int]]) -> int:
        """The greatest code whose condition holds, or 0."""
        status = self.constant(0)
        for failed, code in sorted(failures, key=lambda failure: failure[1]):
            status = self.add("select", failed, self.constant(code), status)
        return status

    def body(self, *outputs: int, status: int | None = None) -> Body:
        return Body(tuple(self.nodes), outputs, status)


@lru_cache(maxsize=256)
def combining(kind: str, dtype: np.dtype, count: int = 2, result: np.dtype | None = None) -> Body:
    """Folds `count` inputs with one op; of a single input, it is a copy."""
    b = BodyBuilder()
    total = b.input(dtype)
    for _ in range(count - 1):
        total = b.add(kind, total, b.input(dtype), dtype=result)
    return b.body(total)


@lru_cache(maxsize=256)
def folding(body: Body, count: int, kinds: tuple[str, ...]) -> Body:
    """The body on `count` sets of inputs, with each output combined over them, so that products fuse with sums."""
    b = BodyBuilder()
    totals: list[int] = []
    for _ in range(count):
        made: list[int] = []
        for kind, operands, dtype, detail, b.location in body.nodes:
            sources = (made[operand] for operand in operands)
            made.append(b.input(dtype) if kind == "input" else b.add(kind, *sources, dtype=dtype, detail=detail))
        ends = [made[end] for end in (*body.outputs, *(() if body.status is None else (body.status,)))]
        totals = [b.add(*terms) for terms in zip((*kinds, "max"), totals, ends, strict=False)] if totals else ends
    return b.body(*totals[: len(kinds)], status=None if body.status is None else totals[-1])


class _Field(NamedTuple):
    operand: int
    longs: tuple[int, ...]  # for each cycle, counted from the first long that the template takes of the operand
    words: tuple[int, ...]
    width: int


class _Stamp(NamedTuple):
    text: str
    fields: list[_Field]
    reads: dict[str, int]
    writes: dict[str, int]
    comments: list[tuple[int, str]]


class Job(NamedTuple):
    """A body at every local index. `operands` are the inputs and then the outputs, and broadcast together.

    An output may be the same block as an input only if it is the only output.
    """

    body: Body
    operands: Sequence[Block]

    @property
    def key(self) -> Hashable:
        return self.body, *((block.bank, block.shape, block.addresses.tobytes()) for block in self.operands)


class Run(NamedTuple):
    """Lines of PE work."""

    lines: list[str]
    stamp: _Stamp

    def append_to(self, timeline: Timeline) -> None:
        timeline.remark(timeline.append(self.lines, self.stamp.reads, self.stamp.writes), self.stamp.comments)


def stamped(jobs: Sequence[Job], status: Block | None, most_nodes: int | None = None) -> Iterator[Run]:
    """The lines of the first job, with independent others in the slots that it leaves free."""
    addresses, strides, banks, totals = [], [], [], []
    for number, (_, operands) in enumerate(jobs):
        shape = np.broadcast_shapes(*(block.shape for block in operands))
        totals.append(-(-math.prod(shape) // CYCLES))
        for block in operands:
            flat = np.broadcast_to(block.addresses, (*shape, block.parts)).ravel().tolist()
            addresses.append(flat + flat[-block.parts :] * (-(len(flat) // block.parts) % CYCLES))
            strides.append((number, CYCLES * block.parts))
        # A capital marks an operand that is the same for every vector.
        is_long = totals[-1] > 1
        banks.append("".join(b.bank.upper() if is_long and b.addresses.size == b.parts else b.bank for b in operands))
    status_bank = status.bank if status else ""
    if status:
        addresses.append(status.addresses.ravel().tolist())
        strides.append((0, 0))
    sizes = [len(job.body.nodes) for job in jobs]
    most = [max(1, most_nodes // size if most_nodes else min(MOST_VECTORS, UNROLLED_NODES // size)) for size in sizes]
    pieces = max(-(-total // limit) for total, limit in zip(totals, most, strict=True))
    shares = [-(-total // pieces) for total in totals]
    for piece in range(pieces):
        counts = (max(0, min(share, total - piece * share)) for share, total in zip(shares, totals, strict=True))
        stamp = _scheduled(tuple(zip((job.body for job in jobs), banks, counts, strict=True)), status_bank)
        starts = [piece * shares[number] * stride for number, stride in strides]
        filled = []
        for operand, (a, b, c, d), (i, j, k, m), width in stamp.fields:
            longs, at = addresses[operand], starts[operand]
            filled.append(spelled(longs[at + a] + i, longs[at + b] + j, longs[at + c] + k, longs[at + d] + m, width))
        if stamp.text:
            yield Run(stamp.text.format(*filled).split("\n"), stamp)


@lru_cache(maxsize=4096)
def _scheduled(jobs: tuple[tuple[Body, str, int], ...], status_bank: str) -> _Stamp:
    """Each job is a body, the banks of its operands, and a number of vectors."""
    block = pe.Block(flat=True)
    selector = pe.Selector(block)
    dtypes = [*(dtype for body, _, _ in jobs for dtype in (*body.inputs, *body.results)), INT32]
    banks = "".join(own for _, own, _ in jobs) + status_bank
    regions: dict[pe.Region, tuple[int, int]] = {}

    def region(operand: int, vector: int) -> pe.Region:
        longs = CYCLES * parts_of(dtypes[operand])
        made = pe.Region(banks[operand].lower(), 0, 2 * longs)
        regions[made] = (operand, vector * longs)
        return made

    def value_of(node: Node, values: Mapping[int, pe.Vector], first: int, vector: int) -> pe.Vector:
        block.location = node.location
        if node.kind == "input":
            return selector.load(node.dtype, region(first + node.detail, vector))
        return _select(selector, node, [values[operand] for operand in node.operands])

    # What is the same for every vector goes in registers, which leaves the memories' ports free.
    firsts = list(accumulate((len(own) for _, own, _ in jobs), initial=0))
    shared: list[dict[int, pe.Vector]] = [{} for _ in jobs]
    for (body, own, count), first, values in zip(jobs, firsts, shared, strict=False):
        for index, node in enumerate(body.nodes if count > 2 else ()):
            if node.kind == "input" and own[node.detail].isupper():
                refs = value_of(node, values, first, 0).parts
                values[index] = selector.wrap(node.dtype, *(block.copy(ref, fold=False) for ref in refs))
            elif node.kind != "input" and all(operand in values for operand in node.operands):
                values[index] = value_of(node, values, first, 0)
        if len(jobs) > 1:  # later there may be no step in which an immediate can have LM0's field
            for value in values.values():
                selector.refs(value)
    statuses = []
    turns = sorted((vector / job[2], number, vector) for number, job in enumerate(jobs) for vector in range(job[2]))
    for _, number, vector in turns:
        body, first, values = jobs[number][0], firsts[number], dict(shared[number])
        for index, node in enumerate(body.nodes):
            if index not in values:
                values[index] = value_of(node, values, first, vector)
        for operand, output in enumerate(body.outputs, first + len(body.inputs)):
            selector.store(values[output], region(operand, vector))
        if body.status is not None:
            statuses.append(values[body.status])
    if statuses:
        status = region(firsts[-1], 0)
        worst = selector.load(INT32, status)
        for codes in statuses:
            worst = selector.apply("max", [worst, codes], INT32)
        selector.store(worst, status)
    nodes = [node for body, _, count in jobs if count for node in body.nodes]
    template = pe.schedule(block)
    fields = []
    for made, width, offsets in template.fields:
        operand, first = regions[made]
        longs, words = zip(*((first + offset // 2, offset % 2) for offset in offsets), strict=True)
        fields.append(_Field(operand, longs, words, width))
    reads, writes = (
        {port: step for port, step in steps.items() if port in "mn"}
        for steps in (template.first_reads, template.last_writes)
    )
    if any(node.kind == "turnaround" for node in nodes):
        reads["down"], writes["up"] = 0, template.steps - 2
    has_many_lines = len({node.location[:2] for node in nodes if node.location}) > 1
    comments = [(step, comment) for step, comment in enumerate(template.comments) if comment and has_many_lines]
    return _Stamp("\n".join(template.pattern), fields, reads, writes, comments)


def _select(selector: pe.Selector, node: Node, operands: list[pe.Vector]) -> pe.Vector:
    block = selector.block
    match node.kind:
        case "constant":
            return selector.constant(np.frombuffer(node.detail, node.dtype)[0], node.dtype)
        case "position" if node.detail == "lane":
            return selector.wrap(node.dtype, block.constant(1 << 32, 64))
        case "position":
            return selector.wrap(node.dtype, block.alu("ipassa", node.detail))
        case "swap" if parts_of(node.dtype) == 2:  # the lanes are neighbouring cycles
            refs = selector.refs(operands[0])
            swapped = (ref.buffer.gather(ref.offsets[cycle ^ 1] for cycle in range(CYCLES)) for ref in refs)
            return selector.wrap(node.dtype, *swapped)
        case "swap":
            return selector.wrap(node.dtype, block.alu("lbsl", *selector.refs(operands[0]), block.constant(32)))
        case "alu":
            return selector.wrap(node.dtype, *(block.alu(node.detail, ref) for ref in selector.refs(operands[0])))
        case "turnaround":
            refs = selector.refs(operands[0])
            return selector.wrap(node.dtype, *(block.turnaround(node.detail, ref) for ref in refs))
    return selector.apply(node.kind, operands, node.dtype)
