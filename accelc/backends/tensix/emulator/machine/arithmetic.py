"""What RV32IM's register instructions compute. A register holds 32 bits, and UNKNOWN above them."""

from accelc.backends.tensix.emulator.isa import Op
from accelc.backends.tensix.emulator.machine.state import UNKNOWN, WORD_MASK
from accelc.backends.tensix.emulator.subset.language import inline


@inline
def signed(word: int) -> int:
    return word << 32 >> 32


@inline
def operate(op: int, left: int, right: int) -> int:
    """An instruction with an immediate is the same op, with the immediate's 32 bits as `right`."""
    match op:
        case Op.ADD:
            result = left + right
        case Op.SUB:
            result = left - right
        case Op.AND:
            result = left & right
        case Op.OR:
            result = left | right
        case Op.XOR:
            result = left ^ right
        case Op.SLL:
            result = left << (right & 31)
        case Op.SRL:
            result = (left & WORD_MASK) >> (right & 31)
        case Op.SRA:
            result = signed(left) >> (right & 31)
        case Op.SLT:
            result = signed(left) < signed(right)
        case Op.SLTU:
            result = left < right
        case Op.CZERO_EQZ:
            result = left if right else 0
        case Op.CZERO_NEZ:
            result = 0 if right else left
        case Op.MUL:
            result = left * right
        case Op.MULH:
            result = signed(left) * signed(right) >> 32
        case Op.MULHSU:
            result = signed(left) * right >> 32
        case Op.MULHU:
            result = left * right >> 32
        case _:
            result = divide(op, left & WORD_MASK, right & WORD_MASK)
    return result & WORD_MASK | (left | right) & UNKNOWN


@inline
def extra_cycles(op: int, left: int) -> int:
    """Beyond the one that every instruction takes. The divider needs 6 to 33 in all, by the dividend's length."""
    if op < Op.DIV:
        return op >= Op.MUL
    length, rest = 0, left & WORD_MASK
    for step in range(5):
        width = 16 >> step if rest >> (16 >> step) else 0
        length, rest = length + width, rest >> width
    return max(5, length + rest)


@inline
def divide(op: int, left: int, right: int) -> int:
    remainder = op == Op.REM or op == Op.REMU
    if not right:
        return left if remainder else -1
    if op == Op.DIVU or op == Op.REMU:
        return left % right if remainder else left // right
    return signed_divide(signed(left), signed(right), remainder)


def signed_divide(left: int, right: int, remainder: bool) -> int:
    quotient = max(left, -left) // max(right, -right)
    quotient = -quotient if left ^ right < 0 else quotient
    return left - quotient * right if remainder else quotient


@inline
def holds(op: int, left: int, right: int) -> bool:
    match op:
        case Op.BEQ:
            return left == right
        case Op.BNE:
            return left != right
        case Op.BLT:
            return signed(left) < signed(right)
        case Op.BGE:
            return signed(left) >= signed(right)
        case Op.BLTU:
            return left < right
    return left >= right
