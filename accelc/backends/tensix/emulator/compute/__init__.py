"""The compute engine of a Tensix core: unpackers, FPU, SFPU, DST and packer.

`engine`, `units` and `core` check and cost each call. They leave the arithmetic to `routines`, of which only the
variants that a program uses are ever built. Both kinds of machine code are kept on disk.
"""

import ctypes
from functools import cache
from pathlib import Path

from accelc import native
from accelc.backends.tensix.emulator.compute.calls import CALLS, SFPU_CALLS
from accelc.backends.tensix.emulator.compute.faults import Fault, message_and_hint
from accelc.backends.tensix.emulator.compute.state import STATE_BYTES, VARIANT_BITS, Number, Status

__all__ = ["CALLS", "STATE_BYTES", "describe", "entry"]

_FOLDER = Path(__file__).parent
_SHARED_SOURCES = [_FOLDER / "calls.py", _FOLDER / "state.py", _FOLDER.parents[1] / "formats.py"]
_ENGINE_SOURCES = [
    _FOLDER.parent / "abi.py",
    *(_FOLDER / f"{name}.py" for name in ("core", "units", "costs", "faults")),
]

_LOOKUP = f"""
@routines = external global i64
declare i64 @build_routine(i64)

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
"""


class _Engine:
    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._routines: list[native.Library] = []
        self._addresses = native.lazy_zeros((Number.FIRST_SFPU + len(SFPU_CALLS)) << VARIANT_BITS, "int64")
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(self._build)
        callback_address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        symbols = {"routines": self._addresses.ctypes.data, "build_routine": callback_address}
        lookup = native.from_ir("tensix.compute.lookup", lambda: _LOOKUP, key=_LOOKUP, imports=[symbols])
        self.library = native.from_python(f"{__name__}.engine", _SHARED_SOURCES + _ENGINE_SOURCES, [lookup])

    def _build(self, key: int) -> int:
        def build() -> object:
            from accelc.backends.tensix.emulator.compute.routines import build_routine

            return build_routine(key)

        try:
            library = native.from_ir("tensix.compute", build, [*_SHARED_SOURCES, _FOLDER / "routines"], key=str(key))
        except BaseException as error:  # Ctrl-C too: nothing can be raised through machine code
            self.failure = error
            return 0
        self._routines.append(library)
        self._addresses[key] = library.symbols["routine"]
        return library.symbols["routine"]


_engine = cache(_Engine)


def entry() -> int:
    """The address of the function that `abi` describes."""
    return _engine().library.symbols["compute_call"]


def describe(code: int, values: list[int]) -> tuple[str, str]:
    """The message and the hint for a fault."""
    if code == Fault.UNBUILT:
        raise _engine().failure or KeyboardInterrupt
    return message_and_hint(code, values)
