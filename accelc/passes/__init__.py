"""Passes that serve any chip. Each takes a function and gives a new one."""
