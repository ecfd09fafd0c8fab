"""Moves the vector instructions out of a kernel's LLVM IR, into segments.

A segment is a run of instructions with no other call between them, together with the loops and branches that need only
integer arithmetic. In its place comes a call that records its key and the run-time words that it uses. All other
scalar code stays behind, and runs as RV32IM.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from accelc.backends.tensix.emulator.compute.sfpi.instructions import (
    FORMS,
    RELATIONS,
    SCALAR_OPERATORS,
    Unsupported,
    load_cycles,
)
from accelc.backends.tensix.emulator.compute.state import WORDS_PER_RECORD

MAX_PEELED_PASSES, MAX_PEELED_INSTRUCTIONS = 16, 200  # the vendor's compiler unrolls such loops unasked

_FUNCTION = re.compile(r"^(define [^\n]*\{\n)(.*?)^\}", re.MULTILINE | re.DOTALL)
_NAME = re.compile(r"%[\w.]+")
_NUMBER = re.compile(r"(?<=%)\d+|^\d+(?=:)", re.MULTILINE)
_CALL = re.compile(r"  (?:(%\S+) = )?(?:tail )?call [^@]*@accelc_sfpi_(\w+)\((.*?)\)")
_MERGE = re.compile(r"  (%\S+) = (phi|select|freeze) ([^!]*)")
_INCOMING = re.compile(r"\[ (\S+), (%\S+) \]")
_OFFSET = re.compile(r"^  (%\S+) = (?:add|or disjoint)[a-z ]* i32 (%\S+), (-?\d+)", re.MULTILINE)
_LOCATION = re.compile(r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.MULTILINE)
_SCALAR = re.compile(r"  (%\S+) = (?:icmp (?:samesign )?)?(\w+) [a-z ]*i32 (%\S+|-?\d+), (%[\w.]+|-?\d+)(?:, !.*)?")
_SCALAR_PHI = re.compile(r"  (%\S+) = phi i32 ((?:\[ (?:%\S+|-?\d+), \S+ \](?:, )?){2})(?:!.*)?")
_BRANCH = re.compile(r"  br i1 (%\S+), label (%[\w.]+), label (%[\w.]+)")
_JUMP = re.compile(r"  br label (%[\w.]+)")


class Item(NamedTuple):
    """An instruction, or a `loop` or `when` with a body. A run-time word is a list: its name and an addend."""

    op: str
    result: str | None
    operands: list[Any]
    line: int
    body: Sequence["Item"] = ()


class Lifted(NamedTuple):
    ir: str
    segments: dict[str, str]  # by key, in JSON: the counts of its recorded and its own words, and its items
    code_bytes: int
    has_helpers: bool  # functions that could have been inlined into a launch, and were not


@dataclass
class _Chain:
    """Basic blocks that always follow one another: their scalar lines and their items, and then the last branch."""

    entries: list[str | Item] = field(default_factory=list)
    branch: str = ""
    mentions: Counter[str] = field(default_factory=Counter)


def lift(ir: str) -> Lifted:
    lines = {number: int(line) for number, line in _LOCATION.findall(ir)}
    pragmas = set(re.findall(r'^(!\d+) = !\{!"llvm.loop.unroll.disable"', ir, re.MULTILINE))
    loops = re.findall(r"^(!\d+) = distinct !\{(.*)\}", ir, re.MULTILINE)
    rolled = {loop for loop, properties in loops if pragmas.intersection(properties.split(", "))}
    segments: dict[str, str] = {}
    kept_apart = set(re.findall(r"^attributes (#\d+) = .* noinline ", ir, re.MULTILINE))
    instructions, has_helpers = 0, False

    def rewritten(match: re.Match[str]) -> str:
        nonlocal instructions, has_helpers
        if "@accelc_sfpi_" not in match[2]:
            return match[0]
        has_helpers |= (
            "@sfpi_start" not in match[2] and "linkonce_odr" in match[1] and kept_apart.isdisjoint(match[1].split())
        )
        # Numbered values must stay in order, and named ones need not. The first block's number follows the arguments'.
        entry = len(_NUMBER.findall(match[1]))
        heading, body = (_NUMBER.sub(r"n\g<0>", text) for text in (match[1], f"{entry}:\n{match[2]}"))
        function = _Function(heading, body, lines, rolled)
        body = "\n".join(function.rewritten(segments))
        instructions += sum(
            _size(each for each in chain.entries if isinstance(each, Item)) for chain in function.chains.values()
        )
        return f"{heading}{body}\n}}"

    text = _FUNCTION.sub(rewritten, ir)
    return Lifted(text + "\ndeclare void @sfpi_record(...)\n", segments, 4 * instructions, has_helpers)


def _flattened(items: Sequence[Item]) -> Iterator[Item]:
    for item in items:
        yield item
        yield from _flattened(item.body)


class _Function:
    def __init__(self, heading: str, body: str, lines: dict[str, int], rolled: set[str]) -> None:
        self.heading, self.lines, self.rolled = heading, lines, rolled
        self.offsets = {name: [base, int(addend)] for name, base, addend in _OFFSET.findall(body)}
        statements = [line.partition(";")[0].rstrip() for line in re.sub(r"\n(    |  \])", r" \1", body).split("\n")]
        statements = [line for line in statements if line]
        self.mentions = Counter(_NAME.findall(body := "\n".join(statements)))
        self.predecessors = Counter(re.findall(r"label (%[\w.]+)", body))
        self.vectors = self._vectors(statements)
        self.chains = self._blocks(statements)
        while self._merge_chains() | self._absorb_branches():
            pass

    @staticmethod
    def _vectors(statements: list[str]) -> set[str]:
        vectors = {call[1] for line in statements if (call := _CALL.match(line)) and call[1]}
        merges = {merge[1]: _NAME.findall(merge[3]) for line in statements if (merge := _MERGE.match(line))}
        while found := {name for name, parts in merges.items() if not vectors.isdisjoint(parts)} - vectors:
            vectors |= found
        return vectors

    def _blocks(self, statements: list[str]) -> dict[str, _Chain]:
        """A vector's phi becomes two copies: at the end of each block that leads to it, and at the start of its own."""
        chains: dict[str, _Chain] = {}
        arrivals = []
        for statement in statements:
            location = re.search(r"!dbg !(\d+)", statement)
            line = self.lines.get(location[1], 0) if location else 0
            if statement.endswith(":"):
                chain = chains["%" + statement[:-1]] = _Chain([statement])
            elif call := _CALL.match(statement):
                arguments = [argument.rpartition(" ")[2] for argument in call[3].split(", ") if argument]
                chain.entries.append(self._item(call[2], call[1], arguments, line))
            elif (merge := _MERGE.match(statement)) and merge[1] in self.vectors:
                if merge[2] == "phi":
                    shadow = merge[1] + "'"
                    chain.entries.append(Item("copy", merge[1], [shadow], line))
                    incoming = _INCOMING.findall(merge[3])
                    arrivals += [(block, self._item("copy", shadow, [value], line)) for value, block in incoming]
                else:
                    arguments = [argument.split()[-1] for argument in merge[3].rstrip(", ").split(", ")]
                    chain.entries.append(self._item("choose" if arguments[1:] else "copy", merge[1], arguments, line))
            elif self.vectors.isdisjoint(_NAME.findall(statement)):
                chain.entries.append(statement)
            else:
                raise _escapes(line)
            chain.mentions.update(_NAME.findall(statement))
        for chain in chains.values():
            chain.branch = str(chain.entries.pop())
        for block, item in arrivals:
            chains[block].entries.append(item)
        return chains

    def _item(self, op: str, result: str | None, arguments: list[str], line: int) -> Item:
        operands: list[Any] = []
        for letter, argument in zip(FORMS[op].operands, arguments, strict=True):
            is_name = argument[0] == "%"
            if letter == "v":
                if is_name and argument not in self.vectors:
                    raise _escapes(line)
                operands.append(argument if is_name else None)
            elif is_name:
                operands.append(self.offsets.get(argument, [argument, 0]) if letter == "c" else [argument, 0])
            elif re.fullmatch(r"-?\d+", argument):
                operands.append(int(argument) % 2**32)
            else:
                raise Unsupported("gives SFPI a scalar that is not a number", line, "Initialise it.")
        return Item(op, result, operands, line)

    def _merge_chains(self) -> bool:
        count = len(self.chains)
        for label, chain in list(self.chains.items()):
            while label in self.chains and (jump := _JUMP.match(chain.branch)):
                if self.predecessors[jump[1]] > 1 or jump[1] == label:
                    break
                following = self.chains.pop(jump[1])
                chain.entries += [chain.branch, *following.entries]
                chain.branch = following.branch
                chain.mentions += following.mentions
        return len(self.chains) < count

    def _absorb_branches(self) -> bool:
        """Moves into segments the loops of one chain, and the chains that a branch may skip."""
        for label, chain in self.chains.items():
            if not (branch := _BRANCH.match(chain.branch)):
                continue
            test = [branch[1], 0]
            for wanted, taken, other in ((1, branch[2], branch[3]), (0, branch[3], branch[2])):
                body = self.chains[taken]
                is_loop = taken == label
                is_skipped = self.predecessors[taken] == 1 and (_JUMP.match(body.branch) or [0, 0])[1] == other
                is_skipped &= not any(" = phi " in entry for entry in self.chains[other].entries if type(entry) is str)
                if not (is_loop or is_skipped) or not (parts := self._as_items(body)):
                    continue
                before, items = parts
                may_unroll = is_loop and chain.branch.rpartition(" ")[2] not in self.rolled
                copies = _peeled_passes(items, branch[1]) if may_unroll else 0
                item = Item("loop" if is_loop else "when", None, [test, wanted, copies], 0, items)
                body.entries = [*filter(_is_link, body.entries), *before, item]
                chain.branch = f"  br label {other if is_loop else taken}"
                self.predecessors[taken if is_loop else other] -= 1
                return True
        return False

    def _as_items(self, chain: _Chain) -> tuple[list[Item], list[Item]] | None:
        """The items that set a chain up and those that it repeats, if its scalar code is all its own arithmetic."""
        before: list[Item] = []
        items: list[Item] = []
        after: list[Item] = []
        for entry in chain.entries:
            if isinstance(entry, Item):
                items.append(entry)
            elif (scalar := _SCALAR.fullmatch(entry.replace("= add ", "= sum "))) and scalar[2] in SCALAR_OPERATORS:
                items.append(_scalar(*scalar.groups()))
            elif phi := _SCALAR_PHI.fullmatch(entry):
                items.append(_scalar(phi[1], "set", phi[1] + "'"))
                for value, block in _INCOMING.findall(phi[2]):
                    is_back = block[1:] + ":" in chain.entries
                    (after if is_back else before).append(_scalar(phi[1] + "'", "set", value))
            elif not _is_link(entry):
                return None
        everything = list(_flattened(before + items + after))
        own = {item.result for item in everything if item.op in SCALAR_OPERATORS}
        if any(chain.mentions[name] < self.mentions[name] for name in own if name):
            return None
        # Each value of an outer word would need a plan of its own, which suits an index but not data.
        makes_data = any(name in own for item in everything for name in _words(item, "w"))
        arithmetic = [item for item in everything if item.op in SCALAR_OPERATORS and item.op not in RELATIONS]
        if makes_data and any(name not in own for item in arithmetic for name in _words(item, "c")):
            return None
        if all(item.op in SCALAR_OPERATORS or item.body for item in everything):
            return None
        return before, items + after

    def rewritten(self, segments: dict[str, str]) -> Iterator[str]:
        parts: list[str | list[Item]] = []
        for chain in self.chains.values():
            waiting: list[Item] = []
            for entry in chain.entries:
                if not isinstance(entry, str):
                    waiting.append(entry)
                    continue
                if " call " in entry and "@llvm." not in entry:
                    parts.append(waiting)
                    waiting = []
                parts.append(entry)
            parts += [waiting, chain.branch]
        runs = [part for part in parts if not isinstance(part, str)]
        runs_by_name = Counter(name for run in runs for name in _vector_names(run))
        shared = {name for name, count in runs_by_name.items() if count > 1}
        for part in parts:
            if isinstance(part, str):
                yield part
            elif part:
                yield from self._record(part, shared, segments)

    def _record(self, run: list[Item], shared: set[str], segments: dict[str, str]) -> Iterator[str]:
        """Local names are numbered afresh, so that the launches of one function have one segment."""
        items = list(_flattened(run))
        own = dict.fromkeys(item.result for item in items if item.op in SCALAR_OPERATORS)
        deciding = dict.fromkeys(name for item in items for name in _words(item, "c") if name not in own)
        recorded = deciding | dict.fromkeys(name for item in items for name in _words(item, "w") if name not in own)
        tests = {name for item in items if item.op in ("choose", "loop", "when") for name in _words(item, "c")}
        numbers = {name: number for number, name in enumerate([*recorded, *own])}
        scope = hashlib.sha256(self.heading.encode()).hexdigest()[:8]
        names: dict[str, str] = {name: scope + name for name in shared}

        def renamed(value: Any) -> Any:
            if isinstance(value, list):
                return [numbers[value[0]], value[1]]
            return names.setdefault(value, str(len(names) - len(shared))) if isinstance(value, str) else value

        def portable(item: Item) -> list[Any]:
            result = numbers[item.result] if item.op in SCALAR_OPERATORS else renamed(item.result)
            return [item.op, result, list(map(renamed, item.operands)), item.line, list(map(portable, item.body))]

        text = json.dumps([len(recorded), len(own), list(map(portable, run))], separators=(",", ":"))
        key = hashlib.sha256(text.encode()).hexdigest()[:16]
        segments[key] = text
        arguments = [f"i32 {int(key[:8], 16)}", f"i32 {int(key[8:], 16)}"]
        arguments += [f"i1 zeroext {name}" if name in tests else f"i32 {name}" for name in recorded]
        for start in range(0, len(arguments), WORDS_PER_RECORD):
            some = arguments[start : start + WORDS_PER_RECORD]
            counts = len(some) | min(max(2 + len(deciding) - start, 0), len(some)) << 4
            yield f"  call void (...) @sfpi_record(i32 {counts}, {', '.join(some)})"


def _vector_names(run: list[Item]) -> set[str]:
    return {name for item in _flattened(run) for name in (item.result, *item.operands) if isinstance(name, str)}


def _words(item: Item, kind: str) -> list[str]:
    """The names of an item's run-time words of one kind."""
    pairs = zip(FORMS[item.op].operands, item.operands, strict=True)
    return [operand[0] for letter, operand in pairs if letter == kind and isinstance(operand, list)]


def _scalar(result: str, op: str, *arguments: str) -> Item:
    return Item(op, result, [[text, 0] if text[0] == "%" else int(text) % 2**32 for text in arguments], 0)


def _size(items: Iterable[Item]) -> int:
    """In instructions. A product and a sum count apart, which leaves room for the stall of their multiply-add."""
    total = 0
    for item in items:
        if item.body:
            total += 1 + max(item.operands[2], 1) * _size(item.body)
        elif item.op == "word":
            total += load_cycles(item.operands[0]) if isinstance(item.operands[0], int) else 6
        else:
            total += FORMS[item.op].cycles
    return total


def _peeled_passes(body: list[Item], test: str) -> int:
    """The passes of a short counted loop, taken to be its limit, or 0."""
    passes = next((item.operands[1] for item in body if item.result == test), None)
    is_short = (
        isinstance(passes, int) and passes <= MAX_PEELED_PASSES and passes * _size(body) <= MAX_PEELED_INSTRUCTIONS
    )
    counts_up = any(item.op == "sum" and item.operands[1] == 1 for item in body)
    return passes if isinstance(passes, int) and is_short and counts_up else 0


def _is_link(entry: str | Item) -> bool:
    return isinstance(entry, str) and (entry.endswith(":") or bool(_JUMP.match(entry)))


def _escapes(line: int) -> Unsupported:
    return Unsupported(
        "keeps an SFPI vector in memory or passes it through a call, which the vendor's compiler refuses",
        line,
        "Mark helpers sfpi_inline, and unroll loops over arrays of vectors.",
    )
