"""Stencil loops whose arrays stay in the cores' own L1.

`fields` finds what a loop computes, `partition` deals its grid out, `halos` lists what moves after each stage,
`visits` fits the arithmetic into DST, and `resident` makes the phase.
"""
