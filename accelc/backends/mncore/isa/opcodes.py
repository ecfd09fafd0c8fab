"""ALU, MAU and matrix-register opcodes."""

from typing import NamedTuple

INTEGERS, FLOATS = "lis", "dfh"


class AluOperation(NamedTuple):
    inputs: int
    precisions: str  # empty if the mnemonic has no precision letter
    low: str = "first"  # the low long of the result: the "first" input's, "zero", or "computed"


ALU_OPERATIONS = {
    "zero": AluOperation(0, "", "zero"),
    "imm": AluOperation(1, "", "computed"),
    "immu": AluOperation(1, "", "computed"),
    "passa": AluOperation(1, INTEGERS + FLOATS),
    **dict.fromkeys(["msl", "msr"], AluOperation(1, "", "zero")),
    **dict.fromkeys(["inc", "dec", "not", "lnot"], AluOperation(1, INTEGERS)),
    **dict.fromkeys(["add", "sub", "and", "or", "xor", "lsl", "lsr", "bsl", "bsr"], AluOperation(2, INTEGERS)),
    **dict.fromkeys(["max", "min", "packbit"], AluOperation(2, INTEGERS + FLOATS)),
    **dict.fromkeys(["relu", "relu0", "relu1", "relu2", "relu3"], AluOperation(2, FLOATS)),
    **dict.fromkeys(["lrelud", "lreluo", "ilrelud"], AluOperation(2, FLOATS)),
    **dict.fromkeys(["floor", "ftoi", "rsqrt"], AluOperation(1, FLOATS)),
    "bfn": AluOperation(1, FLOATS + "g", "zero"),  # for halves the low long is a second block
    "bfe": AluOperation(1, "h", "zero"),
}
KEPT_HALF_BITS = range(6, 10)  # the n of `hbfn/n`

# The top five fraction bits of `rsqrt`, by the parity of the exponent and the top four fraction bits of the input.
RSQRT_TABLE = (
    (13, 11, 10, 9, 8, 7, 6, 5, 4, 4, 3, 2, 2, 1, 1, 0),
    (31, 30, 28, 26, 25, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13),
)

# Inputs in source order: the factors a and b, the addend c, a matrix M and a block-float vector v.
MAU_INPUTS = {"vfma": "abc", "vmul": "ab", "vadd": "ac", "vpassa": "a", "mfma": "Mvc", "mmul": "Mv"}
MATRIX_SIZE = {"d": 4, "f": 8, "g": 8, "h": 16}
MATRIX_ROWS = 16  # physical; row i of a smaller matrix lies in row i * 16 / size
BLOCK_BITS = {"d": 52, "f": 23, "g": 18, "h": 9}  # of a block float's fraction that the multiplier reads


class Adder(NamedTuple):
    """The window of the MAU's adder, in bits from the sum of the factors' exponents."""

    below: int  # the addend is cut this far below, with a sticky bit
    above: int | None  # an addend this far above is the result


VECTOR_ADDERS = {"h": Adder(28, 26), "f": Adder(41, 26), "d": Adder(88, 55)}
MATRIX_ADDERS = {"h": Adder(26, 30), "g": Adder(34, None), "f": Adder(39, None), "d": Adder(86, 57)}
MULTIPLIER_CUT = {"h": 0, "g": 0, "f": 5, "d": 16}  # a constant stands in for the product of this many low bits


class Opcode(NamedTuple):
    slot: str
    name: str
    precision: str = ""
    unsigned: bool = False
    pair: str = ""  # of a double product: "u" multiplies in PEs 0 and 1, "d" in PEs 2 and 3
    narrows: bool = False  # the `r` suffix


def _opcodes() -> dict[str, Opcode]:
    table = {}
    for name, operation in ALU_OPERATIONS.items():
        for precision in operation.precisions or [""]:
            for prefix in ("", "u") if precision else ("",):
                table[prefix + precision + name] = Opcode("alu", name, precision, unsigned=bool(prefix))
    for name, inputs in MAU_INPUTS.items():
        is_matrix = "M" in inputs
        for precision in "dfgh" if is_matrix else "dfh":
            for pair in "ud" if precision == "d" and name.endswith(("fma", "mul")) else [""]:
                for suffix in ("",) if is_matrix and precision in "fg" else ("", "r"):
                    table[precision + name + pair + suffix] = Opcode("mau", name, precision, False, pair, bool(suffix))
    for name in ("mwrite", "mread"):
        table |= {precision + name: Opcode(name, name, precision) for precision in MATRIX_SIZE}
    return table


OPCODES = _opcodes()
"""By mnemonic."""
