"""Printing this package's templates as the code of a phase."""

from collections.abc import Iterable
from pathlib import Path

from accelc.backends.tensix.plan.dst import Section
from accelc.backends.tensix.plan.phase import Code
from accelc.backends.tensix.plan.render import render

TEMPLATES = Path(__file__).parent / "templates"

# Definitions, and the text by which a body shows that it needs them.
HELPERS = {"shares.h.j2": ("count_below(", "share_start("), "staging.h.j2": ("Staging ",), "relay.h.j2": ("Relay ",)}


def code(
    template: str,
    values: dict[str, object],
    includes: Iterable[str] = (),
    waits: bool = True,
    sections: Iterable[Section] = (),
) -> Code:
    body = render(f"{template}.cpp.j2", TEMPLATES, **values).strip()
    helpers = [render(name, TEMPLATES).strip() for name, marks in HELPERS.items() if any(x in body for x in marks)]
    helpers += [helper for section in sections for helper in section.helpers]
    return Code(body, sorted(set(includes)), helpers, waits)


def compute_headers(*names: str) -> list[str]:
    always = ("pack", "reconfig_data_format", "tile_move_copy")
    return [f"api/compute/{name}.h" for name in (*always, *names)]
