"""Printing this package's templates, and keeping to a core's code space."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from accelc.backends.tensix.plan.codesize import code_bytes
from accelc.backends.tensix.plan.render import render

TEMPLATES = Path(__file__).parent / "templates"
ARITHMETIC_BYTES = 44 * 1024  # what the templates and the data-movement kernels leave


def text(template: str, **values: object) -> str:
    return render(f"{template}.j2", TEMPLATES, **values).strip()


def code_fits(bodies: Sequence[str], helpers: Iterable[str]) -> bool:
    return code_bytes([(body, True) for body in bodies], set(helpers), sharing=True, computes=True) <= ARITHMETIC_BYTES
