import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

from accelc.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
KERNELS = """import accelc

@accelc.kernel
def both(a, b, scale=2):
    if a > 2:  # größer
        return a * scale, b
    return a + b, -b
"""
EXPECTED = np.where(X > 2, 2 * X, X + 1), np.where(X > 2, 1, -1)


@pytest.fixture
def accelc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ACCELC_TARGET", raising=False)
    Path("k.py").write_text(KERNELS, encoding="utf-8")
    np.save("a.npy", X)
    np.save("b.npy", np.ones_like(X))

    def run(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return run


@pytest.mark.parametrize("target, file", [("tensix", "compute.cpp"), ("mncore", "kernel.vsm")])
def test_compile_as_it_stands(accelc, target, file):
    shutil.copy(EXAMPLES / "softmax.py", "softmax.py")
    (written,) = [line for line in accelc(f"compile --target {target} softmax.py").split() if line.endswith(file)]
    assert "softmax.py:12" in Path(written).read_text()


def test_compile_run_and_profile_a_folder(accelc):
    accelc("compile -t tensix --arg a=float32[2,3] --arg b=float32[2,3] -o out")
    Path("k.py").unlink()
    accelc("run out -i a=a.npy -i b=b.npy -o y.npy -o z.npy")
    np.testing.assert_array_equal([np.load("y.npy"), np.load("z.npy")], EXPECTED)
    assert json.loads(accelc("profile out --json"))["cycles"] > 0
    assert "no data for b" in accelc("run out -i a=a.npy", 1)


def test_emit_ir(accelc):
    printed = accelc("compile k.py:both -t mncore --arg a=int32[4] --arg b=int32[] --arg scale=3 --emit ir")
    traced, converted = printed.split("// after ")[1:3]
    assert " = if " in traced and " = select " in converted and not Path("build").exists()


def test_archives_in_and_out(accelc):
    np.savez("in.npz", a=X, b=np.ones_like(X))
    accelc("run k.py -t mncore -i in.npz -o out.npz")
    np.testing.assert_array_equal(list(np.load("out.npz").values()), EXPECTED)
    safetensors.numpy.save_file({"w.0": X.astype(ml_dtypes.bfloat16), "b": np.ones_like(X)}, "in.safetensors")
    accelc("run k.py -t mncore --mesh 2x1 -i a=in.safetensors:w.0 -i in.safetensors -o out.safetensors")
    np.testing.assert_array_equal(safetensors.numpy.load_file("out.safetensors")["out0"], EXPECTED[0])


def test_check_covers_every_chip(accelc):
    lines = accelc("check k.py --arg a=float32[40,3] --arg b=float32[3]").splitlines()
    assert [line.split(": ok")[0] for line in lines] == [f"both on {c}" for c in ("mncore", "wormhole", "blackhole")]
    assert "FAILED" in accelc("check k.py -t tensix --arg a=float64[3] --arg b=float32[3]", 1)


@pytest.mark.parametrize(
    "change", [lambda t: "\ufeff" + t, lambda t: t.replace("\n", "\r\n"), lambda t: t.replace("    ", "\t")]
)
def test_source_as_editors_save_it(accelc, change):
    Path("k.py").write_bytes(change(KERNELS).encode())
    accelc("run k.py -t mncore -i a.npy -i b.npy -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["out0"], EXPECTED[0])


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("compile k.py --arg a=float32[2] --arg b=float32[2]", 2, "--target"),
        ("compile k.py -t gpu", 2, "mncore"),
        ("compile k.py -t mncore --arg a=float32[2,x]", 2, "no array type"),
        ("compile k.py -t mncore", 1, "needs its argument a"),
        ("compile k.py:other -t mncore", 1, "Its kernels: both"),
        ("compile none.py -t mncore", 1, "cannot read"),
        ("compile k.py -t mncore --arg a=float32[2] --arg b=float32[3]", 1, "k.py:7"),
        ("run k.py -i a=k.py -i b.npy", 1, "not a whole .npy"),
        ("run k.py -i a.npy -i b=b.npy -o b.npy", 1, "would be overwritten"),
        ("run k.py -i a.npy -i b.npy -o y.npy", 1, "2 results"),
        ("profile k.py -t mncore -i a.npy -i b.npy --html k.py", 1, "not a report"),
    ],
)
def test_errors(accelc, line, status, message):
    error = accelc(line, status)
    assert message in error and "Traceback" not in error
    assert Path("k.py").read_text(encoding="utf-8") == KERNELS


def test_several_candidates_are_listed(accelc):
    shutil.copy(EXAMPLES / "fma.py", "fma.py")
    assert "fma.py:fma, k.py:both" in accelc("compile -t mncore", 2)


def test_a_broken_file_names_its_line(accelc):
    Path("k.py").write_text("import accelc\nundefined\n")
    assert "k.py:2: NameError" in accelc("check k.py", 1)
