"""Loops whose arrays are only shifted against each other. Each PE holds a block of neighbours, and swaps its edges.

`analysis` finds what each element reads, `grid` spreads the arrays over the chip, `plan` sorts each PE's slots by the
work that they need, `halos` moves the edges, and `run` emits the loop. `filters` brings in kernels with no loop.
"""
