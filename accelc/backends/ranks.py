"""Spreads a mesh's chips over MPI ranks when the script runs under `mpiexec`. One process needs no MPI.

Every rank runs the whole script and emulates only its own chips. After each run, all ranks have all results.
"""

import atexit
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from accelc.errors import EmulationError, InputError

_LEFT = "ended"
_PIECE_BYTES = 1 << 30  # MPI counts in 32 bits


@cache
def world() -> Any:
    """The communicator of all ranks, or None in a single process."""
    size = os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE") or "1"
    if size == "1":
        return None
    if os.environ.get("MPI_LOCALNRANKS", size) == size:  # all on this host, so nothing need listen beyond it
        os.environ.setdefault("FI_TCP_IFACE", "lo")
        os.environ.setdefault("UCX_TLS", "self,sm")
    try:
        from mpi4py import MPI
    except ImportError:
        raise InputError(
            "running a mesh under mpiexec needs mpi4py", hint='Install with `pip install ".[mpi]"`.'
        ) from None
    communicator, report = MPI.COMM_WORLD.Dup(), sys.excepthook

    def abort(*error: Any) -> None:
        report(*error)
        print(f"accelc: rank {communicator.rank} failed, so the job ends", file=sys.stderr, flush=True)
        communicator.Abort(1)

    def leave() -> None:
        # Answers every roll call until all have left, so that no rank waits for this one.
        while not MPI.Is_finalized() and any(word != _LEFT for word in communicator.allgather(_LEFT)):
            pass

    sys.excepthook = abort
    atexit.register(leave)
    return communicator


def owner(chip: int, chips: int) -> int:
    """Ranks hold runs of chips in row-major order, which keeps most links inside a rank."""
    return chip * min(world().size, chips) // chips if world() else 0


def own_chips(chips: int) -> list[int]:
    return [chip for chip in range(chips) if not world() or owner(chip, chips) == world().rank]


def from_all(value: Any) -> list[Any]:
    """Every rank's value, in the order of the ranks. An exception among them is raised on all."""
    values = world().allgather(value) if world() else [value]
    for rank, found in enumerate(values):
        if isinstance(found, BaseException):
            raise value if world() is None or rank == world().rank else found
        if isinstance(found, str) and found == _LEFT:
            raise EmulationError(
                f"rank {rank} has ended, and this run needs its chips", hint="Every rank must make the same calls."
            )
    return values


@contextmanager
def together(task: str) -> Iterator[None]:
    """Work that each rank does alone, between two roll calls. If one rank fails, all raise its error."""
    if len(set(tasks := from_all(task))) > 1:
        raise EmulationError(
            f"the ranks run different programs: {', '.join(tasks)}", hint="Every rank must make the same calls."
        )
    try:
        yield
    except Exception as error:
        from_all(error)
    from_all(None)


def share(images: Sequence[np.ndarray]) -> None:
    """Fills in each chip's image from the rank that holds the chip."""
    for chip, image in enumerate(images if world() else ()):
        dense = np.ascontiguousarray(image)
        flat = dense.reshape(-1).view(np.uint8)
        for start in range(0, flat.size, _PIECE_BYTES):
            world().Bcast(flat[start : start + _PIECE_BYTES], owner(chip, len(images)))
        if not np.shares_memory(dense, image):
            image[...] = dense
