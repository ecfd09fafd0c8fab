"""Constants that differ from PE to PE and from column to column, built from immediates and the PEs' own numbers."""

from collections import defaultdict

import numpy as np

from accelc.backends.mncore.pe import Buffer, Mask, Ref, Vector
from accelc.backends.mncore.placed.planner import Planner, Tensor, lanes_in
from accelc.backends.mncore.placed.tables import LEVELS, Table, fingerprint, round_up, split_by_unit

_WORD = 1 << 32
# Each fixed operand: its level, and the bits that it has. $peid is MAB and PE together.
_NUMBERS = (("$l2bid", 0, 3), ("$l1bid", 1, 3), ("$mabid", 2, 4), ("$subpeid", 3, 2))


def constant_tensor(planner: Planner, values: np.ndarray, table: Table) -> Tensor:
    """`values` has the table's shape, in whole vectors."""
    dtype, selector = values.dtype, planner.selector
    is_used: np.ndarray = table >= 0
    bits = values.astype(np.uint32) if dtype == np.bool_ else values.view(f"u{dtype.itemsize}")
    if dtype.kind in "iu" and lanes_in(dtype) == 1 and (refs := _longs(planner, values.view(np.int64), is_used)):
        return planner.wrap(dtype, table, refs)
    if lanes_in(dtype) == 1:
        bits = np.stack([bits >> np.uint64(32), bits], -1).astype(np.uint32).reshape(*table.shape[:-1], -1)
        is_used = is_used.repeat(2, -1)
    # A vector of one value is left to the selector, which may fold it away.
    runs, used_runs = (each.reshape(-1, table.shape[-1] // 8, 16 // lanes_in(dtype)) for each in (bits, is_used))
    is_varied = np.zeros(runs.shape[1], bool)
    vectors: dict[int, Vector] = {}
    for index in range(runs.shape[1]):
        present = values[..., 8 * index : 8 * index + 8][table[..., 8 * index : 8 * index + 8] >= 0]
        is_varied[index] = present.tobytes() != present[:1].tobytes() * len(present)
        if not is_varied[index]:
            vectors[index] = selector.constant(present[0] if len(present) else 0, dtype)
    if is_varied.any():
        words, is_used = (each[:, is_varied].reshape(*table.shape[:-1], -1) for each in (runs, used_runs))
        made = (
            planner.wrap(dtype, table, _words(planner, words.astype(np.int32).astype(np.int64), is_used)).vectors or []
        )
        vectors.update(zip(np.flatnonzero(is_varied).tolist(), made, strict=True))
    return Tensor(dtype, table, [vectors[index] for index in range(runs.shape[1])])


def _longs(planner: Planner, longs: np.ndarray, is_used: np.ndarray) -> list[Ref] | None:
    """Small 64-bit integers that are a sum of terms for the bits of the PE's number and one for the column."""
    count, units = longs.shape[-1], longs.shape[:-1]
    if np.abs(longs[is_used] >> 1).max(initial=0) >= _WORD // 4:
        return None
    classes = split_by_unit(longs.reshape(-1, count), is_used.reshape(-1, count))
    if len(classes) != 1 or not classes[0][0].any():
        return None
    terms, used, members = classes[0]
    if not used[0] or (weights := _bit_weights(terms.reshape(units), used.reshape(units))) is None:
        return None
    common = set(members.values())
    by_unit = _sum(planner, int(terms[0]) + (common.pop() if len(common) == 1 else 0), weights, "l")
    if not common:
        return [by_unit] * (count // 4)
    words = {2 * column + half: term >> 32 * (1 - half) for column, term in members.items() for half in range(2)}
    return [planner.block.alu("ladd", by_unit, ref) for ref in column_constants(planner, words, 2 * count)]


def _words(planner: Planner, words: np.ndarray, is_used: np.ndarray) -> list[Ref]:
    block, count, units = planner.block, words.shape[-1], words.shape[:-1]
    planner.charge(words.size)
    classes = split_by_unit(words.reshape(-1, count), is_used.reshape(-1, count))
    if len(classes) == 1:
        terms, used, members = classes[0]
        if not terms.any():
            return column_constants(planner, members, count)
        by_unit = unit_constant(planner, terms.reshape(units), used.reshape(units))
        is_counting = all(members.get(column ^ 1) == term + (-1) ** column for column, term in members.items())
        if is_counting and terms.min() >= 0 and terms.max() < _WORD // 2:
            # Adding one to a long adds it to the second lane alone.
            by_unit = block.alu("linc", by_unit)
            members = {column: term - column % 2 for column, term in members.items()}
        if (stepped := _in_steps(planner, by_unit, members, count)) is not None:
            return stepped
        columns = column_constants(planner, members, count)
        zero = block.constant(0) if 0 in members.values() else None
        sums = {ref: by_unit if ref == zero else block.alu("iadd", by_unit, ref) for ref in dict.fromkeys(columns)}
        return [sums[ref] for ref in columns]
    buffer = block.buffer(count)
    for terms, used, members in classes:
        by_value = defaultdict(list)
        for column, term in members.items():
            by_value[term].append(column)
        for term, places in by_value.items():
            values, is_set = terms.reshape(units) + term, used.reshape(units)
            for ref in _covering(buffer, places):
                if len(np.unique(values[is_set])) <= 2:
                    _by_cases(planner, values, is_set, ref)
                else:
                    block.copy(unit_constant(planner, values, is_set), ref)
    return [buffer.vector(offset) for offset in range(0, count, 8)]


def _in_steps(planner: Planner, start: Ref, words: dict[int, int], count: int) -> list[Ref] | None:
    """Where the columns' terms are one for the lane, one for the cycle and one for the vector, adds them in turn."""
    if len(words) < count or len(set(words.values())) <= 6:
        return None
    terms = np.array([words[column] for column in range(count)]).reshape(-1, 4, 2)
    lanes, cycles, vectors = terms[0, 0], terms[0, :, 0] - terms[0, 0, 0], terms[:, 0, 0] - terms[0, 0, 0]
    if (terms != vectors[:, None, None] + cycles[:, None] + lanes).any():
        return None
    block = planner.block
    for addend in (np.tile(lanes, 4), cycles.repeat(2)):
        if addend.any():
            start = block.alu("iadd", start, column_constants(planner, dict(enumerate(addend.tolist())), 8)[0])
    refs = [start]
    for step in np.diff(vectors).tolist():
        refs.append(block.alu("iadd", refs[-1], block.constant(step)) if step else refs[-1])
    return refs


def _covering(buffer: Buffer, words: list[int]) -> list[Ref]:
    """Few operands that together touch just these words."""
    chosen = set(words)
    longs = [word for word in words if word % 2 == 0 and word + 1 in chosen]
    if len(longs) * 2 < len(words) and len(words) <= 4:
        longs = []
    singles = sorted(chosen - set(longs) - {word + 1 for word in longs})
    refs = []
    for offsets, width in ((longs, 2), (singles, 1)):
        for at in range(0, len(offsets), 4):
            some = offsets[at : at + 4]
            refs.append(buffer.gather(some + some[-1:] * (4 - len(some)), width))
    return refs


def column_constants(planner: Planner, words: dict[int, int], count: int) -> list[Ref]:
    """Vectors of `count` words in all, the same in every PE. Each distinct long is made once."""
    block = planner.block
    longs = []
    for column in range(0, count, 2):
        high, low = words.get(column, words.get(column + 1)), words.get(column + 1, words.get(column))
        longs.append(None if high is None or low is None else (high % _WORD, low % _WORD))
    vectors = [longs[at : at + 4] for at in range(0, len(longs), 4)]
    mixed = [vector for vector in vectors if len(set(vector) - {None}) > 1]
    pooled = {long: 2 * at for at, long in enumerate(dict.fromkeys(x for each in mixed for x in each if x))}
    buffer = (block.zeros if planner.is_zeroed else block.buffer)(round_up(2 * len(pooled), 8))
    places = defaultdict(list)
    for long, offset in pooled.items():
        for lane, word in enumerate(long):
            if word or not planner.is_zeroed:
                places[word].append(offset + lane)
    for word, offsets in places.items():
        for ref in _covering(buffer, sorted(offsets)):
            block.immediate(word, to=ref)
    refs = []
    for vector in vectors:
        first = next(filter(None, vector), (0, 0))
        if len(set(vector) - {None}) > 1:
            refs.append(buffer.gather([pooled[long or first] for long in vector]))
        else:
            refs.append(block.constant(first[0] * _WORD + first[1], 64))
    return refs


def unit_constant(planner: Planner, values: np.ndarray, is_used: np.ndarray) -> Ref:
    """A 32-bit number for each PE, in every lane."""
    key = ("unit constant", fingerprint(np.where(is_used, values % _WORD, -1)))
    if key not in planner.shared:
        weights = _bit_weights(values, is_used)
        start = int(values[0, 0, 0, 0])
        cases = len(np.unique(values[is_used]))
        if weights is None or (
            cases <= 2 and sum(len(signed_digits(max(each, key=abs))) for each in weights.values()) > 1
        ):
            planner.shared[key] = _by_cases(planner, values, is_used, planner.block.buffer(8).vector())
        else:
            planner.shared[key] = _sum(planner, start, weights)
    return planner.shared[key]


def unit_mask(planner: Planner, is_set: np.ndarray, is_used: np.ndarray) -> tuple[Mask, bool]:
    """A mask that tells these PEs from the others, and whether it is set in the others instead."""
    inverted = not is_set[0, 0, 0, 0]
    differs = is_set == inverted
    key = ("unit mask", fingerprint(np.where(is_used, differs, -1)))
    if planner.shared.get("latest mask", (None,))[0] != key:
        planner.shared["latest mask"] = key, _mask_of_equals(planner, differs, is_used)
    return planner.shared["latest mask"][1], inverted


def _mask_of_equals(planner: Planner, differs: np.ndarray, is_used: np.ndarray) -> Mask:
    for name, level, bits in _NUMBERS:
        numbers = _unit_numbers(differs.shape, level)
        if ((numbers != 0) == differs)[is_used].all():
            return planner.block.flags("ipassa", name)
        for chosen in range(1, 1 << bits):
            if ((numbers & chosen != 0) == differs)[is_used].all():
                return planner.block.flags("iand", name, planner.block.constant(chosen))
    values, result = differs.astype(np.int64), planner.block.buffer(8).vector()
    return planner.block.flags("ipassa", _unit_by_unit(planner, values, is_used, result))


def _unit_numbers(shape: tuple[int, ...], level: int) -> np.ndarray:
    return np.arange(shape[level]).reshape([-1 if at == level else 1 for at in LEVELS])


def _bit_weights(values: np.ndarray, is_used: np.ndarray) -> dict[str, list[int]] | None:
    """What each bit of each of a PE's numbers adds to its value, if that explains every value."""
    weights: dict[str, list[int]] = {}
    predicted = np.full(values.shape, values[0, 0, 0, 0])
    for name, level, bits in _NUMBERS:
        weights[name] = []
        for bit in range(bits):
            unit = tuple(1 << bit if at == level else 0 for at in LEVELS)
            if 1 << bit < values.shape[level] and is_used[unit]:
                weight = int(values[unit] - values[0, 0, 0, 0])
            else:  # no PE that matters has this bit, so it takes the weight that costs nothing
                weight = 2 * weights[name][-1] if bit else 0
            weights[name].append(weight)
            predicted = predicted + weight * (_unit_numbers(values.shape, level) >> bit & 1)
        for bit in reversed(range(bits - 1)):
            if not (is_used & (_unit_numbers(values.shape, level) >> bit & 1 == 1)).any():
                if weights[name][bit + 1] % 2 == 0:
                    weights[name][bit] = weights[name][bit + 1] // 2
    if weights["$mabid"][0] == 2 * weights["$subpeid"][1] != 0:
        weights["$peid"] = weights.pop("$subpeid") + weights.pop("$mabid")
    return weights if (predicted == values)[is_used].all() else None


def _sum(planner: Planner, start: int, weights: dict[str, list[int]], letter: str = "i") -> Ref:
    """Each run of bits with doubling weights is a field; fields that move equally far are shifted together."""
    block, bits = planner.block, 64 if letter == "l" else 32
    fields: dict[tuple[int, bool], list[Ref | str]] = defaultdict(list)
    for name, by_bit in weights.items():
        low, below = 0, None
        while low < len(by_bit):
            high = low + 1
            while high < len(by_bit) and by_bit[high] == 2 * by_bit[high - 1]:
                high += 1
            digits = signed_digits(by_bit[low])
            field: Ref | str = name
            if high == len(by_bit) and low and digits in ([(0, False)], [(0, True)]):
                field, low = _shifted(planner, name, -low, letter), 0
            elif digits and high == len(by_bit) and below is not None:
                field = block.alu(letter + "xor", name, below)  # the rest of the number needs no mask of its own
            elif digits and high - low < len(by_bit):
                field = block.alu(letter + "and", name, block.constant((1 << high) - (1 << low)))
            below = field if low == 0 and isinstance(field, Ref) else None
            for shift, minus in digits:
                fields[shift - low, minus].append(field)
            low = high
    terms: tuple[list[Ref | str], list[Ref | str]] = [block.constant(start, bits)] if start % (1 << bits) else [], []
    for shift, minus in sorted(fields, reverse=True):
        total = _total(planner, fields[shift, minus], letter)
        if shift > 1 and (shift - 1, minus) in fields:  # doubling needs no count
            fields[shift - 1, minus].append(_shifted(planner, total, 1, letter))
        else:
            terms[minus].append(_shifted(planner, total, shift, letter))
    total = _total(planner, terms[False], letter)
    if terms[True]:
        total = block.alu(letter + "sub", total, _as_ref(planner, _total(planner, terms[True], letter), letter))
    return _as_ref(planner, total, letter)


def _total(planner: Planner, terms: list[Ref | str], letter: str) -> Ref | str:
    total, *others = sorted(terms, key=lambda term: isinstance(term, str)) or [planner.block.constant(0)]
    for term in others:  # only the first input can be a PE's number
        total = planner.block.alu(letter + "add", term, _as_ref(planner, total, letter))
    return total


def signed_digits(number: int) -> list[tuple[int, bool]]:
    """The fewest powers of two that add up to a number: each exponent, and whether it is subtracted."""
    digits, exponent = [], 0
    while number:
        if number % 2:
            digit = 2 - number % 4
            digits.append((exponent, digit < 0))
            number -= digit
        number, exponent = number // 2, exponent + 1
    return digits


def _as_ref(planner: Planner, operand: Ref | str, letter: str) -> Ref:
    if isinstance(operand, Ref):
        return operand
    if (operand, letter) not in planner.shared:
        planner.shared[operand, letter] = planner.block.alu(letter + "passa", operand)
    return planner.shared[operand, letter]


def _shifted(planner: Planner, operand: Ref | str, shift: int, letter: str) -> Ref | str:
    block = planner.block
    if shift == 0:
        return operand
    if shift == 1 and isinstance(operand, Ref):
        return block.alu(letter + "add", operand, operand)
    if shift == 1 or (shift == 2 and planner.choices.policy("shift by doubling twice", (False, True))):
        return _shifted(planner, block.alu(letter + "packbit", operand, block.constant(0)), shift - 1, letter)
    return block.alu(f"{letter}lsl" if shift > 0 else f"u{letter}lsr", operand, block.constant(abs(shift)))


def _by_cases(planner: Planner, values: np.ndarray, is_used: np.ndarray, result: Ref) -> Ref:
    distinct = (np.unique(values[is_used]) % _WORD).tolist()
    if len(distinct) > 2:
        return _unit_by_unit(planner, values, is_used, result)
    if len(distinct) == 1:
        return planner.block.immediate(distinct[0], to=result)
    mask, inverted = unit_mask(planner, values % _WORD == distinct[0], is_used)
    planner.block.immediate(distinct[not inverted], to=result)
    return planner.block.immediate(distinct[inverted], to=result, mask=mask)


def _unit_by_unit(planner: Planner, values: np.ndarray, is_used: np.ndarray, result: Ref) -> Ref:
    """Overwrites the commonest value in one unit after another, comparing only the levels that matter."""
    block = planner.block
    for level in LEVELS:
        least = np.where(is_used, values, np.iinfo(np.int64).max).min(level, keepdims=True)
        if (values == least)[is_used].all():
            values, is_used = least, np.asarray(is_used.any(level, keepdims=True))
    sizes = [1 << (extent - 1).bit_length() for extent in values.shape]
    numbers = np.arange(np.prod(sizes)).reshape(sizes)[tuple(map(slice, values.shape))]
    number = _sum(planner, 0, _bit_weights(numbers, np.ones(values.shape, bool)) or {})
    distinct, counts = np.unique(values[is_used], return_counts=True)
    commonest = int(distinct[counts.argmax()])
    block.immediate(commonest % _WORD, to=result)
    for unit, value in zip(numbers[is_used].tolist(), values[is_used].tolist(), strict=True):
        if value != commonest:
            is_unit = block.flags("ixor", number, block.immediate(unit)) if unit else block.flags("ipassa", number)
            block.immediate(value % _WORD, to=result, mask=is_unit)
    return result
