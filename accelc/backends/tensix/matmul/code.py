"""Printing this package's templates as the code of a phase."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.claims import Operand
from accelc.backends.tensix.plan.expression import Node, walk
from accelc.backends.tensix.plan.phase import Code
from accelc.backends.tensix.plan.render import render

TEMPLATES = Path(__file__).parent / "templates"


class Helper(NamedTuple):
    """Definitions, the text by which a body shows that it needs them, and the compute headers that they need."""

    template: str
    marks: tuple[str, ...]
    headers: tuple[str, ...] = ()


HELPERS = (
    Helper("shares.h.j2", ("count_below(", "share_start(")),
    Helper("staging.h.j2", ("Staging ",)),
    Helper("relay.h.j2", ("Relay ",)),
    Helper("passing.h.j2", ("Factors ",), ("eltwise_unary/fill",)),
    Helper("attention.h.j2", ("fetch_column(",), ("bcast", "matmul")),
    Helper("offsets.h.j2", ("measure_sizes(",), ("matmul",)),
    Helper("screen.h.j2", ("Screen<",), ("eltwise_binary", "compute_kernel_api")),
    Helper("factors.h.j2", ("Factors ",), ("eltwise_binary", "transpose", "transpose_dest")),
)
_SFPU_PRODUCT = re.compile(r"\b(add_(grouped_)?products_(\d))\(")
_LOOP = re.compile(r"^(#pragma GCC unroll \d+\n)?( *for \()", re.MULTILINE)


def code(
    template: str,
    values: dict[str, object],
    includes: Iterable[str] = (),
    waits: bool = True,
    sections: Iterable[dst.Section] = (),
    rolled: bool = False,
) -> Code:
    """`sections` are those whose lines the template prints. Where code space is scarce, loops stay `rolled`."""
    body, headers, helpers = render(f"{template}.cpp.j2", TEMPLATES, **values).strip(), set(includes), []
    for helper in HELPERS:
        if any(mark in body for mark in helper.marks):
            text = render(helper.template, TEMPLATES).strip()
            helpers.append(_rolled(text) if helper.headers else text)
            headers.update(compute_headers(*helper.headers) if helper.headers else ())
    for name, grouped, width in dict.fromkeys(_SFPU_PRODUCT.findall(body)):
        helpers.append(render("sfpu_product.h.j2", TEMPLATES, name=name, grouped=grouped, width=int(width)).strip())
    for section in sections:
        helpers += section.helpers
        headers |= section.includes
    return Code(_rolled(body) if rolled else body, sorted(headers), helpers, waits)


def _rolled(text: str) -> str:
    return _LOOP.sub(lambda loop: (loop[1] or "#pragma GCC unroll 1\n") + loop[2], text)


def compute_headers(*names: str) -> list[str]:
    always = ("pack", "reconfig_data_format", "tile_move_copy")
    return [f"api/compute/{name}.h" for name in (*always, *names)]


def in_place(results: Mapping[Node, Node]) -> dst.Section:
    """One fused routine that overwrites each slot, an `in_slot` node, with an elementwise graph of slots."""
    ready, section = vector.prepare(results.values()), dst.Section()
    inputs = {node: vector.Place(node.detail) for node in walk(results.values()) if node.kind == "slot"}
    outputs = {vector.Place(node.detail): ready[result] for node, result in results.items()}
    section.run(vector.routine(inputs, outputs, vector.Style(is_hot=True)))
    return section


def float_bits(value: float) -> str:
    return f"{np.float32(value).view(np.uint32):#x}"


def factors(buffer: str, operand: Operand) -> str:
    """C++ for the `Factors` by which the SFPU's product reads an operand."""
    flags = operand.transposed, operand.tensor.format == "bfloat16"
    return f"{{{buffer}, {', '.join(str(flag).lower() for flag in flags)}}}"
