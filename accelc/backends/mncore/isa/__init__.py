"""The MN-Core 2 instruction set as data, for the parser, the checker, the scheduler and the emulator.

chip.py       sizes, clock and number formats
opcodes.py    ALU, MAU and matrix-register opcodes
transfers.py  L1BM and L2BM transfers, and reductions
moves.py      the 24 forms of MV instruction
hazards.py    issue slots, and the distances between a write and a read
"""
