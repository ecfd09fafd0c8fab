"""Compiled programs, and the arrays and machines that they run on."""
