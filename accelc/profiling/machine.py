"""Machines as data, for rooflines and capacity plans. Ours are in machines/; a user's is a TOML file like those."""

import math
import tomllib
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

from accelc.backends import ALIASES
from accelc.errors import InputError
from accelc.files import read_text

_FOLDER = Path(__file__).parent / "machines"


@dataclass(frozen=True)
class Machine:
    """One chip or card. Sizes are in bytes, and rates are a second."""

    memory_bytes: float
    dram_bytes_per_second: float
    name: str = "machine"
    host_bytes_per_second: float = 32e9
    link_bytes_per_second: float = 12.5e9  # to one neighbour, each way
    storage_bytes_per_second: float = 3.5e9  # of the disk that holds the model
    flops: dict[str, float] = field(default_factory=dict)  # "vector" or "matmul", alone or with a dtype or "fast"
    projection: str = ""  # why the figures are not measurements, if they are not

    def peak(self, work: str) -> float:
        """Flops a second on work such as "matmul bfloat16"; infinite where nothing is known."""
        return self.flops.get(work) or self.flops.get(work.split()[0]) or max(self.flops.values(), default=math.inf)


def machine_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_machine(name: str) -> Machine:
    """One of ours by name, or a TOML file."""
    builtin = ALIASES.get(name.lower(), name.lower().removeprefix("mncore-"))
    path = _FOLDER / f"{builtin}.toml" if builtin in machine_names() else Path(name)
    if path.suffix != ".toml" and not path.is_file():
        raise InputError(
            f"unknown machine {name!r}", hint=f"Name a .toml file, or one of {', '.join(machine_names())}."
        )
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    known = {entry.name: entry for entry in fields(Machine)}
    for key, entry in known.items():
        if key not in table and entry.default is MISSING and entry.default_factory is MISSING:
            raise InputError(f"{path}: the field {key} is missing", hint="docs/planning.md shows a machine's fields.")
    for key, value in table.items():
        if key not in known:
            raise InputError(f"{path}: the field {key} is unknown", hint=f"The fields are {', '.join(known)}.")
        if key == "flops" and isinstance(value, dict):
            for work, rate in value.items():
                if work.partition(" ")[0] not in ("vector", "matmul"):
                    raise InputError(f"{path}: flops.{work} is unknown", hint='Start it with "vector" or "matmul".')
                _require_positive(path, f"flops.{work}", rate)
        elif known[key].type is float or key == "flops":
            _require_positive(path, key, value)
        elif not isinstance(value, str):
            raise InputError(f"{path}: the field {key} must be text, not {value!r}")
    if not isinstance(table.get("flops", {}), dict):
        table["flops"] = dict.fromkeys(("vector", "matmul"), table["flops"])
    return Machine(**{"name": path.stem, **table})


def _require_positive(path: Path, key: str, value: Any) -> None:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise InputError(f"{path}: the field {key} must be a positive number, not {value!r}", hint="Write it as 288e9.")
