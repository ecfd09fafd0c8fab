"""Machine code for both emulators: built once, kept on disk, and linked into the process."""

from accelc.native.library import Library, building, from_ir, from_python
from accelc.native.memory import lazy_zeros

__all__ = ["Library", "building", "from_ir", "from_python", "lazy_zeros"]
