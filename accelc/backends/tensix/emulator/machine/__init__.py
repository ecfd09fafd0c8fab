"""The chips themselves, written in the subset and run as machine code. `loop.run` is the way in."""
