"""Turning one shape into the engine's operations: kernel calls and copies between cells.

Everything is read in a step's READ phase, into registers of the expression's own unit, and written afterwards.
"""

from functools import lru_cache
from typing import NamedTuple

from accelc.backends.mncore.asm.requirements import Address, address_of
from accelc.backends.mncore.asm.syntax import EVERY_CYCLE, Expression, Mask, Operand
from accelc.backends.mncore.emulator.kernels import kernel
from accelc.backends.mncore.emulator.state import (
    CALL,
    CELLS,
    COPY,
    GATHER,
    L1_ROW,
    L2_ROW,
    LATE,
    READ,
    SCATTER,
    SELECT,
    TEMPORARIES,
    UPDATE,
    WRITE,
)
from accelc.backends.mncore.isa.chip import BASE_REGISTERS, CYCLES, FIXED_VALUES, FORMATS, FORWARDS, LANE_BITS
from accelc.backends.mncore.isa.moves import CHUNK
from accelc.backends.mncore.isa.opcodes import ALU_OPERATIONS, BLOCK_BITS, MATRIX_ROWS, MATRIX_SIZE, MAU_INPUTS
from accelc.backends.mncore.isa.transfers import DAR_BUFFER, L1_FAMILIES, L2_FAMILIES, WIDE_OFFSET

_BASE_OF = {memory: register for register, memory in BASE_REGISTERS.items()}
_ROW_BITS = {"l1bm": L1_ROW.bit_length() - 1, "l2bm": L2_ROW.bit_length() - 1}


class Place(NamedTuple):
    cell: int
    shift: int = 0
    address: Address = Address()

    def moved(self, offset: int) -> "Place":
        return self._replace(address=self.address._replace(offset=self.address.offset + offset))

    def cycles(self) -> list["Place"]:
        """A register's four cells, for a kernel that does all cycles at once."""
        return [self.moved(cycle * self.address.stride) for cycle in range(CYCLES)]


class Operation(NamedTuple):
    kind: int
    phase: int
    kernel: int  # for a GATHER or SCATTER, the cell of address 0
    outputs: list[Place]
    inputs: list[Place]
    cycles: int = EVERY_CYCLE
    is_forwarding: bool = False  # left out in a `noforward` step
    is_strict: bool = False  # stops the run if the kernel reports a fault


ZERO, ONES = Place(CELLS["zero"]), Place(CELLS["ones"])
Bus = tuple[Place, Place]  # the high and the low long


def _register(cell: int) -> Place:
    return Place(cell, 0, Address(stride=1))


def _bus_of(name: str) -> Bus:
    return _register(CELLS[name]), _register(CELLS[name] + CYCLES)


def _number(address: Address) -> Place:
    """Passes a number to a kernel, as an operand's offset."""
    return Place(CELLS["zero"], 62, address)


class _Lowering:
    def __init__(self, expression: Expression, based: frozenset[str], is_strict: bool) -> None:
        self.expression, self.based, self.is_strict = expression, based, is_strict
        self.opcode = expression.opcode
        self.operations: list[Operation] = []
        self.registers: set[Place] = set()
        self.gives_flags = any(operand.memory == "omr" for operand in expression.destinations)

    def register(self) -> Place:
        assert len(self.registers) < TEMPORARIES
        place = _register(CELLS[f"{self.expression.slot} registers"] + CYCLES * len(self.registers))
        self.registers.add(place)
        return place

    def emit(
        self, kind: int, phase: int, routine: int, outputs: list[Place], inputs: list[Place], cycles: int = EVERY_CYCLE
    ) -> None:
        self.operations.append(Operation(kind, phase, routine, outputs, inputs, cycles))

    def call(self, routine: int, *inputs: Place) -> Place:
        output = self.register()
        self.emit(CALL, READ, routine, [output], list(inputs))
        return output

    def held(self, place: Place) -> Place:
        """The value as it is before the step's writes."""
        if place in self.registers or place == ZERO:
            return place
        copy = self.register()
        self.emit(COPY, READ, 0, [copy], [place])
        return copy

    def memory(self, operand: Operand) -> Place:
        return Place(CELLS[operand.memory], _ROW_BITS.get(operand.memory, 1), address_of(self.expression, operand))

    def addresses(self, operand: Operand) -> Place | None:
        """A plane with each PE's own address, if they may differ."""
        if not (operand.indirect or operand.skipping >= 0 or operand.memory in self.based):
            return None
        index = self.memory(Operand("t", 0)) if operand.indirect else ZERO
        stated, base = _number(address_of(self.expression, operand)), Place(CELLS[_BASE_OF[operand.memory]])
        return self.call(kernel("bus.addresses", operand.width, operand.skipping), stated, base, index)

    def read_raw(self, operand: Operand) -> Bus:
        if operand.memory in FORWARDS:
            return _bus_of(operand.memory)
        if operand.memory in FIXED_VALUES:
            value = self.call(kernel("alu.fixed_value", operand.memory, LANE_BITS[self.opcode.precision or "l"]))
            return value, value
        width = 4 if operand.memory == "t" else operand.width
        longs = [self.memory(operand).moved(2 * part) for part in range(max(width // 2, 1))]
        if addresses := self.addresses(operand):
            longs = [self.register() for _ in longs]
            for part, long in enumerate(longs):
                self.emit(GATHER, READ, CELLS[operand.memory] + part, [long], [addresses])
        if width == 1:
            longs = [self.call(kernel("bus.read_word", bool(addresses)), longs[0], addresses or ZERO)]
        return longs[0], longs[1] if width == 4 else ZERO

    def read(self, operand: Operand, bits: int = 0, longs: int = 1, negates: bool = True) -> Bus:
        """An input, converted and negated, for a unit that takes `longs` longs with lanes of `bits`."""
        high, low = self.read_raw(operand)
        if operand.conversion == "r":
            high, low = self.call(kernel("bus.narrow", self.expression.slot == "alu"), high, low), ZERO
        elif operand.conversion == "e":
            reduction = self.expression.reduction
            keeps_fraction = reduction is not None and reduction.name != "fadd"
            words = [self.call(kernel("bus.widen", bits // 2, word, keeps_fraction), high) for word in range(longs)]
            high, low = (*words, ZERO)[:2]
        if operand.negated and negates:
            high, low = (*[self.call(kernel("bus.negate", bits), long) for long in (high, low)[:longs]], ZERO)[:2]
        return high, low

    def passing(self, mask: Mask | None, part: int, is_t: bool = False) -> tuple[Place, int]:
        """The bits and the cycles of the high (0) or low (1) long that a mask lets through."""
        if mask is None or (part and not mask.wide and not is_t):
            return ONES, EVERY_CYCLE
        if mask.is_fixed:
            return ONES, mask.cycles
        flags = _register(CELLS["omr"] + CYCLES * mask.entry)
        if mask.wide:
            return self.call(kernel("bus.word_flags", part), flags), EVERY_CYCLE
        return self.call(kernel("bus.any_flag"), flags) if part else flags, EVERY_CYCLE

    def cleared(self, value: Place, bits: Place, cycles: int) -> Place:
        """The value where a mask lets it through, and zeros elsewhere."""
        if value == ZERO or (bits, cycles) == (ONES, EVERY_CYCLE):
            return value
        result = self.register()
        if bits != ONES:
            self.emit(SELECT, READ, kernel("bus.select"), [result], [bits, value, ZERO])
            return result
        self.emit(COPY, READ, 0, [result], [value], cycles)
        self.emit(COPY, READ, 0, [result], [ZERO], EVERY_CYCLE ^ cycles)
        return result

    def write_memory(self, operand: Operand, bus: Bus) -> None:
        width, addresses = 4 if operand.memory == "t" else operand.width, self.addresses(operand)
        for part, value in enumerate(bus[: max(width // 2, 1)]):
            bits, cycles = self.passing(operand.mask, part, operand.memory == "t")
            merges = width == 1 or bits != ONES
            merge = kernel("bus.write_word", bool(addresses)) if width == 1 else kernel("bus.select") if merges else 0
            if not addresses:
                target = self.memory(operand).moved(2 * part)
                inputs = [bits, value, target, ZERO] if merges else [value]
                self.emit(CALL if width == 1 else SELECT if merges else COPY, WRITE, merge, [target], inputs, cycles)
                continue
            first_cell, merged = CELLS[operand.memory] + part, self.register() if merges else value
            for cycle in (1 << each for each in range(CYCLES) if cycles >> each & 1):  # a later one sees the earlier
                if merges:
                    self.emit(GATHER, WRITE, first_cell, [merged], [addresses], cycle)
                    self.emit(CALL, WRITE, merge, [merged], [bits, value, merged, addresses], cycle)
                self.emit(SCATTER, WRITE, first_cell, [], [addresses, merged], cycle)

    def forward(self, name: str, bus: Bus) -> None:
        for target, value in zip(_bus_of(name), bus, strict=True):
            self.operations.append(Operation(COPY, LATE, 0, [target], [value], is_forwarding=True))

    def deliver(self, bus: Bus, flags: Place = ZERO) -> None:
        """Sends a unit's result to its destinations and its forward."""
        high, low = (self.held(self.cleared(bus[part], *self.passing(self.expression.mask, part))) for part in (0, 1))
        for operand in self.expression.destinations:
            if operand.memory == "omr":
                kept = self.cleared(flags, *self.passing(operand.mask and operand.mask._replace(wide=False), 0))
                self.emit(COPY, LATE, 0, [_register(CELLS["omr"] + CYCLES * operand.entry)], [kept])
            elif operand.memory in BASE_REGISTERS:
                (bits, cycles), base = self.passing(operand.mask, 0), Place(CELLS[operand.memory])
                self.emit(CALL, WRITE, kernel("bus.write_base", operand.width - 1), [base], [bits, high, base], cycles)
            else:
                self.write_memory(operand, (high, low))
        assert self.expression.forward
        self.forward(self.expression.forward, (high, low))

    def alu(self) -> None:
        name, sources = self.opcode.name, self.expression.sources
        if name == "zero":
            return self.deliver((ZERO, ZERO))
        if name in ("imm", "immu"):
            value = self.call(kernel("alu.immediate", name == "imm"), _number(Address(sources[0].number)))
            return self.deliver((value, value))
        first, *others = (self.read(operand) for operand in sources)
        if name in ("bfn", "bfe"):
            precision = self.opcode.precision
            convert = kernel(
                "alu.to_block", precision, self.expression.parameter or BLOCK_BITS[precision], name == "bfe"
            )
            has_two_blocks = precision == "h" and first[1] != ZERO
            return self.deliver(
                (self.call(convert, first[0]), self.call(convert, first[1]) if has_two_blocks else ZERO)
            )
        if name == "passa" and not self.gives_flags:
            return self.deliver(first)
        outputs = [self.register() for _ in range(1 + self.gives_flags)]
        self.emit(
            CALL,
            READ,
            kernel("alu.compute", self.opcode, self.gives_flags),
            outputs,
            [first[0], others[0][0] if others else ZERO],
        )
        self.deliver((outputs[0], first[1] if ALU_OPERATIONS[name].low == "first" else ZERO), outputs[-1])

    def rows(self, operand: Operand) -> list[Place]:
        spacing = MATRIX_ROWS // MATRIX_SIZE[self.opcode.precision]
        return [Place(CELLS[operand.memory] + row) for row in range(0, MATRIX_ROWS, spacing)]

    def mau(self) -> None:
        sources = dict(zip(MAU_INPUTS[self.opcode.name], self.expression.sources, strict=True))
        bits, is_half = FORMATS[self.opcode.precision].bits, self.opcode.precision == "h"
        matrix = sources.pop("M", None)
        buses = {
            role: self.read(operand, *((32, 2) if is_half and role == "c" else (bits, 1)), negates=bool(matrix))
            for role, operand in sources.items()
        }
        addend = buses.get("c", (ZERO, ZERO))
        outputs = [self.register() for _ in range(2 if is_half and not self.opcode.narrows else 1)]
        if matrix:
            vectors = [buses["v"][0], addend[0], addend[1] if is_half else ZERO]
            inputs = [place for vector in vectors for place in self.held(vector).cycles()] + self.rows(matrix)
            results = [place for output in outputs for place in output.cycles()]
            routine = kernel("matrix.product", self.opcode._replace(name="mfma"))
            is_strict = self.is_strict and self.expression.stores
            self.operations.append(Operation(CALL, READ, routine, results, inputs, cycles=1, is_strict=is_strict))
        else:
            routine = kernel("mau.vector", self.opcode, tuple(operand.negated for operand in sources.values()))
            self.emit(
                CALL, READ, routine, outputs, [*(bus[0] for bus in buses.values()), addend[1] if is_half else ZERO]
            )
        result = (outputs[0], (*outputs, ZERO)[1])
        flagging = self.opcode._replace(name="", pair="")
        self.deliver(result, self.call(kernel("mau.sign_flags", flagging), *result) if self.gives_flags else ZERO)

    def mwrite(self) -> None:
        (source,), (matrix,) = self.expression.sources, self.expression.destinations
        rows, spacing = matrix.width // 2, MATRIX_ROWS // MATRIX_SIZE[self.opcode.precision]
        for row, value in enumerate(self.read(source, FORMATS[self.opcode.precision].bits, rows)[:rows]):
            address = Address(matrix.number, scale=spacing, stride=rows * spacing, offset=row, wrap=MATRIX_ROWS - 1)
            self.emit(COPY, WRITE, 0, [Place(CELLS[matrix.memory], 0, address)], [self.held(value)])

    def mread(self) -> None:
        (matrix,) = self.expression.sources
        longs = [self.register() for _ in range(matrix.width // 2)]
        outputs = [long.moved(cycle) for cycle in range(CYCLES) for long in longs]
        inputs = [_number(Address(matrix.number)), *self.rows(matrix)]
        self.emit(CALL, READ, kernel("matrix.read_columns", self.opcode.precision), outputs, inputs, cycles=1)
        self.deliver((longs[0], (*longs, ZERO)[1]))

    def turnaround(self) -> None:
        self.deliver(_bus_of("lbi"))

    def l1bm(self) -> None:
        if self.expression.goes_up:
            return self.l1bm_up()
        (source,), name, shift = self.expression.sources, self.expression.name, self.expression.parameter
        longs = [self.memory(source).moved(WIDE_OFFSET * part) for part in range(source.width // 2)]
        if name != "l1bmd" or shift:
            longs = [self.call(kernel("transfers.to_pes", name, source.width == 4, shift), long) for long in longs]
        self.deliver((longs[0], (*longs, ZERO)[1]))

    def l1bm_up(self) -> None:
        """Works out what the turnaround register would give back, and takes the row of L1BM from that."""
        expression = self.expression
        (source,), (target,), mabs = expression.sources, expression.destinations, L1_FAMILIES[expression.name].mabs
        bus = self.read(source, 32, 2)
        longs = list(bus[: target.width // 2])
        if expression.reduction:
            reduce = kernel("transfers.reduce_mabs", expression.reduction, mabs, expression.narrows)
            longs = [self.call(reduce, long, bus[1] if expression.narrows else ZERO) for long in longs]
        elif mabs > 1:
            chosen = _number(Address(offset=expression.parameter))
            longs = [self.call(kernel("transfers.pick", mabs), long, chosen) for long in longs]
        elif expression.parameter:
            longs = [self.call(kernel("transfers.to_pes", "l1bmd", False, expression.parameter), longs[0])]
        longs = [self.held(long) for long in longs]
        self.forward("lbi", (longs[0], (*longs, ZERO)[1]))
        for part, long in enumerate(longs if target.memory == "l1bm" else []):
            routine = kernel("transfers.to_l1bm", mabs, target.width == 4) if mabs > 1 else 0
            self.emit(
                UPDATE if routine else COPY, WRITE, routine, [self.memory(target).moved(WIDE_OFFSET * part)], [long]
            )

    def l2bm(self) -> None:
        expression = self.expression
        source = self.memory(expression.sources[0])
        if expression.name == "l2bmdars":
            routine = kernel("transfers.stage_addresses", expression.sources[0].l2b, expression.continues)
            entry, per_cycle = _number(Address(expression.destinations[0].number)), DAR_BUFFER // CYCLES
            for offset in range(0, per_cycle, CHUNK):
                position = _number(Address(stride=per_cycle, offset=offset))
                self.emit(UPDATE, READ, routine, [Place(CELLS["dar"])], [source.moved(offset), position, entry])
            return
        target, family = self.memory(expression.destinations[0]), L2_FAMILIES[expression.name]
        if expression.name == "l2bmi":
            inputs = [self.held(source), _number(source.address)]
            self.emit(UPDATE, LATE, kernel("transfers.multicast", family, expression.l1bs), [target], inputs)
        elif expression.goes_up:
            self.emit(
                UPDATE,
                READ,
                kernel("transfers.to_l2bm", family, expression.l1bs, expression.reduction),
                [target],
                [source],
            )
        else:
            self.emit(UPDATE, LATE, kernel("transfers.from_l2bm", family, expression.l1bs), [target], [source])

    def l2bmdarw(self) -> None:
        self.emit(UPDATE, WRITE, kernel("transfers.write_address"), [Place(CELLS["dar"])], [])


@lru_cache(maxsize=1 << 14)
def lower(expression: Expression, based: frozenset[str], is_strict: bool) -> list[Operation]:
    """`based` names the LMs whose base register may not be 0."""
    lowering = _Lowering(expression, based, is_strict)
    if f"{expression.slot} registers" in CELLS:
        getattr(lowering, expression.slot)()
    return lowering.operations
