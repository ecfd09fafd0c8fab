"""A phase: one step of a program, with its reader, compute and writer code and all that they need.

A phase names its buffers, arrays and arguments and does not number them, so that it can be a launch of its own or
one of many between the grid barriers of a longer launch.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from accelc.backends.tensix.chips import FORMATS, Core
from accelc.backends.tensix.launch import Argument
from accelc.backends.tensix.plan.layout import Tensor
from accelc.errors import Location

Thread = Literal["reader", "compute", "writer"]
THREADS: tuple[Thread, ...] = ("reader", "compute", "writer")

WAIT_FOR_INPUTS = "wait_for_inputs();"


@dataclass
class Code:
    """The inside of a function. Before `wait_for_inputs();`, which comes first if absent, it reads only constants."""

    body: str
    includes: Sequence[str] = ()
    helpers: Sequence[str] = ()  # definitions, each printed once in a file
    waits: bool = True  # false for a reader of nothing but read-only arrays


@dataclass(frozen=True)
class Buffer:
    """A circular buffer that is empty between phases, with its pointers on a multiple of `block`."""

    format: str
    pages: int
    block: int
    producer: Thread
    consumer: Thread | None
    to_dest: bool = False
    pool: str = ""

    @property
    def size(self) -> int:
        return self.pages * FORMATS[self.format].tile_bytes

    @property
    def kind(self) -> tuple[object, ...]:
        """Phases can share buffers of one kind."""
        return self.format, self.block, self.producer, self.consumer, self.to_dest, self.pool


@dataclass(eq=False)
class Phase:
    name: str
    cores: Sequence[Core]
    locations: Sequence[Location | None] = ()
    fidelity: str | None = None  # None where no result depends on it
    wide_dst: bool = True
    full_sync: bool = False
    alone: bool = False  # never shares a launch
    reader: Code | None = None
    compute: Code | None = None
    writer: Code | None = None
    buffers: dict[str, Buffer] = field(default_factory=dict)
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    arguments: dict[str, Argument | Mapping[Core, Argument]] = field(default_factory=dict)
    connections: Mapping[Core, Sequence[Argument]] = field(default_factory=dict)  # its writers', from first_connection
    semaphores: list[str] = field(default_factory=list)
    notes: dict[str, object] = field(default_factory=dict)
    tunable: dict[str, list[Any]] = field(default_factory=dict)  # schedule key -> values worth trying

    def buffer(
        self,
        name: str,
        format: str,
        pages: int,
        block: int,
        producer: Thread = "reader",
        consumer: Thread | None = "compute",
        to_dest: bool = False,
        pool: str = "",
    ) -> str:
        self.buffers[name] = Buffer(format, pages, block, producer, consumer, to_dest and format == "float32", pool)
        return name

    def reads(self, name: str, tensor: Tensor) -> str:
        self.inputs[name] = tensor
        return name

    def writes(self, name: str, tensor: Tensor) -> str:
        self.outputs[name] = tensor
        return name

    def argument(self, name: str, value: Argument | Mapping[Core, Argument]) -> str:
        self.arguments[name] = value
        return name

    def semaphore(self, name: str) -> str:
        self.semaphores.append(name)
        return name

    def code(self, thread: Thread) -> Code | None:
        return getattr(self, thread)

    @property
    def l1_bytes(self) -> int:
        return sum(buffer.size for buffer in self.buffers.values())


@dataclass(eq=False)
class Loop:
    """Runs `steps` `count` times; their code sees the pass, from 0, under the name `index`."""

    index: str
    count: int
    steps: "list[Phase | Loop]"
    location: Location | None = None


def each_phase(steps: Sequence[Phase | Loop]) -> list[Phase]:
    return [phase for step in steps for phase in (each_phase(step.steps) if isinstance(step, Loop) else [step])]


def source_comment(location: Location | None) -> str:
    """`// file.py:LINE: text`, with nothing in it that could end or continue the comment."""
    if location is None:
        return ""
    text = f"{os.path.basename(location.file)}:{location.line}: {location.text}"[:110]
    text = "".join(character if character.isprintable() else " " for character in text)
    return "// " + text.replace("??/", "?? /").rstrip("\\ :")
