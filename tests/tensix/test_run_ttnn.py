"""The half of the emitted launcher that needs no ttnn. A script stands in for the Python that has it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import accelc

# Copies the first array's pages over the last's.
STAND_IN = """#!{python}
import pathlib, shutil, sys
pages = sorted(pathlib.Path(sys.argv[-1]).glob("*.npy"))
shutil.copy(pages[0], pages[-1])
"""
X = np.arange(40 * 70, dtype=np.float32).reshape(40, 70)


@accelc.kernel
def doubled(x):
    return x + x


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(accelc.__file__).parents[1]))
    doubled.compile(X, target="wormhole").save(tmp_path / "build")
    np.save(tmp_path / "x.npy", X)

    def run(*arguments):
        command = [sys.executable, "build/run_ttnn.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in starts through #!")
def test_pages_go_out_and_come_back(launch, tmp_path):
    (tmp_path / "card").write_text(STAND_IN.format(python=sys.executable))
    (tmp_path / "card").chmod(0o755)
    assert launch("x=x.npy", "--ttnn-python", "./card").returncode == 0
    [result] = np.load(tmp_path / "results.npz").values()
    np.testing.assert_array_equal(result, X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["x=x.npy"], "has no ttnn"), (["x=x.npy", "-o", "x.npy"], "x.npy exists"), (["x=absent.npy"], "absent.npy")],
)
def test_mistakes_are_explained(launch, arguments, message):
    result = launch(*arguments)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr
