"""Parsing the shape of one expression or statement."""

import difflib
import re
from functools import lru_cache

from accelc.backends.mncore.asm.operands import NATURAL, natural, parse_mask, parse_operand
from accelc.backends.mncore.asm.syntax import READABLE, WRITABLE, Expression, Malformed, Mask, Move, Operand
from accelc.backends.mncore.isa import moves
from accelc.backends.mncore.isa.chip import BASE_REGISTERS, FIXED_VALUES, GROUPS, PE_MEMORIES, TAGS
from accelc.backends.mncore.isa.opcodes import ALU_OPERATIONS, KEPT_HALF_BITS, MAU_INPUTS, OPCODES, Opcode
from accelc.backends.mncore.isa.transfers import ALL_L1BS, L1_FAMILIES, L2_DOWN, REDUCTIONS, l1b_set

MAX_NOP_STEPS = 1 << 30

Operands = tuple[Operand, ...]

_REDUCTION = f"({'|'.join(REDUCTIONS)})"
_L1_TRANSFER = re.compile(
    rf"(l1bmp)|(l1bmm4?)(?:@({NATURAL}))?|(l1bmd)(?:([+-])({NATURAL}))?|(l1bmr4?){_REDUCTION}(r?)"
)
_L2_TRANSFER = re.compile(rf"(l2bm(?:b2?|d|i)?|l2bmr2?(?=[a-z])){_REDUCTION}?(?:@(.+))?")
_L1B_SET = re.compile(r"([0-7])(?:/([0-7]))?|\[([0-7](?:,[0-7])*)\]")
_MOVE = re.compile(rf"(mvp|mvb[24]?|mvd)|(mvr[24]?){_REDUCTION}")
_MOVE_PARAMETER = re.compile(rf"(nd|n|p)({NATURAL})|(i)([0-9a-fA-F]{{2}})")
_MASK_STATEMENT = re.compile(r"mask(l{0,2})([rstmnk]*)")
_MOVE_FORMS = {(form.mode, form.source, form.destination): form for form in moves.MOVE_FORMS}
_DATA_SOURCES = tuple(memory for memory in READABLE if memory != "mreadf")
_REDUCED_FAMILIES = {family.reducer: name for name, family in L1_FAMILIES.items()}


def _require(condition: object, message: str, word: int = 0, hint: str = "") -> None:
    if not condition:
        raise Malformed(message, word, hint)


def _count(operands: Operands, wanted: int) -> None:
    _require(
        len(operands) == wanted, f"expected {wanted} operands, found {len(operands)}", min(len(operands), wanted + 1)
    )


def _check(operand: Operand, role: str, memories: tuple[str, ...], modifiers: str = "") -> Operand:
    """`modifiers` lists those allowed: "-", "e", "r", and "/" for a mask."""
    if operand.memory not in memories:
        raise Malformed(f"this cannot be {role}", operand.word)
    for modifier in ("-" * operand.negated) + operand.conversion + ("/" if operand.mask else ""):
        if modifier not in modifiers:
            raise Malformed(f"{role} cannot take {'a mask' if modifier == '/' else f'`{modifier}` here'}", operand.word)
    return operand


def _outputs(operands: Operands, inputs: int, has_flags: bool) -> Operands:
    """The PE destinations that follow the inputs. `$nowrite` gives none."""
    outputs = operands[inputs:]
    if not outputs:
        hint = "Name a destination, or $nowrite to feed only the forward."
        raise Malformed(
            f"expected {inputs} inputs and a destination, found {len(operands)} operands", len(operands), hint
        )
    for operand in outputs:
        if operand.memory == "nowrite":
            _require(len(outputs) == 1, "$nowrite must be the only destination", operand.word)
            _check(operand, "$nowrite", ("nowrite",))
            return ()
        _check(operand, "a destination of this opcode", (*WRITABLE, "omr") if has_flags else WRITABLE, "/")
    return outputs


def _flush(suffix: str | None) -> Mask | None:
    return None if suffix is None else parse_mask(suffix, 0)


def _alu(opcode: Opcode, suffix: str | None, operands: Operands) -> Expression:
    inputs, kept = ALU_OPERATIONS[opcode.name].inputs, 0
    destinations = _outputs(operands, inputs, has_flags=True)
    if opcode.precision == "h" and opcode.name in ("bfn", "bfe"):
        digit, slash, rest = (suffix or "").partition("/")
        _require(digit in map(str, KEPT_HALF_BITS), "expected the bits to keep, /6 to /9, after the opcode")
        kept, suffix = int(digit), rest if slash else None
    for position, operand in enumerate(operands[:inputs]):
        if opcode.name in ("imm", "immu"):
            _check(operand, "the input of imm", ("literal",))
        else:
            memories = _DATA_SOURCES if position else READABLE + FIXED_VALUES
            role = f"the ALU's {'second' if position else 'first'} input"
            _check(operand, role, memories, "r" if opcode.precision in ("h", "s") else "")
    return Expression("alu", opcode.name, operands[:inputs], destinations, opcode, _flush(suffix), kept)


def _mau(opcode: Opcode, suffix: str | None, operands: Operands) -> Expression:
    roles = MAU_INPUTS[opcode.name]
    destinations = _outputs(operands, len(roles), has_flags=True)
    for role, operand in zip(roles, operands, strict=False):
        if role == "M":
            _check(operand, "the matrix", ("x", "y"))
            _require(operand.width == 2 and operand.number < 0, "expected $lx or $ly", operand.word)
        else:
            conversion = "" if role == "v" else "r" if opcode.precision == "h" and role != "c" else "e"
            _check(operand, "an input of the MAU", _DATA_SOURCES, "-" + conversion)
    return Expression("mau", opcode.name, operands[: len(roles)], destinations, opcode, _flush(suffix))


def _matrix_operand(operand: Operand, opcode: Opcode) -> None:
    _check(operand, "the matrix", ("x", "y"))
    _require(operand.number >= 0, "the row or column is missing", operand.word)
    _require(operand.width == 2 or opcode.precision == "h", "only halves move two rows at once", operand.word)


def _mwrite(opcode: Opcode, suffix: str | None, operands: Operands) -> Expression:
    _require(suffix is None, "mwrite takes no zero-flush")
    _count(operands, 2)
    _check(operands[0], "the input of mwrite", _DATA_SOURCES, "-r" if opcode.precision == "h" else "-e")
    _matrix_operand(operands[1], opcode)
    return Expression("mwrite", "mwrite", operands[:1], operands[1:], opcode)


def _mread(opcode: Opcode, suffix: str | None, operands: Operands) -> Expression:
    destinations = _outputs(operands, 1, has_flags=False)
    _matrix_operand(operands[0], opcode)
    _require(operands[0].width == 4 or opcode.precision != "h", "hmread reads two columns: write $llx or $lly", 1)
    return Expression("mread", "mread", operands[:1], destinations, opcode, _flush(suffix))


def _l1_down(name: str, shift: int, suffix: str | None, operands: Operands) -> Expression:
    source, destinations = operands[0], _outputs(operands, 1, has_flags=False)
    _check(source, f"the source of {name}", ("l1bm",) if name == "l1bmp" else ("l1bm", "lbi"))
    for operand in destinations:
        fits = source.width == 2 or operand.width == 4 or operand.memory == "t"
        _require(fits, "a transfer from $llb needs an `ll` destination", operand.word)
    slot = "turnaround" if source.memory == "lbi" else "l1bm"
    return Expression(slot, name, (source,), destinations, mask=_flush(suffix), parameter=shift)


def _l1_reduction(match: re.Match[str], source: Operand, target: Operand) -> Expression:
    reduction, narrows = REDUCTIONS[match[8]], bool(match[9])
    _check(source, "the input of a reduction", _DATA_SOURCES, "e" if reduction.precision == "f" else "")
    _require(not narrows or reduction.precision == "f", "only reductions of singles can take `r`")
    if reduction.precision == "h":  # it runs in single precision
        reduction, narrows, source = reduction._replace(precision="f"), True, source._replace(conversion="e")
    if narrows:
        _require(target.width == 2, "a reduction to halves writes $lb, not $llb", target.word)
    elif source.conversion:
        _require(target.width == 4, "a reduction of widened halves writes $llb", target.word)
    elif target.width == 4:
        _require(
            reduction.precision == "f" or reduction.name == "bor", "only singles and `bor` reduce to $llb", target.word
        )
    return Expression("l1bm", _REDUCED_FAMILIES[match[7]], (source,), (target,), reduction=reduction, narrows=narrows)


def _l1_transfer(match: re.Match[str], suffix: str | None, operands: Operands) -> Expression:
    name, pick = match[1] or match[2] or match[4] or match[7], match[3]
    shift = natural(match[6] or "0")
    _require(shift < 16, "the shift must be between -15 and +15")
    shift = -shift % 16 if match[5] == "-" else shift
    _require(operands, "the operands are missing")
    for operand in operands:
        _require(
            name != "l1bmd" or operand.memory not in ("l1bm", "lbi") or operand.width == 2,
            "l1bmd has no $llb form",
            operand.word,
        )
    if not (pick or match[7] or (name == "l1bmd" and operands[0].memory not in ("l1bm", "lbi"))):
        return _l1_down(name, shift, suffix, operands)
    _require(suffix is None, "a transfer to L1BM takes no zero-flush")
    _count(operands, 2)
    source, target = operands[0], _check(operands[1], "the destination of a transfer to L1BM", ("l1bm", "lbi"))
    if match[7]:
        return _l1_reduction(match, source, target)
    _check(source, "the source of a transfer to L1BM", _DATA_SOURCES)
    mabs = L1_FAMILIES[name].mabs
    _require(not pick or natural(pick) < mabs, f"{name} picks one of MABs 0 to {mabs - 1}")
    return Expression("l1bm", name, (source,), (target,), parameter=natural(pick) if pick else shift)


def _l1bs(text: str) -> tuple[int, ...]:
    hint = "Write @n, @n/i (the bits of i do not matter) or a list that equals such a set."
    if not (match := _L1B_SET.fullmatch(text)):
        raise Malformed("this is not a set of L1Bs", 0, hint)
    if match[1]:
        return l1b_set(int(match[1]), int(match[2] or 0))
    members = tuple(sorted(map(int, match[3].split(","))))
    _require(members == l1b_set(members[0], members[0] ^ members[-1]), "the chip cannot select these L1Bs", 0, hint)
    return members


def _l2_transfer(match: re.Match[str], operands: Operands) -> Expression:
    name, reduction, selection = match.groups()
    _require(bool(reduction) == name.startswith("l2bmr"), "only l2bmr and l2bmr2 take a reduction, and they need one")
    _count(operands, 2)
    goes_down = name in L2_DOWN and (name != "l2bmd" or operands[0].memory == "l2bm")
    memories = ("l1bm", "l1bm") if name == "l2bmi" else ("l2bm", "l1bm") if goes_down else ("l1bm", "l2bm")
    for operand, memory, role in zip(operands, memories, ("source", "destination"), strict=True):
        _check(operand, f"the {role} of {name}", (memory,))
        is_plain = operand.width == 2 and operand.group is None and operand.l2b is None
        _require(is_plain, "expected a plain $lb or $lc address", operand.word)
    l1bs = _l1bs(selection) if selection else ALL_L1BS
    _require(name != "l2bm" or len(l1bs) == 1, "l2bm copies from one L1B: write l2bm@0 to l2bm@7")
    _require(name != "l2bmi" or l1bs != ALL_L1BS, "l2bmi needs a set of senders that leaves some L1B to receive")
    _require(not selection or goes_down or name not in ("l2bmd", "l2bmr2"), f"{name} to L2BM takes no set of L1Bs")
    return Expression("l2bm", name, operands[:1], operands[1:], reduction=REDUCTIONS.get(reduction), l1bs=l1bs)


def _stage_addresses(operands: Operands) -> Expression:
    _count(operands, 2)
    source, target = _check(operands[0], "the source of l2bmdars", ("l2bm",)), operands[1]
    _require(source.group is None and source.l2b is not None, "expected @.0 or @.1 after the address", 1)
    _check(target, "the destination of l2bmdars", ("dar",))
    _require(target.group is None and target.l2b is None, "$dar takes no @", 2)
    return Expression("l2bm", "l2bmdars", (source,), (target,))


def _tag(digits: str, word: int) -> int:
    _require(int(digits, 16) < TAGS, f"there is no tag i{digits}", word, "Tags are i01 to i3f.")
    return int(digits, 16)


def _move_parameters(text: str) -> dict[str, int]:
    hint = "Parameters look like /n64, /n64i01 or /n64i01nd4p1."
    parameters: dict[str, int] = {}
    while text:
        match = _MOVE_PARAMETER.match(text)
        if not match or (match[1] or match[3]) in parameters:
            raise Malformed(f"cannot read the MV parameter {text!r}", 0, hint)
        parameters[match[1] or match[3]] = natural(match[2]) if match[1] else _tag(match[4], 0)
        text = text[match.end() :]
    _require("n" in parameters, "the size is missing", 0, hint)
    size_is_valid = 0 < parameters["n"] <= moves.MAX_MOVE and parameters["n"] % moves.MOVE_UNIT == 0
    _require(size_is_valid, f"the size must be a multiple of {moves.MOVE_UNIT}, from that to {moves.MAX_MOVE}")
    _require(1 <= parameters.get("nd", 1) <= moves.MAX_CHUNKS_PER_ENTRY, "nd must be between 1 and 31")
    _require(parameters.get("p", 0) < 4, "the priority must be between 0 and 3")
    return parameters


def _move_side(operand: Operand) -> tuple[str, tuple[int, ...]]:
    """An operand's spelling in the table of forms, and the memories that it names."""
    _check(operand, "an operand of an MV", ("dram", "pdm", "l2bm"))
    selection = ("" if operand.group is None else "g") + ("" if operand.l2b is None else ".c")
    spelling = {"dram": "$d", "pdm": "$p", "l2bm": "$lc"}[operand.memory] + ("@" + selection if selection else "")
    groups = range(GROUPS) if operand.group is None else [operand.group]
    if operand.memory != "l2bm":
        return spelling, tuple(groups)
    return spelling, tuple(2 * group + l2b for group in groups for l2b in (0, 1) if operand.l2b in (None, l2b))


def _move(match: re.Match[str], suffix: str | None, operands: Operands) -> Expression:
    mode, parameters = match[1] or match[2], _move_parameters(suffix or "")
    _count(operands, 2)
    (source, source_units), (destination, destination_units) = map(_move_side, operands)
    if not (form := _MOVE_FORMS.get((mode, source, destination))):
        known = ", ".join(f"{form.source} to {form.destination}" for form in moves.MOVE_FORMS if form.mode == mode)
        raise Malformed(f"{mode} cannot move {source} to {destination}", 1, f"It moves {known}.")
    same_group = operands[0].group == operands[1].group
    _require(form.number != moves.BETWEEN_GROUPS or not same_group, "a PDM cannot be copied to itself", 2)
    _require(form.number != moves.WITHIN_A_GROUP or same_group, "mvr2 reduces into the PDM of the same group", 2)
    _require("nd" not in parameters or any(operand.indirect for operand in operands), "nd needs a $di operand")
    move = Move(form, parameters["n"], parameters.get("nd", 0), source_units, destination_units)
    tag, reduction = parameters.get("i", 0), REDUCTIONS.get(match[3])
    return Expression("mv", mode, operands[:1], operands[1:], tag=tag, reduction=reduction, move=move)


def _mask_statement(match: re.Match[str], words: list[str]) -> Expression:
    is_valid = len(words) == 1 and re.fullmatch(NATURAL, words[0]) and natural(words[0]) < 32
    _require(is_valid, "expected one mask entry, 0 to 31", min(len(words), 1))
    masked = ["omr" if letter == "k" else PE_MEMORIES[letter] for letter in match[2]]
    masked += [register for register, memory in BASE_REGISTERS.items() if memory in masked]
    entry = natural(words[0])
    return Expression("mask", "mask", mask=Mask(entry, match[1] == "ll"), masked=tuple(masked) if entry else ())


def _control(name: str, suffix: str | None, words: list[str]) -> Expression:
    if name == "wait":
        _require(
            suffix is None and len(words) == 1 and re.fullmatch("i[0-9a-fA-F]{2}", words[0]),
            "expected `wait i01`",
            len(words),
        )
        _require(words[0] != "i00", "i00 means no tag, and cannot be waited for", 1)
        return Expression("wait", name, tag=_tag(words[0][1:], 1))
    _require(not words, f"{name} takes no operands", 1)
    if name == "nop" and suffix is not None:
        is_valid = re.fullmatch(NATURAL, suffix) and 0 < natural(suffix) <= MAX_NOP_STEPS
        _require(is_valid, f"expected a count of steps from 1 to {MAX_NOP_STEPS}")
        return Expression("nop", name, parameter=natural(suffix))
    _require(suffix is None, f"{name} takes no `/`")
    return Expression("mv" if name == "mvnop" else name, name, parameter=int(name == "nop"))


def _operands(words: list[str]) -> Operands:
    operands, numbers = [], 0
    for position, word in enumerate(words, 1):
        operands.append(parse_operand(word, position, numbers))
        numbers += word.count("#")
    return tuple(operands)


_UNITS = {"alu": _alu, "mau": _mau, "mwrite": _mwrite, "mread": _mread}
_CONTROLS = ("nop", "noforward", "wait", "l2bmdarw", "mvnop")


@lru_cache(maxsize=1 << 14)
def parse_shape(shape: str) -> Expression:
    head, *words = shape.split(" ")
    name, slash, rest = head.partition("/")
    suffix = rest if slash else None
    if opcode := OPCODES.get(name):
        return _UNITS[opcode.slot](opcode, suffix, _operands(words))
    if name in _CONTROLS:
        return _control(name, suffix, words)
    if match := _L1_TRANSFER.fullmatch(name):
        return _l1_transfer(match, suffix, _operands(words))
    if match := _L2_TRANSFER.fullmatch(head):
        return _l2_transfer(match, _operands(words))
    if head == "l2bmdars":
        return _stage_addresses(_operands(words))
    if match := _MOVE.fullmatch(name):
        return _move(match, suffix, _operands(words))
    if match := _MASK_STATEMENT.fullmatch(head):
        return _mask_statement(match, words)
    near = difflib.get_close_matches(name, [*OPCODES, *_CONTROLS, *L1_FAMILIES, *L2_DOWN], n=1)
    raise Malformed("unknown opcode", 0, f"Did you mean {near[0]}?" if near else "")
