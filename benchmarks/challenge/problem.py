"""What a problem is, and how an answer to it is checked."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import accelc
from accelc import Spec
from accelc.backends.mncore.judge import MAX_SUBMISSION_BYTES, judge, read_source

OFFICIAL_CASES = Path(__file__).resolve().parents[3] / "shared" / "challenge" / "testcases"

Draw = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Problem:
    id: str
    function: Callable[..., np.ndarray]
    inputs: tuple[Spec, ...]
    output: Spec
    record: int  # lines in the shortest public human answer; for a variant, 0
    peer: int  # lines from the compiler mncompile
    atol: float = 0.0
    reference: Callable[..., np.ndarray] | None = None  # the task as stated, where the kernel takes another road
    draw: Draw | None = None  # for a first input that has more constraints than its Spec can state

    def compile(self, effort: int = 0, rules: str = "contest") -> accelc.Program:
        kernel = accelc.kernel(self.function, atol=self.atol or None, effort=effort)
        return kernel.compile(*self.inputs, target="mncore", out=self.output, rules=rules)

    def random_inputs(self, rng: np.random.Generator) -> list[np.ndarray]:
        arrays = [_draw(spec, rng) for spec in self.inputs]
        return [self.draw(rng).astype(arrays[0].dtype), *arrays[1:]] if self.draw else arrays

    def failure(self, program: accelc.Program, trials: int) -> str:
        """Why the answer is wrong, or nothing."""
        text = program.files["kernel.vsm"]
        official = OFFICIAL_CASES / f"{self.id}.vsm.xz"
        if official.exists():
            verdict = judge(read_source(official), text)
            if not verdict.is_accepted:
                return f"the official test case: {verdict.mismatches[:1]}"
        if sum(len(line.partition("#")[0].strip()) + 1 for line in text.splitlines()) > MAX_SUBMISSION_BYTES:
            return "too long to submit"
        rng = np.random.default_rng(0)
        for _ in range(trials if self.inputs else 1):
            arrays = self.random_inputs(rng)
            actual, expected = program(*arrays), np.asarray((self.reference or self.function)(*arrays))
            is_wrong = actual != expected
            if self.atol:
                is_wrong &= ~(np.abs(actual.astype(np.float64) - expected) <= self.atol)
            if is_wrong.any():
                index = tuple(np.argwhere(is_wrong)[0].tolist())
                return f"element {index} is {actual[index]}, not {expected[index]}"
        return ""


def _draw(spec: Spec, rng: np.random.Generator) -> np.ndarray:
    assert spec.range is not None
    low, high = spec.range
    if spec.dtype.kind != "f" or spec.integral:
        whole = spec.dtype if spec.dtype.kind != "f" else np.int64
        return rng.integers(int(low), int(high), spec.shape, whole, endpoint=True).astype(spec.dtype)
    values = rng.uniform(low, high, spec.shape).astype(spec.dtype)
    if spec.storage == "mnhalf":
        values = (values.view(np.uint32) & np.uint32(0xFFFFC000)).view(np.float32)
    return values


def given(
    dtype: str,
    shape: int | tuple[int, ...],
    memory: str,
    factors: str,
    repeated: str,
    bounds: tuple[float, float],
    integral: bool = False,
) -> Spec:
    layout = f"/({factors}; B@[{repeated}])" if repeated else f"/({factors})"
    return Spec(shape, dtype, bounds, integral, memory, layout)


def wanted(dtype: str, shape: int | tuple[int, ...], memory: str, factors: str) -> Spec:
    return Spec(shape, dtype, memory=memory, layout=f"/({factors})")


def in_doubles(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """A reference without float32's own rounding errors."""
    return lambda *arrays: function(*(array.astype(np.float64) for array in arrays))


class Collection(list[Problem]):
    def add(
        self, id: str, *inputs: Spec, out: Spec, record: int = 0, peer: int = 0, **details: object
    ) -> Callable[[Callable[..., np.ndarray]], Callable[..., np.ndarray]]:
        def register(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
            self.append(Problem(id, function, inputs, out, record, peer, **details))  # type: ignore[arg-type]
            return function

        return register
