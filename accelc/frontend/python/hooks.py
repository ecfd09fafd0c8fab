"""Every name that rewritten code uses."""

# ruff: noqa: F401
from typing import Any

from numpy import s_ as key

from accelc.frontend.python.branches import Branch, both, chain, choose, either, holds, negate, raising, still_running
from accelc.frontend.python.calls import attribute, callee, matmul
from accelc.frontend.python.loops import ForLoop, WhileLoop
from accelc.frontend.python.stores import Target, augment, augment_item, changing, subscript
from accelc.frontend.python.variables import UNDEFINED, load, load_outer
from accelc.frontend.run import current


def made(container: Any) -> Any:
    return current().made(container)
