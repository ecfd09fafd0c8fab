"""Compile NumPy functions for MN-Core 2 and Tensix, and run them on bundled emulators."""
