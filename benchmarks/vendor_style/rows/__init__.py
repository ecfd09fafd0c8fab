"""Softmax and layer norm as the vendor's library organises them, to be timed in our cycle model.

Tensors are interleaved tiles, and each core takes whole rows of tiles. The kernels are ours, and are never given data.
"""

from itertools import pairwise
from pathlib import Path

from accelc.backends.interface import Emitted
from accelc.backends.tensix.chips import CHIPS
from accelc.backends.tensix.emulator.costs import COSTS
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.formats import FORMATS
from accelc.backends.tensix.launch import (
    Accessor,
    Address,
    CircularBuffer,
    ComputeConfig,
    Kernel,
    Stage,
    stages_to_json,
)
from benchmarks.silicon.harness import cycles, pages

BLOCK = 4


def microseconds(target: str, format: str, side: int, is_norm: bool) -> float:
    chip, width, is_wide = CHIPS[target], side // 32, format == "float32"
    cores = chip.cores[:width]
    starts = [width * number // len(cores) for number in range(len(cores) + 1)]
    shares = [[start, end - start] for start, end in pairwise(starts)]
    sizes = [width, int(is_norm)]
    kernels = [
        Kernel(
            "reader.cpp",
            "reader",
            cores,
            [*sizes, Accessor("x")],
            common_args=[Address("x"), Address("weights")],
            runtime_args=shares,
        ),
        Kernel(
            "compute.cpp", "compute", cores, sizes, runtime_args=shares, config=ComputeConfig(fp32_dest_acc_en=is_wide)
        ),
        Kernel(
            "writer.cpp", "writer", cores, [width, Accessor("out")], common_args=[Address("out")], runtime_args=shares
        ),
    ]
    depths = {0: width * (2 - is_wide), 1: 1, 4: width, 5: 2, 6: BLOCK, 7: BLOCK, 16: 2 * BLOCK}
    buffers = [CircularBuffer(index, format, depth) for index, depth in depths.items()]
    # Beside two rows of float32, L1 has room for the gain and the bias only in the narrowest format.
    buffers += [CircularBuffer(index, "bfp4_b" if is_wide else format, width) for index in (2, 3)]
    size = FORMATS[format].tile_bytes
    arrays = {"x": pages(width**2, size), "out": pages(width**2, size), "weights": pages(2 * width, size)}
    files = {path.name: path.read_text() for path in Path(__file__).parent.glob("*.cpp")}
    program = LoadedProgram(
        Emitted("rows", target, files, arrays, [], [], stages_to_json([Stage("rows", kernels, buffers)]))
    )
    return cycles(program, COSTS[target]) / chip.clock_hz * 1e6
