"""Runs a list of passes, and verifies what each one makes."""

from collections.abc import Callable, Mapping

from accelc.ir import Function, verify

Pass = Callable[[Function], Function]
Observer = Callable[[str, object], None]


def run_passes(function: Function, passes: Mapping[str, Pass], observe: Observer | None = None) -> Function:
    for name, apply in passes.items():
        changed = apply(function)
        if changed is not function:
            verify(changed, after=name)
        function = changed
        if observe:
            observe(name, function)
    return function
