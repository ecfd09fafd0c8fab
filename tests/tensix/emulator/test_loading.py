"""program.json's stages, and whether they fit the chip."""

import json

import pytest

from accelc.backends.interface import Emitted, MeshShape
from accelc.backends.tensix import device, launch
from accelc.backends.tensix.chips import WORMHOLE
from accelc.errors import InputError
from tests.tensix.emulator.helpers import rows


def test_stages_survive_json():
    arguments = [-1, launch.Address("x"), launch.Index("layer"), launch.NocXY((1, 2)), launch.Fabric(1, -1, 1)]
    arguments += [launch.PerChip((4, 5)), launch.MeshCoordinate(0), launch.GlobalSemaphore("go")]
    kernel = launch.Kernel(
        "a.cpp",
        "compute",
        (*WORMHOLE.cores[:19], (7, 7), (0, 5)),
        (launch.Accessor("x"),),
        {"width": 3},
        {"OP": "a + b"},
        tuple(arguments),
        config=launch.ComputeConfig("LoFi", fp32_dest_acc_en=True, unpack_to_dest=(1,)),
    )
    buffers = (launch.CircularBuffer(0, "bfp8_b", 2, ((0, 0),), 64), launch.CircularBuffer(1, "int32", 1, shares=0))
    stages = [launch.Repeat("layer", 3, (launch.Stage("a", (kernel,), buffers, (launch.Semaphore(2, 1),)),))]
    text = json.loads(json.dumps(launch.stages_to_json(stages)))
    assert launch.stages_from_json(text) == stages
    assert text[0]["stages"][0]["kernels"][0]["cores"] == [[0, 0, 7, 1], [0, 2, 2, 2], [7, 7], [0, 5]]


KERNEL = {"file": "k.cpp", "kind": "reader", "cores": [[0, 0]]}
BUFFER = {"index": 0, "format": "float32", "pages": 2}


def stage(kernel=None, **fields):
    return [{"name": "s", "kernels": [KERNEL | (kernel or {})], **fields}]


def nested(depth):
    return [{"name": "r", "repeat": 100, "stages": nested(depth - 1)}] if depth else stage()


def load(stages, layout=None, files=None, mesh=None):
    arrays = {"x": rows("input", **(layout or {}))}
    return device.load(
        Emitted("p", "wormhole", files or {"k.cpp": "void kernel_main() {}"}, arrays, [], [], stages, mesh=mesh)
    )


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({}, "stages must be a list"),
        ([{"name": "s"}], r"stages\[0\] lacks the key 'kernels'"),
        (stage({"core": []}), r"kernels\[0\] has the unknown key 'core'"),
        (stage({"kind": "brisc"}), "kind must be one of 'reader'"),
        (stage({"cores": [[3, 0, 1, 0]]}), "inclusive rectangle"),
        (stage({"cores": [[0, 0], [0, 0]]}), "second time"),
        (stage({"cores": [[8, 0]]}), "outside wormhole's 8x8 grid"),
        (stage({"runtime_args": [[1], [2]]}), "1 cores but 2 lists"),
        (stage({"common_args": [1.5]}), r"common_args\[0\] must be an integer"),
        (stage({"common_args": [True]}), "must be an integer"),
        (stage({"common_args": [0] * 342}), "342 runtime arguments"),
        (stage({"common_args": [{"address": "z"}]}), "names 'z', which is not in arrays"),
        (stage({"common_args": [{"index": "r"}]}), "a repeat that the stage is not in"),
        (stage({"common_args": [{"per_chip": [1, 2]}]}), "other than 1 values"),
        (stage({"common_args": [{"fabric": {"axis": 0, "step": 1, "link": 2}}]}), "a link beyond"),
        (stage({"compile_args": [{"mesh_coordinate": 0}]}), "is a runtime argument"),
        (stage({"defines": {"A": "1\n#include <x>"}}), "must be one line"),
        (stage({"defines": {"A B": "1"}}), "not a C\\+\\+ name"),
        (stage({"file": "absent.cpp"}), "which the program lacks"),
        ([{"name": "s", "kernels": [KERNEL, KERNEL]}], "a reader kernel twice"),
        ([{"name": "s", "kernels": [KERNEL, KERNEL | {"kind": "writer", "noc": 0}]}], "on NoC0 twice"),
        (stage(buffers=[BUFFER | {"index": 32}]), "run from 0 to 31"),
        (stage(buffers=[BUFFER | {"pages": 341}]), "past the free part of L1"),
        (stage(buffers=[BUFFER | {"pages": 65536}]), "from 1 to 65535"),
        (stage(buffers=[BUFFER | {"array": "x"}]), "in the L1 of all its cores"),
        (stage(buffers=[BUFFER | {"shares": 1}]), "an earlier buffer"),
        (stage(semaphores=[{"id": 16}]), "from 0 to 15"),
        (nested(9), "more than 8 deep"),
        (nested(5), "launches"),
    ],
)
def test_a_bad_stage_is_refused_by_name(stages, message):
    with pytest.raises(InputError, match=message):
        load(stages)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": {"memory": "sram"}}, "memory must be one of"),
        ({"layout": {"sharding": {"shape": [5], "shard_shape": [1], "banks": [[0, 0]]}}}, "has 4 pages"),
        ({"layout": {"sharding": {"shape": [4], "shard_shape": [1], "banks": [[12, 0]]}}}, r"bank \[12, 0\]"),
        ({"layout": {"sharding": {"shape": [4], "shard_shape": [2**31], "banks": [[0, 0]]}}}, "more memory"),
        ({"files": {"k.cpp": "", "../k.h": ""}}, "outside its folder"),
        ({"mesh": MeshShape((100, 100))}, "1 to 4096 chips"),
    ],
)
def test_a_bad_program_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        load(stage(), **options)


def test_a_program_with_nothing_to_do_takes_no_time():
    assert (
        load([{"name": "s", "kernels": []}, {"name": "r", "repeat": 0, "stages": stage()}]).time(None, True).cycles == 0
    )


def test_a_compute_kernel_is_priced_by_what_its_calls_inline():
    """The vendor's compiler makes 3,362 bytes of each of these divisions."""

    kernel = {"file": "compute.cpp", "kind": "compute", "cores": [[0, 0]]}

    def divisions(count):
        text = '#include "api/compute/div_int32_floor.h"\nvoid kernel_main() {'
        text += "div_int32_floor_tile(0, 1, 0);" * count + "}"
        return load([{"name": "main", "kernels": [kernel]}], files={"compute.cpp": text})

    divisions(18)
    with pytest.raises(InputError, match="bytes of code and arguments on a core"):
        divisions(21)
