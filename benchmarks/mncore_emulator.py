"""Speed and memory of the MN-Core 2 assembler and emulator: python -m benchmarks.mncore_emulator [--all]

The yardstick is NumPy doing one whole-chip `fvfma` step approximately. `--all` adds a row for each kind of step.
"""

import random
import subprocess
import sys

import numpy as np

from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.asm.operands import parse_operand
from accelc.backends.mncore.asm.parser import parse_shape
from accelc.backends.mncore.asm.requirements import requirements
from accelc.backends.mncore.emulator import Machine
from benchmarks.clock import best_seconds

PES, VECTORS, STEPS = 4096, 8, 400
RNG = np.random.default_rng(0)

SMALL_PROGRAM = """
import resource
from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.emulator import Machine
text = "r 3 01FFFFFC0 001 3FF0000000000000|mvp/n64 $d536870848 $lc0@.0|l2bmb $lc0 $lb0|nop/2|l1bmp $lb0 $lm0v|nop/2|"
Machine("contest").run(assemble((text + "dvadd $lm0 $lm0 $ln0|d getd $ln0n3c0b0m0p0 1").replace("|", "\\n")))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def yardstick_seconds() -> float:
    a, b, c = RNG.standard_normal((3, 8 * PES), np.float32)

    def steps() -> None:
        for _ in range(STEPS):
            r = (a.astype(np.float64) * b + c).astype(np.float32)
            r[abs(r) < 1e-38] = 0

    return best_seconds(steps) / STEPS


def random_longs(precision: str, count: int) -> np.ndarray:
    values = RNG.standard_normal((count, PES * {"d": 1, "h": 4}.get(precision, 2)))
    if precision == "h":
        bits = values.astype(np.float32).view(np.uint32)
        return (bits >> 16 & 0x8000 | (bits >> 14) - (96 << 9) & 0x7FFF).astype(np.uint16).view(np.uint64)
    return values.astype(np.float64 if precision == "d" else np.float32).view(np.uint64)


def step_seconds(line: str) -> float:
    """Every cycle has operands of its own, which rotate through 4 MiB."""
    precision, machine, setup = line[0] if line[0] in "dfgh" else "f", Machine(), []
    for memory in ("lm0", "lm1", "grf0"):
        wide = "f" if precision == "h" and memory == "grf0" else precision
        machine.write(memory, 0, random_longs(wide, 8 * VECTORS))
    machine.write("l2bm", 0, random_longs("f", 8).reshape(8, -1))
    machine.write("l1bm", 0, random_longs("f", 32).reshape(64, -1))
    if "$lx" in line:
        convert = "hbfn/9" if precision == "h" else f"{precision}bfn"
        for vector in range(VECTORS):
            row = 4 * vector % {"d": 4, "h": 16}.get(precision, 8)
            setup += [f"{convert} $ln{8 * vector}v $ln{8 * vector}v", f"{precision}mwrite $aluf $lx{row}", "nop"]
    machine.run(assemble("\n".join(["isub $lm0v $ln0v $omr1", *setup])))
    lines = [
        line.format(at=8 * (step % VECTORS), wide=16 * (step % VECTORS), row=256 * (step % VECTORS))
        for step in range(STEPS)
    ]
    program = assemble("\n".join(lines))
    return best_seconds(lambda: machine.run(program)) / STEPS


def mixed_step_seconds() -> dict[str, float]:
    """The mean PE step of compiled kernels on the whole chip, with their transfers and the runtime's overhead."""
    import accelc

    def softmax(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    def gelu(x):
        return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    def product(x):
        return x @ x

    seconds = {}
    for function, shape in (softmax, (1024, 1024)), (gelu, (1024, 1024)), (product, (512, 512)):
        x = RNG.standard_normal(shape, np.float32)
        program = accelc.kernel(function).compile(x, target="mncore")
        assembled = [assemble(text) for name, text in program.files.items() if name.endswith(".vsm")]
        idle = sum(
            each.for_each_use([shape.steps * (shape.slot == "nop") for shape in each.shapes]).sum()
            for each in assembled
        )
        steps = sum(each.steps for each in assembled) - idle
        seconds[function.__name__] = best_seconds(lambda program=program, x=x: program(x), 3) / steps
    return seconds


def fma_seconds() -> float:
    import accelc

    arrays = RNG.standard_normal((3, 2048, 2048), np.float32)
    fma = accelc.kernel(lambda a, b, c: a * b + c).on("mncore")
    return best_seconds(lambda: fma(*arrays))


def distinct_lines(count: int) -> str:
    """Steps of three expressions with random opcodes, operands and addresses. They keep clear of hazards."""
    choose, lines = random.Random(0), {}

    def address(first: int, end: int) -> str:
        base = 2 * choose.randrange(first // 2, end // 2 - 16)
        return choose.choice([f"{base}", f"{base}v", f"{base}v4", f"[{base},{base + 6},{base + 2},{base + 4}]"])

    while len(lines) < count:
        inputs = [f"$lm{address(0, 4096)}", f"$lr{address(0, 256)}", f"$ls{address(0, 256)}", "$t"]
        alu = choose.choice("lis") + choose.choice("add sub and or xor lsl lsr max min".split())
        mau = choose.choice(["fvadd", "fvmul", "dvadd", "hvmul"])
        transfer = choose.choice(["l1bmd", "l1bmm", "l1bmm4", "l1bmp"])
        line = (
            f"{alu} {' '.join(choose.sample(inputs, 2))} $lr{address(256, 512)}; "
            f"{mau} {choose.choice(['', '-'])}{' '.join(choose.sample(inputs, 2))} $ls{address(256, 512)}; "
            f"{transfer} $lb{64 * choose.randrange(128)} $ln{address(0, 4096)}"
        )
        lines[line] = None
    return "\n".join(lines)


def lines_a_second(count: int) -> float:
    text = distinct_lines(count)

    def from_scratch() -> None:
        for cached in parse_operand, parse_shape, requirements:
            cached.cache_clear()
        assemble(text)

    return count / best_seconds(from_scratch, 2)


def peak_megabytes() -> float:
    for _ in range(2):  # the first may have to build machine code
        peak = int(subprocess.run([sys.executable, "-c", SMALL_PROGRAM], capture_output=True, check=True).stdout)
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


TARGETED_STEPS = {
    "fvfma $lm{at}v $ln{at}v $lr{at}v $ls{at}v": 0.5,
    "dmfmau $lx $ln{at}v $lr{at}v $ls{at}v": 3,
    "fmfma $lx $ln{at}v $lr{at}v $ls{at}v": 3,
    "gmfma $lx $ln{at}v $lr{at}v $ls{at}v": 3,
    "hmfma $lx $ln{at}v $llr{wide}v $lls{wide}v": 3,
}
OTHER_STEPS = [
    "fvmul $lm{at}v $ln{at}v $ls{at}v",
    "fvadd $lm{at}v $ln{at}v $ls{at}v",
    "dvfmau $lm{at}v $ln{at}v $lr{at}v $ls{at}v",
    "hvfma $lm{at}v $ln{at}v $llr{wide}v $lls{wide}v",
    "iadd $lm{at}v $ln{at}v $ls{at}v",
    "fmax $lm{at}v $ln{at}v $ls{at}v/$imr1 $omr2/$imr1",
    "gbfn $lm{at}v $ls{at}v",
    "gmread $lx0 $ls{at}v",
    "ipassa $m{at}v $s{at}v",
    "l1bmm $lb{row} $ls{at}v",
    "l1bmrffadd $lm{at}v $lb{row}",
    "l2bmd $lc{row} $lb{row}",
    "l2bmrffadd $lb{row} $lc{row}",
]


def main() -> None:
    def row(name: str, measured: str, target: str = "") -> None:
        print(f"{name:34}{measured:>34}   {target}", flush=True)

    def in_yardsticks(name: str, seconds: float, target: float | None) -> None:
        row(
            name,
            f"{seconds * 1e6:.1f} us = {seconds / yardstick:.2f} yardsticks",
            f"at most {target}" if target else "",
        )

    megabytes, yardstick = peak_megabytes(), yardstick_seconds()
    row("yardstick", f"{yardstick * 1e6:.1f} us")
    for line in [*TARGETED_STEPS, *OTHER_STEPS * ("--all" in sys.argv)]:
        in_yardsticks(f"{line.split()[0]} step", step_seconds(line), TARGETED_STEPS.get(line))
    for count in (50_000, 500_000):
        row(f"checking {count:,} distinct lines", f"{lines_a_second(count):,.0f} lines/s", "at least 50,000")
    row("peak memory of a small program", f"{megabytes:.0f} MB", "under 400")
    row("a * b + c on 2048x2048", f"{fma_seconds() * 1e3:.1f} ms", "at most 35")
    for name, seconds in mixed_step_seconds().items():
        in_yardsticks(f"mean busy step of {name}", seconds, 1)


if __name__ == "__main__":
    main()
