"""The HPC examples and the language model: modelled time against each one's bound.

    python -m benchmarks.applications [TARGET...] [--llm]

A bound is the larger of the needed DRAM traffic and the issue slots on the unit that the accuracy contract permits. A
slot is one lane's multiply, add or multiply-add. `--llm` downloads SmolLM2-135M, and compares its tokens with those of
`transformers` if that is installed.
"""

import importlib.util
import math
import os
import sys
import time

import accelc
from accelc import Spec
from accelc.profiling.units import duration, table
from examples import fft, gemm, heat, llm, nbody

CHIPS = ("mncore", "wormhole", "blackhole")
PROMPTS = ("The capital of France is", "def fibonacci(n):", "Once upon a time, in a village by the sea,")
# An inverse square root to 4 ulp: a seed and three Newton steps on MN-Core, and the vendor's routine on Tensix.
INVERSE_ROOT_SLOTS = {"mncore": 9, "wormhole": 31, "blackhole": 31}


def cases(target):
    """Each kernel, its arguments, and the slots that it needs (None where the flops say it)."""
    real = "float64" if target == "mncore" else "float32"

    def spec(*shape, dtype="float32"):
        return Spec(shape, dtype)

    square, tall = spec(2048, 2048, dtype=real), spec(8192, 4096, dtype=real)
    yield f"GEMM 2048^3, {real}", gemm.gemm, (square, square, square), None
    yield f"GEMV 8192x4096, {real}", gemm.gemv, (tall, spec(4096, dtype=real), spec(8192, dtype=real)), None
    yield "16,384 FFTs of 256", fft.fft, (spec(256, 16384),) * 2, 16384 * 128 * math.log2(256) * 6
    yield "heat, 2048^2, 100 steps", heat.heat, (spec(2048, 2048), 100), 100 * 2046**2 * 5
    bodies = (spec(3, 8192), spec(3, 8192), spec(8192))
    yield "N-body, 8192 bodies", nbody.nbody, bodies, 8192**2 * (12 + INVERSE_ROOT_SLOTS[target])


def hpc(target):
    for name, kernel, args, slots in cases(target):
        start = time.process_time()
        program = kernel.compile(*args, target=target)
        compiling, profile = time.process_time() - start, program.profile()
        tables = sum(constant.nbytes for constant in program.build.emitted.constants.values())  # ours, not the job's
        memory = (profile.needed_bytes - tables) / profile.machine.dram_bytes_per_second
        bound = max(memory, 2 * slots / profile.machine.peak("vector") if slots else profile.roofline().compute_seconds)
        yield [name, duration(compiling), duration(profile.seconds), duration(bound), f"{bound / profile.seconds:.0%}"]


def reference_tokens(prompts):
    if not importlib.util.find_spec("transformers"):
        return None
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(llm.MODEL, dtype=torch.float32)
    sequences = [list(prompt) for prompt in prompts]
    for tokens in sequences:
        for _ in range(16):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return [tokens[-16:] for tokens in sequences]


def language_model(targets):
    config, weights, tokenizer = llm.load(llm.MODEL)
    prompts = [tokenizer.encode(prompt).ids for prompt in PROMPTS]
    expected = reference_tokens(prompts)
    streamed = sum(array.nbytes for name, array in weights.items() if name != "embedding")
    print(table([["SmolLM2-135M", "first step", "each step", "tokens/s (modelled)", "of the bound", "same tokens"]]))
    for target in targets:
        model, start = llm.Model(config, weights, target, length=64), time.process_time()
        list(model.generate(prompts[0][:1], 1))
        first = time.process_time()
        tokens = [list(model.generate(prompt, 16)) for prompt in prompts]
        step = (time.process_time() - first) / sum(len(prompt) + 15 for prompt in prompts)
        profile = model.profile()
        bound = streamed / profile.machine.dram_bytes_per_second / profile.chips
        same = (
            "not compared"
            if expected is None
            else f"{sum(map(list.__eq__, tokens, expected))} of {len(prompts)} prompts"
        )
        figures = (
            duration(first - start),
            duration(step),
            f"{1 / profile.seconds:.0f}",
            f"{bound / profile.seconds:.0%}",
        )
        print(table([[str(target), *figures, same]]), flush=True)


if __name__ == "__main__":
    os.environ["ACCELC_NO_CACHE"] = "1"
    chosen = [chip for chip in sys.argv[1:] if chip in CHIPS]
    if "--llm" in sys.argv:
        language_model(chosen or [*CHIPS, accelc.Mesh("wormhole", 3, "ring")])
    else:
        for chip in chosen or CHIPS:
            print(
                table([[chip, "compile", "modelled", "bound", "share (target 70%)"], *hpc(chip)]),
                end="\n\n",
                flush=True,
            )
