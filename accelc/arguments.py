"""A call's arguments, sorted into run-time arrays and compile-time constants."""

import inspect
import re
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from accelc.errors import CompileError, InputError, Location
from accelc.frontend import trees
from accelc.ir import Spec
from accelc.runtime.device_array import DeviceArray
from accelc.runtime.host_arrays import as_host_array, is_host_array


@dataclass
class Argument:
    name: str
    spec: Spec
    array: Any  # a NumPy array or scalar, a DeviceArray, or None where only a Spec is known


@dataclass(frozen=True)
class _Slot:
    number: int


class Signature:
    """A kernel's parameters, and the Specs that annotate them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = getattr(function, "__name__", "kernel")
        self.python = inspect.signature(function)
        code = getattr(function, "__code__", None)
        self.location = code and Location(code.co_filename, code.co_firstlineno)
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        parameters = {name: self._specs(p.annotation, scope) for name, p in self.python.parameters.items()}
        self.specs = {name: specs[0] for name, specs in parameters.items() if specs and specs[0]}
        self.results = self._specs(self.python.return_annotation, scope)

    def _specs(self, annotation: Any, scope: dict[str, Any]) -> list[Spec | None]:
        if isinstance(annotation, str):  # `from __future__ import annotations`
            try:
                annotation = eval(annotation, scope)
            except NameError as error:
                if "Spec" in annotation:
                    raise CompileError(f"cannot read the annotation {annotation}: {error}", self.location) from None
        if typing.get_origin(annotation) is tuple:
            return [spec for part in typing.get_args(annotation) for spec in self._specs(part, scope) or [None]]
        return [extra for extra in [annotation, *getattr(annotation, "__metadata__", ())] if isinstance(extra, Spec)]


class Arguments:
    """Arrays may be nested in tuples, lists and dicts. With `from_annotations`, an annotated one may be left out."""

    def __init__(
        self, signature: Signature, args: Sequence[Any], kwargs: dict[str, Any], from_annotations: bool = False
    ) -> None:
        self.signature = signature
        self.arrays: list[Argument] = []
        try:
            bound = signature.python.bind_partial(*args, **kwargs)
            if from_annotations:
                bound.arguments.update({name: s for name, s in signature.specs.items() if name not in bound.arguments})
            bound.apply_defaults()
            self.bound = signature.python.bind(*bound.args, **bound.kwargs)
        except TypeError as error:
            hint = "Give each array, or its `accelc.Spec` as an argument or annotation." if from_annotations else ""
            raise InputError(f"{signature.name}(): {error}", signature.location, hint) from None
        self.slots = {name: self._collect(name, value) for name, value in self.bound.arguments.items()}

    def call(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        """Calls `function` with these in place of the arguments' arrays."""

        def fill(leaf: Any) -> Any:
            return arrays[leaf.number] if isinstance(leaf, _Slot) else leaf

        self.bound.arguments.update(trees.map_leaves(fill, self.slots))
        return function(*self.bound.args, **self.bound.kwargs)

    def _collect(self, name: str, value: Any) -> Any:
        if trees.is_branch(value) and any(map(_is_array, trees.leaves(value))):
            return trees.rebuilt(value, [self._collect(f"{name}_{key}", x) for key, x in trees.children(value).items()])
        if not _is_array(value):
            return value
        try:
            array = (
                None if isinstance(value, Spec) else value if isinstance(value, DeviceArray) else as_host_array(value)
            )
            spec = value if array is None else getattr(array, "spec", None) or Spec(array.shape, array.dtype)
        except InputError as error:
            raise InputError(f"{name}: {error.message}", self.signature.location, error.hint) from None
        if declared := self.signature.specs.get(name):
            spec = _annotated(spec, declared)
        label = re.sub(r"\W", "_", name)
        while any(argument.name == label for argument in self.arrays):
            label += "_"
        self.arrays.append(Argument(label, spec, value if isinstance(value, np.generic) else array))
        return _Slot(len(self.arrays) - 1)


def _is_array(value: Any) -> bool:
    return isinstance(value, Spec | DeviceArray) or (is_host_array(value) and not isinstance(value, str | type))


def _annotated(given: Spec, declared: Spec) -> Spec:
    """An annotation's shape and dtype are only defaults. Its promises always hold, and its place for that shape."""
    extras = declared.extras
    if given.type != declared.type:
        extras = {name: value for name, value in extras.items() if name not in ("memory", "layout")}
    return Spec(given.shape, given.dtype, **{**extras, **given.extras})
