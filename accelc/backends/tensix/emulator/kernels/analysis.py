"""What can be known about a kernel's instructions before they run."""

from itertools import pairwise

from accelc.backends.tensix.emulator.isa import A0, L1_LATENCY, STACK_POINTER, STORE_INTERVAL, Branch, Call, Op

MAX_LOOP = 512  # instructions; longer loops are always interpreted
LOADS_IN_FLIGHT = 4
POLLING_CALLS = (Call.BUFFER_HAS, Call.BUFFER_PROPERTY, Call.ARGUMENT)


def mark_loops(code: list[list[int]]) -> None:
    branches = [index for index, instruction in enumerate(code) if Op.BEQ <= instruction[0] <= Op.BGEU]
    targets = {code[index][4] for index in branches}
    for index in branches:
        head = code[index][4]
        if 0 <= index - head < MAX_LOOP:
            body = code[head : index + 1]
            if targets.isdisjoint(range(head + 1, index + 1)) and _repeats_itself(body):
                code[index][1] = Branch.POLL
            elif all(instruction[0] <= Op.BGEU for instruction in body):
                code[index][1] = Branch.LOOP


def _repeats_itself(body: list[list[int]]) -> bool:
    """Whether a loop changes nothing, and carries no register from one pass to the next."""
    inputs: set[int] = set()
    written: set[int] = set()
    for op, rd, rs1, rs2, immediate in body:
        if op == Op.CALL and immediate in POLLING_CALLS:
            reads, writes = {A0, A0 + 1, A0 + 2}, {A0}
        elif op <= Op.LW:
            reads, writes = {rs1, rs2} if op <= Op.REMU else {rs1}, {rd}
        elif Op.BEQ <= op <= Op.BGEU or op == Op.FENCE:
            reads, writes = {rs1, rs2}, set()
        else:
            return False
        inputs |= reads - written
        written |= writes
    return inputs.isdisjoint(written)


def add_stalls(code: list[list[int]]) -> None:
    """Appends to each instruction the cycles that its block waits for it, if it turns out to access L1.

    Loads and stores run beside the instructions after them, until one needs a result or the next store's turn.
    """
    ends = {index + 1 for index, (op, *_) in enumerate(code) if op >= Op.BEQ and op not in (Op.FENCE, Op.CHECK_STACK)}
    targets = {target for op, *_, target in code if Op.BEQ <= op <= Op.JAL}
    for each in code:
        each.append(0)
    for start, end in pairwise(sorted({0, len(code)} | ends | targets)):
        time = 0
        awaited: list[tuple[int, int, list[int]]] = []  # accesses under way: their ends, registers and instructions
        for instruction in [*code[start:end], None]:
            op, rd, rs1, rs2, *_ = instruction or (Op.EXIT, 0, 0, 0)
            loading, storing = Op.LB <= op <= Op.LW, Op.SB <= op <= Op.SW
            needs = {rs1} if loading else {rs1, rs2, -1 if storing and rs1 != STACK_POINTER else rs1}
            loads = [register for _, register, _ in awaited if register >= 0]
            if loading and len(loads) >= LOADS_IN_FLIGHT:
                needs.add(loads[0])
            for ready, register, cause in awaited:
                if ready > time and (register in needs or not instruction):
                    cause[-1], time = cause[-1] + ready - time, ready
            awaited = [each for each in awaited if each[0] > time]
            if instruction and (loading or storing) and rs1 != STACK_POINTER:
                awaited.append((time + (L1_LATENCY if loading else STORE_INTERVAL), rd if loading else -1, instruction))
            time += 1
