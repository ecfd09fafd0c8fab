"""The capacity planner: does a model fit on a machine, and how fast can it decode there?"""

import math
from dataclasses import asdict, dataclass
from typing import Any

from accelc.profiling import units
from accelc.profiling.machine import Machine
from accelc.profiling.model import Model

# Bytes an element; a block float shares one exponent byte among 16.
DTYPES = {
    **{"float64": 8, "float32": 4, "bfloat16": 2, "float16": 2, "mnhalf": 2},
    **{"int8": 1, "float8": 1, "bfp8_b": 17 / 16, "bfp4_b": 9 / 16, "int4": 0.5},
}
BATCHES = (1, 2, 4, 8, 16, 32, 64, 128)
PREFILL_TOKENS = 512  # a prompt is taken in pieces of this many, which bounds the temporaries


@dataclass(frozen=True)
class Plan:
    model: Model
    machine: Machine
    mesh: tuple[int, int]
    dtype: str
    tokens: int
    batch: int
    train: bool

    @property
    def chips(self) -> int:
        return math.prod(self.mesh)

    def kv_cache_bytes(self, batch: int) -> int:
        model = self.model
        return math.ceil(2 * model.layers * model.kv_heads * model.head_dim * self.tokens * batch * DTYPES[self.dtype])

    def temporaries_bytes(self, batch: int) -> int:
        """One layer's activations and the logits; training keeps those of every layer and token."""
        model = self.model
        hidden = model.hidden or model.kv_heads * model.head_dim
        per_token = (6 * hidden + 3 * (model.intermediate or 4 * hidden)) * max(DTYPES[self.dtype], 2)
        if self.train:
            return math.ceil(batch * self.tokens * (model.layers * per_token + 4 * model.vocabulary))
        return math.ceil(batch * (min(self.tokens, PREFILL_TOKENS) * per_token + 4 * model.vocabulary))

    def memory(self, batch: int) -> dict[str, int]:
        parameters, element = self.model.parameters, DTYPES[self.dtype]
        weights, wide = math.ceil(parameters * element), int(max(element, 4))
        # Adam keeps two moments, and a float32 master copy of narrower weights.
        gradients, optimiser = (parameters * wide * copies * self.train for copies in (1, 2 + (element < 4)))
        parts = {
            "weights_bytes": weights,
            "kv_cache_bytes": self.kv_cache_bytes(batch),
            "temporaries_bytes": self.temporaries_bytes(batch),
            "gradients_bytes": gradients,
            "optimiser_bytes": optimiser,
        }
        return parts | {
            "training_bytes": (weights + gradients + optimiser) * self.train,
            "total_bytes": sum(parts.values()),
        }

    def decode(self, batch: int) -> dict[str, Any]:
        """Bounds on a step that gives each sequence a token, with the model split evenly over the chips."""
        model, machine, element = self.model, self.machine, DTYPES[self.dtype]
        active = model.parameters - model.unused
        flops = batch * (2 * active + 4 * model.layers * (model.heads or model.kv_heads) * model.head_dim * self.tokens)
        peak = machine.peak(f"matmul {'fast' if element < 2 or self.dtype == 'mnhalf' else self.dtype}")
        # Two all-reduces a layer, on a ring that carries half of each way.
        exchanged = 2 * model.layers * batch * model.hidden * max(element, 2) * (self.chips - 1) / self.chips
        seconds = {
            "bandwidth": (active * element + self.kv_cache_bytes(batch)) / (machine.dram_bytes_per_second * self.chips),
            "compute": flops / (peak * self.chips),
            "links": exchanged / machine.link_bytes_per_second,
        }
        bound = max(seconds, key=seconds.__getitem__)
        return {
            "batch": batch,
            "tokens_per_second": batch / seconds[bound],
            "bound": bound,
            **{f"{name}_tokens_per_second": batch / time if time else None for name, time in seconds.items()},
            "fits": self.memory(batch)["total_bytes"] <= machine.memory_bytes * self.chips,
        }

    def to_dict(self) -> dict[str, Any]:
        memory, machine = self.memory(self.batch), self.machine
        needed = math.ceil(memory["total_bytes"] / machine.memory_bytes)
        return {
            "machine": asdict(machine),
            "projection": bool(machine.projection),
            "mesh": list(self.mesh),
            "model": asdict(self.model),
            "parameters": self.model.parameters,
            **{name: getattr(self, name) for name in ("dtype", "tokens", "batch", "train")},
            **memory,
            "capacity_bytes": int(machine.memory_bytes * self.chips),
            "fits": needed <= self.chips,
            "smallest_chips": needed,
            "smallest_mesh": _smallest_mesh(needed),
            "storage_load_seconds": memory["weights_bytes"] / machine.storage_bytes_per_second,
            "host_load_seconds": memory["weights_bytes"] / machine.host_bytes_per_second,
            "decode": [self.decode(batch) for batch in sorted({*BATCHES, self.batch})],
        }

    def __str__(self) -> str:
        facts, machine = self.to_dict(), self.machine
        shown = [
            "weights",
            "kv_cache",
            "temporaries",
            *["gradients", "optimiser", "training"] * self.train,
            "total",
            "capacity",
        ]
        labels = {"kv_cache": "KV cache", "optimiser": "optimiser state", "training": "training state in all"}
        memory = [
            [labels.get(n, n), units.size(facts[f"{n}_bytes"]), units.binary_size(facts[f"{n}_bytes"])] for n in shown
        ]

        def rate(value: float | None) -> str:
            return "-" if value is None else f"{value:,.{int(value < 100)}f}"

        decode = [
            [
                str(row["batch"]),
                *(rate(row[f"{n}tokens_per_second"]) for n in ("", "bandwidth_", "compute_")),
                row["bound"],
                "yes" if row["fits"] else "no",
            ]
            for row in facts["decode"]
        ]
        smallest = "x".join(map(str, facts["smallest_mesh"]))
        sections = [
            f"{units.amount(self.model.parameters)} parameters in {self.dtype}, {self.tokens:,} tokens, "
            f"batch {self.batch}, on {self.mesh[0]}x{self.mesh[1]} {machine.name}"
            + (f"\nA projection: {machine.projection}" if machine.projection else ""),
            f"Memory\n{units.table(memory)}",
            f"It {'fits' if facts['fits'] else 'does not fit'}. The smallest mesh that holds it is {smallest}.\n"
            f"Loading the weights takes {units.duration(facts['storage_load_seconds'])} from storage at "
            f"{units.size(machine.storage_bytes_per_second)}/s, "
            f"and {units.duration(facts['host_load_seconds'])} over the host link.",
            "Decoding, modelled upper bounds in tokens a second\n"
            + units.table([["batch", "tokens/s", "by bandwidth", "by compute", "bound", "fits"], *decode]),
        ]
        return "\n\n".join(sections)


def _smallest_mesh(chips: int) -> list[int]:
    """Systems come in powers of two, as near to square as they can be."""
    doublings = (max(chips, 1) - 1).bit_length()
    return [1 << doublings // 2, 1 << (doublings + 1) // 2]
