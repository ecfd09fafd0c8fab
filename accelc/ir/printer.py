"""The IR as text, which `parser` reads back.

func scale(%x: float32[8] {"range": [0, 1]}) {
  %0 = constant {"value": 2.0} : float32[]
  %1 = mul %x, %0 : float32[8]  # "scale.py":3
  return %1
}
"""

import base64
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from accelc.ir.core import Block, Function, Op, Parameter, Value

LISTED_ELEMENTS = 16


def to_text(function: Function, marked: Op | None = None, locations: bool = True) -> str:
    return _Printer(_spell_out, marked, locations).function(function)


def digest(function: Function) -> str:
    """Differs between functions that differ in anything, down to a constant's bits."""
    text = _Printer(lambda array: hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()).function(function)
    return hashlib.sha256(text.encode()).hexdigest()


def _spell_out(array: np.ndarray) -> Any:
    return array.tolist() if array.size <= LISTED_ELEMENTS else base64.b64encode(array.tobytes()).decode()


class _Printer:
    def __init__(self, constant: Callable[[np.ndarray], Any], marked: Op | None = None, locations: bool = True) -> None:
        self.constant, self.marked, self.locations = constant, marked, locations
        self.names: dict[Value, str] = {}
        self.lines: list[str] = []
        self.numbered = 0

    def function(self, function: Function) -> str:
        pairs = zip(function.parameters, function.body.parameters, strict=False)
        parameters = ", ".join(self.parameter(parameter, value) for parameter, value in pairs)
        attrs = {
            "results": [[index, spec.shape, spec.dtype, spec.extras] for index, spec in function.result_specs.items()],
            "updates": list(function.updates.items()),
        }
        self.lines.append(f"func {function.name}({parameters}){self.attrs({k: v for k, v in attrs.items() if v})} {{")
        self.block(function.body, "  ", "return")
        return "\n".join([*self.lines, "}\n"])

    def parameter(self, parameter: Parameter, value: Value) -> str:
        self.names[value] = f"%{parameter.name}"
        attrs = parameter.spec.extras
        if parameter.resident:
            attrs["resident"] = True
        if parameter.layout is not None:
            attrs["fixed"] = parameter.layout
        return f"%{parameter.name}: {value.type}{self.attrs(attrs)}"

    def block(self, block: Block, indent: str, ending: str) -> None:
        for op in block.ops:
            operands = self.uses(op.operands)
            line = f"{self.define(op.results)} = " if op.results else ""
            line += f"{op.kind}{operands}{self.attrs(op.attrs)}"
            if op.results:
                line += f" : {', '.join(str(result.type) for result in op.results)}"
            if op.location and self.locations:
                line += f"  # {json.dumps(op.location.file)}:{op.location.line}"
            self.lines.append(indent + line + ("  <<<<<< here" if op is self.marked else ""))
            for region in op.regions:
                self.lines.append(f"{indent}({self.define(region.parameters)}) {{")
                self.block(region, indent + "  ", "yield")
                self.lines.append(indent + "}")
        self.lines.append(f"{indent}{ending}{self.uses(block.results)}")

    def define(self, values: Sequence[Value]) -> str:
        for value in values:
            self.names[value] = f"%{self.numbered}"
            self.numbered += 1
        return self.uses(values).lstrip()

    def uses(self, values: Sequence[Value]) -> str:
        return ",".join(f" {self.names.get(value, '%undefined')}" for value in values)

    def attrs(self, attrs: dict[str, Any]) -> str:
        return f" {json.dumps(attrs, default=self.plain, sort_keys=True)}" if attrs else ""

    def plain(self, attribute: Any) -> Any:
        if isinstance(attribute, np.ndarray):
            return self.constant(attribute)
        return attribute.name if isinstance(attribute, np.dtype) else attribute.item()
