"""How much machine code a kernel's text makes, and how to make it less.

The vendor's headers inline every API call. A kernel that would not fit that way calls one shared copy of each instead.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from accelc.backends.tensix.plan.render import render

# Bytes. They stay above the sizes of kernels that were built with the vendor's headers.
PHASE_BYTES = 240  # its arguments, its call and its barrier
OPERATOR_BYTES, STATEMENT_BYTES, ADDRESS_BYTES = 6, 15, 64
START_BYTES, SHARED_CALL_BYTES = (600, 4000), (20, 32)  # on a data-movement core, and on the three TRISCs together
VECTOR_STATEMENT_BYTES = 10  # of SFPI code, which only the math thread has
MERGED_COMPUTE = 1.2  # real builds of many phases came out so much larger, for the variety of their routines
CALL_BYTES = {"small": 60, "transfer": 90, "routine": 320}

_NAMES = r"cb_[a-z]+_(?:back|front)|noc_(?:async|semaphore)_\w+|tile_regs_\w+|sfpu_\w+|reconfig_\w+|pack_\w+"
_NAMES += r"|unary_bcast\w*|copy_\w+|transpose_\w+|\w+_(?:tiles?|init|uninit|block)(?:_\w+)?"
_CALL = re.compile(rf"^( *)({_NAMES})(<[^()]*>)?\(", re.MULTILINE)


def _defined(text: str) -> set[str]:
    """The lambdas and functions of a text, which are not the API's whatever their names."""
    return set(re.findall(r"\b(?:auto|void) (\w+)(?: = \[|\()", text))


@lru_cache(maxsize=1024)
def _measure(text: str) -> tuple[int, tuple[tuple[str, str], ...]]:
    """The bytes of all but the API calls, and each call's name and template arguments."""
    text = re.sub(r"//.*|/\*.*?\*/", "", text)
    own = _defined(text)
    calls = tuple((name, arguments) for _, name, arguments in _CALL.findall(text) if name not in own)
    operators = len(re.findall(r" [-+*<>?&|] ", text)) + 3 * len(re.findall(r" [/%] ", text))
    addresses = len(re.findall(r"get_noc_addr\(|_page\(|gather\.copy\(", text))
    statements = text.count(";") - len(calls)
    return operators * OPERATOR_BYTES + statements * STATEMENT_BYTES + addresses * ADDRESS_BYTES, calls


def _call_bytes(name: str) -> int:
    if name.startswith("noc_"):
        return CALL_BYTES["small" if name.endswith(("barrier", "flushed")) else "transfer"]
    return CALL_BYTES["small" if name.startswith(("cb_", "tile_regs")) or "init" in name else "routine"]


@lru_cache(maxsize=1024)
def _unrolled_statements(text: str) -> int:
    """In SFPI code. Those of a loop count as often as it is unrolled."""
    count, unrolling, loops = 0, 1, [(-1, 1)]
    for line in re.sub(r"//.*", "", text).splitlines():
        indent = len(line) - len(line.lstrip())
        if pragma := re.search(r"#pragma GCC unroll (\d+)", line):
            unrolling = max(int(pragma[1]), 1)
        elif line.strip() and not line.startswith("#"):
            loops = [loop for loop in loops if loop[0] < indent]
            count += loops[-1][1] * line.count(";")
            loops.append((indent, loops[-1][1] * unrolling))
            unrolling = 1
    return count


def code_bytes(bodies: Sequence[str], helpers: Iterable[str], sharing: bool, computes: bool) -> int:
    size, each = START_BYTES[computes] + len(bodies) * PHASE_BYTES, SHARED_CALL_BYTES[computes]
    for helper in helpers:
        own, calls = _measure(helper)
        if "dst_reg" in helper:
            own = _unrolled_statements(helper) * VECTOR_STATEMENT_BYTES
        size += own + sum(_call_bytes(name) for name, _ in calls)
    uses = Counter(call for body in bodies for call in _measure(body)[1])
    for (name, _), count in uses.items():
        size += _call_bytes(name) + count * each if sharing else _call_bytes(name) * count
    size += sum(_measure(body)[0] for body in bodies)
    return round(size * MERGED_COMPUTE) if computes and len(bodies) > 1 else size


def shared_calls(bodies: Sequence[str], helpers: Sequence[str]) -> dict[str, bool]:
    """The API's calls in the bodies, and whether each takes template arguments."""
    own, templates = _defined("\n".join([*helpers, *bodies])), dict[str, bool]()
    for name, arguments in (call for body in bodies for call in _measure(body)[1] if call[0] not in own):
        templates[name] = templates.get(name, False) or bool(arguments)
    return templates


def sharing_helper(shared: Mapping[str, bool]) -> str:
    """The definitions that `calling_shared` relies on."""
    return render("shared.h.j2", templates=sorted(shared.items()))


def calling_shared(body: str, shared: Mapping[str, bool]) -> str:
    return _CALL.sub(lambda call: f"{call[1]}shared::{call[2]}{call[3] or ''}(" if call[2] in shared else call[0], body)
