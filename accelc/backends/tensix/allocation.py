"""Gives arrays, global semaphores and circular buffers their addresses, as the host's allocator would."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.chips import L1_ALIGNMENT, Chip, Core
from accelc.backends.tensix.images import image_shape
from accelc.backends.tensix.launch import (
    Accessor,
    Address,
    Argument,
    GlobalSemaphore,
    Repeat,
    Sharding,
    Stage,
    each_stage,
    placement_from_json,
)
from accelc.errors import InputError

DRAM_BASE = 1 << 20
PADDING, ABSENT = -1, -2  # slots that hold no page: part of a shard, and beyond the bank's last one


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


@dataclass
class Stored:
    """An array in a chip's memory. It has one address in every bank: a DRAM bank, or a core's L1."""

    name: str
    role: str
    in_dram: bool
    pages: int
    page_bytes: int
    stride: int
    banks: int
    sharding: Sharding | None
    page_in_slot: np.ndarray | None  # by bank and slot; an array interleaved in DRAM needs no table
    start: int = 0
    lifetime: range = range(0)  # of one in L1: the top-level stages that it exists in

    @property
    def slots(self) -> int:
        return -(-self.pages // self.banks) if self.page_in_slot is None else self.page_in_slot.shape[1]

    @property
    def size(self) -> int:
        return self.slots * self.stride

    def bytes_by_bank(self) -> list[int]:
        assert self.page_in_slot is not None
        return ((self.page_in_slot != ABSENT).sum(axis=1) * self.stride).tolist()

    def accessor_words(self, chip: Chip) -> list[int]:
        words = [(self.sharding is not None) | self.in_dram << 1, self.stride]
        if sharding := self.sharding:
            places = [x << 8 | y for x, y in (sharding.banks if self.in_dram else map(chip.translated, sharding.banks))]
            words += [len(sharding.shape), len(places), *sharding.shape, *sharding.shard_shape]
            words += [low | high << 16 for low, high in zip(places[::2], [*places[1::2], 0], strict=False)]
        return words


def arguments_of(stage: Stage) -> Iterator[Argument]:
    """Those that are not plain integers."""
    for kernel in stage.kernels:
        yield from map(Address, kernel.bindings.tensor.values() if kernel.bindings else ())
        for arguments in (kernel.compile_args, kernel.common_args, *kernel.runtime_args):
            yield from (argument for argument in arguments if not isinstance(argument, int))


class Allocation:
    def __init__(self, chip: Chip, arrays: Mapping[str, ArrayInfo], stages: Sequence[Stage | Repeat]) -> None:
        self.chip = chip
        self.arrays = {name: _stored(name, info, chip) for name, info in arrays.items()}
        self.global_semaphores: dict[str, int] = {}
        uses: dict[str, list[int]] = {name: [] for name in arrays}
        for position, top in enumerate(stages):
            for stage in each_stage([top]):
                named = [buffer.array for buffer in stage.buffers if buffer.array is not None]
                for argument in arguments_of(stage):
                    if isinstance(argument, Address | Accessor):
                        named.append(argument.array)
                    elif isinstance(argument, GlobalSemaphore) and argument.name not in self.global_semaphores:
                        self.global_semaphores[argument.name] = self.l1_top - L1_ALIGNMENT
                for name in dict.fromkeys(named):
                    if name not in arrays:
                        raise InputError(f"program.json: stage {stage.name!r} names {name!r}, which is not in arrays")
                    uses[name].append(position)
        self._place_in_dram([array for array in self.arrays.values() if array.in_dram])
        self.in_l1: list[Stored] = []

        def rank(array: Stored) -> tuple[bool, int]:
            """The longest-lived go on top. Lower down they would stand in the way of a later stage's buffers."""
            used = uses[array.name]
            return array.role == "scratch", used[0] - used[-1] if used and array.role == "scratch" else 0

        for array in sorted(self.arrays.values(), key=rank):
            if not array.in_dram:
                used = uses[array.name] if array.role == "scratch" else [0, len(stages)]
                array.lifetime = range(used[0], used[-1] + 1) if used else range(0)
                self._place_in_l1(array)

    @property
    def l1_top(self) -> int:
        """Global semaphores lie above this."""
        return self.chip.l1_bytes - L1_ALIGNMENT * len(self.global_semaphores)

    def _place_in_dram(self, arrays: list[Stored]) -> None:
        needed = sum(array.size for array in arrays)
        if DRAM_BASE + needed > self.chip.dram_bank_bytes:
            raise InputError(
                f"the arrays need {needed * self.chip.dram_banks / 2**30:.1f} GiB of DRAM, and {self.chip.name} has "
                f"{self.chip.dram_bank_bytes * self.chip.dram_banks / 2**30:.1f}",
                hint="Use a narrower type, or a mesh.",
            )
        # Wide gaps keep a page number that is too large from landing in the next array.
        gap = ((1 << 32) - DRAM_BASE - needed) // max(len(arrays), 1) // 4096 * 4096
        address = DRAM_BASE
        for array in arrays:
            array.start, address = address, address + array.size + gap

    def _place_in_l1(self, array: Stored) -> None:
        life, unit = array.lifetime, self.chip.dram_alignment
        array.start = (self.l1_top - array.size) // unit * unit
        for other in sorted(self.in_l1, key=lambda other: -other.start):
            together = other.lifetime.start < life.stop and life.start < other.lifetime.stop
            if together and array.start < other.start + other.size and other.start < array.start + array.size:
                array.start = (other.start - array.size) // unit * unit
        if array.start < self.chip.l1_first_free:
            raise InputError(f"program.json: the array {array.name!r} does not fit in L1 ({array.size} bytes a core)")
        self.in_l1.append(array)

    def place_buffers(self, stage: Stage, position: int) -> list[int]:
        """The address of each circular buffer of a stage that is, or is part of, the top-level one at `position`."""
        limit = min([self.l1_top] + [array.start for array in self.in_l1 if position in array.lifetime])
        ends: dict[Core, int] = {}
        addresses: list[int] = []
        stage_cores = stage.cores
        for number, buffer in enumerate(stage.buffers):
            cores, where = buffer.cores or stage_cores, f"program.json: buffer {buffer.index} of stage {stage.name!r}"
            if buffer.array is not None:
                array = self.arrays[buffer.array]
                held = {} if array.in_dram else dict(zip(self.chip.cores, array.bytes_by_bank(), strict=True))
                if any(held.get(core, 0) < buffer.size for core in cores):
                    raise InputError(f"{where} needs {buffer.size} bytes of {array.name!r} in the L1 of all its cores")
                addresses.append(array.start)
            elif buffer.shares is not None:
                owners = [
                    address
                    for other, address in zip(stage.buffers[:number], addresses, strict=True)
                    if other.index == buffer.shares
                    and other.size >= buffer.size
                    and set(cores) <= set(other.cores or stage_cores)
                ]
                if not owners:
                    raise InputError(f"{where} can share only an earlier buffer that is as large, on the same cores")
                addresses.append(owners[0])
            else:
                start = max((ends.get(core, 0) for core in cores), default=0) or self.chip.l1_first_free
                start = round_up(start, self.chip.dram_alignment)
                if start + buffer.size > limit:
                    raise InputError(
                        f"{where} ends {start + buffer.size - limit} bytes past the free part of L1",
                        hint=f"Circular buffers and L1 arrays share {self.chip.l1_free_bytes} bytes on each core.",
                    )
                ends |= dict.fromkeys(cores, start + buffer.size)
                addresses.append(start)
        return addresses


def _stored(name: str, info: ArrayInfo, chip: Chip) -> Stored:
    placement, (pages, page_bytes) = placement_from_json(info.layout, name), image_shape(info)
    in_dram, sharding = placement.memory == "dram", placement.sharding
    places = [(bank, 0) for bank in range(chip.dram_banks)] if in_dram else list(chip.cores)
    stride = round_up(max(page_bytes, 1), chip.dram_alignment if in_dram else L1_ALIGNMENT)
    capacity = (chip.dram_bank_bytes if in_dram else chip.l1_free_bytes) * len(places)
    if pages * stride > capacity and not in_dram:
        raise InputError(f"program.json: the array {name!r} does not fit in L1")
    table = None
    if sharding:
        where = f"program.json: the sharding of {name!r}"
        if math.prod(sharding.shape) != pages:
            raise InputError(f"{where} has the shape {list(sharding.shape)}, but the array has {pages} pages")
        if outside := [bank for bank in sharding.banks if bank not in places]:
            raise InputError(f"{where} names the bank {list(outside[0])}, which {chip.name} lacks")
        if math.prod(map(round_up, sharding.shape, sharding.shard_shape)) * stride > capacity:
            raise InputError(f"{where} needs more memory than {chip.name} has")
        table = _shard_table(sharding, [places.index(bank) for bank in sharding.banks], len(places))
    elif not in_dram:
        numbers = np.arange(round_up(pages, len(places)), dtype=np.int32)
        table = np.ascontiguousarray(np.where(numbers < pages, numbers, ABSENT).reshape(-1, len(places)).T)
    return Stored(name, info.role, in_dram, pages, page_bytes, stride, len(places), sharding, table)


def _shard_table(sharding: Sharding, banks: list[int], bank_count: int) -> np.ndarray:
    shape, cut, rank = sharding.shape, sharding.shard_shape, len(sharding.shape)
    pages = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    pages = np.pad(
        pages, [(0, -extent % part) for extent, part in zip(shape, cut, strict=True)], constant_values=PADDING
    )
    split = pages.reshape(
        [count for extent, part in zip(pages.shape, cut, strict=True) for count in (extent // part, part)]
    )
    shards = split.transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)).reshape(-1, math.prod(cut))
    table = np.full((bank_count, -(-len(shards) // len(banks)) * shards.shape[1]), ABSENT, np.int32)
    for position, bank in enumerate(banks):
        own = shards[position :: len(banks)].reshape(-1)
        table[bank, : own.size] = own
    return table
