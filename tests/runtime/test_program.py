import json
import os
import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest

import accelc
from accelc.runtime import compiler

X = np.arange(12, dtype=np.float32).reshape(3, 4)
WEIGHTS = np.float32([3, 1, 4, 1.5])
FACTOR = 2
chips = pytest.mark.parametrize("target", ["mncore", "tensix"])


@accelc.kernel
def affine(x, bias):
    return {"y": x * WEIGHTS + bias, "total": x.sum(-1)}


@accelc.kernel
def scale(x):
    return x * FACTOR


@accelc.kernel
def append(cache, row, position):
    cache[position] = row
    return cache.sum(0)


@chips
def test_a_saved_program_runs_from_its_files(target, tmp_path):
    program = affine.compile(X, accelc.Spec((), "float32"), target=target)
    program.save(tmp_path)
    loaded = accelc.load(tmp_path)
    assert loaded.files == program.files
    found = loaded(X[::-1], bias=np.float32(1))
    np.testing.assert_array_equal(found["y"], X[::-1] * WEIGHTS + 1)
    np.testing.assert_array_equal(found["total"], [38, 22, 6])


@pytest.mark.parametrize(
    "target, file, old, new",
    [("mncore", "kernel.vsm", "iadd", "isub"), ("tensix", "compute.cpp", " + b1", " - b1")],
)
def test_editing_the_emitted_text_changes_the_result(target, file, old, new, tmp_path):
    a, b = np.int32([5, 7]), np.int32([1, 2])
    accelc.kernel(lambda a, b: a + b).compile(a, b, target=target).save(tmp_path)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert abs(accelc.load(tmp_path)(a, b)).tolist() == [4, 5]


def test_saving_overwrites_only_our_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    affine.compile(X, X, target="mncore").save(tmp_path)
    scale.compile(X, target="tensix").save(tmp_path)
    assert not (tmp_path / "kernel.vsm").exists() and (tmp_path / "notes.txt").read_text() == "mine"
    (tmp_path / "kernel.vsm").write_text("mine")
    with pytest.raises(accelc.InputError, match="not part of a program"):
        scale.compile(X, target="mncore").save(tmp_path)
    assert (tmp_path / "kernel.vsm").read_text() == "mine"


@chips
def test_a_damaged_manifest_is_refused_or_harmless(target, tmp_path):
    affine.compile(X, X, target=target).save(tmp_path)
    path = tmp_path / "program.json"
    manifest = json.loads(path.read_text())

    def places(node):
        for key, child in list(node.items() if isinstance(node, dict) else enumerate(node))[
            : None if isinstance(node, dict) else 1
        ]:
            yield node, key
            yield from places(child) if isinstance(child, dict | list) else ()

    refused = 0
    for node, key in list(places(manifest)):
        original = node[key]
        for node[key] in (None, "x", -1, [[]]):
            path.write_text(json.dumps(manifest))
            try:
                accelc.load(tmp_path)(X, X)
            except accelc.AccelcError:
                refused += 1
        node[key] = original
    assert refused > 50


@pytest.mark.parametrize(
    "damage, reason",
    [
        (lambda text: text[:100], "not JSON"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2"),
        (lambda text: text.replace('"kernel.vsm"', '"../kernel.vsm"'), "not a path inside"),
        (lambda text: text.replace('"float32"', '"float31"'), r"arrays\.\w+\.dtype"),
    ],
)
def test_damage_is_named(damage, reason, tmp_path):
    scale.compile(X, target="mncore").save(tmp_path)
    (tmp_path / "program.json").write_text(damage((tmp_path / "program.json").read_text()))
    with pytest.raises(accelc.InputError, match=reason):
        accelc.load(tmp_path)


def test_the_cache_is_never_stale(monkeypatch):
    ones = np.ones(1, np.int32)
    for factor, dtype in [(2, np.int32), (3, np.int32), (True, np.int32), (1.0, np.float64)]:
        monkeypatch.setitem(globals(), "FACTOR", factor)
        found = scale.on("mncore")(ones)
        assert (found.tolist(), found.dtype) == ([factor], dtype)
    weights = WEIGHTS.copy()
    weighted = accelc.kernel(lambda x: x * weights, target="mncore")
    weighted(X)
    weights[2] = -9
    assert weighted(X)[0, 2] == -18


def test_the_disk_cache_is_used_and_survives_damage(monkeypatch):
    from accelc import settings

    def cube(x):
        return x * x * x

    monkeypatch.delenv("ACCELC_NO_CACHE", raising=False)
    keys, cached = [], accelc.runtime.storage.cached
    monkeypatch.setattr(accelc.runtime.storage, "cached", lambda key, make: keys.append(key) or cached(key, make))
    files = accelc.kernel(cube).compile(X, target="mncore").files
    entry = settings.cache_folder() / "programs" / f"{keys[0]}.zip"
    entry.write_bytes(entry.read_bytes().replace(b"fvmul", b"fvadd"))
    assert accelc.kernel(cube).compile(X, target="mncore").files == files
    monkeypatch.setattr(compiler, "build", lambda *args: pytest.fail("compiled again"))
    assert accelc.kernel(cube).compile(X, target="mncore").files == files


@chips
def test_processes_race_safely_and_emit_the_same_code(target):
    script = f"""if True:
        import hashlib, accelc
        from examples.softmax import softmax
        program = softmax.compile(accelc.Spec((9, 71), "float32"), target={target!r})
        print(hashlib.sha256(repr(program.files).encode()).hexdigest())"""
    runs = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=accelc.__path__[0] + "/..")
        for _ in range(3)
    ]
    (digest,) = {run.communicate(timeout=120)[0] for run in runs}
    assert len(digest) > 60


@pytest.mark.parametrize("target", ["numpy", "mncore", "tensix"])
def test_device_arrays_are_updated_in_place(target):
    host = np.zeros((5, 4), np.float32)
    cache = accelc.to_device(host, target)
    for position in (3, 0):
        total = append.on(target)(cache, X[1], np.int32(position))
    assert isinstance(total, accelc.DeviceArray) and not host.any()
    np.testing.assert_array_equal(total, 2 * X[1])
    np.testing.assert_array_equal(
        accelc.kernel(lambda c: c.T + 1).on(target)(cache), np.outer(X[1], [1, 0, 0, 1, 0]) + 1
    )
    with pytest.raises(accelc.AccelcError, match="index|Index"):
        append.on(target)(cache, X[1], np.int32(5))


def test_refusals():
    bounded = accelc.Spec((3, 4), "float32", range=(0, 10), integral=True)

    @accelc.kernel(target="mncore")
    def promised(x: Annotated[np.ndarray, bounded]):
        return x + 1

    for call, reason in [
        (lambda: promised(X), "outside its range"),
        (lambda: promised(X / 4), "whole number"),
        (lambda: promised.compile()(X[:2]), r"compiled for float32\[3,4\]"),
        (lambda: promised.compile()(), r"takes the arrays \(x\), and got 0"),
        (lambda: promised(accelc.to_device(X, "tensix")), "is on wormhole"),
        (lambda: promised(X.astype(complex)), "complex128 is not supported"),
        (lambda: append.on("mncore")(X, X[0], 1), "belongs to the caller"),
        (lambda: scale.on("tensix")(X.astype(np.float64)), "float32"),
        (lambda: scale.on("gpu"), "unknown target"),
        (lambda: accelc.kernel(precission="fast"), "unknown option"),
        (lambda: scale.compile(X, target="mncore", out=accelc.Spec(3, "float32")), "its Spec says"),
    ]:
        with pytest.raises(accelc.AccelcError, match=reason):
            call()


def test_the_default_target(monkeypatch):
    seen = []
    spy = accelc.kernel(lambda x: seen.append(type(x)) or x + 1)
    monkeypatch.delenv("ACCELC_TARGET", raising=False)
    spy(X)
    monkeypatch.setenv("ACCELC_TARGET", "mncore")
    np.testing.assert_array_equal(spy(X), X + 1)
    assert seen[0] is np.ndarray is not seen[1]


def test_kernels_call_kernels_and_take_nested_arrays():
    outer = accelc.kernel(lambda parts, sign: sign * scale(parts["a"]) + parts["b"][0], target="mncore")
    np.testing.assert_array_equal(outer({"a": X, "b": [X]}, -1), -X)


def test_dlpack_inputs():
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    np.testing.assert_array_equal(scale.on("mncore")(Foreign()), 2 * X)


def test_parameters_may_be_named_as_compile_s_options():
    @accelc.kernel(target="tensix")
    def error(out, target):
        return out - target

    program = error.compile(out=X, target=accelc.Spec(4, "float32"))
    np.testing.assert_array_equal(program(X, WEIGHTS), X - WEIGHTS)
    assert "kernel.vsm" in error.compile(X, WEIGHTS, target="mncore", out=accelc.Spec(X.shape, "float32")).files


@chips
def test_bfloat16_is_imported_only_on_demand(target):
    script = f"""
import sys, numpy as np, accelc
accelc.check(lambda x: np.exp(x @ x).sum(0), np.ones((40, 40), np.float32), target={target!r})
assert "ml_dtypes" not in sys.modules
accelc.kernel(lambda x: x + x).compile(accelc.Spec(8, "bfloat16"), target={target!r})
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"ACCELC_NO_CACHE": "1"})
