"""Baselines for our cycle model, written here after the designs of the vendor's library. They compute real results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from accelc.backends.interface import ArrayInfo, Emitted
from accelc.backends.tensix.chips import CHIPS
from accelc.backends.tensix.launch import Address, CircularBuffer, ComputeConfig, Kernel, Stage, stages_to_json
from accelc.backends.tensix.plan.layout import TILE, Layout, ceil_div
from accelc.backends.tensix.plan.placement import cores_by_bank
from accelc.ir.types import FLOAT32, bfloat16
from accelc.runtime.manifest import Build
from accelc.runtime.program import Program


def sharded_product(target: str, terms: int, columns: int, inner: int) -> Program:
    """One row times a matrix whose columns are sharded over the DRAM banks, with a core beside each bank.

    As in the vendor's decoders, the row is padded to a tile, and it and the result are in L1. `inner` tiles of K are a
    block.
    """
    chip = CHIPS[target]
    banks, depth = chip.dram_banks, terms // TILE
    width = ceil_div(columns, TILE * banks)
    padded = (1, terms, width * banks * TILE)
    shards = Layout((1, terms, columns), padded=padded, pages=((depth, banks, width), (0, 2, 1)))
    arrays = {
        "row": ArrayInfo("input", (1, terms), bfloat16(), {"memory": "l1"}),
        "matrix": ArrayInfo("input", (terms, columns), bfloat16(), shards.to_json()),
        "out": ArrayInfo("output", (1, columns), FLOAT32, {"memory": "l1"}),
    }
    sizes = {"DEPTH": depth, "INNER": inner, "WIDTH": width, "COLUMNS": columns // TILE, "PACKET": chip.packet_bytes}
    buffers = [
        CircularBuffer(0, "bfloat16", 2 * inner),
        CircularBuffer(1, "bfloat16", 3 * inner * width),
        CircularBuffer(2, "float32", width),
    ]
    cores, config = cores_by_bank(chip, tuple(chip.cores))[:banks], ComputeConfig("HiFi2", fp32_dest_acc_en=True)
    return _program("sharded", target, arrays, {}, cores, sizes, buffers, config)


def flash_attention(target: str, heads: int, length: int, depth: int, query_chunk: int, key_chunk: int) -> Program:
    """Causal attention as the vendor's FlashAttention does it, all in bfloat16, with the approximate exponential.

    A core takes an early and a late chunk of queries together, and reads their keys and values itself. Chunks are
    in tiles.
    """
    chip, tiles, width = CHIPS[target], length // TILE, depth // TILE
    operand = ArrayInfo("input", (heads, length, depth), bfloat16(), {})
    hidden = np.full((TILE, TILE), -np.inf)
    constants = np.concatenate([np.ones((TILE, TILE)), np.triu(hidden, 1), hidden]).astype(bfloat16())
    arrays = dict.fromkeys(("queries", "keys", "values"), operand) | {
        "constants": ArrayInfo("constant", constants.shape, bfloat16(), {}),
        "out": ArrayInfo("output", operand.shape, bfloat16(), {}),
    }
    pairs = heads * tiles // query_chunk // 2
    cores = chip.cores[: ceil_div(pairs, ceil_div(pairs, len(chip.cores)))]
    sizes = {"PAIRS": pairs, "CORES": len(cores), "TILES": tiles, "WIDTH": width, "ROWS": query_chunk}
    sizes |= {"BLOCK": key_chunk, "SCALE": int(np.float32(depth**-0.5).view(np.uint32))}
    rows, block = query_chunk * width, key_chunk * width
    pages = [2 * rows, 2 * block, 2 * block, 3, *[query_chunk * key_chunk] * 2, *[query_chunk] * 5, *[rows] * 3]
    buffers = [CircularBuffer(index, "bfloat16", count) for index, count in enumerate(pages)]
    return _program("flash", target, arrays, {"constants": constants}, cores, sizes, buffers, ComputeConfig("HiFi2"))


def _program(
    name: str,
    target: str,
    arrays: dict[str, ArrayInfo],
    constants: dict[str, np.ndarray],
    cores: Sequence[tuple[int, int]],
    sizes: dict[str, int],
    buffers: Sequence[CircularBuffer],
    config: ComputeConfig,
) -> Program:
    """Every kernel gets the sizes as macros, the arrays' addresses, and its core's number."""
    files = {path.name: path.read_text() for path in Path(__file__).parent.glob(f"{name}*")}
    shared: dict[str, Any] = {
        "defines": {key: f"{size}u" for key, size in sizes.items()},
        "common_args": list(map(Address, arrays)),
        "runtime_args": [[number] for number in range(len(cores))],
    }
    kernels = [Kernel(f"{name}_{kind}.cpp", kind, cores, **shared) for kind in ("reader", "writer")]
    kernels.append(Kernel(f"{name}_compute.cpp", "compute", cores, config=config, **shared))
    parameters = [key for key, info in arrays.items() if info.role == "input"]
    stages = stages_to_json([Stage(name, kernels, buffers)])
    return Program(Build(Emitted(name, target, files, arrays, parameters, ["out"], stages, constants), 0))
