"""Libraries of machine code: building them through the cache, and linking them to each other."""

import ctypes
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from accelc.errors import InternalError
from accelc.native.cache import Sources, cached_bytes, fingerprint
from accelc.progress import showing

Imports = Iterable["Library | Mapping[str, int]"]

_FOLDER = Path(__file__).parent
_C_TYPES: dict[str, Any] = {
    "void": None,
    "i32": ctypes.c_int32,
    "u32": ctypes.c_uint32,
    "i64": ctypes.c_int64,
    "u64": ctypes.c_uint64,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
}
_serial_numbers = itertools.count()


def building(what: str) -> AbstractContextManager[None]:
    return showing(f"Building {what} (kept for later runs)")


def split_signature(signature: str) -> tuple[str, list[str]]:
    """The result's and the parameters' types in a signature such as "i64(u8*, i64)"."""
    result, _, parameters = signature.replace(" ", "").removesuffix(")").partition("(")
    return result, parameters.split(",") if parameters else []


class _Pointer:
    """A ctypes parameter that takes a NumPy array, bytes, an address or None."""

    @staticmethod
    def from_param(value: Any) -> Any:
        if isinstance(value, bytes):
            return value
        return ctypes.c_void_p(value.ctypes.data if hasattr(value, "ctypes") else value)


@cache
def _linker() -> Any:
    import llvmlite.binding as llvm

    from accelc.native.codegen import host_machine

    # JITLink places a library in one piece; the older linker may put its sections too far apart to reach each other.
    return llvm.create_lljit_compiler(host_machine(), use_jit_link=True, suppress_errors=True)


class Library:
    """Object code linked into this process, in a namespace of its own. It is unloaded when the last user lets go."""

    def __init__(self, name: str, exported: list[str], code: bytes, imports: Imports = ()) -> None:
        import llvmlite.binding as llvm

        self._imports = list(imports)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for source in self._imports:
            for symbol, address in (source.symbols if isinstance(source, Library) else source).items():
                if symbol not in exported:
                    builder.import_symbol(symbol, address)
        for symbol in exported:
            builder.export_symbol(symbol)
        try:
            self._linked = builder.link(_linker(), f"{name}.{next(_serial_numbers)}")
        except RuntimeError as error:
            raise InternalError(f"cannot link {name}: {error}") from None
        self.symbols: dict[str, int] = {symbol: self._linked[symbol] for symbol in exported}

    def function(self, symbol: str, signature: str) -> Callable[..., Any]:
        """A Python callable for a routine. It releases the GIL while it runs."""
        result, parameters = split_signature(signature)
        function = ctypes.CFUNCTYPE(ctypes.c_void_p if result.endswith("*") else _C_TYPES[result])(self.symbols[symbol])
        function.argtypes = [_Pointer if name.endswith("*") else _C_TYPES[name] for name in parameters]  # type: ignore[misc]
        function.library = self  # type: ignore[attr-defined]
        return function


@cache
def _toolchain() -> str:
    import llvmlite
    import llvmlite.binding as llvm

    from accelc.native.codegen import host_features

    host = llvm.get_process_triple(), llvm.get_host_cpu_name(), host_features()
    return fingerprint([_FOLDER / "codegen.py"], llvmlite.__version__, *host)


def from_ir(
    name: str,
    build: Callable[[], object],
    sources: Sources = (),
    key: str | bytes = "",
    imports: Imports = (),
    optimize: int = 2,
) -> Library:
    """The library that `build` describes: LLVM IR as text, as an llvmlite.ir module or as a parsed module.

    `build` is called only if the cache has nothing for `name`, `key` and the contents of `sources` (files or folders)
    on this CPU. Undefined symbols are looked up in `imports`, then in the process.
    """

    def make() -> bytes:
        from accelc.native.codegen import compile_module

        with building(name):
            exported, code = compile_module(build(), optimize)
        return " ".join(exported).encode() + b"\n" + code

    entry = cached_bytes(name, fingerprint(sources, key, str(optimize), _toolchain()), make)
    exported, _, code = entry.partition(b"\n")
    return Library(name, exported.decode().split(), code, imports)


def _module_file(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise InternalError(f"there is no module {module}")
    return Path(spec.origin)


def _numba_ir(module: str) -> str:
    """numba runs in a process of its own, so that its settings and ours never meet, and its memory is given back."""
    import subprocess

    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {
        "NUMBA_OPT": "0",
        "NUMBA_DISABLE_JIT": "0",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-P", "-c", "from accelc.native.python import main; main()", module]
    child = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if child.returncode:
        raise InternalError(f"cannot compile {module}:\n{child.stderr}")
    return child.stdout


def from_python(module: str, sources: Sources = (), imports: Imports = ()) -> Library:
    """The routines that a module marks with `accelc.native.python.export`.

    This process imports neither the module nor numba. `sources` are the other files that the module draws on.
    """
    numba_version = _module_file("numba").with_name("_version.py")
    sources = [_module_file(module), _FOLDER / "python.py", numba_version, *sources]
    return from_ir(module.removeprefix("accelc.backends."), lambda: _numba_ir(module), sources, imports=imports)
