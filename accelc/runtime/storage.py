"""Programs on disk: in a user's folder, and in the cache."""

import io
import json
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from accelc import settings
from accelc.errors import InputError
from accelc.files import read_text, write_atomically
from accelc.native.cache import keep
from accelc.runtime import manifest
from accelc.runtime.manifest import MANIFEST, Build


def save(build: Build, folder: Path) -> None:
    """Writes a program, in place of one that accelc wrote there before. No other file is touched."""
    files = manifest.to_files(build)
    try:
        ours = _files_of_ours(folder)
        if foreign := sorted(name for name in files if name not in ours and os.path.lexists(folder / name)):
            raise InputError(
                f"{folder / foreign[0]} exists, and is not part of a program that accelc saved",
                hint="Choose another folder, or move that file away.",
            )
        # Until the last write, the folder says that it is half written, and which files are ours.
        notice = {"generator": "accelc", "incomplete": True, "files": sorted({*ours, *files})}
        write_atomically(folder / MANIFEST, json.dumps(notice).encode())
        for name in ours - files.keys():
            (folder / name).unlink(missing_ok=True)
            if (parent := (folder / name).parent) != folder:
                with suppress(OSError):
                    parent.rmdir()
        for name, data in files.items():
            write_atomically(folder / name, data)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None


def _files_of_ours(folder: Path) -> set[str]:
    with suppress(InputError):
        found = manifest.parse(read_text(folder / MANIFEST))
        if isinstance(found, dict) and found.get("generator") == "accelc":
            return {MANIFEST, *manifest.listed_files(found)}
    return set()


def load(folder: Path) -> Build:
    folder = folder.parent if folder.name == MANIFEST else folder
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} holds no {MANIFEST}", hint="Name a folder that `accelc compile -o` wrote.")
    found = manifest.parse(read_text(folder / MANIFEST), str(folder / MANIFEST))
    if isinstance(found, dict) and found.get("incomplete"):
        raise InputError(f"the program in {folder} was only half written", hint="Save or compile it again.")
    listed = [name for name in manifest.listed_files(found) if not name.startswith("constants/")]
    # Sources that a person has added beside the listed ones count too, such as a header.
    nearby = [path for place in {(folder / name).parent for name in listed} for path in place.glob("*.h*")]
    added = [path for path in (nearby if listed else folder.rglob("*")) if path.suffix in manifest.SOURCE_SUFFIXES]
    names = [*listed, *sorted(path.relative_to(folder).as_posix() for path in added)]

    def read_bytes(name: str) -> bytes:
        try:
            return (folder / name).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {folder / name}: {error.strerror}") from None

    return manifest.from_files(found, {name: read_text(folder / name) for name in names}, read_bytes)


def cached(key: str, make: Callable[[], Build]) -> Build:
    """The program with this key: from the cache, if it is there and whole, and else newly made.

    Processes that race each compile the same program and replace the entry atomically, so they need no lock.
    """
    if not settings.use_program_cache():
        return make()
    path = settings.cache_folder() / "programs" / f"{key}.zip"
    with suppress(Exception), zipfile.ZipFile(path) as entry:  # however it is damaged, compiling again mends it
        found = manifest.parse(entry.read(MANIFEST).decode())
        texts = {name: entry.read(name).decode() for name in found["files"] if not name.startswith("constants/")}
        return manifest.from_files(found, texts, entry.read)
    build, packed = make(), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as entry:
        for name, data in manifest.to_files(build).items():
            entry.writestr(name, data)
    keep(path, packed.getvalue(), key)
    return build
