"""Printing this package's templates as the code of a phase."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.claims import Operand
from accelc.backends.tensix.plan.expression import Node
from accelc.backends.tensix.plan.phase import Code
from accelc.backends.tensix.plan.render import render

TEMPLATES = Path(__file__).parent / "templates"


class Helper(NamedTuple):
    """Definitions, the text by which a body shows that it needs them, and the compute headers that they need."""

    template: str
    marks: tuple[str, ...]
    headers: tuple[str, ...] = ()


class Results(NamedTuple):
    section: dst.Section
    slots: list[dst.Slot]


_FILL_AND_FPU = "eltwise_unary/fill", "eltwise_binary"
HELPERS = (
    Helper("shares.h.j2", ("count_below(", "share_start(")),
    Helper("staging.h.j2", ("Staging ",)),
    Helper("relay.h.j2", ("Relay ",)),
    Helper("offsets.h.j2", ("measure_sizes(",)),
    Helper("screen.h.j2", ("Screen ",), (*_FILL_AND_FPU, "compute_kernel_api")),
    Helper("sfpu_product.h.j2", ("Factors ",), (*_FILL_AND_FPU, "transpose", "transpose_dest")),
)


def code(
    template: str,
    values: dict[str, object],
    includes: Iterable[str] = (),
    waits: bool = True,
    sections: Iterable[dst.Section] = (),
) -> Code:
    """`sections` are those whose lines the template prints."""
    body, headers, helpers = render(f"{template}.cpp.j2", TEMPLATES, **values).strip(), set(includes), []
    for helper in HELPERS:
        if any(mark in body for mark in helper.marks):
            helpers.append(render(helper.template, TEMPLATES).strip())
            headers.update(compute_headers(*helper.headers) if helper.headers else ())
    for section in sections:
        helpers += section.helpers
        headers |= section.includes
    return Code(body, sorted(headers), helpers, waits)


def compute_headers(*names: str) -> list[str]:
    always = ("pack", "reconfig_data_format", "tile_move_copy")
    return [f"api/compute/{name}.h" for name in (*always, *names)]


def in_any_slots(nodes: Sequence[Node]) -> Results:
    """Evaluates elementwise graphs together, with the whole of DST to use."""
    chosen = vector.prepare(nodes)
    (section,) = dst.sections(
        [chosen[node] for node in nodes], range(dst.FULL_SLOTS), {}, style=vector.Style(is_hot=True)
    )
    return Results(section, [section.results[dst.origin(chosen[node])] for node in nodes])


def float_bits(value: float) -> str:
    return f"{np.float32(value).view(np.uint32):#x}"


def factors(buffer: str, operand: Operand) -> str:
    """C++ for the `Factors` by which the SFPU's product reads an operand."""
    flags = operand.transposed, operand.tensor.format == "bfloat16"
    return f"{{{buffer}, {', '.join(str(flag).lower() for flag in flags)}}}"
