"""Allocating, sharing and comparing planes."""

from typing import Any

from accelc.backends.mncore.emulator.state import (
    CELL_COUNTS,
    CELLS,
    FRESH,
    MACHINE,
    ONES,
    ORIGIN_SCALE,
    PLANE_BYTES,
    PLANE_SPACING,
)
from accelc.native.python import export, extern, inline, pointer, routine

copy_bytes = extern("memcpy", "i64(i64, i64, i64)")
fill_bytes = extern("memset", "i64(i64, i32, i64)")
compare_bytes = extern("memcmp", "i32(i64, i64, i64)")

FIRST_MASK, MASKS_END = CELLS["omr"], CELLS["omr"] + CELL_COUNTS["omr"]


@inline
def start_of(machine: Any, plane: int) -> int:
    return machine.planes + plane * PLANE_SPACING


@inline
def poison_for(machine: Any, key: int) -> int:
    """The address of a plane's worth of poison, which differs from key to key."""
    return machine.poison + 8 * (key * 1237 & 4095)


@routine
def allocate(machine: Any) -> int:
    """The plane freed last, since the host's caches may still hold it."""
    if machine.free_count:
        machine.free_count -= 1
        plane = machine.free[machine.free_count]
    else:
        plane = machine.plane_count
        machine.plane_count += 1
    machine.references[plane], machine.twins[plane] = 0, plane
    return plane


@routine
def release(machine: Any, plane: int) -> None:
    machine.free[machine.free_count] = plane
    machine.free_count += 1


@routine
def assign(machine: Any, cell: int, plane: int) -> None:
    old, references = machine.cells[cell], machine.references
    machine.cells[cell] = plane
    references[plane] += 1
    references[old] -= 1
    if references[old] == 0:
        if machine.twins[old] != old:
            release(machine, machine.twins[old])
        release(machine, old)


@routine
def origin_of(machine: Any, plane: int) -> int:
    """0 if the plane is the same in both worlds."""
    return 0 if machine.twins[plane] == plane else machine.origins[plane]


@routine
def add_twin(machine: Any, plane: int, origin: int, contents: int) -> None:
    """`contents` is an address to copy from, or 0."""
    twin = allocate(machine)
    machine.twins[plane], machine.origins[plane] = twin, origin
    if contents:
        copy_bytes(start_of(machine, twin), contents, PLANE_BYTES)


@routine
def settle(machine: Any, plane: int) -> None:
    """Drops a twin that has come to equal its plane."""
    twin = machine.twins[plane]
    if twin != plane and not compare_bytes(start_of(machine, plane), start_of(machine, twin), PLANE_BYTES):
        release(machine, twin)
        machine.twins[plane] = plane


@routine
def fetch(machine: Any, cell: int) -> int:
    """A cell's plane. One never written gets its own, so that it can say which statement met it."""
    if machine.cells[cell] == FRESH:
        plane = allocate(machine)
        fill_bytes(start_of(machine, plane), 0, PLANE_BYTES)
        poison = start_of(machine, ONES) if FIRST_MASK <= cell < MASKS_END else poison_for(machine, cell)
        add_twin(machine, plane, machine.statement * ORIGIN_SCALE + cell, poison)
        assign(machine, cell, plane)
    return machine.cells[cell]


@routine
def make_private(machine: Any, cell: int, origin: int) -> int:
    """A cell's plane, which no other shares. With an `origin` it has a twin."""
    plane = fetch(machine, cell)
    if machine.references[plane] > 1:
        shared, plane = plane, allocate(machine)
        copy_bytes(start_of(machine, plane), start_of(machine, shared), PLANE_BYTES)
        if origin_of(machine, shared):
            add_twin(machine, plane, machine.origins[shared], start_of(machine, machine.twins[shared]))
        assign(machine, cell, plane)
    if origin and not origin_of(machine, plane):
        add_twin(machine, plane, origin, start_of(machine, plane))
    machine.origins[plane] = origin or machine.origins[plane]
    return plane


@export("i64(void*, i64, i64)")
def open_cell(state: Any, cell: int, replaces: int) -> int:
    """A plane for the host to write: a new one if it `replaces` the whole."""
    machine = pointer(state, MACHINE)[0]
    if replaces:
        assign(machine, cell, allocate(machine))
    return make_private(machine, cell, replaces - replaces)


@export("void(void*, i64)")
def close_plane(state: Any, plane: int) -> None:
    settle(pointer(state, MACHINE)[0], plane)
