"""Printing this package's templates."""

from pathlib import Path

from accelc.backends.tensix.plan.render import render

TEMPLATES = Path(__file__).parent / "templates"


def text(template: str, **values: object) -> str:
    return render(f"{template}.j2", TEMPLATES, **values).strip()
