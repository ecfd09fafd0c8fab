import ml_dtypes
import numpy as np
import pytest

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.images import blank_image, from_image, geometry, to_image
from accelc.errors import InputError


def info_of(array, role="input", **layout):
    return ArrayInfo(role, array.shape, array.dtype, layout)


def laid_out(array, dtype, **layout):
    return to_image(array, info_of(array, **layout)).view(dtype).ravel()


def test_a_tile_is_four_faces_and_tiles_are_numbered_row_by_row():
    array = np.arange(64 * 96, dtype=np.int32).reshape(64, 96)
    rows, columns = np.indices(array.shape)
    tile = rows // 32 * 3 + columns // 32
    within = (rows % 32 // 16 * 2 + columns % 32 // 16) * 256 + rows % 16 * 16 + columns % 16
    assert np.array_equal(laid_out(array, np.int32)[tile * 1024 + within], array)


@pytest.mark.parametrize("shape", [(), (1,), (0, 5), (5, 0), (33, 1), (2, 3, 40, 70)])
@pytest.mark.parametrize("order", ["tiled", "row_major", "linear"])
@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.uint16, np.int32, np.uint32, np.int64, np.float16, np.float32, ml_dtypes.bfloat16]
)
def test_arrays_come_back(shape, order, dtype):
    array = np.asarray(np.random.default_rng(0).integers(-100, 100, shape)).astype(dtype)
    info = info_of(array, order=order)
    image = to_image(array, info)
    assert image.shape == blank_image(info).shape
    back = from_image(image, info)
    assert isinstance(back, np.ndarray) and back.dtype == array.dtype and np.array_equal(back, array)


@pytest.mark.parametrize(
    "layout",
    [
        {"axes": [2, 0, 1]},
        {"split": [5, 6, 7, 10], "axes": [3, 1, 0, 2], "shape": [60, 35]},
        {"shape": [30, 70], "padded": [64, 128], "pages": {"shape": [2, 2, 2], "axes": [1, 2, 0]}},
        {"order": "row_major", "shape": [3, 1024]},
        {"axes": [1, 0, 2], "shape": [2, 40, 40], "padded": [3, 64, 64], "words": 2, "fill": -1},
    ],
)
def test_layouts_invert(layout):
    array = np.arange(-1000, 1100).reshape(5, 6, 70)[:, ::-1] * (3**30 if "words" in layout else 1)
    info = info_of(array, **layout)
    assert np.array_equal(from_image(to_image(array, info), info), array)


def test_two_words_are_low_then_high():
    words = laid_out(np.array([-2, 5 << 32 | 7]), np.int32, words=2, order="row_major")
    assert words.tolist() == [-2, 7, -1, 5]


def test_padding_takes_the_fill():
    tile = laid_out(np.ones((1, 3), np.float32), np.float32, fill="-inf")
    assert tile[:3].tolist() == [1, 1, 1] and np.all(tile[3:] == -np.inf)


def test_pages_can_be_column_major():
    array = np.kron(np.arange(6, dtype=np.int32).reshape(2, 3), np.ones((32, 32), np.int32))
    assert laid_out(array, np.int32, pages={"shape": [2, 3], "axes": [1, 0]})[::1024].tolist() == [0, 3, 1, 4, 2, 5]


def test_a_view_slices_reverses_and_broadcasts():
    view = {"shape": [2, 3], "strides": [0, -2], "offset": 5}
    array = np.arange(6).astype(ml_dtypes.bfloat16)
    assert laid_out(array, array.dtype, view=view, order="row_major").tolist() == [5, 3, 1, 5, 3, 1]


def test_only_inputs_share_the_hosts_memory_and_then_read_only():
    array = np.zeros(2048, np.float32)
    layout = {"order": "row_major", "shape": [2, 1024]}
    shared = to_image(array, info_of(array, **layout))
    assert np.shares_memory(shared, array) and not shared.flags.writeable and array.flags.writeable
    info = info_of(array, "inout", **layout)
    image = to_image(array, info)
    assert not np.shares_memory(image, array) and not np.shares_memory(from_image(image, info), image)


def test_block_floats_share_the_largest_exponent_and_round_to_even():
    row = np.zeros((1, 16), np.float32)
    row[0, :6] = [1.999, -1, 2.5 / 64, 3.5 / 64, -1e-4, 0.625]
    image = laid_out(row, np.uint8, format="bfp8_b")
    assert len(image) == 1088 and image[0] == 127 and image[64:70].tolist() == [127, 0x80 | 64, 2, 4, 0, 40]
    info = info_of(row, format="bfp4_b")
    assert from_image(to_image(row, info), info)[0, :6].tolist() == [1.75, -1, 0, 0, 0, 0.5]


@pytest.mark.parametrize(
    ("array", "layout"),
    [(np.array([1 << 40]), {}), (np.array([np.inf], np.float32), {"format": "bfp8_b"})],
)
def test_values_that_the_format_cannot_hold_are_refused(array, layout):
    with pytest.raises(InputError, match="does not fit|cannot hold"):
        to_image(array, info_of(array, **layout))


@pytest.mark.parametrize(
    "layout",
    [
        {"tiled": True},
        {"shape": [2, 2]},
        {"shape": "big"},
        {"axes": [0, 0]},
        {"padded": [40, 32]},
        {"padded": [1 << 30, 1 << 30]},
        {"format": "int32"},
        {"format": "bfp8_b", "order": "row_major"},
        {"words": 2},
        {"fill": "zero"},
        {"pages": {"shape": [2], "axes": [0]}},
        {"view": {"shape": [13], "strides": [1]}},
    ],
)
def test_bad_layouts_are_refused(layout):
    with pytest.raises(InputError, match="invalid Tensix layout"):
        geometry((3, 4), np.dtype(np.float32), layout)
