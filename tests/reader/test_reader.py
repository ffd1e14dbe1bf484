from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from run_helpers import read_run, write_downsampled, write_run
from synthetic_data import compute_rms, generate_waves

import insitu_sr
from insitu_sr.models.compact import Compact
from insitu_sr.models.pretrained import get_weights_path
from insitu_sr.reader import indexing, prefetching, tiling

SHAPE = (5, 22, 3, 18)

WEIGHTS = get_weights_path(2, 4)  # A model file is used without a comparison with the spline.


@pytest.fixture(scope="module")
def variable_and_array(tmp_path_factory):
    path = write_downsampled(
        tmp_path_factory.mktemp("reader") / "run.bp", generate_waves(5, SHAPE[1:]), [[9], [], [7]], lossless_steps=[3]
    )
    with insitu_sr.open(path, "spline") as run:
        yield run["u"], np.stack(list(run["u"]))


def assert_same_selection(lazy, array, key):
    actual, expected = lazy[key], array[key]
    assert (type(actual), actual.shape, actual.dtype) == (type(expected), expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@given(st.one_of(npst.basic_indices(SHAPE, allow_newaxis=True), npst.integer_array_indices(SHAPE)))
def test_indexing_matches_numpy(variable_and_array, key):
    assert_same_selection(*variable_and_array, key)


class ArraySeries(indexing.LazySeries):
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.point_count = array, array.shape, array.dtype, 0

    def read_box(self, step, box, out=None):
        self.point_count += box.size
        return np.positive(self.array[step][box.slices], out=out)


ARRAY_SHAPE = (3, 40, 30, 20)
INDEX_ARRAYS = [np.array([[1], [-1]]), np.array([0, 2, 1]), np.array([[2, -2, 0]])]
AXIS_ITEMS = [
    st.one_of(st.slices(length), st.integers(-length, length - 1), st.sampled_from(INDEX_ARRAYS))
    for length in ARRAY_SHAPE
]


@given(st.one_of(npst.basic_indices(ARRAY_SHAPE, allow_newaxis=True), st.tuples(*AXIS_ITEMS)))
def test_indexing_in_parts_matches_numpy(key):
    array = np.arange(np.prod(ARRAY_SHAPE)).reshape(ARRAY_SHAPE)
    with patch.multiple(indexing, TILE_POINTS=27, MAX_SPARSITY=0.5):
        assert_same_selection(ArraySeries(array), array, key)


def test_sparse_selection_does_not_read_its_bounding_box():
    series = ArraySeries(np.broadcast_to(np.arange(4096), (1, *[4096] * 3)))
    np.testing.assert_array_equal(series[0, [0, -1], [0, -1], [5, -1]], [5, 4095])
    np.testing.assert_array_equal(series[0, ::1024, ::-2048, ::1024][1, 1], [0, 1024, 2048, 3072])
    assert series.point_count == 2 + 4 * 2 * 4


@pytest.mark.parametrize(
    "key",
    [
        [4, 0, 0],
        [],
        (2, slice(None), [0, 2]),
        (slice(None), [1, 5], ..., [0, 2], slice(3, 9)),
        np.arange(5) % 2 == 0,
        (..., np.eye(3, 18, dtype=bool)),
        (np.int64(-1), 3, 2, 1),
        (slice(None, None, -2), slice(20, 2, -7)),
    ],
    ids=str,
)
def test_mixed_indexing_matches_numpy(variable_and_array, key):
    assert_same_selection(*variable_and_array, key)
    coarse = variable_and_array[0].coarse
    assert_same_selection(coarse, np.asarray(coarse), (slice(1, 3), -1, ..., slice(2, None)))


@pytest.mark.parametrize("key", [5, -6, (0, 22), (0,) * 5, 1.5, "u", np.ones(4, bool), (..., ...)], ids=str)
def test_invalid_index_is_rejected(variable_and_array, key):
    with pytest.raises(IndexError):
        variable_and_array[0][key]


def test_result_is_independent_of_tile_size(monkeypatch):
    expected = read_run(write_downsampled("run.bp", generate_waves(1, (50, 41, 30))))
    monkeypatch.setattr(tiling, "TILE_CELLS", 27)
    np.testing.assert_allclose(read_run("run.bp"), expected, atol=1e-5)


def test_result_stays_within_range_of_each_step():
    series = generate_waves(3, (40, 40), sharpness=9).clip(0)
    result = read_run(write_run("run.bp", series))
    assert result.min() == 0
    assert (result.max((1, 2)) <= series.max((1, 2))).all()


def test_periodic_option_reduces_boundary_error():
    series = generate_waves(2, (48, 48))
    non_periodic_error, periodic_error = (
        read_run(write_downsampled("run.bp", series, periodic=p, exact=True)) - series for p in (False, [0])
    )
    assert compute_rms(periodic_error[:, [0, -1], 8:-8]) < 0.5 * compute_rms(non_periodic_error[:, [0, -1], 8:-8])
    np.testing.assert_allclose(periodic_error[:, 20:28], non_periodic_error[:, 20:28], atol=1e-5)


def test_errors_name_their_cause():
    write_run("run.bp", generate_waves(1, (16, 16)))
    with insitu_sr.open("run.bp", "spline") as run, pytest.raises(KeyError, match="no variable 'v': it has u"):
        run["v"]
    with pytest.raises(ValueError, match="it is closed"):
        run["u"][0]
    with pytest.raises(FileNotFoundError, match="does not exist"):
        insitu_sr.open("missing.bp")
    with pytest.raises(ValueError, match="not an insitu-sr run"):
        insitu_sr.open(".")
    insitu_sr.Writer("empty.bp").close()
    with pytest.raises(ValueError, match="no finished step"):
        insitu_sr.open("empty.bp")


def test_prefetching_and_parallel_tiles_match_serial_result(monkeypatch):
    write_downsampled("run.bp", generate_waves(36, (40, 90)), [[17], []])
    expected, order = read_run("run.bp", WEIGHTS), [*range(36), 3, 4, 5, 20, 21, 20, 35]
    monkeypatch.setattr(prefetching, "PREFETCH_POINT_COUNTS", range(1 << 22))
    monkeypatch.setattr(tiling, "TILE_CELLS", 64)
    threads_before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with insitu_sr.open("run.bp", WEIGHTS) as run:
            np.testing.assert_allclose([run["u"][step] for step in order], expected[order], atol=1e-4)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads_before)


def test_batched_steps_match_single_steps(monkeypatch):
    write_downsampled("run.bp", generate_waves(36, (2, 30, 41)), [[], [17], []], lossless_steps=[13])
    expected, order = read_run("run.bp", WEIGHTS), [*range(36), 3, 4, 5, 20, 21, 20, 35]
    sizes, restore_batch = [], Compact.restore_batch
    monkeypatch.setattr(Compact, "get_batch_size", lambda *_: 8)
    monkeypatch.setattr(Compact, "restore_batch", lambda *args: sizes.append(len(args[1])) or restore_batch(*args))
    with insitu_sr.open("run.bp", WEIGHTS) as run:
        np.testing.assert_allclose([run["u"][step] for step in order], expected[order], atol=1e-4)
    assert max(sizes) == 4
