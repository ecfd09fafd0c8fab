"""The chips themselves, written in the subset and run as machine code. `loop.run` is the way in."""

from pathlib import Path

_EMULATOR = Path(__file__).parents[1]

SOURCES = [_EMULATOR / name for name in ("machine", "subset", "abi.py", "isa.py", "costs.py")]
SOURCES += [_EMULATOR.parent / name for name in ("allocation.py", "chips.py", "launch.py")]
"""All that its machine code is made from."""
