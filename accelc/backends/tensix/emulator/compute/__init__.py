"""The compute engine of a Tensix core: unpackers, FPU, SFPU, DST and packer.

`engine`, `units`, `launches` and `core` check and cost each call. They leave the arithmetic to `routines`, of which
only the variants that a program uses are ever built. Both kinds of machine code are kept on disk.
"""

import ctypes
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from accelc import native
from accelc.backends.tensix.emulator.compute.calls import CALLS, PACK_CALLS, SFPU_CALLS
from accelc.backends.tensix.emulator.compute.faults import Fault, message_and_hint
from accelc.backends.tensix.emulator.compute.sfpi.instructions import Unsupported
from accelc.backends.tensix.emulator.compute.state import CORE, RECORD_OFFSET, STATE_BYTES, VARIANT_BITS, Number, Status

__all__ = ["CALLS", "PACK_CALLS", "STATE_BYTES", "add_segments", "describe", "entry"]

_FOLDER = Path(__file__).parent
_SHARED_SOURCES = [_FOLDER / "calls.py", _FOLDER / "state.py", _FOLDER.parents[1] / "formats.py"]
_ENGINE_SOURCES = [
    _FOLDER.parent / "abi.py",
    *(_FOLDER / f"{name}.py" for name in ("core", "units", "launches", "costs", "faults")),
]

_ROUTINE_SOURCES = [*_SHARED_SOURCES, _FOLDER / "routines", _FOLDER / "sfpi" / "instructions.py"]
_RECENT_PLANS = 1 << 14

_LOOKUP = f"""
@routines = external global i64
@plans = external global i64
declare i64 @build_routine(i64)
declare i64 @build_plan(i64, i64)

define i64 @unbuilt_routine() {{
  ret i64 {Status.UNBUILT:d}
}}

define i64 @tensix_routine(i64 %key) {{
  %entry = getelementptr i64, ptr @routines, i64 %key
  %known = load i64, ptr %entry
  %is_new = icmp eq i64 %known, 0
  br i1 %is_new, label %build, label %done
build:
  %built = call i64 @build_routine(i64 %key)
  %failed = icmp eq i64 %built, 0
  %address = select i1 %failed, i64 ptrtoint (ptr @unbuilt_routine to i64), i64 %built
  ret i64 %address
done:
  ret i64 %known
}}

define i64 @tensix_plan(i64 %key, i64 %core) {{
  %index = and i64 %key, {_RECENT_PLANS - 1}
  %entry = getelementptr i64, ptr @plans, i64 %index
  %recent = load i64, ptr %entry
  %is_empty = icmp eq i64 %recent, 0
  br i1 %is_empty, label %build, label %compare
compare:
  %plan = inttoptr i64 %recent to ptr
  %its_key = load i64, ptr %plan
  %is_same = icmp eq i64 %its_key, %key
  br i1 %is_same, label %done, label %build
build:
  %built = call i64 @build_plan(i64 %key, i64 %core)
  store i64 %built, ptr %entry
  ret i64 %built
done:
  ret i64 %recent
}}
"""

_segments: dict[str, str] = {}


class _Engine:
    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._routines: list[native.Library] = []
        self._addresses = native.lazy_zeros((Number.FIRST_SFPU + len(SFPU_CALLS)) << VARIANT_BITS, "int64")
        self._plans: dict[int, np.ndarray] = {}
        self._recent_plans = native.lazy_zeros(_RECENT_PLANS, "int64")
        self._callbacks = {
            "build_routine": ctypes.CFUNCTYPE(*[ctypes.c_int64] * 2)(self._build),
            "build_plan": ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(self._plan),
        }
        symbols = {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in self._callbacks.items()}
        symbols |= {"routines": self._addresses.ctypes.data, "plans": self._recent_plans.ctypes.data}
        lookup = native.from_ir("tensix.compute.lookup", lambda: _LOOKUP, key=_LOOKUP, imports=[symbols])
        self.library = native.from_python(f"{__name__}.engine", _SHARED_SOURCES + _ENGINE_SOURCES, [lookup])

    def _build(self, key: int) -> int:
        def build() -> object:
            from accelc.backends.tensix.emulator.compute.routines import build_routine

            return build_routine(key)

        try:
            library = native.from_ir("tensix.compute", build, _ROUTINE_SOURCES, key=str(key))
        except BaseException as error:  # Ctrl-C too: nothing can be raised through machine code
            self.failure = error
            return 0
        self._routines.append(library)
        self._addresses[key] = library.symbols["routine"]
        return library.symbols["routine"]

    def _plan(self, key: int, address: int) -> int:
        """The plan for what the core at `address` has recorded."""
        try:
            if key not in self._plans:
                from accelc.backends.tensix.emulator.compute.sfpi.plans import plan

                core = np.frombuffer(ctypes.string_at(address, CORE.itemsize), CORE)[0]
                record = np.frombuffer(ctypes.string_at(address + RECORD_OFFSET, 4 * int(core["recorded"])), np.uint32)
                settings = bool(core["wide"]), bool(core["blackhole"]), not core["timing_only"]
                words = np.frombuffer(plan(_segments, record.tolist(), *settings), np.int64).copy()
                words[0] = key
                self._plans.setdefault(key, words)
            return self._plans[key].ctypes.data
        except BaseException as error:
            self.failure = error
            return 0


_engine = cache(_Engine)


def entry() -> int:
    """The address of the function that `abi` describes."""
    return _engine().library.symbols["compute_call"]


def add_segments(segments: Mapping[str, str]) -> None:
    """Makes known the SFPI code that was lifted from a kernel."""
    _segments.update(segments)


def describe(code: int, values: list[int]) -> tuple[str, str]:
    """The message and the hint for a fault."""
    if code == Fault.UNBUILT:
        failure = _engine().failure
        if not isinstance(failure, Unsupported):
            raise failure or KeyboardInterrupt
        message, line, hint = failure.args
        return f"SFPI code at line {line} {message}", hint
    return message_and_hint(code, values)
