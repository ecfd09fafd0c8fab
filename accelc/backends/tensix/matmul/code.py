"""Printing this package's templates as the code of a phase."""

from collections.abc import Iterable
from pathlib import Path

from accelc.backends.tensix.plan.phase import Code
from accelc.backends.tensix.plan.render import render

TEMPLATES = Path(__file__).parent / "templates"


def code(template: str, values: dict[str, object], includes: Iterable[str] = (), waits: bool = True) -> Code:
    body = render(f"{template}.cpp.j2", TEMPLATES, **values).strip()
    uses = {"shares.h.j2": "count_below(" in body or "share_start(" in body, "relay.h.j2": "Relay " in body}
    helpers = [render(name, TEMPLATES).strip() for name, used in uses.items() if used]
    return Code(body, sorted(set(includes)), helpers, waits)


def compute_headers(*names: str) -> list[str]:
    always = ("pack", "reconfig_data_format", "tile_move_copy")
    return [f"api/compute/{name}.h" for name in (*always, *names)]
