"""Scalar routines written in Python and compiled by numba to code that needs no runtime.

Only modules that `from_python` builds import this one. Routines take numbers and pointers, may view memory as arrays
(of records too), and can neither allocate nor raise. Division by zero gives 0, and indices are not checked.
"""

import gc
import importlib
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model
from numba.np.arrayobj import np_cfarray

from accelc.native.library import split_signature

__all__ = ["address_of", "call", "carray", "export", "extern", "inline", "pointer", "routine"]

intrinsic: Any = numba.extending.intrinsic  # its type hints count the typing context as an argument

_TYPES = {
    "void": types.void,
    **{f"i{bits}": getattr(types, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(types, f"uint{bits}") for bits in (8, 16, 32, 64)},
    "f32": types.float32,
    "f64": types.float64,
}
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _numba_type(name: str) -> Any:
    if name == "void*":
        return types.voidptr
    return types.CPointer(_TYPES[name[:-1]]) if name.endswith("*") else _TYPES[name]


def _numba_signature(signature: str) -> Any:
    result, parameters = split_signature(signature)
    return _numba_type(result)(*map(_numba_type, parameters))


def routine(function: Callable[..., Any]) -> Any:
    """A helper that other routines call. It is compiled once for each set of argument types."""
    return numba.njit(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that LLVM always inlines."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def export(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Gives a routine a C entry point under its own name. Other routines can call it too."""

    def mark(function: Callable[..., Any]) -> Any:
        compiled = routine(function)
        compiled.exported_as = signature
        return compiled

    return mark


def extern(symbol: str, signature: str) -> Any:
    """A C function of the process or of an imported library."""
    if not llvm.address_of_symbol(symbol):
        llvm.add_symbol(symbol, 1)  # numba links a copy of its own, which is never run
    return types.ExternalFunction(symbol, _numba_signature(signature))


class RecordPointer(types.CPointer):
    """Indexing it refers to a record in place, which numba's own pointers cannot do."""


register_model(RecordPointer)(models.PointerModel)


@lower_builtin(operator.getitem, RecordPointer, types.Integer)
def _record_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [arguments[1]])


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    """`pointer(address, np.uint32)` can be indexed, or given a shape with `carray`. `dtype` may be a record's."""
    target = dtype.dtype if isinstance(dtype, types.DType) else dtype.instance_type
    result = RecordPointer(target) if isinstance(target, types.Record) else types.CPointer(target)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        return convert(arguments[0], context.get_value_type(result))

    return result(address, dtype), generate


@intrinsic
def carray(typing: Any, start: Any, shape: Any) -> Any:
    """A C-ordered array over the memory at a pointer. Helpers may take arrays, but can return only pointers."""
    result = types.Array(start.dtype, len(shape) if isinstance(shape, types.BaseTuple) else 1, "C")
    return result(start, shape), np_cfarray


@intrinsic
def address_of(typing: Any, value: Any) -> Any:
    """The address, as an int64, of a pointer's target or of a record."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], ir.IntType(64))

    return types.int64(value), generate


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """`call(address, (a, b))` calls the C function there with numbers and pointers, and gives its int64 result."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        function_type = ir.FunctionType(ir.IntType(64), [value.type for value in unpacked])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), unpacked)

    return types.int64(address, arguments), generate


def _entry_point(name: str, compiled: Any) -> llvm.ModuleRef:
    """The routine and all that it calls, behind a function with C's calling convention."""
    signature = _numba_signature(compiled.exported_as)
    compiled.compile(signature)
    result = compiled.overloads[signature.args]
    context, returned = result.target_context, result.signature.return_type
    module = context.create_module(name)
    is_void = signature.return_type == types.void
    result_type = ir.VoidType() if is_void else context.get_value_type(signature.return_type)
    entry = ir.Function(module, ir.FunctionType(result_type, [context.get_value_type(t) for t in signature.args]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    callee = context.declare_function(module, result.fndesc)
    _, value = context.call_conv.call_function(builder, callee, returned, signature.args, entry.args)
    if is_void:
        builder.ret_void()
    else:
        builder.ret(context.cast(builder, value, returned, signature.return_type))
    linked = llvm.parse_assembly(result.library.get_llvm_str())
    linked.link_in(llvm.parse_assembly(str(module)))
    for defined in (*linked.functions, *linked.global_variables):
        if not defined.is_declaration and defined.name != name and defined.linkage == llvm.Linkage.external:
            defined.linkage = llvm.Linkage.linkonce_odr  # so that entry points share one copy
    return linked


def exported_ir(module: ModuleType) -> llvm.ModuleRef:
    """One module with every exported routine that `module` defines or imports by name."""
    exports = {value.__name__: value for value in vars(module).values() if hasattr(value, "exported_as")}
    linked, *others = [_entry_point(name, compiled) for name, compiled in exports.items()]
    for other in others:
        linked.link_in(other)
    for defined in (*linked.functions, *linked.global_variables):
        if not defined.is_declaration and defined.name not in exports and not defined.name.startswith("llvm."):
            defined.linkage = llvm.Linkage.internal
    return linked


def main() -> None:
    """Prints the IR of the module named on the command line."""
    gc.disable()  # the process is short-lived, and numba makes many objects
    sys.stdout.write(str(exported_ir(importlib.import_module(sys.argv[1]))))
