"""Transfers between the PEs, L1BM and L2BM, and the reductions that they and the MVs can do. Units are long words."""

from typing import NamedTuple


class Reduction(NamedTuple):
    precision: str
    name: str


REDUCTIONS = {
    **{precision + name: Reduction(precision, name) for precision in "dfh" for name in ("fadd", "max", "min")},
    **{
        precision + name: Reduction(precision, name)
        for precision in "lis"
        for name in ("iadd", "band", "bor", "and", "or")
    },
}


class L1Family(NamedTuple):
    """How the 64 PEs of an L1B map to its L1BM. A wide transfer has its low longs `WIDE_OFFSET` further on."""

    longs: int  # that a narrow transfer covers in a cycle
    mabs: int  # that share an address: going down they all receive it, going up they are picked from or reduced
    reducer: str = ""  # the mnemonic's stem for reductions


WIDE_OFFSET = 4
L1_FAMILIES = {
    "l1bmp": L1Family(1, 16),
    "l1bmm": L1Family(4, 16, "l1bmr"),
    "l1bmm4": L1Family(16, 4, "l1bmr4"),
    "l1bmd": L1Family(64, 1),
}
L1_STAGE = 4  # MABs that one stage of an L1BM reduction combines


class L2Family(NamedTuple):
    """How the eight L1BMs of an L2B map to its L2BM."""

    longs: int  # of each L1BM in a cycle
    l1bs: int  # that share their L2BM addresses

    @property
    def l2_longs(self) -> int:
        return self.longs * 8 // self.l1bs


WHOLE, PAIRS, PER_L1B = L2Family(16, 8), L2Family(16, 2), L2Family(8, 1)
L2_DOWN = {"l2bmb": WHOLE, "l2bmb2": PAIRS, "l2bmd": PER_L1B}
L2_UP = {"l2bm": WHOLE, "l2bmr": WHOLE, "l2bmr2": PAIRS, "l2bmd": PER_L1B}
L2_FAMILIES = {**L2_DOWN, **L2_UP, "l2bmi": WHOLE}
DAR_BUFFER = 256  # longs that `l2bmdars` stages
ALL_L1BS = tuple(range(8))


def l1b_set(number: int, ignored_bits: int) -> tuple[int, ...]:
    """The L1Bs that `@number/ignored_bits` names."""
    return tuple(l1b for l1b in ALL_L1BS if l1b & ~ignored_bits == number & ~ignored_bits)


def multicast_senders(senders: tuple[int, ...]) -> dict[int, int]:
    """For each L1B that `l2bmi` writes, the L1B that it hears from."""
    free_bits = senders[0] ^ senders[-1]
    return {l1b: senders[0] | l1b & free_bits for l1b in ALL_L1BS if l1b not in senders}
