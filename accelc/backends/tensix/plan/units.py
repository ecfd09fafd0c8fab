"""Which operations of a sweep the FPU takes, and at what fidelity.

The FPU combines two tiles on their way into DST, in the time that it takes to unpack them. But it keeps only 11 bits of
a sum, reads an infinity as a number, and drops the low parts of a tiny product. So it gets bfloat16 operands whose
declared ranges rule all that out, and only where it is quicker than a fused routine.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelc.backends.interface import Options
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.expression import Node, walk
from accelc.backends.tensix.plan.fetch import Fetch, Level
from accelc.ir.types import FLOAT32, is_bfloat16
from accelc.passes import intervals
from accelc.passes.intervals import Range

LARGEST = 2.0**126
LEAST_PRODUCT = 2.0**-110  # whose last phase is still a normal number


@dataclass(frozen=True)
class Pair:
    """An operation that the FPU does on two loads. Only the second may be broadcast."""

    kind: str
    loads: tuple[Node, Node]
    range: Range
    fidelity: str | None


def choose_pairs(
    results: Sequence[Node], fetches: Mapping[Node, Fetch], ranges: Mapping[Node, Range], options: Options
) -> dict[Node, Pair]:
    """A routine does one more operation for next to nothing. The FPU wins if it leaves the SFPU none to do, or spares
    a broadcast into DST."""
    nodes, pairs = walk(results), {}
    uses = Counter([*results, *(operand for node in nodes for operand in node.operands)])
    for node in (node for node in nodes if node.kind in ("add", "sub", "mul")):
        # Only a product keeps more bits than its operands have.
        widened = node.kind == "mul" and node.dtype == FLOAT32
        loads = [x.operands[0] if widened and x.kind == "cast" and uses[x] == 1 else x for x in node.operands]
        if not all(x in ranges and uses[x] == 1 and is_bfloat16(x.dtype) and _suits(fetches[x]) for x in loads):
            continue
        first, second = loads if node.kind == "sub" else sorted(loads, key=lambda x: bool(fetches[x].spread))
        pays = fetches[second].spread or node in results
        if pays and fetches[first].format == "bfloat16" and fetches[first].level == Level.STEP:
            if pair := _pair(node, first, second, ranges, options):
                pairs[node] = pair
    return pairs


def _suits(fetch: Fetch) -> bool:
    """A bfloat16 array may be held as float32, and then need not have been rounded."""
    is_narrow = all(read.tensor.format == "bfloat16" for read in accesses.reads(fetch.access))
    return is_narrow and not fetch.transposed and fetch.spread != "scalar"


def _pair(node: Node, first: Node, second: Node, ranges: Mapping[Node, Range], options: Options) -> Pair | None:
    spans = ranges[first], ranges[second]
    result = intervals.EXACT[node.kind](*spans)
    if any(span.nan or span.magnitude > LARGEST for span in (*spans, result)):
        return None
    if node.kind != "mul":
        return Pair(node.kind, (first, second), result, None)
    least = [max(span.least_magnitude, span.integral) for span in spans]
    if options.precision != "fast" and least[0] * least[1] < LEAST_PRODUCT:
        return None
    # The fourth phase is at most 2^-11 of a product of two bfloat16 values.
    fidelity = options.schedule.get("fidelity") or ("HiFi3" if is_bfloat16(node.dtype) else "HiFi4")
    return Pair(node.kind, (first, second), result, fidelity)
