"""Profiles and programs as HTML: a page of its own, and fragments for a notebook."""

from __future__ import annotations

import base64
import gzip
import json
import math
from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2

from accelc.profiling import units
from accelc.profiling.machine import Machine
from accelc.profiling.profile import MARK, Profile
from accelc.profiling.source_map import source_runs

if TYPE_CHECKING:
    from accelc.runtime.program import Program

NOTEBOOK_LINES = 200
PLOT_WIDTH, PLOT_HEIGHT = 400, 200


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("accelc.profiling")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def program_fragment(program: Program) -> str:
    files = {name: text.split("\n", NOTEBOOK_LINES) for name, text in program.files.items()}
    return _templates().get_template("program.html").render(program=program, files=files, shown=NOTEBOOK_LINES)


def profile_fragment(profile: Profile) -> str:
    return _templates().get_template("summary.html").render(profile=profile, plot=_roofline_plot(profile, None))


def profile_page(profile: Profile, other: Machine | None) -> str:
    """The emitted code is packed, and the page draws only the lines in view, so a million of them stay quick."""
    sources, timing = profile.program.build.sources, profile.timing
    cycles: dict[str, dict[int, int]] = defaultdict(dict)
    for (file, line), count in timing.cycles_by_line.items():
        cycles[file][line] = round(count)
    streams = {stream["file"]: stream for stream in timing.detail.get("streams", [])}
    files = [
        {
            "name": name,
            "text": text,
            "runs": source_runs(text, sources),
            "cycles": [list(cycles[name]), list(cycles[name].values())],
            "slots": name in streams and [streams[name]["line"], streams[name]["used"]],
        }
        for name, text in profile.program.build.emitted.files.items()
        if not name.endswith(".py")
    ]
    files.sort(key=lambda file: not str(file["name"]).endswith("compute.cpp"))  # the page opens on the first
    packed = gzip.compress(json.dumps({"files": files, "slots": timing.detail.get("slots", [])}).encode(), 1, mtime=0)
    shares = {line["place"]: line["share"] for line in profile.by_line}
    places = sorted(sources, key=lambda place: (place.rpartition(":")[0], int(place.rpartition(":")[2])))
    return (
        _templates()
        .get_template("page.html")
        .render(
            mark=MARK,
            profile=profile,
            plot=_roofline_plot(profile, other),
            source=[(place, sources[place], shares.get(place, 0)) for place in places],
            detail=timing.detail,
            size=units.binary_size,
            data=base64.b64encode(packed).decode(),
        )
    )


def _roofline_plot(profile: Profile, other: Machine | None) -> dict[str, Any] | None:
    """Positions on logarithmic axes of flops a byte and flops a second."""
    if not (profile.flops and profile.needed_bytes and profile.seconds):
        return None
    intensity, achieved = math.log10(profile.flops / profile.needed_bytes), math.log10(profile.flops / profile.seconds)
    roofs = {}
    for machine in filter(None, [profile.machine, other]):
        seconds = profile.roofline(machine).compute_seconds
        slope = math.log10(machine.dram_bytes_per_second * profile.chips)
        roofs[machine.name + " (projection)" * bool(machine.projection)] = (
            slope,
            math.log10(profile.flops / seconds) if seconds else math.inf,
        )
    ridge = next(peak - slope for slope, peak in roofs.values())
    left, right = math.floor(min(intensity, ridge) - 0.7), math.ceil(max(intensity, ridge) + 0.7)
    bottom = math.floor(min(achieved - 0.2, *(slope + left for slope, _ in roofs.values())))
    top = math.ceil(max(achieved, *(min(peak, slope + right) for slope, peak in roofs.values())) + 0.2)

    def at(x: float, y: float) -> tuple[float, float]:
        return round((x - left) / (right - left) * PLOT_WIDTH, 1), round((top - y) / (top - bottom) * PLOT_HEIGHT, 1)

    return {
        "width": PLOT_WIDTH,
        "height": PLOT_HEIGHT,
        "point": at(intensity, achieved),
        "roofs": {
            name: [at(x, min(peak, slope + x)) for x in (left, min(max(peak - slope, left), right), right)]
            for name, (slope, peak) in roofs.items()
        },
        "x_ticks": [(at(x, top)[0], f"{10.0**x:g}") for x in range(left, right + 1)],
        "y_ticks": [(at(left, y)[1], units.amount(10.0**y)) for y in range(bottom, top + 1)],
    }
