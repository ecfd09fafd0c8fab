"""Puts a result into DRAM, by the way up that suits where its elements are."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from accelc.backends.mncore.placed import views
from accelc.backends.mncore.placed.ascent import Ascent, plan_deliveries
from accelc.backends.mncore.placed.choices import Infeasible
from accelc.backends.mncore.placed.evaluation import Evaluator, work_in
from accelc.backends.mncore.placed.moves import Found, bring, located
from accelc.backends.mncore.placed.planner import MV_UNIT, Tensor, lanes_in
from accelc.backends.mncore.placed.tables import MAB, NOTHING, PE, Table, fingerprint, mapped, spread
from accelc.ir import Value

Delivery = tuple[Ascent, Table]  # and the elements that each PE must send

_DELIVERIES_TRIED = 8
_MOVE_COST, _NUMBER_COST = 12, 2


def deliver(
    evaluator: Evaluator, value: Value, table: np.ndarray, start: int, compute: Callable[[Table], Tensor]
) -> Callable[[], None]:
    """`table` is [group, column]. `compute` gives the value's elements in the PEs; what is returned stores them."""
    planner, lanes = evaluator.planner, lanes_in(value.dtype)
    origin = value
    while views.is_view(origin):
        origin = origin.operands[0]
    is_sum = origin.kind == "matmul" or (origin.kind == "reduce" and not evaluator.is_short_reduction(origin))
    chosen = _from_partial_results(evaluator, value, origin, table) if is_sum else None
    if chosen is None:
        options = planner.plan(("deliveries", value, start), lambda: _ranked(evaluator, value, table))
        if not options:
            raise Infeasible
        ascent, wanted = planner.choices.pick("delivery", options, weighty=True)
        if origin.kind in ("parameter", "matmul"):
            chosen = ascent, bring(planner, evaluator.source(origin), _in_origin(value, wanted))
        else:
            chosen = ascent, Found.whole(compute(wanted), wanted)
    ascent, found = chosen
    sent = slice(ascent.longs.shape[-1] * lanes)
    # A result may overwrite a parameter, which these operands may still be reading; a snapshot then saves it.
    refs = found.operands(planner, sent, 4 if ascent.family.wide else 2)
    return lambda: ascent.emit(planner, refs, {"d": planner.regions["d"].at(start)})


def _in_origin(value: Value, table: np.ndarray) -> np.ndarray:
    while views.is_view(value):
        value, table = value.operands[0], views.source_elements(value, table)
    return table


def _wanted(ascent: Ascent, table: np.ndarray, lanes: int) -> Table:
    """The elements in the longs that a delivery sends. Those are numbered as they lie in `table`."""
    longs = ascent.longs[..., None]
    elements = table.ravel()[mapped(longs, lanes * longs + np.arange(lanes))]
    return mapped(longs, elements).reshape(*ascent.longs.shape[:-1], -1)


def _deliveries(table: np.ndarray, lanes: int, pending: tuple[int, ...], op: str) -> list[Delivery]:
    is_used = (table >= 0).reshape(len(table), -1, lanes).any(-1)
    longs = np.where(is_used, np.arange(is_used.size).reshape(is_used.shape), NOTHING)
    ascents = sorted(plan_deliveries(longs, pending, op), key=lambda ascent: ascent.cost)
    worthwhile = [each for each in ascents if each.cost < 4 * ascents[0].cost + 2 * MV_UNIT]
    return [(ascent, _wanted(ascent, table, lanes)) for ascent in worthwhile]


def _ranked(evaluator: Evaluator, value: Value, table: np.ndarray) -> list[Delivery]:
    lanes, homes, work = lanes_in(value.dtype), evaluator.program.homes, work_in(value)
    levels = homes.of(value).levels

    def cost(option: Delivery) -> float:
        ascent, wanted = option
        evaluator.planner.charge(wanted.size)
        vectors = np.count_nonzero((wanted >= 0).any((0, 1, 2, 3))) / (4 * lanes)
        # Units that have the same must tell their shares apart by their own numbers; MAB and PE come as one.
        is_numbered = [home is None and count > 1 for home, count in zip(levels, wanted.shape[:-1], strict=True)]
        told_apart = sum(is_numbered[:MAB]) + any(is_numbered[MAB:])
        moving = 0 if homes.is_at_home(value, wanted) else _MOVE_COST + 2 * vectors
        return ascent.cost + work * vectors + _NUMBER_COST * told_apart + moving

    return sorted(_deliveries(table, lanes, (), ""), key=cost)[:_DELIVERIES_TRIED]


def _near_dram(table: np.ndarray, lanes: int) -> Table:
    """Each group's elements in its first L2B. Every way up takes consecutive longs from the four PEs in turn."""
    by_l2b = np.full((2 * len(table) - 1, 1, 1, 1, table.shape[1]), NOTHING)
    by_l2b[::2, 0, 0, 0] = table
    return spread(by_l2b, PE, lanes)


def _from_partial_results(
    evaluator: Evaluator, value: Value, origin: Value, table: np.ndarray
) -> tuple[Ascent, Found] | None:
    """A delivery that takes sums from where they were made, and finishes them on the way."""
    planner, lanes = evaluator.planner, lanes_in(value.dtype)
    elements = planner.plan(("in origin", value, fingerprint(table)), lambda: _in_origin(value, table))
    source = evaluator.source(origin, planner.derive(_near_dram, elements, lanes))
    if not isinstance(source, Tensor) or not (source.pending or origin.kind == "matmul"):
        return None
    pending, op = source.pending, source.op

    def plan() -> list[tuple[Ascent, Table, np.ndarray]]:
        key = ("reducing deliveries", fingerprint(elements), source.lanes, pending, op)
        fitting = []
        for ascent, wanted in planner.plan(key, lambda: _deliveries(elements, source.lanes, pending, op)):
            if (wanted.shape[:-1] <= np.array(source.table.shape[:-1])).all():
                if (columns := located(planner, source.table, wanted)) is not None:
                    fitting.append((ascent, wanted, columns))
        return sorted(fitting, key=lambda each: each[0].cost + 4 * (each[2].ndim > 1))[:2]

    fitting = planner.plan(("fitting deliveries", value, fingerprint(table), fingerprint(source.table), pending), plan)
    if not fitting:
        return None
    ascent, wanted, columns = planner.choices.pick("delivery of sums", fitting)
    return ascent, Found(replace(source, pending=()), columns, wanted)
