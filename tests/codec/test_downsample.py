import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from insitu_sr import downsample


def downsample_reference(array, scale, filter_name):
    for axis, factor in enumerate(scale):
        cells = np.split(array.astype(np.float64), range(factor, array.shape[axis], factor), axis)
        if filter_name == "trilinear":
            cells = [cell.take([(cell.shape[axis] - 1) // 2, cell.shape[axis] // 2], axis) for cell in cells]
        array = np.stack([cell.mean(axis) for cell in cells], axis)
    return array


def test_last_cell_may_be_partial():
    assert downsample(np.arange(10.0), scale=4).tolist() == [1.5, 5.5, 8.5]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [(4, 4, 4), (5, 5, 5), (4, 5, 6), (2, 2, 2), (8, 3, 1), (4, 4), (3, 7), (2, 11)])
@pytest.mark.parametrize("shape", [(40, 60, 120), (33, 41, 87)])
def test_filters_match_torch(isa, shape, scale, dtype):
    array = np.random.default_rng(0).normal(size=shape[-len(scale) :]).astype(dtype)
    tensor, tolerances = torch.from_numpy(array).double()[None, None], {"rtol": 0, "atol": 4 * np.finfo(dtype).eps}
    pool = functional.avg_pool3d if len(scale) == 3 else functional.avg_pool2d
    mean = downsample(array, scale, "mean")
    assert mean.dtype == dtype
    np.testing.assert_allclose(mean, pool(tensor, scale, ceil_mode=True)[0, 0], **tolerances)

    complete_cell_counts = tuple(n // s for n, s in zip(array.shape, scale, strict=True))  # torch has no partial cells
    tensor = tensor[(..., *(slice(n * s) for n, s in zip(complete_cell_counts, scale, strict=True)))]
    mode = "trilinear" if len(scale) == 3 else "bilinear"
    expected = functional.interpolate(tensor, complete_cell_counts, mode=mode, align_corners=False)[0, 0]
    np.testing.assert_allclose(
        downsample(array, scale, "trilinear")[tuple(map(slice, complete_cell_counts))], expected, **tolerances
    )


axes = st.tuples(st.integers(1, 45), st.integers(1, 10), st.sampled_from([1, 1, -1, 2]))


@given(st.lists(axes, min_size=1, max_size=3), st.sampled_from(["mean", "trilinear"]), st.randoms())
def test_strided_view_matches_reference(axes, filter_name, random):
    shape, scale, strides = zip(*axes, strict=True)
    order = random.sample(range(len(shape)), len(shape))
    padded = np.random.default_rng(1).normal(size=[shape[a] + 2 for a in order]).transpose(np.argsort(order))
    view = padded[(slice(1, -1),) * len(shape)][tuple(slice(None, None, stride) for stride in strides)]
    np.testing.assert_allclose(
        downsample(view, scale, filter_name), downsample_reference(view, scale, filter_name), atol=1e-14
    )


@pytest.mark.parametrize(("shape", "scale"), [((3, 10007), (2, 5)), ((9, 10, 11, 3), (4, 4, 4, 1))])
def test_long_rows_and_component_axes_match_reference(isa, shape, scale):
    array = np.random.default_rng(2).normal(size=shape)
    np.testing.assert_allclose(downsample(array, scale), downsample_reference(array, scale, "mean"), atol=1e-14)


DOWNSAMPLE_UNDER_MEMORY_LIMIT = """
import pathlib, resource, numpy, insitu_sr
view = numpy.ones((258, 258, 258), numpy.float32)[1:-1, 1:-1, 1:-1].T
insitu_sr.downsample(view[:8])
mapped_bytes = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + view.nbytes // 20,) * 2)
print(insitu_sr.downsample(view).mean())
view.copy()
"""


def test_strided_view_is_not_copied():
    """The address-space limit applies to C++ allocations too. The final copy shows that it is in force."""
    process = subprocess.run([sys.executable, "-c", DOWNSAMPLE_UNDER_MEMORY_LIMIT], capture_output=True, text=True)
    assert process.stdout == "1.0\n", process.stderr
    assert "MemoryError" in process.stderr


def test_huge_values_do_not_overflow():
    np.testing.assert_allclose(downsample(np.full((16, 16, 64), 3e38, np.float32)), 3e38, rtol=1e-6)


def test_big_endian_input_is_accepted():
    assert downsample(np.arange(8, dtype=">f4")).tolist() == [1.5, 5.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(8, int),), "not int64"),
        ((np.ones(8), 0), "from 1 to 64"),
        ((np.ones(8), 2.5), "must be an integer"),
        ((np.ones(8), (2, 2)), "one entry for each axis"),
        ((np.ones(8), 2, "cubic"), "'mean' or 'trilinear'"),
        ((np.ones((0, 4)),), "no cells"),
        ((np.ones((4,) * 4),), "at most three axes"),
        ((np.ma.masked_equal([1.0, 2.0], 1),), "lose its mask"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        downsample(*arguments)
