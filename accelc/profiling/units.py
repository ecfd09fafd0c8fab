"""Quantities as people read them."""

from collections.abc import Sequence


def _scaled(value: float, base: int, units: Sequence[str]) -> str:
    for unit in units:
        if abs(value) < 999.5 or unit == units[-1]:
            break
        value /= base
    return f"{value:.3g} {unit}".strip() if abs(value) < 999.5 else f"{value:,.0f} {unit}"


def size(count: float) -> str:
    return _scaled(count, 1000, ("B", "kB", "MB", "GB", "TB", "PB"))


def binary_size(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ("ns", "us", "ms", "s"))


def amount(count: float, unit: str = "") -> str:
    return _scaled(count, 1000, [prefix + unit for prefix in ("", "k", "M", "G", "T", "P")])


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
