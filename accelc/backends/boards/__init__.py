"""A mesh of boards that have no links of their own, and are joined through the host.

`compiler` cuts one chip's function at its collectives and has the chip's backend compile each segment. Between
segments, `device` copies arrays from board to board. The host adds nothing up: a sum over boards is a gather, and
then a reduction on each board.
"""
