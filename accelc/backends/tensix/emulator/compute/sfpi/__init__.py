"""Runs SFPI, the C++ in which kernels program the vector unit.

When a kernel is built, `lifting` moves its vector instructions into segments, and leaves calls that record which
segments a launch passes through. The first time that the engine meets such a path, `plans` has it unrolled by
`tracing`, fused and timed by `issue`, and regrouped by `batching` into steps over many rows at once.
"""
