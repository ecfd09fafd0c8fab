"""Printing launches: each team's three C++ files, and the stage that tells the host how to run them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from accelc.backends.tensix import launch as host
from accelc.backends.tensix.chips import Chip, Core, rectangle
from accelc.backends.tensix.plan.barriers import Barrier, Repeated, with_barriers
from accelc.backends.tensix.plan.codesize import calling_shared, shared_calls
from accelc.backends.tensix.plan.launches import HostLoop, Launch, Team, each_launch
from accelc.backends.tensix.plan.layout import Tensor
from accelc.backends.tensix.plan.phase import THREADS, WAIT_FOR_INPUTS, Code, Phase, Thread, source_comment
from accelc.backends.tensix.plan.render import Lines, render

MAX_COMMENTS = 8  # source lines quoted above a phase
INCLUDES = {
    "reader": ["api/dataflow/dataflow_api.h"],
    "writer": ["api/dataflow/dataflow_api.h"],
    "compute": [f"api/compute/{name}.h" for name in ("cb_api", "common", "compute_kernel_hw_startup", "reg_api")],
}

Placed = Phase | Barrier | Repeated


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
        self.barriers = _barriers(self.steps)
        self.semaphores = launch.semaphores + ["barrier released", "barrier arrived"] * bool(self.barriers)
        columns, rows = zip(*(core for team in launch.teams for core in team.cores), strict=True)
        self.corners = (min(columns), min(rows)), (max(columns), max(rows))

    def emit(self, files: dict[str, str]) -> host.Stage:
        kernels, buffers = [], []
        for number, team in enumerate(self.launch.teams):
            for thread in THREADS:
                if any(phase.code(thread) for phase in team.phases):
                    path = f"{self.folder}{thread}{f'_{number + 1}' if number else ''}.cpp"
                    kernel = _Kernel(self, team, thread)
                    files[path] = kernel.text()
                    kernels.append(kernel.describe(path))
            cores = team.cores if len(self.launch.teams) > 1 else None
            buffers += [host.CircularBuffer(n, x.format, x.pages, cores) for n, x in enumerate(team.numbered[0])]
        box = rectangle(*self.corners[0], *self.corners[1])
        return host.Stage(self.name, kernels, buffers, [host.Semaphore(n, 0, box) for n in range(len(self.semaphores))])

    def barrier_helper(self, thread: Thread) -> str:
        return render(
            "barrier.h.j2",
            thread=thread,
            released=self.semaphores.index("barrier released"),
            arrived=self.semaphores.index("barrier arrived"),
            near=self.chip.translated(self.corners[0]),
            far=self.chip.translated(self.corners[1]),
            others=len(rectangle(*self.corners[0], *self.corners[1])) - 1,
            meets=not all(barrier.direct for barrier in self.barriers),
        )


def _barriers(steps: Sequence[Placed]) -> list[Barrier]:
    inner = [barrier for step in steps if isinstance(step, Repeated) for barrier in _barriers(step.steps)]
    return inner + [step for step in steps if isinstance(step, Barrier)]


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
    functions: list[_Function] = field(default_factory=list)
    masks: dict[int, int] = field(default_factory=dict)  # a word of the bits of the phases that a core runs -> argument

    @property
    def codes(self) -> list[Code]:
        return [code for phase in self.team.phases if (code := phase.code(self.thread))]

    @property
    def connections(self) -> dict[Core, Sequence[host.Argument]]:
        phases = self.team.phases if self.thread == "writer" else []
        return {core: links for phase in phases for core, links in phase.connections.items()}

    @property
    def synchronises(self) -> bool:
        waits = self.thread == "writer" or (self.thread == "reader" and any(code.waits for code in self.codes))
        return waits and bool(self.stage.barriers)

    @cached_property
    def shares_calls(self) -> bool:
        return not self.team.code_fits(self.stage.chip, sharing=False)

    def text(self) -> str:
        main, comments = Lines(), []
        if self.thread == "compute":
            main.add(self.startup())
        if len(self.team.phases) == 1 and len(self.stage.steps) == 1 and isinstance(self.stage.steps[0], Phase):
            main.add(*self.body(self.team.phases[0]).splitlines())
            comments = _comments(self.team.phases[0])
        else:
            self.run(self.stage.steps, main, ())
        if self.thread == "writer" and self.synchronises:
            main.add("noc_async_atomic_barrier();")
        if self.connections:
            main.add("close_connections();")
        masks = [f"const uint32_t runs{word} = get_arg_val<uint32_t>({n});" for word, n in self.masks.items()]
        helpers = [self.stage.barrier_helper(self.thread)] if self.synchronises else []
        if self.connections:  # a connection has several words, so these come after all other arguments
            helpers.append(f"constexpr size_t first_connection = {len(self.per_core)};")
        helpers += [helper for code in self.codes for helper in code.helpers]
        if self.shares_calls:
            helpers.append(shared_calls([code.body for code in self.codes]))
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
                index = step.loop.index
                out.add(source_comment(step.loop.location))
                if self.thread == "reader" and self.synchronises:
                    out.add(WAIT_FOR_INPUTS)  # what the loop does not write can then be read ahead of its barriers
                with out.block(
                    f"for (uint32_t {index} = 0; {index} < {self.common_argument(step.loop.count)}; ++{index})"
                ):
                    self.run(step.steps, out, (*indices, index))
            elif isinstance(step, Barrier):
                self.barrier(step, out)
            elif step in self.team.phases and step.code(self.thread):
                body = self.body(step)
                passed = [index for index in indices if index in _words(body)]
                name = f"{re.sub(r'[^a-z0-9]', '_', step.name)}_{self.stage.launch.phases.index(step)}"
                parameters = ", ".join(f"uint32_t {index}" for index in passed)
                self.functions.append(_Function(name, parameters, body, _comments(step)))
                runs = self.runs([step])
                with out.block(None if runs == "true" else f"if ({runs})"):
                    out.add(f"{name}({', '.join(passed)});")

    def barrier(self, barrier: Barrier, out: Lines) -> None:
        if not self.synchronises:
            return
        if self.thread == "writer":
            worked = self.runs(barrier.phases)
            if not barrier.direct:
                x, y = self.stage.chip.translated(barrier.coordinator)
                out.add(f"meet({worked}, is_core{barrier.coordinator}, {len(barrier.cores)}, {x}, {y});")
            elif worked != "false":
                with out.block(None if worked == "true" else f"if ({worked})"):
                    out.add("release();")
        out.add(f"releases_due += {barrier.signals};")

    def runs(self, phases: Sequence[Phase]) -> str:
        """C++ for whether this core runs any of the phases."""
        own = [phase for phase in phases if phase in self.team.phases]
        if len({core for phase in own for core in phase.cores}) == len(self.team.cores):
            return "true"
        bits: dict[int, int] = {}
        for word, bit in (divmod(self.team.phases.index(phase), 32) for phase in own):
            bits[word] = bits.get(word, 0) | 1 << bit
            if word not in self.masks:
                self.masks[word] = len(self.per_core)
                mask = dict.fromkeys(self.team.cores, 0)
                for number, phase in enumerate(self.team.phases[32 * word : 32 * word + 32]):
                    mask.update({core: mask[core] | 1 << number for core in phase.cores})
                self.per_core.append(mask)
        return " || ".join(f"runs{word} & {mask:#x}" for word, mask in bits.items()) or "false"

    def body(self, phase: Phase) -> str:
        """The phase's code, after declarations of the names that it uses."""
        code = phase.code(self.thread)
        assert code is not None
        body, waits = code.body.strip("\n"), self.synchronises and (code.waits or self.thread == "writer")
        if not waits:
            body = "\n".join(line for line in body.splitlines() if line.strip() != WAIT_FOR_INPUTS)
        elif WAIT_FOR_INPUTS not in body:
            body = f"{WAIT_FOR_INPUTS}\n{body}"
        used, head = _words(body), Lines()
        for name in (name for name in phase.buffers if name in used):
            head.add(f"constexpr uint32_t {name} = {self.team.numbered[1][phase, name]};")
        for name, value in phase.arguments.items():
            if name in used and isinstance(value, Mapping):
                head.add(f"const uint32_t {name} = get_arg_val<uint32_t>({len(self.per_core)});")
                self.per_core.append(value)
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
        return "\n".join([*declared, *head.lines, calling_shared(body) if self.shares_calls else body])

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


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"//.*", "", text)))


def _comments(phase: Phase) -> list[str]:
    places = sorted({location._replace(column=0) for location in phase.locations if location})
    return [source_comment(place) for place in places[:MAX_COMMENTS]]
