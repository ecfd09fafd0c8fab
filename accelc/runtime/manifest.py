"""A program as files: program.json, the emitted text and the constants. docs/program-format.md describes them."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import Any, get_args

import numpy as np

from accelc import backends
from accelc.backends.interface import ArrayInfo, Check, Emitted, MeshShape, Role
from accelc.errors import InputError, Location
from accelc.ir.types import Spec, as_shard
from accelc.runtime.splits import Split

FORMAT = 1
MANIFEST = "program.json"
SOURCE_SUFFIXES = (".vsm", ".cpp", ".cc", ".h", ".hpp")


@dataclass
class Build:
    """What a backend emitted, and what the runtime needs around it."""

    emitted: Emitted
    returns: Any  # what a call gives: a place in `emitted.results`, None, or a tuple, list or dict of these
    splits: dict[str, Split] = field(default_factory=dict)  # on a mesh, by array
    storage: dict[str, str] = field(default_factory=dict)  # by array, where a Spec named one
    resident: set[str] = field(default_factory=set)  # the parameters whose layouts a device array can keep
    work: dict[str, int] = field(default_factory=dict)  # flops, by the unit that can do them
    sources: dict[str, str] = field(default_factory=dict)  # the user's lines behind the ops, by "file:line"


def constant_file(name: str) -> str:
    return f"constants/{name}.bin"


def to_files(build: Build) -> dict[str, bytes]:
    files = {name: text.encode() for name, text in build.emitted.files.items()}
    files |= {constant_file(name): value.tobytes() for name, value in build.emitted.constants.items()}
    return files | {MANIFEST: to_text(build).encode()}


def to_text(build: Build) -> str:
    emitted = build.emitted
    manifest = {
        "format": FORMAT,
        "generator": "accelc",
        "name": emitted.name,
        "target": emitted.target,
        "rules": emitted.rules,
        "mesh": emitted.mesh and asdict(emitted.mesh),
        "files": sorted([*emitted.files, *map(constant_file, emitted.constants)]),
        "parameters": emitted.parameters,
        "results": emitted.results,
        "returns": _returns_to_json(build.returns),
        "arrays": {name: _array_to_json(name, build) for name in emitted.arrays},
        "checks": [
            {
                "message": check.message,
                **({"file": check.location.file, "line": check.location.line} if check.location else {}),
            }
            for check in emitted.checks
        ],
        "work": build.work,
        "sources": build.sources,
        "stages": emitted.stages,
    }
    return _pretty(manifest, "") + "\n"


def _pretty(value: Any, indent: str) -> str:
    """JSON in which whatever is short, or is just numbers, stays on one line."""
    flat = json.dumps(value)
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
    if len(flat) + len(indent) < 100 or not items or '"' not in flat:
        return flat
    inner, is_dict = indent + "  ", isinstance(value, dict)
    lines = [f"{inner}{f'{json.dumps(str(key))}: ' if is_dict else ''}{_pretty(item, inner)}" for key, item in items]
    return flat[0] + "\n" + ",\n".join(lines) + "\n" + indent + flat[-1]


def _array_to_json(name: str, build: Build) -> dict[str, Any]:
    info = build.emitted.arrays[name]
    optional = {
        **{key: getattr(info, key) for key in ("layout", "place", "integral", "refuses_nan")},
        "range": info.range and [bound if math.isfinite(bound) else str(bound) for bound in info.range],
        "storage": build.storage.get(name),
        "resident": name in build.resident,
        "split": name in build.splits and build.splits[name]._asdict(),
    }
    entry = {"role": info.role, "shape": list(info.shape), "dtype": info.dtype.name}
    return entry | {key: value for key, value in optional.items() if value}


def _returns_to_json(returns: Any) -> Any:
    if isinstance(returns, dict):
        return {str(key): _returns_to_json(item) for key, item in returns.items()}
    return [_returns_to_json(item) for item in returns] if isinstance(returns, tuple | list) else returns


class _Fields:
    """An object of program.json, whose errors name the field."""

    def __init__(self, value: Any, path: str, known: Iterable[str]) -> None:
        self.value, self.path = value, path
        if not isinstance(value, dict):
            raise self.error("", "must be an object")
        if unknown := value.keys() - set(known):
            raise self.error(min(unknown), f"is unknown; the fields are {', '.join(known)}")

    def error(self, key: str, problem: str) -> InputError:
        field = ".".join(filter(None, [self.path, key])) or "the whole"
        return InputError(f"{MANIFEST}: {field} {problem}", hint="Compile it again, or see docs/program-format.md.")

    def get(self, key: str, kind: type, *default: Any) -> Any:
        if self.value.get(key) is None:
            if not default:
                raise self.error(key, "is missing")
            return default[0]
        if type(self.value[key]) is not kind:
            raise self.error(key, f"must be a {kind.__name__}, not {json.dumps(self.value[key])[:40]}")
        return self.value[key]

    def read(self, key: str, kind: type, convert: Callable[[Any], Any], *default: Any) -> Any:
        found = self.get(key, kind, *default)
        try:
            return found if default and found is default[0] else convert(found)
        except (InputError, TypeError, ValueError, KeyError, IndexError) as error:
            raise self.error(key, f"is wrong: {getattr(error, 'message', error)}") from None


def parse(text: str, file: str = MANIFEST) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg}", Location(file, error.lineno, error.colno)) from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply") from None


def listed_files(manifest: Any) -> list[str]:
    names = manifest.get("files") if isinstance(manifest, dict) else None
    for name in names if isinstance(names, list) else ():
        if (
            not isinstance(name, str)
            or PurePosixPath(name).is_absolute()
            or ".." in name
            or "\\" in name
            or ":" in name
        ):
            raise InputError(f"{MANIFEST}: files has {name!r}, which is not a path inside the program's folder")
    return names if isinstance(names, list) else []


def from_files(manifest: Any, texts: dict[str, str], read_bytes: Callable[[str], bytes]) -> Build:
    if isinstance(manifest, dict) and manifest.get("format") != FORMAT:
        problem = f"has format {manifest.get('format')!r}, and this accelc reads format {FORMAT}"
        raise InputError(f"{MANIFEST} {problem}", hint="Upgrade accelc, or compile the program again.")
    known = "format generator name target rules mesh files parameters results returns arrays checks work sources stages"
    top = _Fields(manifest, "", known.split())
    entries = {
        name: _Fields(
            entry,
            f"arrays.{name}",
            "role shape dtype layout place range integral refuses_nan storage resident split".split(),
        )
        for name, entry in top.get("arrays", dict).items()
    }
    arrays = {name: _array_from_json(entry) for name, entry in entries.items()}
    mesh = top.read("mesh", dict, _mesh_from_json, None)
    splits = {
        name: entry.read("split", dict, _split_from_json)
        for name, entry in entries.items()
        if mesh and arrays[name].role != "scratch"
    }

    def names(key: str, *roles: str) -> list[str]:
        found = top.get(key, list, [name for name, info in arrays.items() if info.role in roles])
        for name in found:
            if not isinstance(name, str) or name not in arrays:
                raise top.error(key, f"names {name!r}, which is not in arrays")
        return found

    emitted = Emitted(
        name=top.get("name", str, "program"),
        target=top.read("target", str, backends.chip_name),
        files=texts,
        arrays=arrays,
        parameters=names("parameters", "input", "inout"),
        results=names("results", "output"),
        stages=top.get("stages", list),
        checks=top.read("checks", list, lambda checks: list(map(_check_from_json, checks)), []),
        rules=top.get("rules", str, "hardware"),
        mesh=mesh,
    )
    if emitted.rules not in ("hardware", "contest"):
        raise top.error("rules", 'must be "hardware" or "contest"')
    if sorted(emitted.parameters) != sorted(name for name, info in arrays.items() if info.role in ("input", "inout")):
        raise top.error("parameters", 'must name each "input" and "inout" array once')
    for name, info in arrays.items():
        if info.role == "constant":
            data, shape = read_bytes(constant_file(name)), splits[name].shape if mesh else info.shape
            if len(data) != math.prod(shape) * info.dtype.itemsize:
                raise InputError(
                    f"{constant_file(name)} has {len(data)} bytes, which is not a {info.dtype}{list(shape)}"
                )
            emitted.constants[name] = np.frombuffer(data, info.dtype).reshape(shape)
    count = len(emitted.results)
    returns = _returns_from_json(manifest.get("returns", 0 if count == 1 else list(range(count))), count, top)
    storage = {name: found for name, entry in entries.items() if (found := entry.get("storage", str, None))}
    work = top.read("work", dict, lambda work: {unit: int(flops) for unit, flops in work.items()}, {})
    sources = top.read("sources", dict, lambda lines: {place: str(text) for place, text in lines.items()}, {})
    resident = {name for name, entry in entries.items() if entry.get("resident", bool, False)}
    return Build(emitted, returns, splits, storage, resident, work, sources)


def _array_from_json(entry: _Fields) -> ArrayInfo:
    if (role := entry.get("role", str)) not in get_args(Role):
        raise entry.error("role", f"must be one of {', '.join(get_args(Role))}")
    return ArrayInfo(
        role=role,
        shape=entry.read("shape", list, lambda shape: Spec(shape, bool).shape),
        dtype=entry.read("dtype", str, lambda dtype: Spec((), dtype).dtype),
        layout=entry.get("layout", dict, {}),
        place=entry.get("place", dict, {}),
        range=entry.read("range", list, lambda bounds: Spec((), bool, bounds).range, None),
        integral=entry.get("integral", bool, False),
        refuses_nan=entry.get("refuses_nan", bool, False),
    )


def _mesh_from_json(mesh: dict[str, Any]) -> MeshShape:
    (rows, columns), (rows_wrap, columns_wrap) = mesh["shape"], mesh.get("wraps", (False, False))
    return MeshShape((int(rows), int(columns)), (bool(rows_wrap), bool(columns_wrap)), int(mesh.get("links", 1)))


def _split_from_json(split: dict[str, Any]) -> Split:
    shape = Spec(split["shape"], bool).shape
    return Split(shape, as_shard(split["shard"], len(shape)))


def _check_from_json(check: dict[str, Any]) -> Check:
    return Check(str(check["message"]), Location(str(check["file"]), int(check["line"])) if "file" in check else None)


def _returns_from_json(returns: Any, count: int, top: _Fields) -> Any:
    if isinstance(returns, dict):
        return {key: _returns_from_json(item, count, top) for key, item in returns.items()}
    if isinstance(returns, list):
        return tuple(_returns_from_json(item, count, top) for item in returns)
    if returns is not None and not (type(returns) is int and 0 <= returns < count):
        raise top.error("returns", f"has {returns!r}, which is no place in results")
    return returns
