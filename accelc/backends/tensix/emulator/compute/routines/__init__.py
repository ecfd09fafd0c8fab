"""The engine's arithmetic, as vector code over whole tiles."""

from collections.abc import Callable

from llvmlite import ir

from accelc.backends.tensix.emulator.compute.calls import SFPU_CALLS
from accelc.backends.tensix.emulator.compute.routines import fpu, matrix, movement, sfpu_tiles, vector
from accelc.backends.tensix.emulator.compute.routines.lanes import Routine
from accelc.backends.tensix.emulator.compute.routines.sfpu import Sfpu
from accelc.backends.tensix.emulator.compute.sfpi.instructions import ROUTINES
from accelc.backends.tensix.emulator.compute.state import VARIANT_BITS, Dimension, Number


def build_routine(key: int) -> ir.Module:
    """The routine that the engine asks for. Its variant's fields are read here, lowest bits first."""
    number, variant = divmod(key, 1 << VARIANT_BITS)

    def field(bits: int) -> int:
        nonlocal variant
        variant, value = divmod(variant, 1 << bits)
        return value

    def flag() -> bool:
        return bool(field(1))

    def matrix_unit() -> fpu.Fpu:
        return fpu.Fpu(wide=flag(), blackhole=flag(), phases=field(2) + 1)

    routine = Routine()
    builders: dict[int, Callable[[], None]] = {
        Number.FILL: lambda: movement.fill(routine),
        Number.UNPACK: lambda: movement.unpack(routine, format=field(4), path=field(2), wide=flag(), row_major=flag()),
        Number.PACK: lambda: movement.pack(
            routine, format=field(4), wide=flag(), precise=flag(), adds=flag(), relu=field(2), row_major=flag()
        ),
        Number.NARROW: lambda: movement.narrow(routine, wide=flag()),
        Number.BROADCAST: lambda: movement.broadcast(routine, kind=field(2)),
        Number.KEEP_REDUCED: lambda: movement.keep_reduced(routine, Dimension(field(2))),
        Number.TRANSPOSE: lambda: movement.transpose(routine),
        Number.ELEMENTWISE: lambda: fpu.elementwise(routine, matrix_unit(), arithmetic=field(2), accumulates=flag()),
        Number.MATMUL: lambda: matrix.matmul(routine, matrix_unit()),
        Number.REDUCE: lambda: matrix.reduce(
            routine, matrix_unit(), dimension=field(2), takes_maximum=flag(), keeps_tf32=flag()
        ),
        Number.SFPU_REDUCE: lambda: sfpu_tiles.reduce(
            Sfpu(routine, wide=flag(), blackhole=flag()), pool=field(2), dimension=field(1), kind=field(2)
        ),
        Number.VECTOR: lambda: vector.build(Sfpu(routine, wide=True, blackhole=flag()), ROUTINES[field(9)]),
    }
    if number in builders:
        builders[number]()
    else:
        unit = Sfpu(routine, wide=flag(), blackhole=flag(), approximate=flag())
        sfpu_tiles.apply(unit, SFPU_CALLS[number - Number.FIRST_SFPU], one_face=flag())
    return routine.finish()
