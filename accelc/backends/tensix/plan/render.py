"""Printing C++: Jinja templates for the files, and `Lines` for the nested code inside them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jinja2

TEMPLATES = Path(__file__).parent.parent / "templates"


@cache
def _environment(folder: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render(template: str, folder: Path = TEMPLATES, /, **values: object) -> str:
    return _environment(folder).get_template(template).render(**values)


class Lines:
    """C++ statements, indented as blocks open and close."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0

    def add(self, *lines: str) -> None:
        self.lines += ["    " * self._depth + line for line in lines if line]

    @contextmanager
    def block(self, head: str | None, unroll: int = 1) -> Iterator[None]:
        """Braces after `head`; None adds nothing. Code space is scarce, so a loop stays rolled unless asked."""
        if head is None:
            yield
            return
        if head.startswith("for "):
            self.add(f"#pragma GCC unroll {unroll}")
        if head.startswith("else"):
            self.lines[-1] += f" {head} {{"
        else:
            self.add(f"{head} {{".lstrip())
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        self.add("}")

    def __str__(self) -> str:
        return "\n".join(self.lines)
