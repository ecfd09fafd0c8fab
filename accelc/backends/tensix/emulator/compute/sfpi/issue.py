"""What the vendor's compiler makes of a trace: the instructions that it fuses, its copies and stalls, its registers.

That compiler keeps the source's order, and neither shares nor hoists the loads of constants.
"""

from collections.abc import Sequence

from accelc.backends.tensix.emulator.compute.sfpi.instructions import FORMS, MINUS_ONE, ONE, REGISTERS, Unsupported
from accelc.backends.tensix.emulator.compute.sfpi.tracing import Node, Trace

SHORT = 1 << 11  # integers below this fit in an addition
COMMUTING = ("add_integers", "both", "either", "one_of")  # their operands change places only to update a variable


def fuse(trace: Trace) -> None:
    """Rewrites nodes in place. Bit i of an arithmetic node's detail negates its argument i."""
    for node in trace.nodes:
        if node.op == "multiply":
            _fuse_product(node, trace.blackhole)
        elif node.op == "add":
            _fuse_sum(node, trace.blackhole)
        if node.op == "negate":
            _fuse_negation(node, trace.blackhole)


def _become(node: Node, op: str, arguments: Sequence[Node], detail: int = 0) -> None:
    node.op, node.form, node.detail = op, FORMS[op], detail
    node.arguments = node.reads = arguments
    node.cycles = node.form.cycles


def _feeds_only(value: Node, op: str, user: Node) -> bool:
    return value.op == op and value.uses == 1 and value.block == user.block


def _absorb_negations(node: Node, most: int = 2) -> None:
    arguments, signs = list(node.arguments), node.detail
    for index, argument in enumerate(arguments):
        if most and _feeds_only(argument, "negate", node):
            arguments[index], signs, most = argument.arguments[0], signs ^ 1 << index, most - 1
    _become(node, node.op, arguments, signs)


def _fuse_product(node: Node, blackhole: bool) -> None:
    for factor, other in (node.arguments, node.arguments[::-1]):
        if factor.op == "word" and factor.detail in (ONE, MINUS_ONE):
            return _become(node, "copy" if factor.detail == ONE else "negate", (other,))
    if blackhole:
        _absorb_negations(node)


def _fuse_sum(node: Node, blackhole: bool) -> None:
    if blackhole:
        _absorb_negations(node)
    elif node.detail:
        return
    for index, term in enumerate(node.arguments):
        if _feeds_only(term, "multiply", node):
            signs = term.detail ^ (node.detail >> index & 1) | (node.detail >> 1 - index & 1) << 2
            return _become(node, "multiply_add", (*term.arguments, node.arguments[1 - index]), signs)
    if not blackhole:
        _absorb_negations(node, most=1)
        if node.detail == 0b10:  # the negated term is a product with -1, and the product comes first
            _become(node, "add", node.arguments[::-1], 0b01)


def _fuse_negation(node: Node, blackhole: bool) -> None:
    (value,) = node.arguments
    flipped = {"multiply": 0b001, "add": 0b011, "multiply_add": 0b101}.get(value.op)
    if value.op == "negate" and value.block == node.block:
        _become(node, "copy", value.arguments)
    elif blackhole and flipped and _feeds_only(value, value.op, node):
        _become(node, value.op, value.arguments, value.detail ^ flipped)


def _operands(node: Node, blackhole: bool) -> tuple[Sequence[Node], list[Node]]:
    """The vectors that an instruction reads, and those that it overwrites, once a constant has moved into it."""
    reads, op = node.reads, node.op
    if len(reads) == 2 and (reads[0].op == "word" or reads[1].op == "word"):
        for index in (1, 0):
            constant, other = reads[index], reads[1 - index]
            if constant.op != "word" or constant.detail < 0:
                continue
            if op in ("add", "multiply") and constant.cycles and not (constant.detail & 0xFFFF or node.detail):
                return (other,), [other]
            is_short = constant.detail < SHORT or constant.detail > 2**32 - SHORT
            if is_short and (op == "add_integers" or (op == "subtract_integers" and index)):
                return (other,), []
    if blackhole and reads and (op in ("both", "either") or (op.startswith("shift") and reads[-1].op == "field")):
        return reads, []  # these have a third register there
    return reads, [reads[index] for index in node.form.overwrites if reads and reads[index].op != "field"]


def _computes_in_place(select: Node, blackhole: bool) -> bool:
    """Whether the instruction before an assignment under v_if can write straight into the variable."""
    mask, new, old = select.arguments
    if new.uses != 1 or new.mask is not mask or not new.cycles or new.block != select.block or new.op == "select":
        return False
    reads, overwritten = _operands(new, blackhole)
    return not overwritten or old in (reads if new.op in COMMUTING else overwritten)


def cycles(trace: Trace) -> int:
    """Goes backwards, so that it knows which values are still needed."""
    live = {value for register, value in trace.written.items() if register < REGISTERS}
    held = sum(value.has_register for value in live)
    total = trace.scalar_cycles
    next_reads: Sequence[Node] = ()
    targets: dict[Node, Node] = {}  # the variables that results go straight into
    for node in reversed(trace.nodes):
        if node in live:
            live.remove(node)
            held -= node.has_register
        elif not node.form.has_effect:
            continue
        reads, overwritten = _operands(node, trace.blackhole)
        own_cycles = node.cycles
        if node.op == "select" and reads and _computes_in_place(node, trace.blackhole):
            targets[reads[1]], reads[1].has_register, own_cycles = reads[2], False, 0
        elif node.op == "copy" and reads and node.arguments[0] is reads[0]:
            overwritten = list(reads)
        if node in targets:
            overwritten = []
        reused = len({value for value in overwritten if value.has_register and value not in live})
        copies = len(overwritten) - reused
        if node.op == "transpose" and held:
            hint = "The instruction also permutes the other four registers. Keep their values in DST."
            raise Unsupported("has other vectors live across subvec_transp", node.line, hint)
        after = held + node.has_register
        for value in reads:
            if value not in live:
                live.add(value)
                held += value.has_register
        if (needed := max(after, held + copies)) > REGISTERS:
            hint = "The vendor's compiler cannot spill. Keep fewer values and constants live, or store some in DST."
            raise Unsupported(f"needs {needed} vector registers, and the chip has {REGISTERS}", node.line, hint)
        total += own_cycles + copies + (node.form.is_late and node in next_reads)
        if own_cycles:
            next_reads = reads
        elif node in next_reads or node.form.has_effect:
            next_reads = (*next_reads, *reads)
    return total
