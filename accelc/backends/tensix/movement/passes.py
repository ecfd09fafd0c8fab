"""Cutting a network into passes, in each of which its nodes fall into small groups that exchange no rows.

A *job* takes 1024 of the batch through one group, in the L1 of one core. Only between passes do rows change cores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.movement.code import code_fits
from accelc.backends.tensix.movement.networks import Network, Stage, grouped, marked
from accelc.backends.tensix.movement.radix import Visit
from accelc.backends.tensix.movement.stages import Unsuitable
from accelc.backends.tensix.plan.layout import PAGE, ceil_div

MAX_STAGES = 8  # in one pass
L1_SHARE = 0.55  # for a pass's buffers; the rest holds the rows that wait for the next
PASS_CYCLES = 5000  # to start and to end
STAGE_CYCLES = 400  # from packing a stage's last tile to unpacking the next one's first
L1_BYTES_PER_CYCLE = 8  # for each core, while all of them send to all
DRAM_SHARE = 0.9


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
        return marked(self.network, [stage.results for stage in self.stages])

    @cached_property
    def kept(self) -> np.ndarray:
        """The rows that stay on their core."""
        return self.made & marked(self.network, [x for stage in self.stages for x in stage.operands.values()])

    @cached_property
    def sent(self) -> np.ndarray:
        later = [rows for stage in self.network.stages[self.span.stop :] for rows in stage.operands.values()]
        return self.made & marked(self.network, [*later, *self.network.outputs.values()])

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

    def cycles(self, visits: Sequence[Visit], chip: Chip, cores: int) -> float:
        job = sum(visits[n].cycles * x.shape[1] + STAGE_CYCLES for n, x in zip(self.span, self.members, strict=True))
        ends = marked(self.network, [*self.network.inputs.values(), *self.network.outputs.values()])
        moved, row_bytes = np.concatenate([self.reads, self.writes], 1), 4 * self.network.batch.size
        in_dram = ends[moved].sum() * row_bytes * chip.clock_hz / chip.dram_measured_bytes_per_second / DRAM_SHARE
        in_l1 = moved.size * row_bytes / L1_BYTES_PER_CYCLE / min(cores, self.jobs)
        return max(ceil_div(self.jobs, cores) * job, max(in_dram, in_l1) + job / 2) + PASS_CYCLES


def cut_into_passes(network: Network, visits: Sequence[Visit], chip: Chip, cores: int) -> list[Pass]:
    """The quickest way."""
    count = len(network.stages)
    best: dict[int, tuple[float, list[Pass]]] = {0: (0, [])}
    for start in (start for start in range(count) if start in best):
        for one in _passes_from(network, start, chip):
            own = [visits[number] for number in one.span]
            if not code_fits([visit.text for visit in own], (helper for visit in own for helper in visit.helpers)):
                break
            cycles = best[start][0] + one.cycles(visits, chip, cores)
            if one.span.stop not in best or cycles < best[one.span.stop][0]:
                best[one.span.stop] = cycles, [*best[start][1], one]
    if count not in best:
        raise Unsuitable
    return best[count][1]


def _passes_from(network: Network, start: int, chip: Chip) -> Iterator[Pass]:
    for stop in range(start + 1, min(start + MAX_STAGES, len(network.stages)) + 1):
        if members := grouped(network, network.stages[start:stop]):
            if not (one := Pass(network, range(start, stop), members)).fits(chip):
                return
            yield one
