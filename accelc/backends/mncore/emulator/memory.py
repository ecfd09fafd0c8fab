"""The chip's memories, as the host reads and writes them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from accelc import native
from accelc.backends.mncore.emulator import state
from accelc.backends.mncore.emulator.state import CELL_COUNTS, CELLS, FLAT_STARTS, FRESH, ORIGIN_SCALE, POISON
from accelc.backends.mncore.isa.chip import MEMORIES, PES
from accelc.backends.mncore.isa.moves import CHUNK

_FOLDER = Path(__file__).parent
_SIGNATURES = {"run": "i64(void*, i64, i64)", "open_cell": "i64(void*, i64, i64)", "close_plane": "void(void*, i64)"}
_NEVER_FREED = 1 << 60
_EVERY_BIT = np.uint64(2**64 - 1)


@cache
def engine() -> dict[str, Callable[..., int]]:
    shared = [_FOLDER.parent / name for name in ("isa", "asm/records.py", "asm/addresses.py")]
    with native.building("the MN-Core 2 emulator"):
        library = native.from_python(f"{__package__}.engine.steps", [_FOLDER / "engine", _FOLDER / "state.py", *shared])
    return {name: library.function(name, signature) for name, signature in _SIGNATURES.items()}


@contextmanager
def preparing_engine() -> Iterator[None]:
    """Loads the engine beside other work. On a cold cache it and the assembler are then built at the same time."""
    loader = threading.Thread(target=engine, daemon=True)
    loader.start()
    try:
        yield
    finally:
        loader.join()


@cache
def _poison() -> np.ndarray:
    """Scattered bits that every float format reads as large, of either sign, yet whose squares do not overflow."""
    noise = np.arange(1, 2 * PES + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    noise = (noise ^ noise >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return ((noise ^ noise >> np.uint64(32)).view(np.uint16) & 0x87FF | 0x5000).view(np.uint64)


def _copies(memory: str) -> int:
    return MEMORIES[memory].copies if memory in MEMORIES else PES


class Memories:
    """All addresses here count long words. A *unit* is one of a memory's copies: a PE, an L1B, an L2B or a group."""

    def __init__(self, is_tracking: bool) -> None:
        self.is_tracking, self.engine = is_tracking, engine()
        self.record = np.zeros((), state.MACHINE)
        self.address = self.record.ctypes.data
        self.cells, self.twins, self.origins = self.record["cells"], self.record["twins"], self.record["origins"]
        self.planes = native.lazy_zeros((state.PLANE_COUNT, state.PLANE_SPACING // 8), np.uint64, dense=True)[:, :PES]
        self.planes[state.ONES], self.planes[POISON] = _EVERY_BIT, _poison()[:PES]
        self.flat, self.flat_twin = (native.lazy_zeros(state.FLAT_LONGS, np.uint64) for _ in range(2))
        self.chunk_origins = native.lazy_zeros(state.FLAT_LONGS // CHUNK, np.int64)
        self.flights, self.spans = (
            np.empty(state.MAX_FLIGHTS, state.FLIGHT),
            np.zeros(1 + state.MAX_SOURCES, state.SPAN),
        )
        names = "planes", "flat", "flat_twin", "chunk_origins", "flights", "spans"
        self.point_at({"poison": _poison(), **{name: getattr(self, name) for name in names}})
        self.clear()

    def point_at(self, arrays: dict[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            self.record[name] = array.ctypes.data

    def clear(self) -> None:
        """Makes all memory never written, and ends all transfers."""
        record, fixed = self.record, state.FIRST_FREE_PLANE
        self.cells[:] = state.ZERO
        self.cells[: CELLS["zero"]] = FRESH if self.is_tracking else state.ZERO
        self.cells[CELLS["ones"]] = state.ONES
        record["references"][:fixed], self.twins[:fixed] = _NEVER_FREED, range(fixed)
        self.twins[FRESH], self.origins[FRESH] = POISON, -1
        record["is_tracking"], record["plane_count"] = self.is_tracking, fixed
        for name in ("free_count", "flight_count", "forwards", "serial", "tag_counts", "statement"):
            record[name] = 0
        self.chunk_states = native.lazy_zeros(state.FLAT_LONGS // CHUNK)
        self.point_at({"chunk_states": self.chunk_states})
        self.map_dram([])

    def map_dram(self, images: list[tuple[int, np.ndarray, bool, bool]]) -> None:
        """Lets host arrays stand in for DRAM: each is (address, [group, long word], is writable, holds data).

        Their rows are contiguous and in whole chunks. `read` and `write` do not see them.
        """
        segments = [(state.FLAT_LONGS, state.FLAT_LONGS + 1, 0, 0)]
        for address, image, is_writable, holds_data in images:
            for group, row in enumerate(image):
                start = group * MEMORIES["dram"].size + address
                segments.append((start, start + len(row), row.ctypes.data, is_writable))
                if holds_data:
                    self.chunk_states[start // CHUNK : (start + len(row)) // CHUNK] = state.SAME
        self.mapped, self.segments = images, np.array(sorted(segments), state.SEGMENT)
        self.point_at({"segments": self.segments})
        self.record["segment_count"] = len(segments) - 1

    def _flat_indices(self, memory: str, units: np.ndarray, longs: np.ndarray) -> np.ndarray:
        return FLAT_STARTS[memory] + units[:, None] * MEMORIES[memory].size + longs % MEMORIES[memory].size

    def _cells_of(self, memory: str, longs: np.ndarray) -> np.ndarray:
        return CELLS[memory] + longs // (PES // _copies(memory)) % CELL_COUNTS[memory]

    def read(self, memory: str, units: np.ndarray, longs: np.ndarray, world: int = 0) -> np.ndarray:
        """[unit, long word]"""
        if memory in FLAT_STARTS:
            indices = self._flat_indices(memory, units, longs)
            states = self.chunk_states[indices // CHUNK]
            values = np.where(
                states == state.UNWRITTEN, _EVERY_BIT * np.uint64(world and self.is_tracking), self.flat[indices]
            )
            if world:
                differs = states == state.DIFFERENT
                values[differs] = self.flat_twin[indices[differs]]
            return values
        planes, row = self.cells[self._cells_of(memory, longs)], PES // _copies(memory)
        planes = self.twins[planes] if world else planes
        return self.planes[planes].T if len(units) == PES else self.planes[planes, units[:, None] * row + longs % row]

    def origin(self, memory: str, unit: int, long: int) -> int:
        """Where a long word that differs between the worlds got that from."""
        if memory in FLAT_STARTS:
            chunk = self._flat_indices(memory, np.array([unit]), np.array([long])).item() // CHUNK
            return (
                int(self.chunk_origins[chunk]) if self.chunk_states[chunk] == state.DIFFERENT else _flat_origin(memory)
            )
        cell = self._cells_of(memory, np.array(long)).item()
        return cell if self.cells[cell] == FRESH else int(self.origins[self.cells[cell]])

    def write(
        self, memory: str, units: np.ndarray, longs: np.ndarray, values: np.ndarray, bits: np.uint64 = _EVERY_BIT
    ) -> None:
        """`values` broadcasts to [unit, long word], and replaces only `bits` of each."""
        if memory in FLAT_STARTS:
            self._write_flat(memory, self._flat_indices(memory, units, longs), values)
            return
        row, cells = PES // _copies(memory), self._cells_of(memory, longs)
        replaces = len(units) == PES and bool(bits == _EVERY_BIT)
        starts = [0, *(np.flatnonzero(cells[1:] != cells[:-1]) + 1).tolist(), len(cells)]
        for part in map(slice, starts, starts[1:]):
            plane = self.engine["open_cell"](self.address, int(cells[part.start]), replaces)
            if replaces:
                self.planes[plane] = values[:, part.stop - 1]
                continue
            at = units[:, None] * row + longs[part] % row
            for world in {plane, self.twins[plane]}:
                self.planes[world, at] = self.planes[world, at] & ~bits | values[:, part] & bits
            self.engine["close_plane"](self.address, plane)

    def _write_flat(self, memory: str, indices: np.ndarray, values: np.ndarray) -> None:
        flat, twin = self.flat.reshape(-1, CHUNK), self.flat_twin.reshape(-1, CHUNK)
        chunks = (indices // CHUNK).ravel()
        chunks = chunks[np.concatenate([[True], chunks[1:] != chunks[:-1]])]
        states = self.chunk_states[chunks]
        unwritten, same = chunks[states == state.UNWRITTEN], chunks[states == state.SAME]
        flat[unwritten] = 0
        if self.is_tracking:
            twin[unwritten], twin[same] = _poison()[:CHUNK], flat[same]
            self.chunk_origins[unwritten] = _flat_origin(memory)
            self.flat_twin[indices] = values
        self.flat[indices] = values
        differs = self.is_tracking and (flat[chunks] != twin[chunks]).any(axis=1)
        self.chunk_states[chunks] = np.where(differs, state.DIFFERENT, state.SAME)

    def second_world(self, address: int, image: np.ndarray) -> np.ndarray:
        """A mapped image as the second world has it: the very array if it is the same in both."""
        twin = image
        for group, row in enumerate(image):
            start = group * MEMORIES["dram"].size + address
            states = self.chunk_states[start // CHUNK : (start + len(row)) // CHUNK]
            if (states == state.DIFFERENT).any() or (self.is_tracking and not states.all()):
                twin = image.copy() if twin is image else twin
                chunks, differs = twin[group].reshape(-1, CHUNK), states == state.DIFFERENT
                chunks[differs] = self.flat_twin[start : start + len(row)].reshape(-1, CHUNK)[differs]
                if self.is_tracking:
                    chunks[states == state.UNWRITTEN] = _poison()[:CHUNK]
        return twin


def _flat_origin(memory: str) -> int:
    return state.FROM_DRAM if memory == "dram" else state.FROM_PDM


def describe_origin(origin: int) -> tuple[int, str]:
    """The statement in which an undefined value arose (0 for none), and what it came from."""
    statement, cell = divmod(origin, ORIGIN_SCALE)
    if cell == state.FROM_INVALID_BLOCK:
        return statement, "a matrix product whose factors are not valid block floats"
    if cell in (state.FROM_DRAM, state.FROM_PDM):
        return statement, f"{'DRAM' if cell == state.FROM_DRAM else 'PDM'} that was never written"
    memory = max((name for name in CELLS if CELLS[name] <= cell), key=CELLS.__getitem__)
    index = cell - CELLS[memory]
    if memory in ("l1bm", "l2bm"):
        row = PES // _copies(memory)
        return (
            statement,
            f"a part of {MEMORIES[memory].label} {index * row} to {(index + 1) * row - 1} that was never written",
        )
    names = {
        "t": "T",
        "omr": f"mask register {index // 4}",
        "dar": "the DAR",
        **{each: f"row {index} of matrix register {each}" for each in "xy"},
    }
    place = names.get(memory) or f"{MEMORIES[memory].label} at $l{MEMORIES[memory].letter}{2 * index}"
    return statement, f"{place}, where it was never written"
