"""MN-Core 2: the compiler to VLIW assembly, the assembler-checker and the emulator."""
