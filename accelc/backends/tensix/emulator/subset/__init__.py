"""The typed subset of Python in which the machine is written, and its translation to LLVM IR.

The machine is a graph of records that point at each other, full of checks that each have a message. numba has
neither pointer fields nor formatted exceptions, and would take most of the first run's time over this much code. This
package gives both, directly on llvmlite.
"""
