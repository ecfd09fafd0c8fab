"""Where intermediate arrays live: in each other's places once those are free, and in L1 while there is room."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.allocation import Allocation
from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.launch import Repeat, Stage, each_stage
from accelc.backends.tensix.plan.launches import HostLoop, Launch, each_launch, tensors
from accelc.backends.tensix.plan.layout import Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Loop, Phase, each_phase
from accelc.errors import InputError

L1_SHARES = (0.95, 0.7, 0.4, 0.0)  # of what the circular buffers leave, until the host's allocator finds the room
WORTH_REUSING = 256  # pages; reusing a smaller array would save little, and might cost a barrier


def reuse_arrays(steps: Sequence[Phase | Loop]) -> None:
    """Makes a new array stand for a dead one with as many pages of its format."""
    used = [
        list(
            dict.fromkeys(real for phase in each_phase([step]) for tensor in tensors(phase) for real in tensor.storage)
        )
        for step in steps
    ]
    last = {tensor: number for number, arrays in enumerate(used) for tensor in arrays}
    free: dict[tuple[int, str], list[Tensor]] = defaultdict(list)
    places: dict[Tensor, Tensor] = {}
    for number, arrays in enumerate(used):
        large = [x for x in arrays if x.role == "scratch" and x.layout.page_count >= WORTH_REUSING]
        for tensor in (tensor for tensor in large if tensor not in places):
            spare = free[tensor.layout.page_count, tensor.format]
            place = places[tensor] = spare.pop(0) if spare else tensor
            if place is not tensor:
                tensor.alternates = (place, place, "")
        for tensor in (tensor for tensor in large if last[tensor] == number):
            free[tensor.layout.page_count, tensor.format].append(places[tensor])


def keep_in_l1(launches: Sequence[Launch | HostLoop], chip: Chip) -> Iterator[None]:
    """Moves intermediate arrays into L1, and fewer at each further step: their lifetimes may leave gaps there."""
    for share in L1_SHARES:
        chosen, room = _fitting(launches, chip, share)
        for tensor in chosen:
            tensor.memory = "l1"
        for item, spare in zip(launches, room, strict=True):
            for launch in each_launch([item]):
                launch.l1_limit = _buffer_bytes(item) + int(spare)
        yield
        for tensor in chosen:
            tensor.memory = "dram"


def _buffer_bytes(item: Launch | HostLoop) -> int:
    return max(team.l1_bytes for launch in each_launch([item]) for team in launch.teams)


def _fitting(launches: Sequence[Launch | HostLoop], chip: Chip, share: float) -> tuple[set[Tensor], list[float]]:
    """Intermediate arrays, the smallest first, that fill a share of the L1 that circular buffers leave over.

    Also what is left of that share in each launch.
    """
    room, spans = [], dict[Tensor, list[int]]()
    partners: dict[Tensor, set[Tensor]] = {}  # arrays that take turns behind one accessor
    for number, item in enumerate(launches):
        room.append(share * (chip.l1_free_bytes - _buffer_bytes(item)))
        for tensor in (
            tensor for launch in each_launch([item]) for phase in launch.phases for tensor in tensors(phase)
        ):
            together = set(tensor.storage).union(*(partners.get(real, ()) for real in tensor.storage))
            for real in together:
                partners[real] = together
            for real in tensor.storage:
                spans.setdefault(real, []).append(number)

    def bytes_per_core(tensor: Tensor) -> int:
        return ceil_div(tensor.layout.page_count, len(chip.cores)) * ceil_div(tensor.tile_bytes, 64) * 64

    chosen: set[Tensor] = set()
    for tensor in sorted(spans, key=bytes_per_core):
        group = partners[tensor]
        if tensor in chosen or any(real.role != "scratch" for real in group):
            continue
        alive = range(min(spans[real][0] for real in group), max(spans[real][-1] for real in group) + 1)
        size = sum(map(bytes_per_core, group))
        if all(room[number] >= size for number in alive):
            for number in alive:
                room[number] -= size
            chosen |= group
    return chosen, room


def can_allocate(chip: Chip, arrays: Mapping[str, ArrayInfo], stages: Sequence[Stage | Repeat]) -> bool:
    """Whether the host finds room for all arrays and circular buffers."""
    try:
        allocation = Allocation(chip, arrays, stages)
        for position, top in enumerate(stages):
            for stage in each_stage([top]):
                allocation.place_buffers(stage, position)
    except InputError:
        return False
    return True
