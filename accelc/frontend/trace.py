"""Calling a kernel's function: on stand-ins, to make IR, or eagerly on NumPy arrays."""

import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from accelc.errors import AccelcError, CompileError, InputError, Location
from accelc.frontend import trees
from accelc.frontend.array import Buffer, Traced, is_array, is_weak, lift, up_to_date
from accelc.frontend.python.calls import callee
from accelc.frontend.python.variables import mark_foreign
from accelc.frontend.run import NeedsValue, Run, is_library
from accelc.ir import Function, Parameter, Value, verify

Call = Callable[[Callable[..., Any], Sequence[Any]], Any]
"""Calls the function with its constant arguments, and with the given arrays in the places of the others."""


def trace(
    function: Callable[..., Any], name: str, call: Call, parameters: list[Parameter], scalars: Sequence[bool]
) -> tuple[Function, Any]:
    """The IR, and what the function returned with each array replaced by its number among the IR's results."""
    unrolled: frozenset[Hashable] = frozenset()
    while True:
        run = Run(tracing=True, unrolled=unrolled)
        try:
            with run.active(), _explained(run, function):
                return _trace(run, function, name, call, parameters, scalars)
        except NeedsValue as need:
            unrolled |= need.loops


def run_eagerly(function: Callable[..., Any], call: Call, arrays: Sequence[Any], writable: Sequence[bool]) -> Any:
    run = Run(tracing=False)
    with run.active(), _explained(run, function):
        arguments = []
        for array, may_change in zip(arrays, writable, strict=True):
            if isinstance(array, np.ndarray) and not may_change:
                array = array.view()
                array.flags.writeable = False
            arguments.append(array)
        return call(_noting_constants(function), arguments)


def _noting_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        mark_foreign([leaf for leaf in trees.leaves([args, kwargs]) if not is_array(leaf)])
        return callee(function)(*args, **kwargs)

    return call


def _trace(
    run: Run, function: Callable[..., Any], name: str, call: Call, parameters: list[Parameter], scalars: Sequence[bool]
) -> tuple[Function, Any]:
    body = run.b.top
    body.parameters = [Value(*parameter.spec.type) for parameter in parameters]
    buffers = [Buffer(value, parameter.resident) for value, parameter in zip(body.parameters, parameters, strict=True)]
    arrays = [Traced(buffer, is_scalar=is_scalar) for buffer, is_scalar in zip(buffers, scalars, strict=True)]
    returned = call(_noting_constants(function), arrays)
    if run.scopes:
        raise CompileError("an exception left a condition on data or a loop, and was caught", _place_of(function))
    updated = {buffer: index for index, buffer in enumerate(buffers) if buffer.value is not body.parameters[index]}
    body.results = [buffer.value for buffer in updated]

    def number(leaf: Any) -> int | None:
        leaf = up_to_date(leaf)
        if leaf is None:
            return None
        if not (is_array(leaf) or is_weak(leaf)):
            raise CompileError(
                f"the kernel returns a {type(leaf).__name__}",
                _place_of(function),
                "Return arrays or numbers: one, or several in a tuple, list or dict.",
            )
        if isinstance(leaf, Traced) and leaf.buffer in updated and leaf is arrays[updated[leaf.buffer]]:
            return list(updated).index(leaf.buffer)
        body.results.append(lift(leaf).value)
        return len(body.results) - 1

    outputs = trees.map_leaves(number, returned)
    traced = Function(name, parameters, body, updates=dict(enumerate(updated.values())))
    verify(traced, after="tracing")
    return traced, outputs


def _place_of(function: Callable[..., Any]) -> Location | None:
    code = getattr(function, "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno)


@contextmanager
def _explained(run: Run, function: Callable[..., Any]) -> Iterator[None]:
    """Gives any error the user's line. In a rolled loop, the symbolic index may be the cause: try again without."""
    try:
        yield
    except Exception as error:
        if loops := [scope.loop for scope in run.scopes if scope.loop]:
            raise NeedsValue(loops[-1:]) from None
        if type(error).__name__ == "BdbQuit" or (isinstance(error, AccelcError) and error.location):
            raise
        steps = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        place = next((Location(*step) for step in reversed(steps) if not is_library(step[0])), _place_of(function))
        if isinstance(error, AccelcError):
            raise CompileError(error.message, place, error.hint) from None
        kind = InputError if isinstance(error, IndexError) and not run.tracing else CompileError
        raise kind(f"{type(error).__name__}: {error}", place) from error
