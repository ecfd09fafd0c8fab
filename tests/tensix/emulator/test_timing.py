"""The cycle model, against figures that were measured on silicon and against its own bookkeeping."""

import json

import pytest

from accelc.backends.tensix.emulator.costs import COSTS
from benchmarks.silicon import elementwise, fabric, matmul, noc
from tests.tensix.emulator.helpers import images_for
from tests.tensix.emulator.test_data_movement import square

SWEEP = {"arch": "wormhole", "size": 2048, "count": 256}
PRODUCT = {"m": 2048, "k": 2048, "n": 2048, "dtype": "bf16", "in0_and_out": "L1", "blocking_inferred": [1, 1, 1]}
RING = {"arch": "wormhole", "op": "all_gather", "chips": 8, "topology": "ring", "size": 2**22}


@pytest.mark.parametrize(
    ("experiment", "row", "measured"),
    [
        (noc.core_to_core, SWEEP | {"id": "write", "same_axis": False, "size": 64, "count": 1}, 299),
        (noc.core_to_core, SWEEP | {"id": "read", "same_axis": True, "arch": "blackhole"}, 9162),
        (noc.one_bank, SWEEP | {"direction": "read"}, 23843),
        (noc.interleaved, SWEEP | {"id": "all_cores_read", "noc": 0, "count": 16}, 10604),
        (noc.interleaved, SWEEP | {"id": "all_cores_read", "noc": 1}, 493571),
        (noc.multicast, SWEEP | {"id": "_row_", "receivers": 8, "loopback": True, "linked": False}, 51454),
        (noc.multicast, SWEEP | {"id": "_row_", "receivers": 8, "loopback": True, "linked": True}, 19343),
        (elementwise.whole_tensor, {"arch": "wormhole", "op": "add", "dtype": "bf16"}, 544),
        (matmul.math_utilisation, PRODUCT | {"arch": "wormhole", "fidelity": "HiFi4"}, 89.59),
        (matmul.math_utilisation, PRODUCT | {"arch": "wormhole", "fidelity": "HiFi2"}, 64.87),
        (fabric.collective, RING, 199.16),
    ],
)
def test_the_model_is_near_published_figures(experiment, row, measured):
    assert experiment(row)(COSTS[row["arch"]]) == pytest.approx(measured, rel=0.15)


def test_time_is_the_same_with_data_without_and_in_detail():
    executable = square()
    plain = executable.time(None)
    assert plain.cycles == executable.time([images_for(executable)]).cycles == executable.time(None, True).cycles
    assert plain.dram_bytes == 12 * 2048
    assert plain.buffers == {"cb0": 4096, "cb16": 4096}


def test_detail_accounts_for_each_kernel():
    timing = square().time(None, detail=True)
    for file in ("reader.cpp", "compute.cpp", "writer.cpp"):
        (whole,) = [span for span in timing.timeline if span.name == file]
        by_line = sum(cycles for (name, _), cycles in timing.cycles_by_line.items() if name == file)
        assert by_line == pytest.approx(whole.end - whole.start, abs=40)
    reader = {line: cycles for (name, line), cycles in timing.cycles_by_line.items() if name == "reader.cpp"}
    assert max(reader, key=reader.get) == 5  # the read barrier

    detail = json.loads(json.dumps(timing.detail))
    assert detail["cores"]["math"][0][0] > 0 == detail["cores"]["math"][0][1]
    assert detail["links"]["noc0"]["x"][1][0] > 0  # from bank 1 to the core beside it
    (stage,) = detail["stages"]
    assert stage["cycles"] == pytest.approx(timing.cycles, abs=1)
    assert [1 <= buffer["peak_pages"] <= 2 for buffer in stage["buffers"]] == [True, True]
