import subprocess
import sys

import numpy as np
import pytest

from accelc import native
from accelc.errors import InternalError


def multiplier(factor):
    return f"define i64 @triple(i64 %x) {{\n %y = mul i64 %x, {factor}\n ret i64 %y\n}}"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELC_CACHE_DIR", str(tmp_path))


def test_code_is_built_once_for_each_key():
    builds = []

    def triple(factor):
        library = native.from_ir("sample", lambda: builds.append(factor) or multiplier(factor), key=str(factor))
        return library.function("triple", "i64(i64)")

    assert [triple(3)(5), triple(4)(5), triple(3)(5)] == [15, 20, 15]
    assert builds == [3, 4]


def test_a_damaged_entry_is_built_again(tmp_path):
    native.from_ir("sample", lambda: multiplier(3))
    (entry,) = (tmp_path / "native").iterdir()
    entry.write_bytes(entry.read_bytes()[:-20])
    assert native.from_ir("sample", lambda: multiplier(3)).function("triple", "i64(i64)")(2) == 6


def test_an_unknown_symbol_is_reported():
    text = "declare void @nowhere()\ndefine void @f() {\n call void @nowhere()\n ret void\n}"
    with pytest.raises(InternalError, match="cannot link"):
        native.from_ir("sample", lambda: text)


def test_python_routines_link_to_ir_and_load_without_numba(request):
    base = native.from_ir("sample", lambda: multiplier(3))
    library = native.from_python("tests.native.routines", imports=[base])
    values = np.array([100, 2, 3], np.int32)
    assert library.function("tripled_sum", "i64(i32*, i64)")(values, 3) == 15
    assert library.function("call_on_second", "i64(i64, i32*)")(base.symbols["triple"], values) == 6
    pairs = np.array([(3, 0), (8, 0)], np.dtype([("count", np.int32), ("weight", np.float64)], align=True))
    library.function("weigh", "void(void*, i64)")(pairs, 2)
    assert pairs.tolist() == [(3, 1.5), (0, 4)]

    warm = "import sys; from accelc import native; native.from_python('tests.native.routines', imports=[{'triple': 1}])"
    subprocess.run(
        [sys.executable, "-c", warm + "; sys.exit('numba' in sys.modules)"], cwd=request.config.rootpath, check=True
    )


def test_memory_larger_than_the_host_can_be_mapped():
    memory = native.lazy_zeros((4, 1 << 33), np.uint64)
    memory[3, -1] = 7
    assert memory[3, -2:].tolist() == [0, 7]
