"""A compiled kernel: its emitted files, and running them on an emulator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from accelc import backends
from accelc.backends.interface import Executable, Image
from accelc.errors import EmulationError, InputError
from accelc.frontend import trees
from accelc.ir.types import Spec, Type
from accelc.progress import showing
from accelc.runtime import manifest, storage
from accelc.runtime.device_array import DeviceArray, Placement
from accelc.runtime.host_arrays import as_host_array, enforce, promises
from accelc.runtime.manifest import Build
from accelc.runtime.mesh import Mesh, Target

if TYPE_CHECKING:
    from accelc.profiling.profile import Profile


class Program:
    """Call it with arrays to run it. `files` has the emitted text by name."""

    def __init__(self, build: Build, target: Target | None = None) -> None:
        self.build, self.name = build, build.emitted.name
        emitted = build.emitted
        self.target = target or (Mesh.wired(emitted.target, emitted.mesh) if emitted.mesh else emitted.target)
        self.placements = {
            name: Placement(self.target, info, build.splits.get(name), name in build.resident)
            for name, info in emitted.arrays.items()
            if info.role != "scratch"
        }
        self._loaded: tuple[dict[str, str], Executable] | None = None

    @cached_property
    def files(self) -> dict[str, str]:
        return {**self.build.emitted.files, manifest.MANIFEST: manifest.to_text(self.build)}

    @property
    def parameters(self) -> dict[str, Spec]:
        """The arrays that a call takes, in order."""
        places = {name: self.placements[name] for name in self.build.emitted.parameters}
        return {name: Spec(p.shape, p.info.dtype, p.info.range, p.info.integral) for name, p in places.items()}

    def save(self, folder: str | PathLike[str]) -> None:
        self._take_edits()
        storage.save(self.build, Path(folder))

    def __call__(self, *arrays: Any, **named: Any) -> Any:
        return self.run(self._in_order(arrays, named), self.build.returns)

    def run(self, arrays: Sequence[Any], returns: Any) -> Any:
        """Runs on arrays that are in order, and gives the results in the shape of `returns`."""
        images = self._images(arrays)
        with showing(f"Emulating {self.name} on {self.target}"):
            self._executable().run(self._by_chip(images))
        self._raise_status(images)
        emitted = self.build.emitted
        given = dict(zip(emitted.parameters, arrays, strict=True))
        stays = any(isinstance(array, DeviceArray) for array in arrays)
        taken: set[str] = set()

        def result(number: int | None) -> Any:
            if number is None:
                return None
            name = emitted.results[number]
            placement, held = self.placements[name], images[name]
            if placement.info.role == "inout":
                return given[name]
            is_shared = name in taken or placement.info.role != "output"
            taken.add(name)
            if not stays:
                array = placement.download(held)
                return array.copy() if is_shared or not array.flags.writeable else array
            held = placement.upload(placement.download(held), private=True) if is_shared else held
            return DeviceArray.holding(held, placement, self.build.storage.get(name))

        return trees.map_leaves(result, returns)

    def profile(self, *arrays: Any, **named: Any) -> Profile:
        """Modelled time and traffic. With no arrays it times without computing."""
        from accelc.profiling.profile import Profile

        given = self._in_order(arrays, named) if arrays or named else []
        images = self._by_chip(self._images(given, may_update=False)) if given else None
        resident = {name for name, x in zip(self.parameters, given, strict=False) if isinstance(x, DeviceArray)}
        with showing(f"Timing {self.name}"):
            return Profile(self, self._executable().time(images, True), resident)

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}: {spec.type}" for name, spec in self.parameters.items())
        files = ", ".join(f"{name} ({text.count(chr(10)):,} lines)" for name, text in list(self.files.items())[:6])
        more = f" and {len(self.files) - 6} more" if len(self.files) > 6 else ""
        return f"<Program {self.name}({parameters}) for {self.target}: {files}{more}>"

    def _repr_html_(self) -> str:
        from accelc.profiling.page import program_fragment

        return program_fragment(self)

    def _take_edits(self) -> None:
        if "files" in self.__dict__:
            self.build.emitted.files = {name: text for name, text in self.files.items() if name != manifest.MANIFEST}

    def _executable(self) -> Executable:
        self._take_edits()
        emitted = self.build.emitted
        if self._loaded is None or self._loaded[0] != emitted.files:
            self._loaded = dict(emitted.files), backends.load(emitted)
        return self._loaded[1]

    def _in_order(self, arrays: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        names = self.build.emitted.parameters
        if len(arrays) > len(names) or set(named) != set(names[len(arrays) :]):
            given = ", ".join([*[f"{len(arrays)} by position"] * (bool(arrays) or not named), *named])
            raise InputError(
                f"{self.name} takes the arrays ({', '.join(names)}), and got {given}",
                hint="Pass each array once. Constants were fixed when the program was compiled.",
            )
        return [*arrays, *(named[name] for name in names[len(arrays) :])]

    @cached_property
    def _constants(self) -> dict[str, list[Image]]:
        return {name: self.placements[name].upload(value) for name, value in self.build.emitted.constants.items()}

    def _images(self, arrays: Sequence[Any], may_update: bool = True) -> dict[str, list[Image]]:
        given = {name: self._accepted(name, x) for name, x in zip(self.build.emitted.parameters, arrays, strict=True)}
        images = dict(self._constants)
        for name, array in given.items():
            placement = self.placements[name]
            is_updated = placement.info.role == "inout"
            if is_updated and may_update and not isinstance(array, DeviceArray):
                raise InputError(
                    f"{self.name} updates {name} in place, and host arrays are never changed",
                    hint="Pass an array from `accelc.to_device`.",
                )
            if is_updated and sum(other is array for other in given.values()) > 1:
                raise InputError(f"{name} is updated in place, and is also passed as another argument", hint="Copy it.")
            if isinstance(array, DeviceArray) and (may_update or not is_updated):
                images[name] = array.images_for(placement)
            else:
                images[name] = placement.upload(np.asarray(array), private=is_updated)
        return images | {name: place.blank() for name, place in self.placements.items() if name not in images}

    def _accepted(self, name: str, array: Any) -> Any:
        placement = self.placements[name]
        wanted = Type(placement.shape, placement.info.dtype)
        if isinstance(array, DeviceArray):
            require_target(name, array, self.target)
        else:
            array = as_host_array(array)
        if Type(array.shape, array.dtype) != wanted:
            raise InputError(
                f"{name} is {Type(array.shape, array.dtype)}, and {self.name} was compiled for {wanted}",
                hint="Pass an array of that type, or compile the kernel for this one.",
            )
        if not isinstance(array, DeviceArray):
            enforce(name, array, placement.info)
        elif (promised := promises(placement.info)) and promised not in array.kept_promises:
            enforce(name, array.host_view(), placement.info)
            array.kept_promises.add(promised)
        return array

    def _by_chip(self, images: dict[str, list[Image]]) -> list[dict[str, Image]]:
        chips = self.target.size if isinstance(self.target, Mesh) else 1
        return [{name: each[chip] for name, each in images.items()} for chip in range(chips)]

    def _raise_status(self, images: dict[str, list[Image]]) -> None:
        emitted = self.build.emitted
        for name, info in emitted.arrays.items():
            for image in images[name] if info.role == "status" else ():
                words = backends.device(emitted.target).from_image(image, info, emitted.target)
                if code := int(words.max(initial=0) or words.min(initial=0)):
                    code += info.place.get("first_check", 0)
                    if not 0 < code <= len(emitted.checks):
                        raise EmulationError(f"{self.name} set its status word to {code}")
                    check = emitted.checks[code - 1]
                    hint = "Guard it with `if` or `np.where`, or change the input."
                    raise FailedCheck(check.message, check.location, hint)


class FailedCheck(EmulationError):
    """The program itself reported an invalid operation or an index out of range."""


def require_target(name: str, array: DeviceArray, target: Target) -> None:
    if array.target != target:
        raise InputError(
            f"{name} is on {array.target}, and the kernel runs on {target}",
            hint="Use `kernel.on(target)`, or move it with `accelc.to_device(array, target)`.",
        )


def load(folder: str | PathLike[str]) -> Program:
    """A saved program, from its files as they now are. No Python in the folder is run."""
    program = Program(storage.load(Path(folder)))
    for name, placement in program.placements.items():
        try:
            placement.blank()
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, MemoryError) as error:
            problem = f"program.json: the layout of arrays.{name} is damaged ({type(error).__name__}: {error})"
            raise InputError(problem, hint="Compile it again, or see docs/program-format.md.") from None
    return program
