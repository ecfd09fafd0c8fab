"""A random kernel as a tree of statements, and its Python source."""

import enum
import re
from dataclasses import dataclass, field

import numpy as np

HEADER = "import numpy as np\nfrom ml_dtypes import bfloat16\n\nimport accelc\n"


class Accuracy(enum.Enum):
    """What the contract lets a step do to a float result."""

    COPIED = enum.auto()
    CHOSEN = enum.auto()  # exact, but for the sign of a zero
    ROUNDED = enum.auto()
    FUNCTION = enum.auto()
    JUMPING = enum.auto()  # a function that is not continuous, so its operands must be exact
    SUM = enum.auto()
    SPREAD = enum.auto()  # var and std
    PRODUCT = enum.auto()


@dataclass(frozen=True)
class Step:
    """Lines of plain NumPy that give `target` a value."""

    target: str
    source: str
    accuracy: Accuracy = Accuracy.COPIED

    @property
    def reads(self):
        return [name for name in dict.fromkeys(re.findall(r"\b[xvi]\d+\b", self.source)) if name != self.target]


@dataclass(frozen=True)
class Assign:
    """Overwrites a variable with another of its type, in the elements that get this far."""

    target: str
    value: str


@dataclass(frozen=True)
class Branch:
    condition: tuple[str, ...]  # names of bool arrays, joined by "and", "or" or "and not"
    then: tuple
    otherwise: tuple = ()


@dataclass(frozen=True)
class Loop:
    index: str
    count: int
    body: tuple


@dataclass(frozen=True)
class Jump:
    keyword: str  # "break" or "continue"


@dataclass(frozen=True)
class Kernel:
    inputs: dict[str, np.ndarray]
    body: tuple
    outputs: tuple[str, ...]
    early_return: tuple[str, str] | None = None  # a condition, and what the only output is where it holds
    ranges: dict[str, tuple] = field(default_factory=dict)  # declared
    resident: dict[str, str] = field(default_factory=dict)  # device arrays, and the source that puts `x` there
    overwritten: frozenset[str] = frozenset()  # those updated in place, where the reference updates a copy

    @property
    def source(self):
        lines = [*_lines(self.body)]
        for name in self.overwritten:
            lines = [line.replace(f"= {name}.copy()", f"= {name}") for line in lines]
        if self.early_return:
            lines += [f"if {self.early_return[0]}:", f"    return ({self.early_return[1]},)"]
        lines.append(f"return ({', '.join(self.outputs)},)")
        return f"{HEADER}\n\ndef kernel({', '.join(self.inputs)}):\n" + "".join(f"    {line}\n" for line in lines)


def _lines(statements):
    def indented(block):
        return [f"    {line}" for line in _lines(block)] or ["    pass"]

    for statement in statements:
        match statement:
            case Step():
                yield from statement.source.splitlines()
            case Assign(target, value):
                yield f"{target} = {value}"
            case Jump(keyword):
                yield keyword
            case Loop(index, count, body):
                yield from [f"for {index} in range({count}):", *indented(body)]
            case Branch(condition, then, otherwise):
                yield from [f"if {' '.join(condition)}:", *indented(then)]
                yield from ["else:", *indented(otherwise)] if otherwise else []


def walk(statements):
    for statement in statements:
        yield statement
        for name in ("then", "otherwise", "body"):
            yield from walk(getattr(statement, name, ()))
