"""Whole-chip code generation: from IR on arrays in DRAM to one straight-line program for all 4096 PEs."""
