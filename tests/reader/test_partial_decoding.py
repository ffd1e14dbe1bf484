"""Decoding follows the request. Costs are counted in bytes read and parts decoded."""

import functools
import gc
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from run_helpers import write_run

from insitu_sr import _core
from insitu_sr.core.geometry import Box
from insitu_sr.storage import samples
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.cache import CACHE, ByteCache
from insitu_sr.storage.coarse_assembly import read_coarse, read_valid_means
from insitu_sr.storage.stored_run import LostStepError, StoredRun

PLANE_SHAPE = (530, 701)  # Two tile groups, whose boundary splits a coarse cell and a word of a mask.
VOLUME_SHAPE = (128, 128, 128)  # Eight tile groups.


def generate_series(step_count, shape, noise=0.0):
    time, *axes = np.ogrid[tuple(map(slice, (step_count, *shape)))]
    waves = (np.sin(axis / (11 + 6 * index) + time / 5).astype(np.float32) for index, axis in enumerate(axes))
    series = functools.reduce(np.add, waves)
    return series + noise * np.random.default_rng(0).standard_normal(series.shape, np.float32) if noise else series


def add_masks(series):
    """Add a constant region, a static mask, a moving mask with another value, and one outlier."""
    series = series.copy()
    series[:, 200:290, 300:420] = 0
    series[:, :90, 250:500] = np.nan
    for step in (1, 2, 4):
        series[step, 60 : 80 + step, 340 + step : 600] = -np.inf
    series[3, 400, 650] = 1e30
    return series


def open_series(path="run.bp"):
    return DecodedSeries(StoredRun.open(Path(path)).variables["u"])


def draw_box(rng, shape):
    start = rng.integers(shape)
    stop = start + 1 + rng.integers(np.subtract(shape, start)) * rng.integers(2, size=len(shape))
    return Box(tuple(start.tolist()), tuple(stop.tolist()))


def count_bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.fixture(scope="module")
def volume_path(tmp_path_factory):
    series = generate_series(6, VOLUME_SHAPE, noise=0.02)
    series[:, 30:100, 30:100, 60:70] = np.nan
    return write_run(tmp_path_factory.mktemp("volume") / "run.bp", series, psnr=53, keyframe_interval=4, effort="fast")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"psnr": 70, "effort": "fast"},
        {"max_error": 0.01},
        {"max_error": 0.01, "effort": "fast"},
        {"max_error": 10},
        {"max_error": 0},
        {"max_relative_error": 0.1},
        {"max_relative_error": 0.1, "effort": "fast"},
    ],
    ids=str,
)
def test_any_region_equals_the_slice_of_the_whole_step(options):
    original = add_masks(generate_series(5, PLANE_SHAPE))
    write_run("run.bp", original, keyframe_interval=3, **options)
    sequential = open_series()
    whole = np.stack([sequential.read_box(step, Box.from_shape(PLANE_SHAPE)) for step in range(5)])
    is_masked = ~(np.abs(original) < 1e30)
    np.testing.assert_array_equal(whole[is_masked], original[is_masked])
    tolerances = {"rtol": options.get("max_relative_error", 0), "atol": options.get("max_error", 1)}
    assert np.allclose(whole, original, equal_nan=True, **tolerances)
    rng = np.random.default_rng(1)
    series = open_series()
    for step in rng.integers(5, size=16):
        box = draw_box(rng, PLANE_SHAPE)
        strided = np.empty(box.shape[::-1], np.float32).T
        assert series.read_box(step, box, strided).tobytes() == whole[step][box.slices].tobytes()


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (lambda values: values.astype(np.float64), {"psnr": 30}),
        (lambda values: np.round(3 * values), {}),
        (lambda values: (9 * values).astype(np.int16), {}),
    ],
    ids=["float64", "whole numbers", "int16"],
)
def test_any_box_of_components_and_blocks_equals_the_slice_of_the_whole_step(convert, options):
    shape = (50, 3, 30, 70)
    original = convert(generate_series(3, shape))
    write_run("run.bp", original, [[21], [1], [], [33]], **options)
    whole = [open_series().read_box(step, Box.from_shape(shape)) for step in range(3)]
    assert np.abs(whole - original).max() <= (1.5 if options else 0)
    rng = np.random.default_rng(2)
    series = open_series()
    for step in rng.integers(3, size=16):
        box = draw_box(rng, shape)
        np.testing.assert_array_equal(series.read_box(step, box), whole[step][box.slices])


@pytest.mark.parametrize("options", [{"psnr": 0}, {"psnr": 0, "filter": "trilinear"}, {"psnr": 30}], ids=str)
def test_coarse_cells_do_not_depend_on_the_requested_box(options):
    write_run("run.bp", add_masks(generate_series(5, PLANE_SHAPE))[2:4], [[77], []], **options)
    cells = Box.from_shape(open_series().variable.grid.coarse_shape)
    whole = read_coarse(open_series(), 1, cells)
    valid_means = read_valid_means(open_series(), 1, cells)
    assert np.isnan(valid_means[0, :20, 70:120]).all()
    assert np.abs(whole.values).max() <= 2
    rng = np.random.default_rng(3)
    series = open_series()
    for box in [Box((5, 100), (6, 101)), *(draw_box(rng, cells.shape) for _ in range(10))]:
        np.testing.assert_array_equal(read_coarse(series, 1, box).values[0], whole.values[0][box.slices])
        np.testing.assert_array_equal(read_valid_means(series, 1, box)[0], valid_means[0][box.slices])


def test_point_series_decodes_one_tile_group_once_and_reads_its_bytes(volume_path):
    series = open_series(volume_path)
    point = Box.from_extent((70, 70, 100), (1, 1, 1))
    initial_count = count_bytes_read()
    for step in range(6):
        series.read_box(step, point)
        series.read_box(step, point.expand(2))
    assert series.decoded_part_count == 6
    assert count_bytes_read() - initial_count < series.variable.get_stored_bytes() / 4


def test_each_tile_group_continues_from_its_own_step(volume_path):
    series = open_series(volume_path)
    counts = []
    for step, stop in [(2, (9, 9, 9)), (3, (9, 9, 99)), (5, (99, 99, 99)), (5, (99, 9, 9))]:
        series.read_box(step, Box.from_shape(stop))
        counts.append(series.decoded_part_count)
    assert np.diff([0, *counts]).tolist() == [3, 1 + 4, 8 * 2, 0]


def test_reserved_window_is_decoded_once(volume_path):
    series = open_series(volume_path)
    series.reserve_window(3)
    for step in range(1, 5):
        for neighbour in (step - 1, step, step + 1):
            series.read_box(neighbour, Box.from_shape((9, 9, 9)))
    assert series.decoded_part_count == 6


def test_threads_and_eviction_do_not_change_values(volume_path, monkeypatch):
    box = Box((60, 60, 60), (70, 70, 70))
    expected = [open_series(volume_path).read_box(step, box) for step in (0, 1, 4)]
    monkeypatch.setattr("insitu_sr.storage.part_decoding.get_core_count", lambda: 3)
    monkeypatch.setattr(CACHE, "max_bytes", 8 << 20)
    series = open_series(volume_path)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda step: series.read_box(step, box), (0, 1, 4))), expected)
    assert CACHE.byte_count <= 8 << 20


def test_corrupt_tile_group_fails_only_the_reads_that_need_it(volume_path):
    shutil.copytree(volume_path, "run.bp")
    data = bytearray(Path("run.bp/data.0").read_bytes())
    data[len(data) // 10] ^= 1
    Path("run.bp/data.0").write_bytes(data)
    intact = open_series(volume_path)
    series = open_series()
    errors = {}
    for box in Box.from_shape(VOLUME_SHAPE).iter_tiles((64, 64, 64)):
        try:
            np.testing.assert_array_equal(series.read_box(1, box), intact.read_box(1, box))
        except LostStepError as error:
            errors[box] = str(error)
    for box, message in errors.items():
        slices = ", ".join(f"{start}:{stop}" for start, stop in zip(box.start, box.stop, strict=True))
        assert f"tile group [{slices}] of field 0" in message
        np.testing.assert_array_equal(series.read_box(4, box), intact.read_box(4, box))
    assert len(errors) in (1, 2)  # Neighbours in the record may share the page.


def test_every_changed_byte_of_a_paged_record_is_detected():
    values = generate_series(1, (128, 128), noise=0.1)[0]
    layout = _core.resolve_layout({}, values.dtype, values.shape)
    data = bytes(_core.BlockEncoder(layout, False, np.nan).encode(_core.ArrayView(values), 0, 0.001))
    record = _core.Record.open(lambda offset, size: data[offset : offset + size], len(data))
    assert record.byte_count < 512
    record.verify()
    assert record.byte_count == len(data) > 8192
    for index in [*range(256), *range(256, len(data), 97), len(data) - 1]:
        with pytest.raises(ValueError, match="corrupt record"):
            _core.Record(data[:index] + bytes([data[index] ^ 4]) + data[index + 1 :]).verify()
    for size in (3, 100, len(data) - 1):
        with pytest.raises(ValueError, match="corrupt record"):
            _core.Record(data[:size]).verify()


def test_constant_block_needs_no_history_and_no_memory():
    shape = (256, 256, 256)
    write_run("run.bp", np.broadcast_to(np.float32(7), (3, *shape)))
    series = open_series()
    gc.collect()
    initial_bytes = CACHE.byte_count
    assert (series.read_box(2, Box((9, 9, 9), (19, 19, 19))) == 7).all()
    assert series.decoded_part_count == 1
    assert CACHE.byte_count - initial_bytes < 1 << 14


def test_tile_groups_give_means_output_map_and_exact_values():
    write_run("run.bp", add_masks(generate_series(5, PLANE_SHAPE, noise=0.1))[:1], psnr=45, effort="fast")
    series = open_series()
    groups = series.read_tile_groups(0, 0, Box.from_shape(PLANE_SHAPE))
    assert [group.start[1] for group in groups] == _core.get_tile_group_boundaries(PLANE_SHAPE)[1][:-1] == [0, 350]
    for group in groups:
        assert group.cell_edges == [1, 1]
        clipped = group.means.clip(*group.clip_range)
        end = group.clip_range[group.sum_correction >= 0]
        values = group.offset + group.unit * (clipped + abs(group.sum_correction) * (end - clipped))
        is_exact, exact_values = group.read_exact_values()
        box = Box.from_extent(group.start, group.shape)
        np.testing.assert_allclose(np.where(is_exact, exact_values, values), series.read_field(0, 0, box), atol=1e-5)


def test_samples_come_from_a_bounded_selection_of_blocks(monkeypatch):
    write_run("run.bp", generate_series(1, (512, 512)), [range(64, 512, 64)] * 2, psnr=0)
    all_samples = samples.read_samples(open_series(), 0, 0)
    monkeypatch.setattr(samples, "MAX_SAMPLED_POINTS", 64 * 64)
    series = open_series()
    assert 0 < len(samples.read_samples(series, 0, 0)) < len(all_samples)
    assert series.decoded_part_count == 1


def test_cache_grows_only_for_values_that_are_requested_again():
    cache = ByteCache(max_bytes=50, initial_capacity=20)
    token = object()
    byte_counts = []
    for key_count in (4, 4, 9, 9):
        for index in range(key_count):
            cache.put((token, index), cache.get((token, index)) or "value", 10)
        byte_counts.append(cache.byte_count)
    assert byte_counts == [20, 40, 40, 50]
    cache.release_token(token)
    assert cache.byte_count == 0
