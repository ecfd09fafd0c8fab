import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import accelc
from examples import heat, llm, mesh_mlp, mesh_transformer
from tests.references import heat_reference, llama_reference, softmax_reference, tiny_llama

RNG = np.random.default_rng(0)
chips = pytest.mark.parametrize("chip", ["mncore", "wormhole"])


def normal(*shape):
    return RNG.standard_normal(shape, dtype=np.float32)


@chips
def test_tensor_parallel_mlp(chip, tmp_path):
    mesh, (x, up, down) = accelc.Mesh(chip, (2, 4)), (normal(37, 40), normal(40, 90), normal(90, 40))
    arrays = mesh_mlp.on_mesh(mesh, x, up, down)
    found = mesh_mlp.mlp.on(mesh)(*arrays)
    np.testing.assert_allclose(found, np.maximum(x.astype(float) @ up, 0) @ down, atol=2e-3)
    assert found.shard == (0, None)
    mesh_mlp.mlp.compile(*arrays, target=mesh).save(tmp_path)
    np.testing.assert_array_equal(accelc.load(tmp_path)(x, up, down), found)


def test_transformer_block_on_a_galaxy():
    galaxy, arrays = accelc.Mesh("galaxy"), mesh_transformer.random_arrays()
    found = mesh_transformer.block.on(galaxy)(**mesh_transformer.on_mesh(galaxy, arrays))
    x, qkv, out, up, down = (array.astype(float) for array in arrays.values())

    def normalised(x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)

    attended = 0
    for head, (q, k, v) in enumerate(normalised(x) @ qkv.swapaxes(0, 1)[:, :, None]):
        attended += softmax_reference(q @ k.mT / 32**0.5 + np.triu(np.full((32, 32), -np.inf), 1)) @ v @ out[head]
    x = x + attended
    np.testing.assert_allclose(found, x + np.maximum(normalised(x) @ up, 0) @ down, atol=1e-4)


@chips
def test_stencil_with_halos(chip):
    mesh, plate = accelc.Mesh(chip, (2, 2)), normal(40, 37)
    found = heat.heat.on(mesh)(accelc.to_device(plate, mesh, shard=(0, 1)), steps=5)
    np.testing.assert_allclose(found, heat_reference(plate, 5), atol=1e-5)


@chips
def test_tensor_parallel_language_model(chip):
    settings, tensors = tiny_llama()
    model = llm.Model(*llm.arrange(settings, tensors), accelc.Mesh(chip, (2, 1)), length=16)
    assert list(model.generate([5, 17], 3)) == llama_reference(settings, tensors, [5, 17], 3)


@chips
def test_plain_arrays_and_every_collective(chip):
    mesh, x = accelc.Mesh(chip, 3, "ring"), normal(10, 7)
    accelc.check(lambda x: (np.exp(x) / x.sum(), x.argmax(0)), x, target=mesh)
    rows, columns = (accelc.to_device(x, mesh, shard=axis) for axis in (0, 1))
    accelc.check(lambda a, b: (a + b, b @ b.T + a[:, :1], np.roll(a, 1, 0), a.cumsum(0)), rows, columns, target=mesh)


def test_a_view_of_a_loops_result_crosses_boards():
    def function(x):
        for _ in range(9):
            if x < 7:
                break
            x = x / 2
        return np.roll(x, 1, 0)

    mesh = accelc.Mesh("mncore", (1, 2))
    accelc.check(function, accelc.to_device(normal(3, 4) * 50, mesh, shard=(None, 1)), target=mesh)


def test_presets_and_sub_meshes():
    galaxy = accelc.Mesh("galaxy")
    assert (galaxy.target, galaxy.shape, galaxy.wraps, galaxy.links) == ("wormhole", (8, 4), (True, True), 4)
    assert (galaxy[2:4].shape, galaxy[2:4].wraps, galaxy[2:4].origin) == ((2, 4), (False, True), (2, 0))
    assert accelc.Mesh("t3000", topology="ring").size == 8
    assert accelc.Mesh("supercluster", (36, 32)).size == 1152


@pytest.mark.parametrize(
    "make, reason",
    [
        (lambda: accelc.Mesh("tensix", (2, 0)), "positive"),
        (lambda: accelc.Mesh("tensix", (2, 4), "ring"), "one row or column"),
        (lambda: accelc.Mesh("tensix", (100, 100)), "at most"),
        (lambda: accelc.Mesh("n300").submesh((2, 2)), "does not fit"),
        (lambda: accelc.to_device(np.zeros(4), accelc.Mesh("n300"), shard=(None, 1)), "does not fit"),
        (lambda: accelc.to_device(np.zeros(4), "tensix", shard=(0, None)), "needs a mesh"),
    ],
)
def test_what_cannot_work_is_refused(make, reason):
    with pytest.raises(accelc.InputError, match=reason):
        make()


SCRIPT = """
import os, sys
import numpy as np
import accelc
from examples.mesh_mlp import mlp, on_mesh

mesh, random = accelc.Mesh(sys.argv[1], (2, 4)), np.random.default_rng(0)
arrays = on_mesh(mesh, *(random.standard_normal(shape, np.float32) for shape in ((37, 40), (40, 90), (90, 40))))
bits, cycles = np.asarray(mlp.on(mesh)(*arrays)).view(np.uint32).sum(), mlp.on(mesh).profile(*arrays).cycles
os.write(1, f"{bits} {cycles} ".encode())
if os.environ.get("PMI_RANK") == "1":
    exec(sys.argv[2])
mlp.on(mesh)(*arrays)
"""


def launch(ranks, *args):
    """gforker opens no socket, where the default launcher listens on every interface."""
    pytest.importorskip("mpi4py", reason="MPI is an optional extra")
    launcher = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent) or pytest.skip("needs the mpich wheel")
    command = [*([launcher, "-n", str(ranks)] if ranks > 1 else []), sys.executable, "-c", SCRIPT, *args]
    environment = os.environ | {"FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}
    return subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True, timeout=240
    )


@chips
def test_ranks_give_the_same_bits_and_cycles(chip):
    alone, spread = launch(1, chip, "pass"), launch(3, chip, "pass")
    assert (alone.returncode, spread.returncode) == (0, 0), spread.stderr
    assert spread.stdout.split() == alone.stdout.split() * 3


@pytest.mark.parametrize(
    "failure, message",
    [("1 / 0", "rank 1 failed"), ("sys.exit()", "rank 1 has ended"), ("os.kill(os.getpid(), 9)", "signaled")],
)
def test_a_lost_rank_ends_the_job(failure, message):
    ended = launch(2, "mncore", failure)
    assert message in ended.stderr


RING, LINE = accelc.Mesh("wormhole", 3, "ring", links=2), accelc.Mesh("blackhole", (1, 4))


@pytest.mark.parametrize("mesh, dtype", [(RING, "float32"), (LINE, "bfloat16"), (LINE, "int32"), (RING, "int64")])
def test_sums_on_the_ring(mesh, dtype):
    axis = 0 if mesh.shape[0] > 1 else 1

    def split(x, along):
        return accelc.reshard(x, (along, None)[:: 1 - 2 * axis])

    def sums(x):
        return (
            accelc.reshard(split(x, 0).sum(0, x.dtype)),
            split(split(x + 1, 0).sum(0, x.dtype), 1),
            accelc.reshard(split(x, 2)),
        )

    accelc.check(sums, (normal(mesh.size, 170, 290) * 1e3).astype(dtype), target=mesh)


@pytest.mark.parametrize("left, right", [(0, None), (None, 1), (1, 0)])
def test_a_product_overlaps_its_collective(monkeypatch, left, right):
    from accelc.backends.tensix.collectives import lowering

    monkeypatch.setattr(lowering, "OVERLAPPED_SECONDS", 0)
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")
    product = accelc.kernel(
        lambda a, b: accelc.reshard(accelc.reshard(a, left) @ accelc.reshard(b, right)), precision="fast"
    )
    mesh, a, b = accelc.Mesh("wormhole", 2), normal(512, 128), normal(128, 128)
    accelc.check(product, a, b, target=mesh)
    assert product.compile(a, b, target=mesh).files["plan.txt"].count(" = all_") == lowering.BANDS
