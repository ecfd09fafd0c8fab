"""Parsing operands, masks and literals."""

import math
import re
import struct
from fractions import Fraction
from functools import lru_cache

from accelc.backends.mncore.asm.syntax import Malformed, Mask, Operand
from accelc.backends.mncore.isa.chip import FIXED_MASKS, FIXED_VALUES, FORWARDS, HALF, PE_MEMORIES, SINGLE, WIDTHS

NATURAL = r"(?:0x[0-9a-fA-F]{1,20}|0b[01]{1,70}|0o[0-7]{1,30}|[0-9]{1,20})"

_NAMED = re.compile(rf"\$({'|'.join(FORWARDS + FIXED_VALUES)}|nowrite)([er]?)")
_PE = re.compile(r"\$(l{0,2})(mt|[rsmnt])(#(?:v#?)?|\[#,#,#,#\])?(?:j([0-3]))?([er]?)")
_BASE_REGISTER = re.compile(r"\$(l?)([mn])b")
_MASK_ENTRY = re.compile(r"\$omr([0-9]{1,9})")
_MATRIX = re.compile(r"\$(ll?)([xy])(#?)")
_L1BM = re.compile(r"\$(ll?)b(#|i)")
_UPPER = re.compile(r"\$(lc|p|di?|dar)#(?:@(?=.)([0-3])?(?:\.([01]))?)?")
_UPPER_MEMORIES = {"lc": "l2bm", "p": "pdm", "d": "dram", "di": "dram", "dar": "dar"}
_LITERAL = re.compile(r'(?:[fh]|u?[is])"#"')
_MASK = re.compile(r"(ll)?([01]{4})|\$(ll)?imr([0-9]{1,9})")
_ADDRESSING = {None: "same", "#": "same", "#v": "unit", "#v#": "stride", "[#,#,#,#]": "flat"}

_INTEGER = re.compile(rf"([+-]?)({NATURAL})")
_DECIMAL_FLOAT = re.compile(r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity|nan)", re.I)
_HEX_FLOAT = re.compile(r"[+-]?0x(?=\.?[0-9a-f])([0-9a-f]*)\.?([0-9a-f]*)(?:p([+-]?[0-9]{1,5}))?", re.I)


def natural(text: str) -> int:
    return int(text, 0) if text[1:2] in ("x", "b", "o") else int(text)


def _variable_entry(digits: str, word: int) -> int:
    if not 1 <= int(digits) < FIXED_MASKS:
        raise Malformed(f"there is no mask register {digits}", word, "They are numbered 1 to 15.")
    return int(digits)


def parse_mask(text: str, word: int) -> Mask:
    if not (match := _MASK.fullmatch(text)):
        raise Malformed("this is not a mask", word, "Masks look like /1000, /ll1000, /$imr1 or /$llimr1.")
    if match[2]:
        return Mask(FIXED_MASKS + int(match[2], 2), bool(match[1]))
    return Mask(_variable_entry(match[4], word), bool(match[3]))


def _pe_operand(match: re.Match[str], word: int, number: int) -> Operand:
    prefix, letter, address, skipping, conversion = match.groups()
    if letter == "t" and address:
        raise Malformed("T takes no address", word, "Each cycle uses its own entry of $t.")
    if letter not in ("t", "mt") and not address:
        raise Malformed("the address is missing", word)
    if skipping and letter not in ("m", "n"):
        raise Malformed("only a direct LM address can take `j`", word)
    return Operand(
        PE_MEMORIES[letter[0]],
        word,
        WIDTHS[prefix],
        number if address else -1,
        _ADDRESSING[address],
        indirect=letter == "mt",
        skipping=int(skipping or -1),
        conversion=conversion,
    )


def _bare_operand(text: str, word: int, number: int) -> Operand:
    if match := _PE.fullmatch(text):
        return _pe_operand(match, word, number)
    if match := _NAMED.fullmatch(text):
        return Operand(match[1], word, 4, conversion=match[2])
    if match := _L1BM.fullmatch(text):
        return Operand("lbi" if match[2] == "i" else "l1bm", word, WIDTHS[match[1]], -1 if match[2] == "i" else number)
    if match := _UPPER.fullmatch(text):
        group, l2b = (int(digit) if digit else None for digit in match.group(2, 3))
        return Operand(_UPPER_MEMORIES[match[1]], word, 2, number, indirect=match[1] == "di", group=group, l2b=l2b)
    if match := _MASK_ENTRY.fullmatch(text):
        return Operand("omr", word, entry=_variable_entry(match[1], word))
    if match := _MATRIX.fullmatch(text):
        return Operand(match[2], word, WIDTHS[match[1]], number if match[3] else -1)
    if match := _BASE_REGISTER.fullmatch(text):
        return Operand("bar0" if match[2] == "m" else "bar1", word, WIDTHS[match[1]])
    if _LITERAL.fullmatch(text):
        return Operand("literal", word, 1, number)
    raise Malformed("this is not an operand", word, 'Operands look like $lm0v, $r[0,2,1,3], $aluf, $lb64 or f"1.5".')


@lru_cache(maxsize=1 << 14)
def parse_operand(text: str, word: int, number: int) -> Operand:
    """The operand that is the `word`th word of a shape, with `number` numbers before it."""
    body, slash, mask_text = text.partition("/")
    operand = _bare_operand(body.removeprefix("-"), word, number)._replace(negated=body.startswith("-"))
    if not slash:
        return operand
    permits_mismatch = mask_text.endswith(("t", "p"))
    mask = parse_mask(mask_text[:-1] if permits_mismatch else mask_text, word)
    if mask.wide != (operand.width == 4) and not permits_mismatch:
        hint = "An `ll` destination takes an `ll` mask (/ll1000, /$llimr1), and no other destination does."
        raise Malformed("the mask and its destination differ in width", word, hint)
    return operand._replace(mask=mask)


def _single_bits(text: str) -> int:
    """What C's strtof gives."""
    hexadecimal = _HEX_FLOAT.fullmatch(text)
    if not hexadecimal and not _DECIMAL_FLOAT.fullmatch(text):
        raise Malformed(f"{text!r} is not a floating-point number", 1)
    try:
        value = float.fromhex(text) if hexadecimal else float(text)
        if value and math.isfinite(value) and math.ldexp(math.frexp(value)[0], 25) % 2 == 1:
            # The nearest double lies midway between two singles, so the digits that it lost decide.
            if hexadecimal:
                whole, fraction, exponent = hexadecimal.groups()
                exact = int(whole + fraction, 16) * Fraction(2) ** (int(exponent or 0) - 4 * len(fraction))
            else:
                exact = abs(Fraction(text))
            if exact != abs(value):
                value = math.nextafter(value, value * math.inf if exact > abs(value) else 0)
        return int.from_bytes(struct.pack(">f", value))
    except OverflowError:
        return SINGLE.infinity | (SINGLE.sign if text.startswith("-") else 0)


def _half_bits(single: int) -> int:
    dropped = SINGLE.fraction_bits - HALF.fraction_bits
    magnitude = round((single & ~SINGLE.sign) / (1 << dropped)) - ((SINGLE.bias - HALF.bias) << HALF.fraction_bits)
    return (single >> 16 & HALF.sign) | (min(magnitude, HALF.infinity) if magnitude > HALF.fraction_mask else 0)


def parse_literal(text: str) -> int:
    """The 32-bit word that a literal such as `f"1.5"` stands for."""
    kind, body, _ = text.split('"')
    if kind in ("f", "h"):
        single = _single_bits(body.strip())
        return single if kind == "f" else _half_bits(single) * 0x10001
    if kind not in ("i", "s", "ui", "us"):
        raise Malformed("a literal starts with its type: f, h, i, s, ui or us", 1)
    match = _INTEGER.fullmatch(body)
    if not match or (match[1] and kind[0] == "u"):
        raise Malformed(f"{body!r} is not {'an unsigned' if kind[0] == 'u' else 'an'} integer", 1)
    value, bits = natural(match[2]) * (-1 if match[1] == "-" else 1), 32 if kind[-1] == "i" else 16
    least = 0 if kind[0] == "u" else -(1 << bits - 1)
    if not least <= value < least + (1 << bits):
        hint = f"Type {kind} holds {least} to {least + (1 << bits) - 1}."
        raise Malformed(f"{body} is out of range", 1, hint)
    return value % (1 << bits) * (0x10001 if bits == 16 else 1)
