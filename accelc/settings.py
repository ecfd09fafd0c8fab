"""Every environment variable that accelc reads."""

import os
from pathlib import Path


def default_target() -> str:
    return os.environ.get("ACCELC_TARGET") or "numpy"


def cache_folder() -> Path:
    """Holds compiled programs and machine code. It is safe to delete."""
    if chosen := os.environ.get("ACCELC_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("accelc")


def use_program_cache() -> bool:
    return os.environ.get("ACCELC_NO_CACHE", "") in ("", "0")
