"""Runs segments on each board's emulator, and moves arrays between the boards."""

import itertools
import math
from collections import Counter
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from accelc.backends import ranks
from accelc.backends.interface import ArrayInfo, Emitted, Executable, Image, Span, Timing
from accelc.errors import InputError
from accelc.ir.ops import with_size

# Assumed, since PFN publishes neither: each board's own link to the host, and one transfer's latency.
HOST_BYTES_PER_SECOND = 32e9
HOST_LATENCY_SECONDS = 5e-6


class _Segment(NamedTuple):
    folder: str
    executable: Executable
    arrays: dict[str, str]  # the program's name for each of the segment's arrays


class Boards:
    def __init__(self, program: Emitted, chip: ModuleType) -> None:
        assert program.mesh
        self.program, self.chip, self.shape = program, chip, program.mesh.shape
        self.loaded: dict[str, Executable] = {}
        try:
            self.steps = [
                self._segment(stage) if "folder" in stage else self._exchange(stage) for stage in program.stages
            ]
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"program.json: a stage lacks, or has a wrong, {error}", hint="Compile it again."
            ) from None

    def _segment(self, stage: dict[str, Any]) -> _Segment:
        folder, uses, program = stage["folder"], stage["arrays"], self.program
        if folder not in self.loaded:
            files = {
                file.partition("/")[2]: text for file, text in program.files.items() if file.startswith(f"{folder}/")
            }
            arrays = {
                own: replace(program.arrays[use["array"]], role=use["role"], place=use["place"])
                for own, use in uses.items()
            }
            self.loaded[folder] = self.chip.load(
                replace(program, files=files, arrays=arrays, stages=stage["stages"], mesh=None)
            )
        return _Segment(
            folder, self.loaded[folder], {own: use["array"] for own, use in uses.items() if use["role"] != "scratch"}
        )

    def _exchange(self, stage: dict[str, Any]) -> dict[str, Any]:
        setting = {"all_gather": "axis", "shift": "by", "all_to_all": "mesh_axis"}[stage["exchange"]]
        if not {stage["from"], stage["to"]} <= self.program.arrays.keys() or stage["mesh_axis"] not in (0, 1):
            raise KeyError("array or mesh_axis")
        return stage | {setting: int(stage[setting])}

    def run(self, images: list[dict[str, Image]]) -> None:
        program, count = self.program, len(images)
        boards = {board: dict(images[board]) for board in ranks.own_chips(count)}
        last_use = {name: number for number, step in enumerate(self.steps) for name in _names(step)}
        for number, step in enumerate(self.steps):
            if not isinstance(step, _Segment):
                self._move(step, boards)
                continue
            with ranks.together(f"{program.name}, {step.folder}"):
                for held in boards.values():
                    for name in set(step.arrays.values()) - held.keys():
                        held[name] = self.chip.blank_image(program.arrays[name], program.target)
                    step.executable.run([{own: held[name] for own, name in step.arrays.items()}])
                    for name in [name for name in held if last_use.get(name, number) <= number]:
                        del held[name]
        for name, info in program.arrays.items():
            if info.role in ("output", "inout", "status"):
                ranks.share([board[name] for board in images])

    def _move(self, step: dict[str, Any], boards: dict[int, dict[str, Image]]) -> None:
        arrays, target, axis = self.program.arrays, self.program.target, step["mesh_axis"]
        own = {
            board: self.chip.from_image(held[step["from"]], arrays[step["from"]], target)
            for board, held in boards.items()
        }
        sent = {board: array for part in ranks.from_all(own) for board, array in part.items()}
        places = list(itertools.product(*map(range, self.shape)))
        for board, held in boards.items():
            position = places[board][axis]
            line = [
                sent[int(np.ravel_multi_index(with_size(places[board], axis, other), self.shape))]
                for other in range(self.shape[axis])
            ]
            if step["exchange"] == "shift":
                received = line[(position - step["by"]) % len(line)]
            elif step["exchange"] == "all_gather":
                received = np.concatenate(line, step["axis"])
            else:
                received = np.stack([array[position] for array in line])
            held[step["to"]] = self.chip.to_image(received, arrays[step["to"]], target)

    def time(self, images: list[dict[str, Image]] | None, detail: bool = False) -> Timing:
        """The boards run the same text side by side, so one is timed. An exchange goes to the host and back."""
        timings = {folder: executable.time(None, detail) for folder, executable in self.loaded.items()}
        count, first = math.prod(self.shape), next(iter(timings.values()))
        total = Timing(0, first.clock_hz, 0, detail=first.detail | {"streams": []} if detail else {})
        busy: Counter[str] = Counter()
        traffic: Counter[str] = Counter()
        for folder, repeat in Counter(step.folder for step in self.steps if isinstance(step, _Segment)).items():
            part = timings[folder]
            busy.update({unit: round(share * part.cycles * repeat) for unit, share in part.busy.items()})
            traffic.update({level: size * repeat * count for level, size in part.traffic.items()})
            total.dram_bytes += part.dram_bytes * repeat * count
            total.instruction_bytes += part.instruction_bytes * repeat
            total.buffers |= {name: max(size, total.buffers.get(name, 0)) for name, size in part.buffers.items()}
            total.cycles_by_line |= {
                (f"{folder}/{file}", line): n * repeat for (file, line), n in part.cycles_by_line.items()
            }
            for stream in part.detail.get("streams", []):
                renamed = {"file": f"{folder}/{stream['file']}", "repeat": stream["repeat"] * repeat}
                total.detail["streams"].append(stream | renamed)
        for step in self.steps:
            if isinstance(step, _Segment):
                track, name, cycles = "boards", step.folder, timings[step.folder].cycles
            else:
                size = sum(_bytes(self.program.arrays[step[end]]) for end in ("from", "to"))
                track, name = "host link", step["exchange"]
                cycles = math.ceil((2 * HOST_LATENCY_SECONDS + size / HOST_BYTES_PER_SECOND) * total.clock_hz)
                busy[track] += cycles
                traffic[track] += size * count
            total.timeline.append(Span(track, name, total.cycles, total.cycles + cycles))
            total.cycles += cycles
        total.busy, total.traffic = (
            {unit: cycles / max(total.cycles, 1) for unit, cycles in busy.items()},
            dict(traffic),
        )
        return total


def _names(step: Any) -> list[str]:
    return list(step.arrays.values()) if isinstance(step, _Segment) else [step["from"], step["to"]]


def _bytes(info: ArrayInfo) -> int:
    return math.prod(info.shape) * info.dtype.itemsize
