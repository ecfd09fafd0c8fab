"""Putting the checker's findings into words."""

from typing import Any

import numpy as np

from accelc.backends.mncore.asm import records
from accelc.backends.mncore.asm.program import Program
from accelc.backends.mncore.asm.requirements import CHANNELS, FIELDS, Limit
from accelc.backends.mncore.asm.syntax import AssemblyError
from accelc.backends.mncore.isa.chip import CYCLES, FORWARDS, MEMORIES
from accelc.backends.mncore.isa.hazards import HAZARDS

_PRODUCERS = {"aluf": "ALU expression", "mauf": "MAU calculation", "lbf": "transfer from L1BM", "mreadf": "mread"}
_FIXED_TEXTS = {
    records.TOO_MANY_MAU: ("a step can hold only two of a MAU calculation, mwrite and mread", "Use two steps."),
    records.LONE_WAIT: ("`wait` cannot stand alone", "Write `nop; wait ...`, or add it to the next step."),
    records.NO_TURNAROUND: (
        "$lbi holds nothing here",
        "It is loaded by a transfer to L1BM or $lbi in an earlier step, and can be read once.",
    ),
    records.OTHER_TURNAROUND: (
        "$lbi was loaded by a transfer of another family, width or shift",
        "Read it with the one that loaded it: the chip ignores what the reader states.",
    ),
}


def _bad_number(program: Program, use: int, position: int, limit: Limit) -> AssemblyError:
    shape = program.shapes[program.uses["shape"][use]]
    operand = [each for each in shape.sources + shape.destinations if 0 <= each.number <= position][-1]
    value = int(program.numbers[program.uses["numbers"][use] + position])
    noun = "stride" if operand.addressing == "stride" and position > operand.number else "address"
    if value >= limit.below:
        message = f"the {noun} must be below {limit.below}"
    elif value % limit.multiple:
        message = f"the {noun} {value} is not a multiple of {limit.multiple}"
    else:
        message = f"the address {value} is too near a multiple of 64: the remainder may be at most {limit.within_row}"
    return AssemblyError(message, program.location(use, operand.word), excerpt=program.excerpt(use, operand.word))


def _hazard(program: Program, check: Any) -> tuple[str, str]:
    (memory, writer), (_, reader) = (CHANNELS[channel] for channel in divmod(check["detail"], records.CHANNEL_COUNT))
    rule = next(each for each in HAZARDS if (each.memory, each.writer) == (memory, writer) and reader in each.readers)
    label, line = MEMORIES[memory].label, program.uses["line"][check["other_use"]]
    if rule.steps:
        message = f"port conflict: {label} cannot be read until {rule.steps} steps after line {line} writes it"
    else:
        message = (
            f"data race: this reads {label} less than {rule.cycles} cycles after line {line} writes the same address"
        )
    missing = -(-int(check["shortfall"]) // CYCLES)
    hint = f"Put `nop{f'/{missing}' if missing > 1 else ''}` or other work between the two"
    other_way = {"pe": ", or use a forward", "l1bm up": ", or use $lbi" * (reader == "l1bm down")}.get(writer, "")
    return f"{message} (manual {rule.section})", f"{hint}{other_way}."


def explain(program: Program, fault: int, check: Any, limits: np.ndarray) -> AssemblyError:
    """`check` is the checker's final state, and `limits` are those of the expression at fault."""
    use, other_use, detail = int(check["use"]), int(check["other_use"]), int(check["detail"])
    if fault == records.BAD_NUMBER:
        return _bad_number(program, use, detail, Limit(*limits[detail].tolist()))
    if fault == records.CONFLICT:
        message, hint = list(FIELDS.values())[detail]
    elif fault == records.HAZARD:
        message, hint = _hazard(program, check)
    elif fault == records.NO_FORWARD:
        forward = FORWARDS[detail.bit_length() - 1]
        message = f"${forward} holds nothing here: the step before has no {_PRODUCERS[forward]}"
        hint = "A forward lasts only through `nop` and `noforward` steps. Store the value and read it from memory."
    else:
        message, hint = _FIXED_TEXTS[fault]
    shown = [other_use, use] if 0 <= other_use < use else [use]
    return AssemblyError(message, program.location(use), hint, "\n".join(map(program.excerpt, shown)))
