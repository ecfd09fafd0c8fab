"""Bytes that are costly to make, kept on disk under a key of all that they were made from."""

import hashlib
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from accelc import settings
from accelc.files import write_atomically

Sources = Iterable[str | Path]

FOLDER_BYTES = 4 << 30
_CHECKSUM_BYTES = 32
_ENTRY = re.compile(r"(.+-)?[0-9a-f]{32}(\.zip)?")


@cache
def _source_digest(source: Path) -> bytes:
    if not source.is_dir():
        return hashlib.sha256(source.read_bytes()).digest()
    members = sorted(path for path in source.iterdir() if path.name != "__pycache__" and path.name[0] != ".")
    return hashlib.sha256(b"".join(path.name.encode() + _source_digest(path) for path in members)).digest()


def fingerprint(sources: Sources, *texts: str | bytes) -> str:
    """A key for the contents of some files or folders, together with some texts."""
    digests = [_source_digest(Path(source)) for source in sources]
    digests += [hashlib.sha256(text.encode() if isinstance(text, str) else text).digest() for text in texts]
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def cached_bytes(name: str, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, from the disk if it is there and whole.

    Processes that race each make the same bytes and replace the entry atomically, so no lock can be left behind.
    """
    path = settings.cache_folder() / "native" / f"{name}-{key}"
    with suppress(OSError):
        entry = path.read_bytes()
        checksum, data = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if hashlib.sha256(data).digest() == checksum:
            return data
    data = make()
    keep(path, hashlib.sha256(data).digest() + data, key)
    return data


def keep(path: Path, data: bytes, key: str) -> None:
    """Writes an entry. After a large one, and one key in 256, it drops the folder's oldest beyond `FOLDER_BYTES`."""
    with suppress(OSError):  # a full or read-only disk costs only the next run's time
        write_atomically(path, data)
        if len(data) > 1 << 24 or key.startswith("00"):
            entries = [(entry.stat(), entry) for entry in path.parent.iterdir() if _ENTRY.fullmatch(entry.name)]
            total = 0
            for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
                total += status.st_size
                if total > FOLDER_BYTES:
                    entry.unlink(missing_ok=True)
