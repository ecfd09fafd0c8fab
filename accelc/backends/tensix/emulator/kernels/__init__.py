"""Turns a kernel's C++ into instructions for the machine. `include` holds the data-movement headers."""
