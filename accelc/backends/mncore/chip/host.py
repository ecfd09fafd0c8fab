"""The arrays that the host sees: how arguments are laid out for their readers, and where results are left."""

import math
from dataclasses import replace

from accelc.backends.interface import ArrayInfo, Role
from accelc.backends.mncore.chip.layout import Layout, parts_of
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, at_host
from accelc.backends.mncore.chip.overlay import Layer
from accelc.backends.mncore.chip.pieces import PACKED_BITS, Piece, describe, pieces_of
from accelc.backends.mncore.chip.sources import OnChip
from accelc.backends.mncore.chip.steps import Step, Steps, joined, keeps_everything, undo_steps
from accelc.backends.mncore.chip.storage import Tiling
from accelc.backends.mncore.chip.sweep import copied, plain_tiling
from accelc.backends.mncore.chip.views import Source, View
from accelc.errors import CompileError
from accelc.ir import Parameter, Spec, Value
from accelc.ir.ops import with_size
from accelc.ir.types import FLOAT32, Shape

SMALLEST_PACKED = 2**16  # elements
MOST_COPIES = 32  # how many times its own size the host lays out of one array, before the chip rearranges it instead


class Argument(Source):
    """The host lays out each view that the program reads, as a piece of the argument's image.

    An array that stays on the device has a single piece, which holds all of it: its `home`.
    """

    def __init__(
        self, chip: Chip, parameter: Parameter, value: Value, is_updated: bool, keep_local: Shape, narrow: str
    ) -> None:
        self.chip, self.name, self.shape, self.dtype = chip, parameter.name, value.shape, value.dtype
        self.is_updated, self.stays, self.keep_local = is_updated, parameter.resident or is_updated, keep_local
        self.narrow = narrow
        self.pieces: list[Piece] = []
        self.home: OnChip | None = None
        self._arrays: dict[tuple[Steps, Layout], Array] = {}
        self._address = self._used = self._allowed = 0
        if parameter.layout is not None and value.size:
            if parameter.layout.get("kind") != "spread":
                raise CompileError(
                    f"the device array {self.name} was placed by a Spec, which this kernel does not give",
                    hint="Give the same Spec here, or bring the array back with np.asarray.",
                )
            self._settle(*pieces_of(ArrayInfo("input", self.shape, self.dtype, parameter.layout)))

    def is_free(self) -> bool:
        return self.home is None

    def settled(self, steps: Steps) -> Array | None:
        return self.home.settled(self._from_home(steps)) if self.home else None

    def nearest(self, steps: Steps) -> tuple[Layout, Steps] | None:
        return self.home.nearest(self._from_home(steps)) if self.home else None

    def provide(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        if self.home is None:
            narrow = self.narrow if self.narrow == "mnhalf" or not tiling.is_direct else ""
            piece = Piece(steps, tiling, parts_of(self.dtype), narrow)
            pick: Steps = ()
            if (self.stays or len(self.pieces) > 1) and (stack := self._stacked(steps)):
                stacked, pick = stack
                layout = Layout((stacked[-1].shape if stacked else self.shape), ((), *tiling.layout.units))
                order = (0, *(axis + 1 for axis in tiling.order))
                piece = Piece(stacked, Tiling(layout, (1, *tiling.tile), order), piece.parts, narrow)
            if not self.stays and (array := self._laid_out(piece)):
                return array.furthest(pick)[0]
            self.settle(piece if self.stays and keeps_everything(piece.steps) else None)
        assert self.home
        return self.home.provide(chip, self._from_home(steps), tiling)

    def settle(self, piece: Piece | None = None) -> None:
        """Gives the array a home, if it has none."""
        if self.home is None and 0 not in self.shape:
            self._settle(piece or self._plain_piece())

    def overwritable(self, indexed: Shape = ()) -> Array | None:
        if not self.is_updated:
            return None
        self.settle(None if self.home else self._plain_piece(indexed))
        return self.settled(()) if self.home and self.home.overwritable() else None

    def info(self) -> ArrayInfo:
        if self.stays:
            self.settle()
        role: Role = "inout" if self.is_updated else "input"
        return ArrayInfo(role, self.shape, self.dtype, describe(self.pieces), {"address": self._address})

    def _plain_piece(self, indexed: Shape = ()) -> Piece:
        tiling = plain_tiling(self.chip, View.of(self), self.keep_local, indexed if self.is_updated else None)
        return Piece((), tiling, parts_of(self.dtype), self.narrow)

    def _settle(self, piece: Piece) -> None:
        if not self.pieces:
            self._address = self.chip.dram.reserve(piece.longs)
        self.home = OnChip(self._append(piece))

    def _append(self, piece: Piece) -> Array:
        array = Array(piece.tiling.layout, self.dtype, stored=at_host(piece, self._address + self._used))
        self.pieces.append(piece)
        self._used += piece.longs
        return array

    def _laid_out(self, piece: Piece) -> Array | None:
        key = (piece.steps, piece.tiling.layout)
        if key not in self._arrays:
            if not self.pieces:
                longs = math.prod(self.shape) * piece.parts // 8
                self._allowed = piece.longs + self.chip.dram.spare(MOST_COPIES * longs + 2**20)
                self._address = self.chip.dram.reserve(self._allowed + self._plain_piece().longs)
            if self._used + piece.longs > self._allowed:
                return None
            self._arrays[key] = self._append(piece)
        return self._arrays[key]

    def _from_home(self, steps: Steps) -> Steps:
        own = self.pieces[-1].steps
        if steps == own:
            return ()
        if (stack := self._stacked(steps)) and stack[0] == own:
            return stack[1]
        return joined(undo_steps(own, self.shape), steps)

    def _stacked(self, steps: Steps) -> tuple[Steps, Steps] | None:
        """For a view of one index of an axis: the steps to that view of every index, and those that pick this one."""
        if not steps or (first := steps[0]).kind != "slice":
            return None
        axes = range(len(self.shape))
        axis = next((axis for axis in axes if first.shape[axis] == 1 < self.shape[axis]), None)
        if axis is None:
            return None
        count, order = self.shape[axis], (axis, *(other for other in axes if other != axis))
        stacked = View.of(self).transpose(order).reshape((count, *with_size(self.shape, axis, 1)))
        for step in (first._replace(starts=with_size(first.starts, axis, 0)), *steps[1:]):
            stacked = stacked.then(step.stacked(count))
        rank = len(stacked.shape)
        pick = Step("slice", (1, *steps[-1].shape), (first.starts[axis], *(0,) * (rank - 1)), (1,) * rank)
        return stacked.steps, (pick, Step("reshape", steps[-1].shape))


def narrow_type(value: Value, spec: Spec | None) -> str:
    """What an argument or a result of the user's function is packed as in DRAM, if anything."""
    if spec and spec.storage:
        if spec.storage != "mnhalf" or value.dtype != FLOAT32:
            raise CompileError(
                f"MN-Core 2 cannot store {value.dtype} as {spec.storage}",
                hint='Its own storage type is "mnhalf", for float32 arrays.',
            )
        return spec.storage
    return value.dtype.name if value.dtype.name in PACKED_BITS and value.size >= SMALLEST_PACKED else ""


def leave_for_host(chip: Chip, view: View, narrow: str = "", role: Role = "output") -> ArrayInfo:
    """Puts a result in DRAM, unless it is there already."""
    if view.size == 0:
        return ArrayInfo(role, view.shape, view.dtype, describe([]), {"address": 0})
    if not _is_readable(view, narrow):
        tiling = plain_tiling(chip, view)
        view = View.of(OnChip(copied(chip, view.provide(chip, tiling), True, tiling, narrow)))
    assert isinstance(view.source, OnChip)
    stored = view.source.array.stored or chip.spill(view.source.array)
    assert stored.piece
    stored.buffer.host = True
    piece = replace(stored.piece, steps=undo_steps(view.steps, view.source.shape))
    return ArrayInfo(role, view.shape, view.dtype, describe([piece]), {"address": stored.buffer.address})


def _is_readable(view: View, narrow: str) -> bool:
    """Whether the host can find the view in its source, which holds little else."""
    if not isinstance(view.source, OnChip) or view.thin != view.shape:
        return False
    stored = view.source.array.stored
    if (stored.packing if stored else "") not in ((narrow,) if narrow == "mnhalf" else (narrow, "")):
        return False
    is_own = stored is None or (stored.piece is not None and not stored.buffer.host)
    is_compact = math.prod(view.source.shape) <= 2 * view.size + 8192
    return is_own and is_compact and all(step.kind in ("reshape", "transpose", "slice") for step in view.steps)


def staged(chip: Chip, argument: Argument, view: View) -> tuple[Array, Layer] | None:
    """An argument's home and the final value to lay over it, which no longer depends on any argument."""
    argument.settle()
    if argument.home is None or (view.source is argument and not view.steps):
        return None
    piece = argument.pieces[-1]
    for step in piece.steps:
        view = view.apply(step)
    source = view.provide(chip, piece.tiling)
    if source.block is None and source.stored and source.stored.buffer.host:
        source = copied(chip, source, in_dram=False)
    return argument.home.array, Layer.at(View.of(OnChip(source)).broadcast(view.shape))
