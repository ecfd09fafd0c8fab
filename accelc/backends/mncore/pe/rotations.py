"""Follows bits through masks, shifts and ORs, to find the expressions that only rotate lanes."""

from typing import NamedTuple

ZERO = -1
LANE_LETTERS = {16: "s", 32: "i", 64: "l"}


class Bits(NamedTuple):
    """For each bit of a value, from the lowest, the bit of `source` that it is."""

    source: object
    positions: tuple[int, ...]

    @classmethod
    def of(cls, source: object, width: int) -> "Bits":
        return cls(source, tuple(range(width)))

    def masked(self, mask: int) -> "Bits":
        return Bits(self.source, tuple(at if mask >> bit & 1 else ZERO for bit, at in enumerate(self.positions)))

    def shifted(self, left: int) -> "Bits":
        width = len(self.positions)
        moved = (self.positions[bit - left] if 0 <= bit - left < width else ZERO for bit in range(width))
        return Bits(self.source, tuple(moved))

    def merged(self, other: "Bits") -> "Bits | None":
        pairs = list(zip(self.positions, other.positions, strict=True))
        if other.source is not self.source or any(ZERO not in pair for pair in pairs):
            return None
        return Bits(self.source, tuple(map(max, pairs)))

    def rotation(self) -> tuple[int, int] | None:
        """The lane width, and the count by which every lane is rotated left."""
        for lane in LANE_LETTERS:
            count = -self.positions[0] % lane
            rotated = tuple(bit - bit % lane + (bit - count) % lane for bit in range(len(self.positions)))
            if lane <= len(self.positions) and rotated == self.positions:
                return lane, count
        return None
