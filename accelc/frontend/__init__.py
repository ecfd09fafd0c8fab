"""From a Python function to IR.

`python/` rewrites the function's source, so that control flow, subscripts and calls pass through hooks. `array` is
the stand-in for a kernel's arrays, and `numpy/` writes NumPy's functions on it in terms of the core ops.
"""
