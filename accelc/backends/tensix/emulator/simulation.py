"""One run of a loaded program on some chips of its mesh. `mesh` joins such runs across processes.

Chips run stages that do not talk to each other whole, one chip after another. They pause wherever a run of such
stages begins or ends, and go on when all have got there. Each keeps its own time throughout.
"""

import ctypes
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from accelc import native
from accelc.backends.tensix.allocation import ABSENT, Stored
from accelc.backends.tensix.emulator import hardware
from accelc.backends.tensix.emulator.costs import COSTS, Costs
from accelc.backends.tensix.emulator.hardware import Hardware
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.emulator.machine import ledger, state
from accelc.backends.tensix.emulator.messages import Log, Wait, deadlock
from accelc.backends.tensix.emulator.records import Records, record_at
from accelc.backends.tensix.emulator.subset.language import layout
from accelc.backends.tensix.images import to_image
from accelc.errors import EmulationError, InputError

WORK_BETWEEN_RETURNS = 1 << 18  # some tens of milliseconds, after which Python can take a Ctrl-C
# When chips start, by the sum of their coordinates. Neighbours differ, and ranks with four chips each stay in step.
SKEWS = (0, 30_000, 10_000, 20_000)
MAX_SPANS = 24_000
NEVER = float("inf")

Images = Mapping[str, np.ndarray]


class Simulation:
    """`images` has an entry for each chip to run, by its number: its images, or None to run without data."""

    def __init__(
        self,
        program: LoadedProgram,
        images: Mapping[int, Images | None],
        skewed: bool = False,
        detail: bool = False,
        costs: Costs | None = None,
    ) -> None:
        self.program, self.images = program, images
        self.costs = costs or COSTS[program.chip.name]
        self.lookahead = self.costs.ethernet_latency  # nothing that a chip does can reach another sooner
        self.detail = detail and 0 in images
        self.blind = any(own is None for own in images.values())
        self._code, self._records = hardware.machine_code(), Records()
        self._address = self._records.one(state.Machine, program=program.address, blind=self.blind)
        self.machine = record_at(state.Machine, self._address)
        self._log = Log(program, self._code.log, self.machine)
        self.chips = {number: Hardware.take(program.chip) for number in images}

        costs_address = self._records.rows(Costs, [dataclasses.astuple(self.costs)])
        constants = self._constant_images() if self.blind else {}
        addresses = {}
        for number, chip in self.chips.items():
            data, cells = self._map_dram(images[number] or constants)
            started = SKEWS[sum(divmod(number, program.mesh.shape[1])) % len(SKEWS)] if skewed else 0
            addresses[number] = chip.reset(
                number=number, machine=self._address, costs=costs_address, images=data, cells=cells, started=started
            )
        self.machine["chips"] = self._records.words([addresses.get(chip, 0) for chip in range(program.chip_count)])
        self.machine["local"], self.machine["local_count"] = self._records.words([*addresses.values()]), len(addresses)
        if self.detail:
            self.profile = np.zeros(program.instruction_count + 1)
            self.occupancy = np.zeros((len(program.stages) + 1, 64), np.int64)
            self.stage_cycles = np.zeros((len(program.stages) + 1, 2))
            self.spans = np.empty(MAX_SPANS, layout(state.Span))
            for name in ("profile", "occupancy", "stage_cycles", "spans"):
                self.machine[name] = getattr(self, name).ctypes.data
            self.machine["span_limit"], self.chips[0].record["profiled"] = MAX_SPANS, True
        self._call(self._code.start)
        for number, chip in self.chips.items():
            for array in program.allocation.in_l1:
                if array.role != "scratch":
                    self._upload(chip, array, (images[number] or constants).get(array.name))

    def _constant_images(self) -> dict[str, np.ndarray]:
        return {name: to_image(value, self.program.infos[name]) for name, value in self.program.constants.items()}

    def _checked(self, array: Stored, image: np.ndarray | None) -> np.ndarray:
        if image is None or image.nbytes != array.pages * array.page_bytes or not image.flags.c_contiguous:
            raise InputError(
                f"the image of {array.name!r} must be {array.pages} contiguous pages of {array.page_bytes} bytes"
            )
        if array.role not in ("input", "constant") and not image.flags.writeable:
            raise InputError(f"the image of {array.name!r} is read-only, but the program writes to it")
        return image

    def _map_dram(self, images: Images) -> tuple[int, int]:
        """The addresses of a chip's tables of images and of their pages' cells."""
        data, cells = [], []
        for array in self.program.dram_arrays:
            if array.role == "scratch" and not self.blind:
                data.append(self._records.keep(np.empty(array.pages * array.page_bytes + 1, np.uint8)))
            elif self.blind and array.name not in images:
                data.append(0)
            else:
                data.append(self._records.keep(self._checked(array, images.get(array.name))))
            written = array.role not in ("input", "constant")
            zeros = native.lazy_zeros if array.pages > 1 << 14 else np.zeros
            cells.append(self._records.keep(zeros(array.pages, layout(ledger.Cell))) if written else 0)
        return self._records.words(data), self._records.words(cells)

    def _slots(self, chip: Hardware, array: Stored, offset: int = 0) -> np.ndarray:
        """An L1 array's memory, by core, slot and byte."""
        start = offset + array.start
        return chip.memory[:, start : start + array.size].reshape(len(chip.memory), array.slots, array.stride)

    def _upload(self, chip: Hardware, array: Stored, image: np.ndarray | None) -> None:
        if self.blind and image is None:
            return
        table, slots = array.page_in_slot, self._slots(chip, array)
        assert table is not None
        pages = self._checked(array, image).view(np.uint8).reshape(array.pages, array.page_bytes)
        slots[table != ABSENT] = state.POISON
        slots[table >= 0, : array.page_bytes] = pages[table[table >= 0]]
        if self.blind:
            self._slots(chip, array, state.KNOWN_OFFSET)[table >= 0] = 1
            chip.cores["known_start"], chip.cores["known_end"] = (
                self.program.chip.l1_first_free,
                self.program.chip.l1_bytes,
            )

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with hardware.lock:
            self._code.log[:2] = 0
            result = function(self._address, *arguments)
            self._log.drain()
        return result

    def advance(self, until: float = NEVER) -> float:
        """Runs every event before a time, in cycles. Gives the time of the next, or NEVER."""
        while True:
            self.machine["work"] = WORK_BETWEEN_RETURNS
            upcoming = self._call(self._code.run, until if until < NEVER else -1.0)
            if upcoming < 0 or self.machine["work"] > 0:
                return upcoming if upcoming >= 0 else NEVER

    def take_packets(self) -> list[tuple[int, float, bytes]]:
        """What has been sent to chips that are not here: each packet's chip, its time of arrival, and its bytes."""
        packets, address = [], self.machine["outbox"]
        while address:
            frame = record_at(state.Frame, address)
            packets.append(
                (int(frame["chip"]), float(frame["time"]), ctypes.string_at(int(address), int(frame["size"])))
            )
            address = frame["next"]
        if packets:
            self._call(self._code.drop_outbox)
        return packets

    def deliver(self, packets: Sequence[bytes]) -> None:
        for packet in packets:
            self._call(self._code.send_in, packet)

    def waits(self) -> list[Wait]:
        """Once no event is left anywhere: the threads that never returned. `messages.deadlock` words them."""
        self._log.waits = []
        self._call(self._code.describe_waits)
        return self._log.waits

    def run(self) -> None:
        """All of it, where no other process takes part."""
        while True:
            self.advance()
            if self.machine["outbox"]:
                raise EmulationError("a fabric packet left the mesh axes that the program's connections name")
            if waits := self.waits():
                raise deadlock(waits)
            if not self.paused:
                return self.download()
            self.resume()

    @property
    def paused(self) -> bool:
        return any(chip.record["paused"][0] for chip in self.chips.values())

    @property
    def talking(self) -> bool:
        return bool(self.machine["talking"])

    def resume(self) -> None:
        self._call(self._code.resume_chips)

    def download(self) -> None:
        """Copies the results that lie in L1 to their images. Those in DRAM were written in place."""
        for number, chip in self.chips.items():
            for array in self.program.allocation.in_l1:
                if (images := self.images[number]) and array.role not in ("input", "constant", "scratch"):
                    table = array.page_in_slot
                    assert table is not None
                    pages = images[array.name].view(np.uint8).reshape(array.pages, array.page_bytes)
                    pages[table[table >= 0]] = self._slots(chip, array)[table >= 0, : array.page_bytes]

    @property
    def cycles(self) -> float:
        """When the last of these chips finished."""
        return max(float(chip.record["ended"][0]) for chip in self.chips.values())

    def __enter__(self) -> "Simulation":
        return self

    def __exit__(self, *_: object) -> None:
        self._log.flush()
        self._call(self._code.stop)
        for chip in reversed(self.chips.values()):
            chip.give_back()
        self.chips = {}
