"""Tidying a compute kernel's lines. Each DST section sets the engine up for itself, which is often needless."""

import re
from collections.abc import Mapping, Sequence

from accelc.backends.tensix.plan.vector import INIT

_SCALAR = re.compile(r" *const uint32_t (scalar\d+) = ")
_CALL = re.compile(r" *(\w+)(?:<.*>)?\((\w*)")

# The calls that configure each unit, in the order in which they must run. A mode also depends on the sources' formats.
_UNITS = (
    re.compile("reconfig_data_format_srca"),
    re.compile("reconfig_data_format_srcb"),
    re.compile(r"reconfig_data_format_src[ab]|(copy|transpose|unary_bcast|(add|sub|mul)(_bcast_\w+)?)_init"),
    re.compile("pack_reconfig_data_format"),
)
_STATEFUL = ("transpose_init", "unary_bcast_init")  # other calls undo these


def drop_unused_scalars(lines: Sequence[str]) -> list[str]:
    kept: list[str] = []
    used: set[str] = set()
    for line in reversed(lines):
        if not (declared := _SCALAR.match(line)) or declared[1] in used:
            kept.append(line)
            used.update(re.findall(r"scalar\d+", line))
    return kept[::-1]


def hoist_setup(lines: Sequence[str], formats: Mapping[str, str]) -> list[str]:
    """Moves out of the whole text, or else out of each loop, the set-up that is the same throughout it."""
    rest = [line for line in lines if line.strip() != INIT]
    head, body = _split(rest, formats)
    return [*[INIT] * (len(rest) < len(lines)), *head, *body]


def _split(lines: Sequence[str], formats: Mapping[str, str]) -> tuple[list[str], list[str]]:
    calls = [(found[1], found[2]) if (found := _CALL.match(line)) else ("", "") for line in lines]
    head: dict[str, str] = {}
    for unit in _UNITS:
        chosen = [
            (name, buffer, line) for (name, buffer), line in zip(calls, lines, strict=True) if unit.fullmatch(name)
        ]
        settings = {(name, formats[buffer]): line.strip() for name, buffer, line in chosen if name not in head}
        if len(settings) == 1 and not any(name in _STATEFUL for name, _ in settings):
            head |= {name: line for (name, _), line in settings.items()}
    rest = [line for line, (name, _) in zip(lines, calls, strict=True) if name not in head]
    body: list[str] = []
    number = 0
    while number < len(rest):
        line, end = rest[number], number
        if line.lstrip().startswith("for "):
            indent = line[: line.index("for ")]
            end = rest.index(indent + "}", number)
            moved, inner = _split(rest[number + 1 : end], formats)
            pragma = body.pop()
            body += [*(indent + text for text in moved), pragma, line, *inner]
        body.append(rest[end])
        number = end + 1
    return list(head.values()), body
