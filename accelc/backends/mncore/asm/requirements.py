"""What a shape asks of its numbers, of the other expressions in its step, and of the steps before it."""

from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from accelc.backends.mncore.asm.records import EXCLUSIVE, MAX_NUMBER
from accelc.backends.mncore.asm.syntax import EVERY_CYCLE, READABLE, Expression, Mask, Operand
from accelc.backends.mncore.isa import hazards, moves
from accelc.backends.mncore.isa.chip import BASE_REGISTERS, DAR_ENTRIES, FORWARDS, MAX_STRIDE, MEMORIES, PE_MEMORIES
from accelc.backends.mncore.isa.opcodes import MATRIX_SIZE
from accelc.backends.mncore.isa.transfers import (
    DAR_BUFFER,
    L1_FAMILIES,
    L2_FAMILIES,
    WIDE_OFFSET,
    multicast_senders,
)

_GRFS, _LMS = ("grf0", "grf1"), ("lm0", "lm1")
_EVERY_UNIT = 0xFF
_ANY_EXPRESSION = Expression("", "")  # what an operand in a PE needs does not depend on its expression
_OWN_STEP = "Move one of them to a step of its own."

FIELDS: dict[str, tuple[str, str]] = {
    "line": ("an MV or a mask statement must have a line to itself", "Put it on a line of its own."),
    "idle": ("only `wait` may share a step with `nop`", "Remove the nop."),
    **{slot: (f"both expressions need the {slot} slot", _OWN_STEP) for slot in hazards.SLOTS},
    "lbf": ("both expressions need the path from L1BM to the PEs", _OWN_STEP),
    "precision": ("the MAU has one precision in a step", "Use one letter for both (f and g differ), or two steps."),
    "mau input": ("mwrite shares the MAU's second input", "Give both the same operand, or two steps."),
    **{name: (f"matrix register {name} is named twice", "Use the other register, or two steps.") for name in "xy"},
    **{
        f"write {memory}": (f"{MEMORIES[memory].label} has one write port", "Write another memory, or use two steps.")
        for memory in PE_MEMORIES.values()
    },
    "write omr": ("the mask registers have one write port", _OWN_STEP),
    **{
        memory: (
            f"{MEMORIES[memory].label} is read at two addresses or widths",
            "Keep one operand in another memory, or take it from a forward.",
        )
        for memory in _GRFS
    },
    **{
        memory: (
            f"{MEMORIES[memory].label} has one address in a step, for reading and writing"
            + (", and an immediate takes its place" if memory == "lm0" else ""),
            "Keep one operand in another memory, or use two steps.",
        )
        for memory in _LMS
    },
    "mask": ("a step has one mask entry and one mask width", "Use the same mask throughout, or two steps."),
    "flush": ("a step can zero-flush only one result", _OWN_STEP),
}
"""The fields of the instruction word: what a conflict over each means, and the way out."""

_FIELD_NUMBERS = {name: number for number, name in enumerate(FIELDS)}

CHANNELS = sorted(
    {(hazard.memory, side) for hazard in hazards.HAZARDS for side in (hazard.writer, *hazard.readers)},
)
"""Each way of reaching a memory that some hazard names."""


class Address(NamedTuple):
    number: int = -1
    is_flat: bool = False
    stride_number: int = -1
    scale: int = 1
    stride: int = 0
    offset: int = 0
    wrap: int = -1


class Limit(NamedTuple):
    multiple: int
    below: int
    within_row: int = 63  # the largest remainder by 64


class Claim(NamedTuple):
    field: int
    value: int
    has_address: bool
    address: Address


class Access(NamedTuple):
    channel: int
    writes: bool
    units: int  # a bit for each L1B of an L2B
    length: int
    cycles: int
    mask_entry: int
    address: Address


def advance(expression: Expression, operand: Operand) -> int:
    """How many longs an L1BM or L2BM operand of a transfer moves on in each cycle."""
    if expression.name == "l2bmdars":
        return DAR_BUFFER // 4
    if expression.slot == "l2bm":
        family = L2_FAMILIES[expression.name]
        return family.l2_longs if operand.memory == "l2bm" else family.longs
    return L1_FAMILIES[expression.name].longs * (2 if operand.width == 4 and expression.name != "l1bmp" else 1)


def address_of(expression: Expression, operand: Operand) -> Address:
    """Where an operand in one of `MEMORIES` starts in each cycle, before any term that depends on the PE."""
    wrap = MEMORIES[operand.memory].size - 1
    if operand.memory == "t":
        return Address(stride=4, wrap=wrap)
    if operand.memory not in READABLE:
        return Address(operand.number, stride=0 if expression.move else advance(expression, operand), wrap=wrap)
    stride_number = operand.number + 1 if operand.addressing == "stride" else -1
    stride = operand.width if operand.addressing == "unit" else 0
    return Address(operand.number, operand.addressing == "flat", stride_number, 1, stride, 0, wrap)


def _limits(expression: Expression, operand: Operand, mode: str) -> list[Limit]:
    memory = operand.memory
    if memory in _GRFS + _LMS:
        address = Limit(operand.width, MEMORIES[memory].size)
        stride = Limit(operand.width, MAX_NUMBER if mode == "flat" else MAX_STRIDE[memory] * operand.width + 1)
        return {"stride": [address, stride], "flat": [address] * 4}.get(operand.addressing, [address])
    if memory == "literal":
        return [Limit(1, MAX_NUMBER)]
    if memory in ("x", "y"):
        return [Limit(operand.width // 2, MATRIX_SIZE[expression.opcode.precision])]
    if memory == "dar" or operand.indirect:
        return [Limit(1, DAR_ENTRIES)]
    size = MEMORIES[memory].size
    if expression.move:
        return [Limit(moves.ALIGNMENT[memory], size)]
    if expression.name == "l1bmp" and operand.width == 4:
        return [Limit(1, size, 64 - 2 * WIDE_OFFSET)]
    return [Limit(moves.CHUNK if expression.name == "l2bmdars" else advance(expression, operand), size)]


def _claim(field: str, value: int = EXCLUSIVE, address: Address | None = None) -> Claim:
    return Claim(_FIELD_NUMBERS[field], value, address is not None, address or Address())


def _mask_claim(mask: Mask) -> Claim:
    return _claim("mask", 2 * mask.entry + mask.wide)


def _operand_claims(expression: Expression, operand: Operand, writes: bool) -> Iterator[Claim]:
    memory = operand.memory
    if memory in _LMS or (memory in _GRFS and not writes):
        kind = operand.width << 4 | operand.indirect << 3 | operand.skipping + 1
        yield _claim(memory, kind, address_of(expression, operand))
    if memory in BASE_REGISTERS or memory in ("x", "y", "literal"):
        yield _claim({**BASE_REGISTERS, "literal": "lm0"}.get(memory, memory))
    elif writes and f"write {memory}" in FIELDS:
        yield _claim(f"write {memory}")
    if operand.mask:
        yield _mask_claim(operand.mask)


def _path(expression: Expression) -> str:
    """The name that the table of hazards has for a transfer."""
    if expression.slot == "mv" or expression.name == "l2bmi":
        return "mv" if expression.slot == "mv" else "l2bmi"
    return f"{expression.slot} {'up' if expression.goes_up else 'down'}"


def _accesses(expression: Expression, operand: Operand, writes: bool) -> Iterator[Access]:
    memory = BASE_REGISTERS.get(operand.memory, operand.memory)
    if memory in PE_MEMORIES.values():
        mask = operand.mask or Mask(0)
        length, address = 4 if memory == "t" else operand.width, address_of(expression, operand._replace(memory=memory))
        channel, entry = CHANNELS.index((memory, "pe")), 0 if mask.is_fixed else mask.entry
        yield Access(channel, writes, _EVERY_UNIT, length, mask.cycles, entry, address)
        if operand.indirect:
            yield from _accesses(expression, Operand("t", operand.word), False)
    elif memory in ("l1bm", "l2bm") and not (expression.move and writes):
        channel, address = CHANNELS.index((memory, _path(expression))), address_of(expression, operand)
        l1bs = multicast_senders(expression.l1bs) if expression.name == "l2bmi" and writes else expression.l1bs
        units = sum(1 << l1b for l1b in l1bs) if memory == "l1bm" else _EVERY_UNIT
        length = expression.move.size if expression.move else address.stride
        yield Access(channel, writes, units, length, EVERY_CYCLE, 0, address)
        if expression.name == "l1bmp" and operand.width == 4:
            yield Access(channel, writes, units, length, EVERY_CYCLE, 0, address._replace(offset=WIDE_OFFSET))


def _turnaround_kind(expression: Expression, operand: Operand) -> int:
    shift = expression.parameter if expression.name == "l1bmd" else 0
    return (L1_FAMILIES[expression.name].longs << 4 | shift) << 3 | operand.width


def _needed_forwards(expression: Expression, is_cautious: bool) -> int:
    """The vendor's tools refuse an absent `$lbf` always, `$aluf` and `$mauf` once stored, and `$mreadf` never."""
    checked = FORWARDS if is_cautious else ("lbf", "aluf", "mauf") if expression.stores else ("lbf",)
    return sum({1 << FORWARDS.index(operand.memory) for operand in expression.sources if operand.memory in checked})


def _pack(*records: tuple[Any, ...]) -> bytes:
    """As the native checker reads them: every field is a 64-bit integer, and an address comes last."""
    fields = [each[:-1] + each[-1] if isinstance(each[-1], Address) else each for each in records]
    return array("q", chain.from_iterable(fields)).tobytes()


class Requirements(NamedTuple):
    """Packed records."""

    limits: bytes
    claims: bytes
    accesses: bytes
    effects: tuple[int, ...] = ()  # the fields of a SHAPE record from `steps` on


@lru_cache(maxsize=1 << 14)
def _operand_requirements(expression: Expression, operand: Operand, writes: bool, mode: str) -> Requirements:
    limits = _limits(expression, operand, mode) if operand.number >= 0 else []
    return Requirements(
        _pack(*limits),
        _pack(*_operand_claims(expression, operand, writes)),
        _pack(*_accesses(expression, operand, writes)),
    )


@lru_cache(maxsize=1 << 12)
def _unit_requirements(
    slot: str, forward: str | None, precision: str, shared: Operand | None, flush: Mask | None
) -> Requirements:
    """`shared` is the MAU's second input, which mwrite also uses."""
    claims = [_claim("line")] if slot in ("mv", "mask") else [_claim("line", 0), _claim(slot)]
    if slot in hazards.SLOTS and slot != "wait":
        claims.append(_claim("idle", slot == "nop"))
    if forward == "lbf":
        claims.append(_claim("lbf"))
    if slot in hazards.MAU_SLOTS:
        claims.append(_claim("precision", ord(precision)))
    if shared:
        claims.append(
            _claim(
                "mau input", READABLE.index(shared.memory) << 8 | shared.negated << 7 | ord(shared.conversion or " ")
            )
        )
    if flush and slot != "mask":
        claims += [_claim("flush"), _mask_claim(flush)]
    return Requirements(b"", _pack(*claims), b"")


@lru_cache(maxsize=1 << 14)
def requirements(expression: Expression, mode: str, is_cautious: bool) -> Requirements:
    slot, forward, flags = expression.slot, expression.forward, (0, EVERY_CYCLE, 0)
    shared = expression.sources[slot == "mau"] if expression.name in ("vfma", "vmul", "mwrite") else None
    parts = [_unit_requirements(slot, forward, expression.opcode.precision, shared, expression.mask)]
    for writes, operands in (False, expression.sources), (True, expression.destinations):
        for operand in operands:
            context = _ANY_EXPRESSION if operand.memory in READABLE else expression
            parts.append(_operand_requirements(context, operand, writes, mode))
            if operand.memory == "omr":
                mask = operand.mask or Mask(0)
                flags = (operand.entry, mask.cycles, 0 if mask.is_fixed else mask.entry)
    effects = (
        expression.steps,
        slot == "mv",
        slot == "wait",
        slot in hazards.MAU_SLOTS,
        expression.keeps_forwards,
        1 << FORWARDS.index(forward) if forward else 0,
        _needed_forwards(expression, is_cautious),
        _turnaround_kind(expression, expression.destinations[0]) if slot == "l1bm" and not forward else 0,
        _turnaround_kind(expression, expression.sources[0]) if slot == "turnaround" else 0,
        *flags,
    )
    limits, claims, accesses, _ = zip(*parts, strict=True)
    return Requirements(b"".join(limits), b"".join(claims), b"".join(accesses), effects)
