"""The resources of a step. Two expressions may both claim one only if they ask the same of it."""

from functools import lru_cache

from accelc.backends.mncore.isa.transfers import ALL_L1BS
from accelc.backends.mncore.pe.transfers import l1b_set
from accelc.backends.mncore.pe.values import Expression, Ref, Span

LOCAL_MEMORY_STEPS = 3  # from a write of an LM to any read of it
RESOURCES = 64  # a resource at a step is the key `step * RESOURCES + resource`

(
    ALU,
    MAU,
    MWRITE,
    MREAD,
    L1BM,
    TO_PE,
    L2BM,
    MAU_PRECISION,
    MAU_SECOND_INPUT,
    MASK_SELECTOR,
    FLUSH,
    FORWARDS,
    L1BM_DIRECTION,
    L2BM_DIRECTION,
) = range(14)
MATRIX = {"x": 14, "y": 15}
ADDRESS = {"r": 16, "s": 17, "t": 18, "m": 19, "n": 20}  # for reading; an LM's serves its write too
WRITE_PORT = {"r": 21, "s": 22, "t": 23, "m": 24, "n": 25, "k": 26}
DIRECTION = {"m": 27, "n": 28}
L1B_DIRECTION = range(29, 37)

SLOT = {
    "alu": ALU,
    "mau": MAU,
    "mwrite": MWRITE,
    "mread": MREAD,
    "down": L1BM,
    "up": L1BM,
    "turnaround": L1BM,
    "l2down": L2BM,
    "l2up": L2BM,
    "multicast": L2BM,
}

Claim = tuple[int, object]  # a key relative to the expression's step, and what is asked; None shares with nothing


def claims_of(expression: Expression) -> list[Claim]:
    """All that an expression needs but the ports of PE memories."""
    unit = expression.unit
    claims = list(_unit_claims(unit, expression.opcode))
    if unit in ("mau", "mwrite", "mread"):
        spans = [operand for operand in (*expression.sources, expression.target) if isinstance(operand, Span)]
        claims += [(MATRIX[span.place.region.memory], None) for span in spans]
    landing = RESOURCES if unit == "turnaround" else 0
    if (mask := expression.mask) is not None:
        claims.append((landing + MASK_SELECTOR, (mask, expression.has_wide_mask)))
    if expression.flush is not None:
        claims.append((landing + FLUSH, None))
    return claims


def local_memory_claims(bank: str, operand: Ref, step: int, is_write: bool) -> list[Claim]:
    direction = _settling(DIRECTION[bank], LOCAL_MEMORY_STEPS) if is_write else [(DIRECTION[bank], "read")]
    return [(step * RESOURCES + key, value) for key, value in [(ADDRESS[bank], operand), *direction]]


def _settling(resource: int, steps: int) -> list[Claim]:
    """A memory that was written cannot be read until `steps` steps later."""
    return [(later * RESOURCES + resource, "settling") for later in range(1, steps)]


@lru_cache(maxsize=1024)
def _unit_claims(unit: str, opcode: str) -> tuple[Claim, ...]:
    if unit == "mv":
        return ()
    claims: list[Claim] = [(SLOT[unit], None)]
    if unit == "alu" and opcode.startswith("imm"):
        claims.append((ADDRESS["m"], None))
    elif unit in ("mau", "mwrite", "mread"):
        claims.append((MAU_PRECISION, opcode[0]))
        if unit == "mwrite" or opcode[1:5] in ("vfma", "vmul"):
            claims.append((MAU_SECOND_INPUT, None))
    elif unit == "down":
        claims += [(TO_PE, None), (L1BM_DIRECTION, "read")]
    elif unit == "up":
        claims += _settling(L1BM_DIRECTION, 3)
    elif unit == "turnaround":
        claims += [(RESOURCES + TO_PE, None), (FORWARDS, "updated")]
    elif unit == "l2down":
        claims.append((L2BM_DIRECTION, "read"))
        for l1b in l1b_set(opcode):
            claims += _settling(L1B_DIRECTION[l1b], 3)
    elif unit in ("l2up", "multicast"):
        senders = l1b_set(opcode)
        claims += [(L1B_DIRECTION[l1b], "read") for l1b in senders]
        if unit == "l2up":
            claims += _settling(L2BM_DIRECTION, 4)
        else:
            for l1b in sorted(set(ALL_L1BS) - set(senders)):
                claims += _settling(L1B_DIRECTION[l1b], 4)
    return tuple(claims)
