"""How much machine code a kernel's text makes, and how to make it less.

The vendor's headers inline every API call. A kernel that would not fit that way calls one shared copy of each instead.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from accelc.backends.tensix import code_sizes
from accelc.backends.tensix.plan.render import render


class Prices(NamedTuple):
    """Bytes for all but the API's own code. With them the estimate stays above the emulator's bound."""

    start: float
    phase: float  # its arguments, its call and its barrier
    call: float  # setting up the arguments of one
    statement: float
    operator: float
    address: float
    vector: float  # an operation of SFPI code, which only the math thread has


MOVEMENT = Prices(start=1000, phase=260, call=14, statement=15, operator=6, address=64, vector=0)
COMPUTE = Prices(start=5500, phase=100, call=32, statement=30, operator=6, address=0, vector=5)
INLINED_COPIES = 2  # of a helper that is always inlined, in each phase that uses it

_MOVEMENT_CALLS = {
    r"cb_\w+": "push",
    r"\w+_(barrier|flushed|trid)\w*": "barrier",
    r"noc_async_\w+|noc_semaphore_set_\w+": "write",
    r"noc_\w+": "signal",
    r"fabric_\w+": "fabric_send",
}
_NAMES = r"cb_[a-z]+_(?:back|front)|noc_(?:async|semaphore)_\w+|tile_regs_\w+|sfpu_\w+|reconfig_\w+|pack_\w+"
_NAMES += r"|unary_bcast\w*|copy_\w+|transpose_\w+|\w+_(?:tiles?|init|uninit|block)(?:_\w+)?"
_CALL = re.compile(rf"^( *)({_NAMES})(<[^()]*>)?\(", re.MULTILINE)
_COUNTED_LOOP = re.compile(r"for \(\w+ (\w+) = 0\b[^;]*; \1 < (\w+); \+\+\1")

Call = tuple[str, str]  # a name and its template arguments


class Contents(NamedTuple):
    """What a text holds, each thing counted as often as the compiler copies it."""

    calls: Counter[Call]
    statements: int
    operators: int
    addresses: int
    vectors: int


def _defined(text: str) -> set[str]:
    """The lambdas and functions of a text, which are not the API's whatever their names."""
    return set(re.findall(r"\b(?:auto|void) (\w+)(?: = \[|\()", text))


def _copied_lines(text: str, computes: bool) -> Iterator[tuple[str, int]]:
    """Each line, and its copies once loops are unrolled. Compute kernels are built to unroll short ones unasked."""
    constants = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)[,;]", text)}
    asked, blocks = 0, [(-1, 1)]
    for line in text.splitlines():
        if pragma := re.search(r"#pragma GCC unroll (\d+)", line):
            asked = int(pragma[1])
        elif line.strip() and not line.startswith("#"):
            indent, passes = len(line) - len(line.lstrip()), 0
            if computes and (loop := _COUNTED_LOOP.search(line)):
                passes = int(loop[2]) if loop[2].isdigit() else constants.get(loop[2], 0)
            blocks = [block for block in blocks if block[0] < indent]
            yield line, blocks[-1][1]
            copies = 2 if passes == 2 else asked or (min(passes, 3) if passes <= 16 else 1)
            blocks.append((indent, blocks[-1][1] * max(copies, 1)))
            asked = 0


@lru_cache(maxsize=4096)
def _measure(text: str, computes: bool = False) -> Contents:
    text = re.sub(r"//.*|/\*.*?\*/", "", text)
    own, is_vector = _defined(text), "dst_reg" in text
    calls: Counter[Call] = Counter()
    statements = operators = addresses = vectors = 0
    for line, copies in _copied_lines(text, computes):
        signs = len(re.findall(r" [-+*<>?&|] ", line)) + 3 * len(re.findall(r" [/%] ", line))
        if (call := _CALL.match(line)) and call[2] not in own:
            calls[call[2], call[3] or ""] += copies
        elif is_vector:
            vectors += copies * len(re.findall(r" [-+|&^]?= |v_\w+|\b(?!as\b|v[A-Z])[a-z_]+[(<]| [<>]=? |\df\b", line))
            continue
        else:
            statements += copies * line.count(";")
        operators += copies * signs
        addresses += copies * len(re.findall(r"get_noc_addr\(|_page\(|gather\.copy\(", line))
    return Contents(calls, statements, operators, addresses, vectors)


@lru_cache(maxsize=1024)
def _size_of(call: Call, computes: bool) -> code_sizes.Size:
    name, arguments = call
    if not computes:
        kind = next((kind for pattern, kind in _MOVEMENT_CALLS.items() if re.fullmatch(pattern, name)), "signal")
        return code_sizes.MOVEMENT_CALLS[kind]
    size = code_sizes.compute_call(name)
    if name == "sfpu_reduce" and "REDUCE_COL" in arguments:
        return code_sizes.Size(*[code_sizes.COLUMN_REDUCTION] * 3)
    if name == "sfpu_reduce" and "Int32" in arguments and "SUM" not in arguments:
        return code_sizes.Size(*[code_sizes.INTEGER_ROW_REDUCTION["uint32" if "UInt" in arguments else "int32"]] * 3)
    return size


class Piece(NamedTuple):
    """The bytes of one body or helper."""

    own: float  # all but the API's code
    inlined: int  # the API's, if each call is inlined
    calls: frozenset[Call]


@lru_cache(maxsize=4096)
def _piece(text: str, computes: bool, is_wide: bool | None) -> Piece:
    """`is_wide` is None for a helper, which takes its buffers as arguments."""
    prices, contents = COMPUTE if computes else MOVEMENT, _measure(text, computes)
    own = contents.statements * prices.statement + contents.operators * prices.operator
    own += contents.addresses * prices.address + contents.vectors * prices.vector + contents.calls.total() * prices.call
    inlined = 0
    for call, count in contents.calls.items():
        size = _size_of(call, computes)
        inlined += count * (size.variable if is_wide is None else max(size.plain, size.direct * is_wide))
    return Piece(own, inlined, frozenset(contents.calls))


def code_bytes(bodies: Sequence[tuple[str, bool]], helpers: Iterable[str], sharing: bool, computes: bool) -> int:
    """With each body goes whether it has buffers of 32-bit tiles, whose calls are larger. Helpers come once a use."""
    prices, pieces = COMPUTE if computes else MOVEMENT, [_piece(text, computes, is_wide) for text, is_wide in bodies]
    calls = set[Call]().union(*(piece.calls for piece in pieces))
    size = prices.start + sum(prices.phase + piece.own for piece in pieces)
    size += sum(_size_of(call, computes).variable for call in calls) if sharing else sum(x.inlined for x in pieces)
    for helper, uses in Counter(helpers).items():
        piece = _piece(helper, computes, None)
        size += (piece.own + piece.inlined) * (INLINED_COPIES * uses if "FORCE_INLINE" in helper else 1)
        calls |= piece.calls
    return round(size + sum(routine.once for routine in {_size_of(call, computes) for call in calls}))


def shared_calls(bodies: Sequence[str], helpers: Sequence[str]) -> dict[str, bool]:
    """The API's calls in the bodies, and whether each takes template arguments."""
    own, templates = _defined("\n".join([*helpers, *bodies])), dict[str, bool]()
    for name, arguments in (call for body in bodies for call in _measure(body).calls if call[0] not in own):
        templates[name] = templates.get(name, False) or bool(arguments)
    return templates


def sharing_helper(shared: Mapping[str, bool]) -> str:
    """The definitions that `calling_shared` relies on."""
    return render("shared.h.j2", templates=sorted(shared.items()))


def calling_shared(body: str, shared: Mapping[str, bool]) -> str:
    return _CALL.sub(lambda call: f"{call[1]}shared::{call[2]}{call[3] or ''}(" if call[2] in shared else call[0], body)
