"""Reads the text that `printer` writes. Result types may be left out, except on constants."""

import base64
import json
import re
from typing import Any

import numpy as np

from accelc.errors import InputError, Location
from accelc.ir.builder import Builder
from accelc.ir.core import Block, Function, Parameter, Value
from accelc.ir.ops import InvalidOp
from accelc.ir.types import INT32, Spec, Type, as_dtype

_NAME = r"%[\w.]+"
_TYPE = r"(\w+)\[([\d, ]*)\]"


def parse(text: str) -> Function:
    parser = _Parser(text)
    try:
        return parser.function()
    except (InvalidOp, KeyError, ValueError, TypeError) as error:
        line = text.count("\n", 0, parser.position) + 1
        reason = f"{error} is not defined" if isinstance(error, KeyError) else error
        raise InputError(f"line {line} of the IR: {reason}") from None


def parse_type(text: str) -> Type:
    """`float32[4,8]` as a type."""
    if not (match := re.fullmatch(_TYPE, text.strip())):
        raise InputError(f"{text!r} is not an array type", hint="Write one as float32[1024,1024], or int32[] for 0-d.")
    return Type(tuple(int(size) for size in re.findall(r"\d+", match[2])), as_dtype(match[1]))


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self.values: dict[str, Value] = {}
        self.builder = Builder()

    def accept(self, pattern: str) -> str | None:
        if not (match := re.compile(rf"\s*({pattern})").match(self.text, self.position)):
            return None
        self.position = match.end()
        return match[1]

    def expect(self, pattern: str) -> str:
        if (found := self.accept(pattern)) is None:
            raise ValueError(f"expected {pattern}")
        return found

    def json(self) -> Any:
        value, self.position = json.JSONDecoder().raw_decode(self.text, self.position)
        return value

    def attrs(self) -> dict[str, Any]:
        return self.json() if self.accept(r'(?=\{")') is not None else {}

    def names(self) -> list[str]:
        """The names that follow on this line."""
        match = re.compile(rf"(?:[ ,]*{_NAME})*").match(self.text, self.position)
        assert match
        self.position = match.end()
        return re.findall(_NAME, match[0])

    def function(self) -> Function:
        self.expect("func")
        name = self.expect(r"\w+")
        self.expect(r"\(")
        parameters, body = [], self.builder.block
        while label := self.accept(_NAME):
            self.expect(":")
            type, attrs = parse_type(self.expect(_TYPE)), self.attrs()
            layout, resident = attrs.pop("fixed", None), attrs.pop("resident", False)
            parameters.append(Parameter(label[1:], Spec(*type, **attrs), layout, resident))
            self.values[label] = Value(*type)
            body.parameters.append(self.values[label])
            self.accept(",")
        self.expect(r"\)")
        attrs = self.attrs()
        self.block(body)
        specs = {index: Spec(shape, dtype, **extras) for index, shape, dtype, extras in attrs.get("results", [])}
        return Function(name, parameters, body, specs, dict(attrs.get("updates", [])))

    def block(self, block: Block) -> None:
        self.expect(r"\{")
        while not self.accept(r"(?:return|yield)\b"):
            self.op()
        block.results = [self.values[name] for name in self.names()]
        self.expect(r"\}")

    def op(self) -> None:
        self.accept("")
        if results := self.names():
            self.expect("=")
        kind = self.expect(r"\w+")
        operands = [self.values[name] for name in self.names()]
        written = self.attrs()
        types = []
        while self.accept("[:,]"):
            types.append(parse_type(self.expect(_TYPE)))
        attrs = {name: _attribute(name, value, types) for name, value in written.items()}
        location = None
        if self.accept(r'#\s*(?=")'):
            location = Location(self.json(), int(self.expect(r":\d+")[1:]))
        regions = []
        carried = [Type((), INT32), *(value.type for value in operands)] if kind == "loop" else []
        while self.accept(r"\("):
            with self.builder.region(*carried) as region:
                self.values.update(zip(self.names(), region.parameters, strict=True))
                self.expect(r"\)")
                self.block(region)
            regions.append(region)
        self.builder.location = location
        values = self.builder.emit(kind, operands, attrs, regions)
        if types and types != [value.type for value in values]:
            raise ValueError(f"{kind} gives {', '.join(str(value.type) for value in values)}")
        self.values.update(zip(results, values, strict=True))


def _attribute(name: str, value: Any, types: list[Type]) -> Any:
    if name == "dtype":
        return as_dtype(value)
    if name == "value":
        ((shape, dtype),) = types
        flat = np.frombuffer(base64.b64decode(value), dtype) if isinstance(value, str) else np.array(value, dtype)
        return flat.reshape(shape)
    return tuple(value) if isinstance(value, list) else value
