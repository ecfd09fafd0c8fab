"""The keys of `schedule=` that pin how products are computed."""

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.matmul.accuracy import PHASES
from accelc.backends.tensix.plan.layout import TILE
from accelc.errors import CompileError

SIZE_KEYS = ("block_m", "block_n", "block_k")
SCHEDULE_KEYS = ("fidelity", *SIZE_KEYS, "grid", "split_k")


def check_schedule(options: Options, chip: Chip) -> None:
    schedule = options.schedule

    def require(key: str, holds: bool, meaning: str) -> None:
        if not holds:
            raise CompileError(f"schedule[{key!r}] cannot be {schedule[key]!r}", hint=f"It is {meaning}.")

    if "fidelity" in schedule:
        require("fidelity", schedule["fidelity"] in tuple(PHASES), f"one of {', '.join(PHASES)}")
        if options.precision != "fast":
            raise CompileError(
                'a schedule may pin the fidelity only under precision="fast", since it changes results',
                hint='Add precision="fast", or leave the fidelity out.',
            )
    for key in SIZE_KEYS:
        if key in schedule:
            size = schedule[key]
            require(key, _is_count(size) and size % TILE == 0, f"a number of elements that is a multiple of {TILE}")
    if "split_k" in schedule:
        require("split_k", _is_count(schedule["split_k"]), "the number of parts that cores share K in")
    if "grid" in schedule:
        grid, (columns, rows) = schedule["grid"], chip.grid
        is_pair = isinstance(grid, tuple | list) and len(grid) == 2 and all(map(_is_count, grid))
        meaning = f"the (columns, rows) of cores that share multicasts, at most ({columns}, {rows}) on {chip.name}"
        require("grid", is_pair and grid[0] <= columns and grid[1] <= rows, meaning)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0
