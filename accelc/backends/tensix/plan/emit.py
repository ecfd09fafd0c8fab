"""Printing launches: each team's three C++ files, and the stage that tells the host how to run them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, cast

from accelc.backends.tensix import launch as host
from accelc.backends.tensix.chips import Chip, Core, rectangle
from accelc.backends.tensix.plan.barriers import (
    Barrier,
    Broadcast,
    Exchange,
    Placed,
    Repeated,
    cores_of,
    each_barrier,
    with_barriers,
)
from accelc.backends.tensix.plan.codesize import calling_shared, shared_calls, sharing_helper
from accelc.backends.tensix.plan.launches import HostLoop, Launch, Team, each_launch
from accelc.backends.tensix.plan.layout import Tensor
from accelc.backends.tensix.plan.phase import THREADS, WAIT_FOR_INPUTS, Code, Phase, Thread, each_phase, source_comment
from accelc.backends.tensix.plan.render import Lines, render

MAX_COMMENTS = 8  # source lines quoted above a phase
INCLUDES = {
    "reader": ["api/dataflow/dataflow_api.h"],
    "writer": ["api/dataflow/dataflow_api.h"],
    "compute": [f"api/compute/{name}.h" for name in ("cb_api", "common", "compute_kernel_hw_startup", "reg_api")],
}


def emit(
    name: str, launches: Sequence[Launch | HostLoop], chip: Chip
) -> tuple[dict[str, str], list[host.Stage | host.Repeat]]:
    """The files by path, and the stages."""
    files: dict[str, str] = {}
    numbers = {launch: number for number, launch in enumerate(each_launch(launches))}

    def stages(items: Sequence[Launch | HostLoop], indices: tuple[str, ...]) -> list[host.Stage | host.Repeat]:
        made: list[host.Stage | host.Repeat] = []
        for item in items:
            if isinstance(item, HostLoop):
                inner = stages(item.launches, (*indices, item.loop.index))
                made.append(host.Repeat(item.loop.index, item.loop.count, inner))
            else:
                title = name if len(numbers) == 1 else f"stage{numbers[item]}_{item.phases[0].name}"
                made.append(_Stage(title, "" if len(numbers) == 1 else f"{title}/", item, indices, chip).emit(files))
        return made

    return files, stages(launches, ())


class _Stage:
    def __init__(self, name: str, folder: str, launch: Launch, host_indices: tuple[str, ...], chip: Chip) -> None:
        self.name, self.folder, self.launch, self.host_indices, self.chip = name, folder, launch, host_indices, chip
        self.steps = with_barriers(launch.steps)
        self.barriers = each_barrier(self.steps)
        self.semaphores = launch.semaphores + ["barrier released", "barrier arrived"] * bool(self.barriers)
        self.numbers = {phase: number for number, phase in enumerate(launch.phases)}
        self.exchanges = [phase for phase in launch.phases if isinstance(phase, Exchange)]
        cores = [core for team in launch.teams for core in team.cores]
        columns, rows = zip(*cores, strict=True)
        self.corners = (min(columns), min(rows)), (max(columns), max(rows))
        self.box = rectangle(*self.corners[0], *self.corners[1])
        # A multicast on NoC1 is quickest from the far corner. Opening a connection would hold the herald up.
        connected = {core for phase in launch.phases for core in phase.connections}
        self.herald = max(cores, key=lambda core: (core not in connected, core))
        self.early = {phase for barrier in self.barriers for phase in barrier.early}
        self.relays = any(barrier.relayed for barrier in self.barriers)

    def emit(self, files: dict[str, str]) -> host.Stage:
        kernels, buffers, teams = [], {}, self.launch.teams
        for number, team in enumerate(teams):
            for thread in THREADS:
                if any(phase.code(thread) for phase in team.phases):
                    path = f"{self.folder}{thread}{f'_{number + 1}' if number else ''}.cpp"
                    kernel = _Kernel(self, team, thread)
                    files[path] = kernel.text()
                    kernels.append(kernel.describe(path))
            for index, buffer in enumerate(team.grown(self.launch.l1_limit)):
                is_everywhere = index == 0 and bool(team.broadcasts)
                cores = self.box if is_everywhere else tuple(team.cores) if len(teams) > 1 else None
                buffers[index, cores] = host.CircularBuffer(index, buffer.format, buffer.pages, cores)
        semaphores = [host.Semaphore(number, 0, self.box) for number in range(len(self.semaphores))]
        return host.Stage(self.name, kernels, list(buffers.values()), semaphores)

    def barrier_helper(self, team: Team, thread: Thread) -> str:
        return render(
            "barrier.h.j2",
            thread=thread,
            released=self.semaphores.index("barrier released"),
            arrived=self.semaphores.index("barrier arrived"),
            near=self.chip.translated(self.corners[0]),
            far=self.chip.translated(self.corners[1]),
            others=len(self.box) - 1,
            relays=self.relays,
            heralds=self.relays and thread == "writer" and self.herald in team.members,
            broadcasts=bool(team.broadcasts),
        )


@dataclass
class _Function:
    name: str
    parameters: str
    body: str
    comments: list[str]


@dataclass
class _Kernel:
    stage: _Stage
    team: Team
    thread: Thread
    accessors: dict[tuple[str, int], Tensor] = field(default_factory=dict)  # one serves all arrays that lie alike
    common: list[host.Argument] = field(default_factory=list)
    per_core: list[Mapping[Core, host.Argument]] = field(default_factory=list)
    places: dict[tuple[Phase, str], int] = field(default_factory=dict)  # of phases' arguments among those
    functions: list[_Function] = field(default_factory=list)
    groups: dict[frozenset[Core], int] = field(default_factory=dict)  # each has a bit, which is set on its cores
    masks: list[int] = field(default_factory=list)  # the arguments that hold those bits

    @property
    def codes(self) -> list[Code]:
        return [code for phase in self.team.phases if (code := phase.code(self.thread))]

    @property
    def connections(self) -> dict[Core, Sequence[host.Argument]]:
        phases = self.team.phases if self.thread == "writer" else []
        return {core: x for phase in phases for core, x in phase.connections.items() if core in self.team.members}

    @property
    def synchronises(self) -> bool:
        waits = self.thread == "writer" or (self.thread == "reader" and any(code.waits for code in self.codes))
        return waits and bool(self.stage.barriers)

    @cached_property
    def shared(self) -> dict[str, bool]:
        """The API's calls of which the kernel keeps one copy, since inlined they would not fit."""
        if self.team.code_fits(self.stage.chip, sharing=False):
            return {}
        return shared_calls([code.body for code in self.codes], [x for code in self.codes for x in code.helpers])

    def text(self) -> str:
        main, comments = Lines(), []
        if self.thread == "compute":
            main.add(self.startup())
        if len(self.team.phases) == 1 and len(self.stage.steps) == 1 and isinstance(self.stage.steps[0], Phase):
            (phase,), (code,) = self.team.phases, self.codes
            self.invite(self.stage.steps, main, ())
            main.add(*self.body(phase, code).splitlines())
            comments = _comments(phase)
        else:
            self.invite(self.stage.steps, main, ())
            self.run(self.stage.steps, main, ())
        if self.thread == "writer" and self.synchronises:
            main.add("noc_async_write_barrier();" * self.stage.relays, "noc_async_atomic_barrier();")
        if self.connections:
            main.add("close_connections();")
        masks = [f"const uint32_t roles{word} = get_arg_val<uint32_t>({n});" for word, n in enumerate(self.masks)]
        helpers = [self.stage.barrier_helper(self.team, self.thread)] if self.synchronises else []
        if self.connections:  # a connection has several words, so these come after all other arguments
            helpers.append(f"constexpr size_t first_connection = {len(self.per_core)};")
        helpers += [helper for code in self.codes for helper in code.helpers]
        if self.shared:
            helpers.append(sharing_helper(self.shared))
        return render(
            "kernel.cpp.j2",
            thread=self.thread,
            title=re.sub(r"\W", "_", self.stage.name, flags=re.ASCII),
            chip=self.stage.chip.name.title(),
            includes=sorted({*INCLUDES[self.thread], *(header for code in self.codes for header in code.includes)}),
            helpers=list(dict.fromkeys(helpers)),
            functions=self.functions,
            comments=comments,
            main="\n".join([*masks, *main.lines]),
        )

    def startup(self) -> str:
        buffers = self.team.numbered[0]
        written = next(number for number, buffer in enumerate(buffers) if buffer.producer == "compute")
        read = next((number for number, buffer in enumerate(buffers) if buffer.consumer == "compute"), written)
        return f"compute_kernel_hw_startup({read}, {written});"

    def run(self, steps: Sequence[Placed], out: Lines, indices: tuple[str, ...]) -> None:
        for step in steps:
            if isinstance(step, Repeated):
                self.repeat(step, out, indices)
            elif isinstance(step, Barrier):
                self.barrier(step, out, indices)
            elif (code := step.code(self.thread)) and not self.team.members.isdisjoint(step.cores):
                with self.only_on(step.cores, out):
                    out.add(self.call(f"{step.name}_{self.stage.numbers[step]}", step, code, indices))

    def repeat(self, step: Repeated, out: Lines, indices: tuple[str, ...]) -> None:
        index, (between, *steps) = step.loop.index, step.steps
        assert isinstance(between, Barrier)
        own = [phase for phase in each_phase(step.loop.steps) if not self.team.members.isdisjoint(phase.cores)]
        out.add(source_comment(step.loop.location))
        if self.synchronises and (self.thread == "writer" or any(x.reader and x.reader.waits for x in own)):
            out.add(WAIT_FOR_INPUTS)  # what the loop does not write can then be read ahead of its barriers
        with out.block(f"for (uint32_t {index} = 0; {index} < {self.common_argument(step.loop.count)}; ++{index})"):
            with out.block(f"if ({index} > 0)" if self.synchronises and not between.broadcast else None):
                self.barrier(between, out, (*indices, index))
            self.invite(steps, out, (*indices, index))
            self.run(steps, out, (*indices, index))

    def invite(self, steps: Sequence[Placed], out: Lines, indices: tuple[str, ...]) -> None:
        for step in steps if self.thread == "writer" else ():
            if isinstance(step, Exchange) and step.invitation and not self.team.members.isdisjoint(step.cores):
                with self.only_on(step.cores, out):
                    out.add(self.call(f"invite_{self.stage.numbers[step]}", step, step.invitation, indices))

    def call(self, name: str, phase: Phase, code: Code, indices: tuple[str, ...]) -> str:
        """Defines a function, and gives the statement that calls it."""
        name, body = re.sub(r"[^a-z0-9]", "_", name), self.body(phase, code)
        passed = [index for index in indices if index in _words(body)]
        parameters = ", ".join(f"uint32_t {index}" for index in passed)
        self.functions.append(_Function(name, parameters, body, _comments(phase)))
        return f"{name}({', '.join(passed)});"

    def barrier(self, barrier: Barrier, out: Lines, indices: tuple[str, ...]) -> None:
        """A signal of a later barrier may be counted early. That is safe: its sender has passed this one."""
        if not self.synchronises:
            return
        told, members = frozenset({self.stage.herald}) if barrier.relayed else barrier.waiting, self.team.members
        if self.thread == "writer" and barrier.working & members:
            with self.only_on(barrier.working, out):
                calls = [f"tell{self.stage.chip.translated(core)};" for core in sorted(told)]
                out.add(*(" ".join(calls[first : first + 6]) for first in range(0, len(calls), 6)))
        if told & members:
            with self.only_on(told, out):
                out.add(f"arrivals_due += {len(barrier.working)};")
                if self.thread == "writer" and barrier.broadcast:
                    phase = _fetching(barrier.broadcast, self.stage.herald)
                    out.add(self.call(f"broadcast_{len(self.functions)}", phase, cast(Code, phase.writer), indices))
                elif self.thread == "writer" and barrier.relayed:
                    out.add(WAIT_FOR_INPUTS, "release();")
        if barrier.relayed:
            out.add("++releases_due;")
        if self.thread == "reader" and cores_of(barrier.early) & members:
            with self.only_on(cores_of(barrier.early), out):
                out.add(WAIT_FOR_INPUTS)

    def only_on(self, cores: Iterable[Core], out: Lines) -> AbstractContextManager[None]:
        """A block that the team's other cores skip."""
        group = self.team.members.intersection(cores)
        if group == self.team.members:
            return out.block(None)
        word, bit = divmod(self.groups.setdefault(group, len(self.groups)), 32)
        if word == len(self.masks):
            self.masks.append(len(self.per_core))
            self.per_core.append({})
        mask = self.per_core[self.masks[word]]
        self.per_core[self.masks[word]] = {**mask, **{core: cast(int, mask.get(core, 0)) | 1 << bit for core in group}}
        return out.block(f"if (roles{word} & {1 << bit:#x})")

    def body(self, phase: Phase, code: Code) -> str:
        """The code, after declarations of the names that it uses."""
        body, waits = (
            code.body.strip("\n"),
            self.synchronises and (self.thread == "writer" or (code.waits and phase not in self.stage.early)),
        )
        if not waits:
            body = "\n".join(line for line in body.splitlines() if line.strip() != WAIT_FOR_INPUTS)
        elif WAIT_FOR_INPUTS not in body:
            body = f"{WAIT_FOR_INPUTS}\n{body}"
        used, head = _words(body), Lines()
        for name in (name for name in phase.buffers if name in used):
            head.add(f"constexpr uint32_t {name} = {self.team.numbered[1][phase, name]};")
        for name, value in phase.arguments.items():
            if name in used and isinstance(value, Mapping):
                if self.places.setdefault((phase, name), len(self.per_core)) == len(self.per_core):
                    self.per_core.append(value)
                head.add(f"const uint32_t {name} = get_arg_val<uint32_t>({self.places[phase, name]});")
            elif name in used and isinstance(value, host.GlobalSemaphore) and isinstance(phase, Exchange):
                numbered = host.GlobalSemaphore(f"{value.name}{self.stage.exchanges.index(phase)}")
                head.add(f"const uint32_t {name} = {self.common_argument(numbered)};")
            elif name in used and not isinstance(value, Mapping):
                head.add(f"const uint32_t {name} = {self.common_argument(value)};")
        for name in (name for name in phase.semaphores if name in used):
            head.add(f"const uint32_t {name} = get_semaphore({self.stage.semaphores.index(name)});")
        for name, tensor in (phase.inputs | phase.outputs).items():
            if f"{name}_address" in used:
                head.add(f"const uint32_t {name}_address = {self.address(tensor)};")
            if name in used and self.thread != "compute":
                head.add(f"const auto {name} = TensorAccessor({self.accessor(tensor)}, {self.address(tensor)});")
        indices = [index for index in self.stage.host_indices if index in used | _words(str(head))]
        declared = [f"const uint32_t {index} = {self.common_argument(host.Index(index))};" for index in indices]
        return "\n".join([*declared, *head.lines, calling_shared(body, self.shared) if self.shared else body])

    def common_argument(self, value: host.Argument) -> str:
        # Numbers are never shared: the text would then depend on which of them happen to be equal.
        if isinstance(value, int) or value not in self.common:
            self.common.append(value)
        number = len(self.common) - 1 if isinstance(value, int) else self.common.index(value)
        return f"get_common_arg_val<uint32_t>({number})"

    def address(self, tensor: Tensor) -> str:
        if tensor.alternates is None:
            return self.common_argument(host.Address(tensor.name))
        even, odd, index = tensor.alternates
        return self.address(even) if even is odd else f"({index} % 2 ? {self.address(odd)} : {self.address(even)})"

    def accessor(self, tensor: Tensor) -> str:
        real = tensor.storage[0]
        key = real.memory, real.tile_bytes
        self.accessors.setdefault(key, real)
        return f"TensorAccessorArgs<{2 * list(self.accessors).index(key)}>()"

    def describe(self, path: str) -> host.Kernel:
        cores, config = self.team.cores, host.ComputeConfig()
        if self.thread == "compute":
            phases = [phase for phase in self.team.phases if phase.compute]
            config = host.ComputeConfig(
                math_fidelity=cast(Any, next((phase.fidelity for phase in phases if phase.fidelity), "HiFi4")),
                fp32_dest_acc_en=phases[0].wide_dst,
                dst_full_sync_en=any(phase.full_sync for phase in phases),
                unpack_to_dest=tuple(number for number, buffer in enumerate(self.team.numbered[0]) if buffer.to_dest),
            )
        links = self.connections
        own = [[*(values.get(core, 0) for values in self.per_core), *links.get(core, ())] for core in cores]
        return host.Kernel(
            path,
            self.thread,
            cores,
            compile_args=[host.Accessor(tensor.name) for tensor in self.accessors.values()],
            common_args=self.common,
            runtime_args=own if any(own) else (),
            config=config,
        )


def _fetching(broadcast: Broadcast, herald: Core) -> Phase:
    """What the herald does at a barrier with a broadcast."""
    out, page_bytes = Lines(), broadcast.tensor.tile_bytes
    for number, page in enumerate(broadcast.pages):
        start = number * page_bytes
        size = min(page_bytes, broadcast.size - start)
        out.add(f"noc_async_read(source.get_noc_addr({page}), get_write_ptr(cb_broadcast) + {start}, {size});")
    out.add("noc_async_read_barrier();", f"release({broadcast.size});")
    return Phase("broadcast", [herald], inputs={"source": broadcast.tensor}, writer=Code(str(out)))


@lru_cache(maxsize=256)
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", re.sub(r"//.*", "", text)))


def _comments(phase: Phase) -> list[str]:
    places = sorted({location._replace(column=0) for location in phase.locations if location})
    return [source_comment(place) for place in places[:MAX_COMMENTS]]
