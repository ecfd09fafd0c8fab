"""What happens to a value between a PE's memories and its units: conversions, word accesses, masks and addresses."""

from accelc.backends.mncore.emulator.kernels import floats
from accelc.backends.mncore.emulator.kernels.vector import MAB, Kernel, Vector
from accelc.backends.mncore.isa.chip import HALF, MEMORIES

_HIGH_WORD = -1 << 32
_LM_WORDS = MEMORIES["lm0"].size


def _merge(mask: Vector, new: Vector, old: Vector) -> Vector:
    return old ^ (old ^ new) & mask


def negate(kernel: Kernel, bits: int) -> None:
    output, source = kernel.operands(2)
    for at in kernel.loop():
        output[at] = source[at].view(bits) ^ 1 << bits - 1


def widen(kernel: Kernel, bits: int, word: int, keeps_fraction: bool) -> None:
    """Widens the floats of `bits` in one word of a long."""
    output, source = kernel.operands(2)
    for at in kernel.loop():
        output[at] = floats.widen(source[at].view(32).shuffle(range(1 - word, 2 * MAB, 2)).view(bits), keeps_fraction)


def narrow(kernel: Kernel, loosely: bool) -> None:
    """Four singles to four halves."""
    output, high, low = kernel.operands(3)
    for at in kernel.loop():
        singles = floats.join(high[at], low[at])
        output[at] = floats.narrow_loosely(singles) if loosely else floats.pack(singles.as_real(), HALF)


def read_word(kernel: Kernel, per_pe: bool) -> None:
    """Takes the word that the source's address names, or that a plane of addresses names for each PE."""
    output, source, addresses = kernel.operands(3)
    for at in kernel.loop():
        output[at] = source[at] << ((addresses[at] & 1 if per_pe else source.offset) << 5) & _HIGH_WORD


def write_word(kernel: Kernel, per_pe: bool) -> None:
    output, mask, new, old, addresses = kernel.operands(5)
    for at in kernel.loop():
        shift = (addresses[at] & 1 if per_pe else old.offset) << 5
        output[at] = _merge((mask[at] & _HIGH_WORD) >> shift, new[at] >> shift, old[at])


def select(kernel: Kernel) -> None:
    output, mask, new, old = kernel.operands(4)
    for at in kernel.loop():
        output[at] = _merge(mask[at], new[at], old[at])


def word_flags(kernel: Kernel, part: int) -> None:
    """The bits of the high (0) or low (1) long that an `ll` mask lets through."""
    output, flags = kernel.operands(2)
    for at in kernel.loop():
        output[at] = flags[at].view(32).shuffle(range(1 - part, 2 * MAB, 2)).view(16).resize(32, signed=True)


def any_flag(kernel: Kernel) -> None:
    output, flags = kernel.operands(2)
    for at in kernel.loop():
        output[at] = (flags[at] != 0).resize(64, signed=True)


def write_base(kernel: Kernel, word: int) -> None:
    output, mask, new, old = kernel.operands(4)
    shift = 32 * (1 - word)
    for at in kernel.loop():
        output[at] = _merge(mask[at] >> shift, new[at] >> shift, old[at]) & _LM_WORDS - 1


def addresses(kernel: Kernel, width: int, skipping: int) -> None:
    """Each PE's word address in an LM, from the operand's own address, the base register and T."""
    output, stated, base, indirect = kernel.operands(4)
    for at in kernel.loop():
        total = base[at] + indirect[at] + stated.offset + [width * (pe <= skipping) for pe in range(MAB)]
        output[at] = total & _LM_WORDS - width
