"""The compiler for kernels whose arrays are placed with `Spec(memory=, layout=)`.

A result's layout says which elements each PE needs. That demand is pulled back through the function, as a table of
element numbers, until it meets the parameters, which are then moved to match.
"""

from accelc.backends.interface import Emitted, Options
from accelc.ir import Function

__all__ = ["compile_placed", "is_placed"]


def is_placed(function: Function) -> bool:
    specs = [*(parameter.spec for parameter in function.parameters), *function.result_specs.values()]
    layouts = [parameter.layout or {} for parameter in function.parameters]
    return any(spec.memory or spec.layout for spec in specs) or any(each.get("kind") == "placed" for each in layouts)


def compile_placed(function: Function, options: Options) -> Emitted:
    from accelc.backends.mncore.placed import compiler

    return compiler.compile(function, options)
