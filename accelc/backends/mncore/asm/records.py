"""The tables that the assembler's Python and native halves share."""

import numpy as np

MAX_EXPRESSION_BYTES = 1000
MAX_NUMBER = 1 << 40  # larger ones are read as this, which no operand accepts


def record(wide: str = "", **nested: object) -> np.dtype:
    """A C struct: a 64-bit integer for each name in `wide`, then the other fields."""
    return np.dtype([*((name, np.int64) for name in wide.split()), *nested.items()], align=True)  # type: ignore[list-item]


# One for each expression of the text. Those of one step have the same `line`.
USE = record(line=np.int32, shape=np.int32, numbers=np.int32)
DEBUG_STATEMENT = -1  # as a shape: `d set`, `d get`, `r` or `c`. Its numbers are where it starts and ends in the text.

SCAN = record("text size uses use_count numbers number_count names names_size starts name_count slots slot_count line")

# An address that depends on the expression's numbers and on the cycle; see `address_in_cycle`.
ADDRESS = record("number is_flat stride_number scale stride offset wrap")

LIMIT = record("multiple below within_row")  # on one of a shape's numbers
CLAIM = record("field value has_address", address=ADDRESS)  # on a field of the instruction word
EXCLUSIVE = -1  # as a claim's value: no other may claim the field. Otherwise the claims must agree.
ACCESS = record("channel writes units length cycles mask_entry", address=ADDRESS)

SHAPE = record(
    "limits limits_end claims claims_end accesses accesses_end steps is_move is_wait mau_slots keeps_forwards "
    "feeds needs loads takes flags_entry flags_cycles flags_mask_entry"
)

RECENT_WRITE = record("use step channel units length cycles", addresses=(np.int64, 4))
RECENT_WRITES = 64  # more than the steps within a hazard's reach can hold
FIELD_COUNT, CHANNEL_COUNT = 64, 32

CHECK = record(
    "uses use_count numbers shapes limits claims accesses is_cautious "
    "recent step written move_use forwards forwards_use turnaround turnaround_use "
    "use other_use detail shortfall",
    hazard_steps=(np.int64, (CHANNEL_COUNT, CHANNEL_COUNT)),
    hazard_cycles=(np.int64, (CHANNEL_COUNT, CHANNEL_COUNT)),
    field_use=(np.int64, FIELD_COUNT),
    field_value=(np.int64, FIELD_COUNT),
    mask_cycles=(np.int64, 16),
)

TOO_LONG, TOO_MANY_SHAPES = 1, 2
BAD_NUMBER, CONFLICT, TOO_MANY_MAU, LONE_WAIT, NO_FORWARD, NO_TURNAROUND, OTHER_TURNAROUND, HAZARD = range(1, 9)
