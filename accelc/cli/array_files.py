"""Arrays in files: .npy, .npz and .safetensors."""

import io
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from accelc.errors import InputError
from accelc.files import write_atomically
from accelc.ir.types import as_dtype, bfloat16

_SAFETENSORS_DTYPES = {
    **{f"{code}{bits}": f"<{code.lower()}{bits // 8}" for code in "IU" for bits in (8, 16, 32, 64)},
    **{"F16": "<f2", "F32": "<f4", "F64": "<f8", "BF16": "bfloat16", "BOOL": "?"},
}


def read_arrays(path: str | Path) -> dict[str, np.ndarray]:
    """A file's arrays by name, memory-mapped where the format allows. A .npy file's one array has the name ""."""
    try:
        if str(path).endswith(".safetensors"):
            return _map_safetensors(Path(path))
        found = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = {"": found} if isinstance(found, np.ndarray) else dict(found)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a whole .npy, .npz or .safetensors file of numbers ({error!s:.80})") from None
    # NumPy saves bfloat16 as two raw bytes.
    return {name: array.view(bfloat16()) if array.dtype == "V2" else array for name, array in arrays.items()}


def _map_safetensors(path: Path) -> dict[str, np.ndarray]:
    """The library checks the file; it can only copy arrays out, so they are mapped here."""
    import safetensors

    try:
        safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    entries = {name: entry for name, entry in json.loads(data[8:start].tobytes()).items() if name != "__metadata__"}
    return {
        name: np.frombuffer(
            data, as_dtype(_SAFETENSORS_DTYPES[e["dtype"]]), math.prod(e["shape"]), start + e["data_offsets"][0]
        ).reshape(e["shape"])
        for name, e in entries.items()
    }


def read_inputs(inputs: Sequence[str], names: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays that `--input` gives, for parameters with these names."""
    given: dict[str, np.ndarray] = {}
    for text in inputs:
        name, equals, path = text.partition("=")
        name, path = (name, path) if equals and name.isidentifier() else ("", text)
        path, _, key = path.rpartition(":") if ":" in path and not Path(path).exists() else (path, "", "")
        arrays = read_arrays(path)
        if name and name not in names:
            raise InputError(f"there is no parameter {name!r}", hint=f"The parameters are {', '.join(names)}.")
        if len(arrays) == 1 and not key and (name or not arrays.keys() & set(names)):
            found = dict(zip([name] if name else [n for n in names if n not in given], arrays.values(), strict=False))
        else:
            found = {n: arrays[key or n] for n in ([name] if name else names) if (key or n) in arrays}
        if not found:
            raise InputError(
                f"{path} has no array for {key or name or 'any parameter that is left'}",
                hint=f"It holds {', '.join(list(arrays)[:20]) or 'one array'}; pick one as NAME=FILE:KEY.",
            )
        given |= found
    return given


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    packed = io.BytesIO()
    if path.suffix == ".safetensors":
        import safetensors.numpy

        packed.write(safetensors.numpy.save({name: np.require(a, requirements="C") for name, a in arrays.items()}))
    elif path.suffix == ".npz":
        np.savez(packed, allow_pickle=False, **arrays)
    else:
        np.save(packed, next(iter(arrays.values())))
    try:
        write_atomically(path, packed.getvalue())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
