"""`accelc check`."""

import click
import numpy as np

from accelc.arguments import Arguments
from accelc.checking import CHIPS, Checker
from accelc.cli.request import Request, kernel_options
from accelc.cli.sources import find_kernels
from accelc.errors import AccelcError
from accelc.ir import Spec
from accelc.ir.types import BOOL, FLOATS
from accelc.kernels import Kernel
from accelc.runtime.mesh import Target


@click.command("check")
@kernel_options()
@click.option("--seed", type=click.IntRange(0), default=0, help="For the arrays that --input does not give.")
def command(request: Request, seed: int) -> None:
    """Test a file's kernels against NumPy, on every chip unless --target names one.

    An array without --input is random: within its Spec's range, else normal for floats and -100 to 100 for integers.
    """
    has_failed = False
    for kernel in find_kernels(request.source).values():
        arguments = request.arguments(kernel)
        checker = arguments.call(Checker, seeded_arrays(arguments, seed))
        for chip in [request.target_for(kernel)] if request.target or request.mesh else CHIPS:
            has_failed |= not _passes(kernel, checker, chip)
    if has_failed:
        raise SystemExit(1)


def _passes(kernel: Kernel, checker: Checker, target: Target) -> bool:
    try:
        click.echo(checker.check(kernel.on(target)))
    except AccelcError as error:
        click.echo(f"{kernel.signature.name} on {target}: FAILED\n{error}", err=True)
        return False
    return True


def seeded_arrays(arguments: Arguments, seed: int = 0) -> list[np.ndarray]:
    """The arguments' arrays, with a random one wherever only a Spec is known."""
    generator = np.random.default_rng(seed)
    return [_random(a.spec, generator) if a.array is None else a.array for a in arguments.arrays]


def _random(spec: Spec, generator: np.random.Generator) -> np.ndarray:
    if spec.dtype == BOOL:
        return np.asarray(generator.random(spec.shape) < 0.5)
    if spec.dtype in FLOATS and not spec.integral:
        low, high = spec.range or (-np.inf, np.inf)
        if np.isfinite(high - low):
            return np.asarray(generator.uniform(low, high, spec.shape)).astype(spec.dtype)
        values = generator.standard_normal(spec.shape)
        return np.asarray(
            low + abs(values) if low > -np.inf else high - abs(values) if high < np.inf else values
        ).astype(spec.dtype)
    limits = np.iinfo(np.int32 if spec.dtype in FLOATS else spec.dtype)
    low, high = spec.range or (-100, 100)
    bounds = int(np.ceil(max(low, limits.min))), int(min(high, limits.max) // 1)
    return np.asarray(generator.integers(*bounds, spec.shape, limits.dtype, endpoint=True)).astype(spec.dtype)
