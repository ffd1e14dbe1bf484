"""What a run keeps when it is written with no quality option."""

from pathlib import Path

import numpy as np
import pytest
from quality_helpers import assert_psnr
from run_helpers import read_run, write_run
from synthetic_data import generate_waves

from insitu_sr.core.filesystem import get_disk_bytes

TIME, Y, X = np.ogrid[:4, :72, :120]
HARD_SERIES = {
    "noise": np.random.default_rng(1).normal(size=(4, 72, 120)),
    "short_waves": np.exp(-((X - 50 - 4 * TIME) ** 2 + (Y - 30) ** 2) / 300) * np.cos(1.6 * (X - 4 * TIME)),
    "spots": (np.sin(0.6 * X + 0.1 * TIME) * np.sin(0.55 * Y)).clip(0) ** 3,
    "front": np.tanh(2 * (Y - 20 - 2.7 * TIME - 6 * np.cos(X / 9))),
}


@pytest.mark.parametrize("name", HARD_SERIES)
def test_each_component_reaches_40_db(name):
    series = np.stack([HARD_SERIES[name], 1e-3 * HARD_SERIES[name][::-1]], 1).astype(np.float32)
    result = read_run(write_run("run.bp", series, scale=8))
    for component in range(2):
        assert_psnr(series[:, component], result[:, component], 40)


def test_small_wave_packet_survives_in_large_smooth_grid():
    time, y, x = np.ogrid[:2, :600, :700]
    series = np.sin(x / 150) * np.cos(y / 170) + np.exp(-((y - 301) ** 2 + (x - 99) ** 2) / 80) * np.sin(1.4 * y + time)
    assert_psnr(series, read_run(write_run("run.bp", series)), 40)


@pytest.mark.parametrize("splits", [None, [[9, 20, 31, 50], [12, 30, 44, 70]]])
@pytest.mark.parametrize("decade_count", [4, 9])
@pytest.mark.parametrize("effort", ["best", "fast"])
def test_positive_field_keeps_small_values(decade_count, splits, effort):
    exponent = np.tanh(2 * np.sin(Y / 19 + 0.1 * TIME) * np.cos(X / 23)) + 0.03 * generate_waves(4, (72, 120))
    series = (10 ** (decade_count / 2 * exponent)).astype(np.float32)
    result = read_run(write_run("run.bp", series, splits, effort=effort), None)
    assert_psnr(series, result, 40, uses_previous_range=bool(splits))
    assert (np.abs(np.log2(result / series)) > 1).mean((1, 2)).max() < 0.01


def test_explicit_psnr_has_no_protections():
    series = 10 ** (2 * generate_waves(2, (72, 120)))
    assert (np.abs(np.log2(read_run(write_run("run.bp", series, psnr=40)) / series)) > 1).mean() > 0.1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(500,), (40, 50), (14, 20, 30)])
def test_whole_numbers_are_exact(shape, dtype):
    rng = np.random.default_rng(0)
    waves = generate_waves(2, shape, sharpness=1)
    series = np.stack([waves[0] > 0, np.round(900 * waves[1]), rng.integers(-65535, 65536, shape)]).astype(dtype)
    series[rng.random(series.shape) < 0.02] = np.nan
    np.testing.assert_array_equal(read_run(write_run("run.bp", series, [[7]] * len(shape)), None), series)


def test_one_fraction_among_whole_numbers_is_found():
    series = np.round(200 * generate_waves(1, (64, 64), sharpness=1))
    series[0, 41, 17] = 0.5
    result = read_run(write_run("run.bp", series))
    assert_psnr(series, result, 40)
    assert (result != np.round(result)).mean() > 0.5


def test_labels_take_few_bytes():
    labels = np.broadcast_to(1000 * (Y // 17) + (X + Y // 3) // 25, (2, 48, 72, 120)).astype(np.float32)
    np.testing.assert_array_equal(read_run(write_run("run.bp", labels)), labels)
    assert get_disk_bytes(Path("run.bp")) < labels.nbytes / 1000
