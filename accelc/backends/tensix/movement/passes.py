"""Cutting a network into passes, in each of which its nodes fall into small groups that exchange no rows.

A *job* takes 1024 of the batch through one group, in the L1 of one core. Only between passes do rows change cores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.movement.networks import Network, Stage
from accelc.backends.tensix.movement.stages import Unsuitable
from accelc.backends.tensix.plan.layout import PAGE, ceil_div

MAX_STAGES = 8  # in one pass, for the code space
L1_SHARE = 0.55  # for a pass's buffers; the rest holds the rows that wait for the next
PASS_CYCLES = 5000  # to start and to end
STAGE_CYCLES = 400  # from packing a stage's last tile to unpacking the next one's first
L1_BYTES_PER_CYCLE = 8  # for each core, while all of them send to all
DRAM_SHARE = 0.9
MAX_ROUNDS = 24  # of spreading labels; a group that needs more is too large anyway


@dataclass
class Pass:
    network: Network
    span: range  # of stages
    members: list[np.ndarray]  # for each stage, its nodes, by group

    @property
    def stages(self) -> list[Stage]:
        return self.network.stages[self.span.start : self.span.stop]

    @property
    def groups(self) -> int:
        return len(self.members[0])

    @property
    def jobs(self) -> int:
        return self.groups * ceil_div(self.network.batch.size, PAGE)

    @cached_property
    def made(self) -> np.ndarray:
        return _marked(self.network, [stage.results for stage in self.stages])

    @cached_property
    def kept(self) -> np.ndarray:
        """The rows that stay on their core."""
        return self.made & _marked(self.network, [x for stage in self.stages for x in stage.operands.values()])

    @cached_property
    def sent(self) -> np.ndarray:
        later = [rows for stage in self.network.stages[self.span.stop :] for rows in stage.operands.values()]
        return self.made & _marked(self.network, [*later, *self.network.outputs.values()])

    def listed(self, rows: Sequence[Sequence[np.ndarray]], marks: np.ndarray) -> np.ndarray:
        """For each group, the rows in the order in which it meets them, of those operands or results with a mark."""
        parts = [
            np.stack(chosen, -1)[members].reshape(self.groups, -1)
            for each, members in zip(rows, self.members, strict=True)
            if (chosen := [numbers for numbers in each if marks[numbers].any()])
        ]
        return np.concatenate([np.zeros((self.groups, 0), int), *parts], 1)

    @property
    def reads(self) -> np.ndarray:
        return self.listed([list(stage.operands.values()) for stage in self.stages], ~self.made)

    @property
    def keeps(self) -> np.ndarray:
        return self.listed([list(stage.results) for stage in self.stages], self.kept)

    @property
    def writes(self) -> np.ndarray:
        return self.listed([list(stage.results) for stage in self.stages], self.sent)

    def fits(self, chip: Chip) -> bool:
        reads, keeps, writes = (rows.shape[1] for rows in (self.reads, self.keeps, self.writes))
        words = sum(
            (len(stage.operands) + len(stage.scalars)) * members.shape[1]
            for stage, members in zip(self.stages, self.members, strict=True)
        )
        return (reads + keeps + writes) * 4 * PAGE <= L1_SHARE * chip.l1_free_bytes and words + writes <= PAGE

    def cycles(self, node_cycles: Sequence[int], chip: Chip, cores: int) -> float:
        job = sum(node_cycles[n] * x.shape[1] + STAGE_CYCLES for n, x in zip(self.span, self.members, strict=True))
        ends = _marked(self.network, [*self.network.inputs.values(), *self.network.outputs.values()])
        moved, row_bytes = np.concatenate([self.reads, self.writes], 1), 4 * self.network.batch.size
        in_dram = ends[moved].sum() * row_bytes * chip.clock_hz / chip.dram_measured_bytes_per_second / DRAM_SHARE
        in_l1 = moved.size * row_bytes / L1_BYTES_PER_CYCLE / min(cores, self.jobs)
        return max(ceil_div(self.jobs, cores) * job, max(in_dram, in_l1) + job / 2) + PASS_CYCLES


def _marked(network: Network, rows: Sequence[np.ndarray]) -> np.ndarray:
    marks = np.zeros(network.rows, bool)
    for numbers in rows:
        marks[numbers] = True
    return marks


def cut_into_passes(network: Network, node_cycles: Sequence[int], chip: Chip, cores: int) -> list[Pass]:
    """The quickest way. Raises Unsuitable if that is little better than a sweep for each stage."""
    count = len(network.stages)
    best: dict[int, tuple[float, list[Pass]]] = {0: (0, [])}
    for start in (start for start in range(count) if start in best):
        for one in _passes_from(network, start, chip):
            cycles = best[start][0] + one.cycles(node_cycles, chip, cores)
            if one.span.stop not in best or cycles < best[one.span.stop][0]:
                best[one.span.stop] = cycles, [*best[start][1], one]
    if count not in best or 3 * len(best[count][1]) > 2 * count:
        raise Unsuitable
    return best[count][1]


def _passes_from(network: Network, start: int, chip: Chip) -> Iterator[Pass]:
    for stop in range(start + 1, min(start + MAX_STAGES, len(network.stages)) + 1):
        if members := _grouped(network, network.stages[start:stop]):
            if not (one := Pass(network, range(start, stop), members)).fits(chip):
                return
            yield one


def _grouped(network: Network, stages: Sequence[Stage]) -> list[np.ndarray] | None:
    """The nodes of each stage by group, if all groups are alike in size."""
    made, joined = _marked(network, [stage.results for stage in stages]), []
    for stage in stages:
        local = [rows for rows in stage.operands.values() if made[rows].any()]
        if not all(made[rows].all() for rows in local):
            return None
        joined.append(np.stack([*stage.results, *local]))
    labels = np.arange(network.rows)
    for _ in range(MAX_ROUNDS):
        before = labels.copy()
        for rows in [*joined, *joined[::-1]]:
            np.minimum.at(labels, rows.ravel(), np.tile(labels[rows].min(0), len(rows)))
        labels = labels[labels]
        if (labels == before).all():
            break
    else:
        return None
    groups, members = np.unique(labels[stages[0].results[0]]), []
    for stage in stages:
        own = labels[stage.results[0]]
        if stage.nodes % len(groups) or (np.sort(own) != groups.repeat(stage.nodes // len(groups))).any():
            return None
        members.append(np.argsort(own, kind="stable").reshape(len(groups), -1))
    return members
