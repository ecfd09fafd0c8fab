"""Reads the RV32IM assembly that clang writes, and links it against the emulator's calls."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from accelc.backends.tensix.emulator.isa import (
    CODE_BASE,
    DISCARD,
    DIVIDE_REMAINDER,
    DIVIDE_SIGNED,
    PRIVATE_BASE,
    TEXT_BASE,
    WINDOWS,
    Branch,
    Call,
    Float,
    Op,
)
from accelc.backends.tensix.emulator.kernels.analysis import add_stalls, mark_loops

ENTRY = "_Z11kernel_mainv"

_NAMES = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6"
REGISTERS = {name: number for number, name in enumerate(_NAMES.split())}
RA, SP = REGISTERS["ra"], REGISTERS["sp"]
OPS = {op.name.lower().replace("czero_", "czero."): op for op in Op} | {
    "unimp": Op.TRAP,
    "ebreak": Op.TRAP,
    "fence.tso": Op.FENCE,
}
IMMEDIATE_FORMS = {f"{name}i": OPS[name] for name in "add and or xor sll srl sra slt".split()} | {"sltiu": Op.SLTU}
DATA_WIDTHS = {".byte": 1, ".half": 2, ".word": 4, ".quad": 8}
HARMLESS_ASSEMBLY = ("fence", "addi\tzero, zero, 0")

_SOURCE = re.compile(r"(?:# |@\[ )([^:]+):(\d+)")
_MEMORY = re.compile(r"(.*)\((\w+)\)")
_SYMBOL = re.compile(r'(?:%(hi|lo)\()?\(?("[^"]+"|[\w.$]+)([-+]\d+)?\)*')


def _library() -> dict[str, tuple[Call, int]]:
    calls = {f"tt_{call.name.lower()}": (call, 0) for call in Call if call < Call.MEMMOVE}
    calls |= {"memcpy": (Call.MEMMOVE, 0), "memmove": (Call.MEMMOVE, 0), "memset": (Call.MEMSET, 0)}
    divisions = {"udiv": 0, "div": DIVIDE_SIGNED, "umod": DIVIDE_REMAINDER, "mod": DIVIDE_SIGNED | DIVIDE_REMAINDER}
    calls |= {f"__{name}di3": (Call.DIVIDE, form) for name, form in divisions.items()}
    routines = {
        Float.ADD: "add?3",
        Float.SUBTRACT: "sub?3",
        Float.MULTIPLY: "mul?3",
        Float.DIVIDE: "div?3",
        Float.COMPARE_NAN_HIGH: "eq?2 ne?2 lt?2 le?2",
        Float.COMPARE_NAN_LOW: "gt?2 ge?2",
        Float.UNORDERED: "unord?2",
        Float.FROM_SIGNED: "floatsi?",
        Float.FROM_UNSIGNED: "floatunsi?",
        Float.FROM_LONG: "floatdi?",
        Float.TO_SIGNED: "fix?si",
        Float.TO_UNSIGNED: "fixuns?si",
        Float.TO_LONG: "fix?di",
        Float.FROM_OTHER_WIDTH: "truncdf?2 extendsf?2",
    }
    for routine, names in routines.items():
        for name in names.split():
            calls["__" + name.replace("?", "sf")] = Call.FLOAT, routine
            calls["__" + name.replace("?", "df")] = Call.FLOAT, routine + Float.DOUBLE
    return calls


LIBRARY = _library()
Line = tuple[str, int]


class Refusal(Exception):
    """The arguments are what the kernel does, and its line."""


class Binary(NamedTuple):
    code: list[list[int]]  # the fields of each `Instruction`
    lines: list[Line]  # of each instruction
    data: str  # in hexadecimal: the initial bytes of the globals
    text: str  # likewise the strings that stay on the host
    segments: dict[str, str] = {}  # its SFPI code, which the compute engine runs
    segment_bytes: int = 0  # the size of that code, on the math thread alone


@dataclass
class Listing:
    """The first pass: statements sorted into their sections."""

    instructions: list[tuple[str, list[str], Line]] = field(default_factory=list)
    data: bytearray = field(default_factory=bytearray)
    text: bytearray = field(default_factory=bytearray)
    symbols: dict[str, int] = field(default_factory=dict)
    pointers: list[tuple[int, str]] = field(default_factory=list)  # words of `data` that name a symbol
    constructors: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)


def assemble(assembly: str, files: list[str], compute_calls: Mapping[str, int], data_limit: int) -> Binary:
    """`files` are the user's own, the kernel first. Lines in other files count as the line that called them."""
    listing = _read(assembly, files, data_limit)
    if ENTRY not in listing.symbols:
        raise Refusal("does not define `void kernel_main()`", (files[0], 1))
    start = [("call", [name], (files[0], 1)) for name in (*listing.constructors, ENTRY)]
    returns = [line for mnemonic, _, line in listing.instructions if mnemonic == "jalr"]
    instructions = [*listing.instructions, *start, ("exit", [], max(returns, default=(files[0], 1)))]
    instructions[0] = "jal", ["zero", str(CODE_BASE + 4 * len(listing.instructions))], (files[0], 1)

    linker = Linker(listing, compute_calls)
    code = [linker.encode(*instruction) for instruction in instructions]
    for offset, expression in listing.pointers:
        listing.data[offset : offset + 4] = linker.value(expression, (files[0], 1)).to_bytes(4, "little")
    mark_loops(code)
    add_stalls(code)
    lines = [line for _, _, line in instructions]
    return Binary(code, lines, listing.data.hex(), listing.text.hex())


def _read(assembly: str, files: list[str], data_limit: int) -> Listing:
    listing, section, line, inline = Listing(), ".text", (files[0], 1), False
    listing.instructions.append(("fence", [], line))  # room for the jump to the start-up code
    for raw in assembly.split("\n"):
        statement = raw.strip()
        if statement.startswith("#") or not statement:
            inline = statement == "#APP" or (inline and statement != "#NO_APP")
            continue
        if inline and not statement.startswith(HARMLESS_ASSEMBLY) or "file scope inline assembly" in raw[:60]:
            raise Refusal("uses inline assembly, which the emulator does not run", line)
        word, _, rest = statement.partition("\t")
        if word == ".loc":
            own = [(file.removeprefix("./"), int(number)) for file, number in _SOURCE.findall(rest)]
            line = next((place for place in own if place[0] in files and place[1]), line)
        elif word in (".text", ".data", ".bss", ".section"):
            section = rest.split(",")[0].strip('"') if word == ".section" else word
        elif word == ".comm":
            _add_data(listing, listing.data, word, rest, data_limit, line)
        elif section.startswith((".debug", ".note", ".eh_frame")):
            pass
        elif label := re.match(r'("[^"]+"|[\w.$]+):', statement):
            if section.startswith(".text"):
                listing.symbols[label[1]] = CODE_BASE + 4 * len(listing.instructions)
            else:
                on_host = section == ".host"
                listing.symbols[label[1]] = (
                    TEXT_BASE + len(listing.text) if on_host else PRIVATE_BASE + len(listing.data)
                )
        elif alias := re.match(r"([\w.$]+) = (\S+)", statement):
            listing.aliases[alias[1]] = alias[2]
        elif section.startswith(".init_array"):
            listing.constructors += [rest] if word == ".word" else []
        elif not word.startswith("."):
            _add_instruction(listing, statement.partition("#")[0].strip(), line)
        elif not section.startswith(".text"):
            _add_data(listing, listing.text if section == ".host" else listing.data, word, rest, data_limit, line)
    return listing


def _add_instruction(listing: Listing, statement: str, line: Line) -> None:
    mnemonic, _, rest = statement.partition("\t")
    operands = rest.split(", ")
    listing.instructions.append((mnemonic, operands, line))
    if operands[0] == "sp" and mnemonic in ("addi", "add", "sub", "andi", "and", "slli"):
        listing.instructions.append(("check_stack", [], line))


def _add_data(listing: Listing, data: bytearray, directive: str, rest: str, limit: int, line: Line) -> None:
    operand = rest.partition("#")[0].strip()
    if directive in (".ascii", ".asciz"):
        quoted = rest[1 : rest.rindex('"')] if rest.endswith('"') else re.findall(r'"((?:\\.|[^"\\])*)"', rest)[0]
        data += quoted.encode("latin-1").decode("unicode_escape").encode("latin-1") + b"\0" * (directive == ".asciz")
    elif directive == ".p2align":
        data += bytes(min(-len(data) % (1 << int(operand.split(",")[0])), limit + 1))
    elif directive == ".zero":
        count, _, byte = operand.partition(",")
        data += bytes([int(byte or 0)]) * min(int(count), limit + 1)
    elif directive == ".comm":
        name, size, alignment = operand.split(",")
        data += bytes(min(-len(data) % int(alignment), limit + 1))
        listing.symbols[name] = PRIVATE_BASE + len(data)
        data += bytes(min(int(size), limit + 1))
    elif directive in DATA_WIDTHS:
        width = DATA_WIDTHS[directive]
        if not re.fullmatch(r"-?(0x[0-9a-f]+|\d+)", operand):
            listing.pointers.append((len(data), operand))
            operand = "0"
        data += (int(operand, 0) % (1 << 8 * width)).to_bytes(width, "little")
    if len(listing.data) > limit:
        raise Refusal(f"has more globals and constant tables than fit in its {limit} bytes of private RAM", line)


class Linker:
    def __init__(self, listing: Listing, compute_calls: Mapping[str, int]) -> None:
        self.listing, self.compute_calls = listing, compute_calls
        self.loads = self.stores = 0

    def value(self, expression: str, line: Line) -> int:
        if expression.lstrip("-").isdigit():
            return int(expression)
        if not (match := _SYMBOL.fullmatch(expression)):
            raise Refusal(f"needs the address expression `{expression}`, which the emulator cannot link", line)
        part, name, offset = match.groups()
        if name in self.listing.aliases:
            address = self.value(self.listing.aliases[name], line)
        elif name in self.listing.symbols:
            address = self.listing.symbols[name]
        else:
            raise Refusal(f"uses `{_plain_name(name)}`, which neither it nor the emulator defines", line)
        address += int(offset or 0)
        upper = address + 0x800 >> 12
        return {"hi": upper, "lo": address - (upper << 12), None: address}[part]

    def index(self, label: str, line: Line) -> int:
        return self.value(label, line) - CODE_BASE >> 2

    def encode(self, mnemonic: str, operands: list[str], line: Line) -> list[int]:
        if mnemonic == "call":
            (name,) = operands
            if name not in self.listing.symbols and name in self.compute_calls:
                return [Op.COMPUTE, 0, 0, 0, self.compute_calls[name]]
            if name not in self.listing.symbols and name in LIBRARY:
                return [Op.CALL, LIBRARY[name][1], 0, 0, LIBRARY[name][0]]
            return [Op.JAL, RA, 0, 0, self.index(name, line)]
        if mnemonic == "jump":
            mnemonic, operands = "jal", ["zero", operands[0]]
        if mnemonic == "lui":
            upper = (self.value(operands[1], line) << 12) % 2**32
            mnemonic, operands = "addi", [operands[0], "zero", str(upper - (upper >> 31 << 32))]
        op = IMMEDIATE_FORMS.get(mnemonic, OPS.get(mnemonic))
        if op is None:
            raise Refusal(f"needs the instruction `{mnemonic}`, which a Tensix's RISC-V cores lack", line)
        if op >= Op.FENCE:
            return [op, 0, SP, 0, 0]
        first = REGISTERS[operands[0]]
        if mnemonic in IMMEDIATE_FORMS:
            return [op, first or DISCARD, REGISTERS[operands[1]], 0, self.value(operands[2], line)]
        if op <= Op.REMU:
            return [op, first or DISCARD, REGISTERS[operands[1]], REGISTERS[operands[2]], 0]
        if op == Op.JAL:
            return [op if first else Op.BEQ, first, 0, 0, self.index(operands[1], line)]
        if Op.BEQ <= op <= Op.BGEU:
            return [op, Branch.PLAIN, first, REGISTERS[operands[1]], self.index(operands[2], line)]
        ((expression, base),) = _MEMORY.findall(operands[1])
        offset = self.value(expression, line)
        if op == Op.JALR:
            return [op, first or DISCARD, REGISTERS[base], 0, offset]
        if op <= Op.LW:
            self.loads += 1
            return [op, first or DISCARD, REGISTERS[base], self.loads % WINDOWS, offset]
        self.stores += 1
        return [op, WINDOWS + self.stores % WINDOWS, REGISTERS[base], first, offset]


def _plain_name(symbol: str) -> str:
    """The identifiers of a mangled name."""
    parts, rest = [], symbol.removeprefix("_Z").lstrip("NKL")
    while symbol.startswith("_Z") and (length := re.match(r"\d+", rest)):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) or symbol
