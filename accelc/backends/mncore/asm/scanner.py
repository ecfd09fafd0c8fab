"""Native code that splits a program into expressions, and each of those into a shape and its numbers.

Shapes and literals are interned as *names*, numbered in the order in which they first appear.
"""

from typing import Any

import numpy as np

from accelc.backends.mncore.asm.records import (
    DEBUG_STATEMENT,
    MAX_EXPRESSION_BYTES,
    MAX_NUMBER,
    SCAN,
    TOO_LONG,
    TOO_MANY_SHAPES,
    USE,
)
from accelc.native.python import export, pointer, routine

NEWLINE, SPACE, QUOTE, HASH, DOLLAR, COMMA, SEMICOLON, OPEN, CLOSE, ZERO = b'\n "#$,;[]0'
A, B, M, R, S, Z = b"abmrsz"
QUIT = int.from_bytes(b"quit")


def _table(values: dict[int, int], default: int) -> np.ndarray:
    return np.array([values.get(byte, default) for byte in range(256)], np.int64)


DIGITS = _table({ord(digit): int(digit, 16) for digit in "0123456789abcdefABCDEF"}, 99)
RADIXES = _table({ord("x"): 16, ord("o"): 8, ord("b"): 2}, 10)
IS_BLANK = _table(dict.fromkeys(b" \t\r\f\v", 1), 0)
ENDS_EXPRESSION = _table(dict.fromkeys(b"\n#;", 1), 0)
STARTS_DEBUG_STATEMENT = _table(dict.fromkeys(b"drc", 1), 0)
PRECEDES_ADDRESS = _table(dict.fromkeys(b"rsmntbcdpixyv", 1), 0)


@routine
def add_number(scan: Any, value: int) -> None:
    pointer(scan.numbers, np.int64)[scan.number_count] = value
    scan.number_count += 1


@routine
def intern(scan: Any, start: int, end: int) -> int:
    """The number of the name that is written at `start` in the names' buffer. A new one moves to the list's end."""
    names, starts, slots = pointer(scan.names, np.uint8), pointer(scan.starts, np.int64), pointer(scan.slots, np.int32)
    slot = 0
    for position in range(start, end):
        slot = (slot ^ names[position]) * 0x100000001B3
    slot = (slot ^ slot >> 29) * 0x2545F4914F6CDD1D >> 32
    while slots[slot % scan.slot_count]:
        name = slots[slot % scan.slot_count] - 1
        first, matched = starts[name], 0
        if starts[name + 1] - first - 1 == end - start:
            while matched < end - start and names[first + matched] == names[start + matched]:
                matched += 1
            if matched == end - start:
                return name
        slot += 1
    for position in range(start, end):
        names[scan.names_size] = names[position]
        scan.names_size += 1
    names[scan.names_size] = NEWLINE
    scan.names_size += 1
    scan.name_count += 1
    starts[scan.name_count] = scan.names_size
    slots[slot % scan.slot_count] = scan.name_count
    return scan.name_count - 1


@routine
def scan_number(scan: Any, at: int) -> int:
    text = pointer(scan.text, np.uint8)
    radix = RADIXES[text[at + 1]] if text[at] == ZERO and DIGITS[text[at + 2]] < RADIXES[text[at + 1]] else 10
    at += 0 if radix == 10 else 2
    value = 0
    while DIGITS[text[at]] < radix:
        value = value * radix + DIGITS[text[at]] if value < MAX_NUMBER else MAX_NUMBER
        at += 1
    add_number(scan, value)
    return at


@routine
def scan_literal(scan: Any, at: int, scratch: int) -> int:
    """Interns the literal whose opening quote is at `at`, type and all. Gives where it ends."""
    text, names = pointer(scan.text, np.uint8), pointer(scan.names, np.uint8)
    start, end = at, at + 1
    while start > 0 and at - start < 2 and A <= text[start - 1] <= Z:
        start -= 1
    while text[end] != QUOTE and text[end] != NEWLINE and end - start < MAX_EXPRESSION_BYTES // 4:
        end += 1
    if text[end] != QUOTE:
        return at
    for offset in range(end + 1 - start):
        names[scratch + offset] = text[start + offset]
    add_number(scan, intern(scan, scratch, scratch + end + 1 - start))
    return end


@routine
def scan_expression(scan: Any, at: int, use: Any) -> int:
    """Gives where the expression that starts at `at` ends, or -1 if it is too long."""
    text, names = pointer(scan.text, np.uint8), pointer(scan.names, np.uint8)
    start = end = scan.names_size + MAX_EXPRESSION_BYTES  # leaves room for a literal to be interned first
    in_operand = in_list = has_literal = False
    while not ENDS_EXPRESSION[text[at]]:
        byte, previous = text[at], names[end - 1] if end > start else SPACE
        if end - start > MAX_EXPRESSION_BYTES:
            return -1
        if in_operand and DIGITS[byte] < 10 and (in_list or PRECEDES_ADDRESS[previous]):
            before = names[end - 2]
            if not (previous == R and before == M or previous == B and before == S):  # $omr1, $imr1, $msb1
                at = scan_number(scan, at)
                names[end] = HASH
                end += 1
                continue
        if byte == QUOTE and not has_literal:
            has_literal, closing = True, scan_literal(scan, at, end)
            if closing > at:
                names[end], names[end + 1] = QUOTE, HASH
                end += 2
                at = closing
        at += 1
        if IS_BLANK[byte]:
            if in_list or previous == SPACE or (previous == COMMA and not in_operand):
                continue
            byte, in_operand = SPACE, False
        in_operand |= byte == DOLLAR
        in_list = in_operand and (byte == OPEN or in_list and byte != CLOSE)
        names[end] = byte
        end += 1
    use.shape = intern(scan, start, end - (names[end - 1] == SPACE))
    return at


@export("i64(void*)")
def scan_text(state: Any) -> int:
    """Scans a text that ends with a few newlines, and gives 0 or a fault."""
    scan = pointer(state, SCAN)[0]
    text, uses = pointer(scan.text, np.uint8), pointer(scan.uses, USE)
    at, starts_line = 0, True
    while at < scan.size:
        byte = text[at]
        if byte == NEWLINE:
            scan.line += 1
            starts_line = True
        if byte == NEWLINE or byte == SEMICOLON or IS_BLANK[byte]:
            at += 1
            continue
        word = byte << 24 | text[at + 1] << 16 | text[at + 2] << 8 | text[at + 3]
        if starts_line and word == QUIT and (IS_BLANK[text[at + 4]] or ENDS_EXPRESSION[text[at + 4]]):
            break
        start, use = at, uses[scan.use_count]
        use.line, use.numbers = scan.line, scan.number_count
        if byte == HASH or (starts_line and STARTS_DEBUG_STATEMENT[byte] and IS_BLANK[text[at + 1]]):
            while text[at] != NEWLINE:
                at += 1
            if byte == HASH:
                continue
            use.shape = DEBUG_STATEMENT
            add_number(scan, start)
            add_number(scan, at)
        else:
            at = scan_expression(scan, at, use)
            if at < 0:
                return TOO_LONG
            if 2 * scan.name_count > scan.slot_count:
                return TOO_MANY_SHAPES
        scan.use_count += 1
        starts_line = False
    return 0
