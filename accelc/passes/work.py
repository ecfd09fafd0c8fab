"""Counts the arithmetic that a function asks for, whatever a chip needs to carry it out."""

from collections import Counter

from accelc.ir import Block, Op, ops

_UNCOUNTED = frozenset({"select", "cast", "bitcast"})


def count_work(block: Block, fast: bool = False) -> dict[str, int]:
    """Flops by kind: "matmul float32", "vector int32" and so on; with `fast`, products are "matmul fast".

    An arithmetic op counts one an element, a reduction one a term, and a matrix product two a term.
    """
    work: Counter[str] = Counter()
    for op in block.ops:
        if flops := _flops(op):
            dtype = op.operands[0].dtype
            work[f"matmul {'fast' if fast else dtype}" if op.kind == "matmul" else f"vector {dtype}"] += flops
        for region in op.regions:
            work.update({kind: flops * op.attrs.get("count", 1) for kind, flops in count_work(region, fast).items()})
    return dict(sorted(work.items()))


def _flops(op: Op) -> int:
    if op.kind == "matmul":
        return 2 * op.result.size * op.operands[0].shape[-1]
    if op.kind in ("reduce", "cumsum"):
        return op.operands[0].size
    return op.result.size if op.kind in ops.ELEMENTWISE and op.kind not in _UNCOUNTED else 0
