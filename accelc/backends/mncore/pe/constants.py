"""Constants that stay in the register files from block to block."""

from typing import TYPE_CHECKING

from accelc.backends.mncore.pe.values import Ref, Region

if TYPE_CHECKING:
    from accelc.backends.mncore.pe.block import Block

POOL_WORDS = range(384, 512)
_POOL_BANKS = ("r", "s")


class ConstantPool:
    """Holds each long word in both GRFs, so that it never competes for a port with the other operand."""

    def __init__(self) -> None:
        self._region = Region("r", POOL_WORDS.start, len(POOL_WORDS))
        self._region.banks = _POOL_BANKS
        self._offsets: dict[int, int] = {}

    def find(self, long: int) -> Ref | None:
        """The operand that gives `long`, unless the pool is full."""
        if long not in self._offsets:
            if 2 * len(self._offsets) == len(POOL_WORDS):
                return None
            self._offsets[long] = 2 * len(self._offsets)
        return self._region.vector(self._offsets[long], stride=0)

    def prologue(self) -> "Block":
        """The code that fills the pool."""
        from accelc.backends.mncore.pe.block import Block

        block = Block(pool=self)
        regions = [Region(bank, POOL_WORDS.start, len(POOL_WORDS)) for bank in _POOL_BANKS]
        for long, offset in self._offsets.items():
            high, low = divmod(long, 1 << 32)
            pieces = [(high, offset, 2)] if high == low else [(high, offset, 1), (low, offset + 1, 1)]
            for word, start, width in pieces:
                value = block.immediate(word, width=width)
                for region in regions:
                    block.copy(value, to=region.vector(start, stride=0, width=width))
        return block
