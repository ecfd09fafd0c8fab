"""An assembler and checker for MN-Core 2: source text in, a checked `Program` out."""

from accelc.backends.mncore.asm.assembler import assemble
from accelc.backends.mncore.asm.program import Program
from accelc.backends.mncore.asm.syntax import AssemblyError

__all__ = ["AssemblyError", "Program", "assemble"]
