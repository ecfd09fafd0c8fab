"""The intermediate representation: typed whole-array operations in SSA form, with structured control flow."""

from accelc.ir.builder import Builder, rewrite
from accelc.ir.core import Block, Function, Op, Parameter, Value
from accelc.ir.types import Spec, Type
from accelc.ir.verifier import verify

__all__ = ["Block", "Builder", "Function", "Op", "Parameter", "Spec", "Type", "Value", "rewrite", "verify"]
