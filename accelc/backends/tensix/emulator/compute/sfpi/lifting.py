"""Moves the vector instructions out of a kernel's LLVM IR, into segments.

A segment is a run of instructions and counted loops with no other call between them. In its place comes a call that
records the segment's key and the run-time words that it uses. All scalar code stays behind, and runs as RV32IM.
"""

import hashlib
import json
import operator
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from accelc.backends.tensix.emulator.compute.sfpi.instructions import FORMS, Unsupported, load_cycles
from accelc.backends.tensix.emulator.compute.state import WORDS_PER_RECORD

MAX_PASSES = 1 << 12  # of a loop that a segment can hold

_FUNCTION = re.compile(r"^(define [^\n]*\{\n)(.*?)^\}", re.MULTILINE | re.DOTALL)
_NAME = re.compile(r"%[\w.]+")
_NUMBER = re.compile(r"(?<=%)\d+|^\d+(?=:)", re.MULTILINE)
_CALL = re.compile(r"  (?:(%\S+) = )?(?:tail )?call [^@]*@accelc_sfpi_(\w+)\((.*?)\)")
_MERGE = re.compile(r"  (%\S+) = (phi|select|freeze) ([^!]*)")
_INCOMING = re.compile(r"\[ (\S+), (%\S+) \]")
_OFFSET = re.compile(r"^  (%\S+) = (?:add|or disjoint)[a-z ]* i32 (%\S+), (-?\d+)", re.MULTILINE)
_LOCATION = re.compile(r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.MULTILINE)
_COUNTED_LOOP = re.compile(
    r"  (?P<counter>%\S+) = phi i32 (?P<incoming>[^!\n]*).*\n"
    r"  (?P<next>%\S+) = add [a-z ]*i32 (?P=counter), (?P<step>-?\d+).*\n"
    r"  (?P<test>%\S+) = icmp (?:samesign )?[su]?(?P<relation>\w\w) i32 (?P<tested>%\S+), (?P<limit>-?\d+).*\n"
    r"  br i1 (?P=test), label (?P<if_true>%[\w.]+), label (?P<if_false>%[\w.]+).*"
)


class Item(NamedTuple):
    """An instruction, or `loop` with its count and its items. A run-time word is a list: its name and an addend."""

    op: str
    result: str | None
    operands: list[Any]
    line: int


class Lifted(NamedTuple):
    ir: str
    segments: dict[str, str]  # by key, in JSON: the counts of deciding and of all words, and the items
    code_bytes: int


@dataclass
class _Chain:
    """Basic blocks that always follow one another: their scalar lines and their items, and then the last branch."""

    entries: list[str | Item] = field(default_factory=list)
    branch: str = ""


def lift(ir: str) -> Lifted:
    lines = {number: int(line) for number, line in _LOCATION.findall(ir)}
    segments: dict[str, str] = {}
    instructions = 0

    def rewritten(match: re.Match[str]) -> str:
        nonlocal instructions
        if "@accelc_sfpi_" not in match[2]:
            return match[0]
        # Numbered values must stay in order, and named ones need not. The first block's number follows the arguments'.
        entry = len(_NUMBER.findall(match[1]))
        heading, body = (_NUMBER.sub(r"n\g<0>", text) for text in (match[1], f"{entry}:\n{match[2]}"))
        function = _Function(heading, body, lines)
        body = "\n".join(function.rewritten(segments))
        instructions += function.instructions
        return f"{heading}{body}\n}}"

    text = _FUNCTION.sub(rewritten, ir)
    return Lifted(text + "\ndeclare void @sfpi_record(...)\n", segments, 4 * instructions)


def _flattened(items: list[Item]) -> Iterator[Item]:
    for item in items:
        yield from _flattened(item.operands[1]) if item.op == "loop" else [item]


class _Function:
    def __init__(self, heading: str, body: str, lines: dict[str, int]) -> None:
        self.heading, self.lines, self.instructions = heading, lines, 0
        self.offsets = {name: [base, int(addend)] for name, base, addend in _OFFSET.findall(body)}
        statements = [line.partition(";")[0].rstrip() for line in re.sub(r"\n(    |  \])", r" \1", body).split("\n")]
        statements = [line for line in statements if line]
        self.mentions = Counter(_NAME.findall(body := "\n".join(statements)))
        self.predecessors = Counter(re.findall(r"label (%[\w.]+)", body))
        self.vectors = self._vectors(statements)
        self.chains = self._blocks(statements)
        while self._merge_chains() | self._collapse_loops():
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
        self.instructions += load_cycles(operands[0]) if op == "word" and not is_name else FORMS[op].cycles
        return Item(op, result, operands, line)

    def _merge_chains(self) -> bool:
        count = len(self.chains)
        for label, chain in list(self.chains.items()):
            while label in self.chains and (jump := re.match(r"  br label (%[\w.]+)", chain.branch)):
                if self.predecessors[jump[1]] > 1 or jump[1] == label:
                    break
                following = self.chains.pop(jump[1])
                chain.entries += [chain.branch, *following.entries]
                chain.branch = following.branch
        return len(self.chains) < count

    def _collapse_loops(self) -> bool:
        """A loop whose scalar code only counts its passes becomes one item."""
        changed = False
        for label, chain in self.chains.items():
            lines = [entry for entry in chain.entries if isinstance(entry, str)]
            items = [entry for entry in chain.entries if not isinstance(entry, str)]
            links = [line for line in lines if line.endswith(":") or line.startswith("  br label")]
            loop = _COUNTED_LOOP.fullmatch("\n".join([*(line for line in lines if line not in links), chain.branch]))
            if not items or not loop or label not in (loop["if_true"], loop["if_false"]):
                continue
            own = Counter(_NAME.findall(loop[0]))
            is_private = all(own[loop[name]] == self.mentions[loop[name]] for name in ("counter", "next", "test"))
            if is_private and (passes := _passes(loop, continues=loop["if_true"] == label)):
                chain.entries = [*links, Item("loop", None, [passes, items], 0)]
                chain.branch = f"  br label {loop['if_false' if loop['if_true'] == label else 'if_true']}"
                self.predecessors[label] -= 1
                self.instructions += 3
                changed = True
        return changed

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
        words: dict[str, list[tuple[str, str]]] = {"c": [], "w": []}
        for item in _flattened(run):
            for letter, operand in zip(FORMS[item.op].operands, item.operands, strict=True):
                if isinstance(operand, list):
                    words[letter].append(("i1" if item.op == "choose" else "i32", operand[0]))
        deciding = len(set(words["c"]))
        typed = list(dict.fromkeys(words["c"] + words["w"]))
        numbers: dict[Any, Any] = {name: number for number, (_, name) in enumerate(typed)}
        scope = hashlib.sha256(self.heading.encode()).hexdigest()[:8]
        names: dict[str, str] = {name: scope + name for name in shared}

        def renamed(value: Any) -> Any:
            if isinstance(value, list):
                return [numbers[value[0]], value[1]]
            return names.setdefault(value, str(len(names) - len(shared))) if isinstance(value, str) else value

        def portable(item: Item) -> Item:
            if item.op == "loop":
                return item._replace(operands=[item.operands[0], [portable(each) for each in item.operands[1]]])
            return Item(item.op, renamed(item.result), [renamed(operand) for operand in item.operands], item.line)

        text = json.dumps([deciding, len(typed), [portable(item) for item in run]], separators=(",", ":"))
        key = hashlib.sha256(text.encode()).hexdigest()[:16]
        segments[key] = text
        arguments = [f"i32 {int(key[:8], 16)}", f"i32 {int(key[8:], 16)}"]
        arguments += [f"i1 zeroext {name}" if kind == "i1" else f"i32 {name}" for kind, name in typed]
        for start in range(0, len(arguments), WORDS_PER_RECORD):
            some = arguments[start : start + WORDS_PER_RECORD]
            counts = len(some) | min(max(2 + deciding - start, 0), len(some)) << 4
            yield f"  call void (...) @sfpi_record(i32 {counts}, {', '.join(some)})"


def _vector_names(run: list[Item]) -> set[str]:
    return {name for item in _flattened(run) for name in (item.result, *item.operands) if isinstance(name, str)}


def _passes(loop: re.Match[str], continues: bool) -> int:
    """How often a loop's body runs, or 0 if that is not plain. It goes round while its test equals `continues`."""
    starts = [value for value, _ in _INCOMING.findall(loop["incoming"]) if value != loop["next"]]
    if len(starts) != 1 or not starts[0].isdigit() or loop["tested"] not in (loop["counter"], loop["next"]):
        return 0
    step, limit, holds = int(loop["step"]), int(loop["limit"]), getattr(operator, loop["relation"])
    tested = int(starts[0]) + step * (loop["tested"] == loop["next"])
    for passes in range(1, MAX_PASSES):
        if not (0 <= tested < 2**31 and limit >= 0):  # where signed and unsigned tests differ
            break
        if holds(tested, limit) != continues:
            return passes
        tested += step
    return 0


def _escapes(line: int) -> Unsupported:
    return Unsupported(
        "keeps an SFPI vector in memory or passes it through a call, which the vendor's compiler refuses",
        line,
        "Mark helpers sfpi_inline, and unroll loops over arrays of vectors.",
    )
