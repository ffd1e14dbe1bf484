"""Inputs for the device encoder, and the checks that its runs must pass on a GPU and on the host backend alike."""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest
from quality_helpers import assert_psnr
from run_helpers import read_run
from synthetic_data import generate_masked_field, generate_waves, split_into_blocks

import insitu_sr
from insitu_sr import _core
from insitu_sr.core.filesystem import get_disk_bytes


@dataclass
class DeviceCase:
    series: np.ndarray
    options: dict
    splits: list | None = None
    exact_region: object = None


def generate_smooth(step_count, shape):
    """Return drifting waves that cells of 4 or 8 points resolve."""
    step, *axes = np.ogrid[tuple(slice(n) for n in (step_count, *shape))]
    terms = (np.sin(x / (6 + axis) + step / 9) * np.cos(axes[axis - 1] / 11) for axis, x in enumerate(axes))
    return sum(terms).astype(np.float32)


def make_local_noise_case():
    """Return two tile groups, of which one has a feature that the local limit protects."""
    series = generate_smooth(3, (50, 75, 73))
    series[1:, 20:30, 5:17, 30:41] += np.random.default_rng(0).normal(0, 1, (2, 10, 12, 11))
    return DeviceCase(series, {})


def make_float64_case():
    return DeviceCase(generate_waves(3, (33, 13, 45), 0, np.float64, 2) * 1e200, {"psnr": 95})


def make_masked_case(options):
    series = generate_waves(3, (30, 41, 36), sharpness=2) + np.float32(3)
    series[:, :16, :16] = 3.25
    series[:, -7:, 25:] = np.nan
    series[1, 20, 3, 4] = 1e20
    return DeviceCase(series, options, [[], [], [13]], np.s_[:, :16, :16])


def make_solid_case():
    series = np.nan_to_num(generate_masked_field(3, (90, 70)) + 4)
    return DeviceCase(series, {"psnr": 55}, exact_region=series == 0)


def make_jump_case():
    """Return a static field, and then one of another shape and magnitude, around a keyframe."""
    static = generate_waves(1, (70, 90), sharpness=3).repeat(3, 0)
    series = np.concatenate([static, generate_smooth(2, (70, 90)), 1e6 * generate_waves(2, (70, 90), 1)])
    return DeviceCase(series, {"psnr": 50, "keyframe_interval": 4})


def make_relative_case():
    waves = generate_waves(3, (24, 30, 70))
    series = np.exp(2 * waves) * np.sign(waves[:, ::-1])
    series[:, :8, :8] = 0
    series[:, 12, 20:23] = np.nan
    return DeviceCase(series, {"max_relative_error": 0.01})


DEVICE_CASES = {
    "local_noise": make_local_noise_case,
    "fine_float64": make_float64_case,
    "masked": lambda: make_masked_case({"psnr": 45}),
    "masked_bound": lambda: make_masked_case({"max_error": 0.002}),
    "solid": make_solid_case,
    "jump": make_jump_case,
    "line": lambda: DeviceCase(generate_waves(2, (3001,)), {"psnr": 60}),
    "smooth_bound": lambda: DeviceCase(generate_smooth(3, (131, 97)), {"max_error": 0.05}),
    "range_bound": lambda: DeviceCase(generate_waves(3, (40, 52)), {"max_error": "0.1%"}, [[17], []]),
    "ratio": lambda: DeviceCase(generate_waves(4, (96, 128), sharpness=2), {"ratio": 12}),
    "relative": make_relative_case,
}


@contextmanager
def emulate_device(order="forward"):
    """Give host arrays to the device encoder, whose loops run in `order`, unless that is None."""
    _core.emulate_device(_core.LoopOrder.__members__.get(order))
    try:
        yield
    finally:
        _core.emulate_device(None)


def write_case(path, case, convert=np.asarray, **options):
    """Write `case` from the arrays that `convert` gives, and check that the host encoder was never needed."""
    shape = case.series.shape[1:]
    before = _core.get_device_counters()
    with insitu_sr.Writer(path, mode="w", **case.options | options) as writer:
        for values in map(convert, case.series):
            with writer.step():
                for box in split_into_blocks(shape, case.splits):
                    writer.put("u", values[box.slices], shape, box.start)
    after = _core.get_device_counters()
    assert after["fields"] - before["fields"] >= len(case.series)
    assert after["fallbacks"] == before["fallbacks"]
    return path


def check_case(path, case):
    """Check every guarantee of the run of `case` at `path`, and return its decoded values."""
    result, options = read_run(path), case.options
    series = case.series.astype(np.float64)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(series))
    if case.exact_region is not None:
        np.testing.assert_array_equal(result[case.exact_region], series[case.exact_region])
    is_outlier = series == np.float32(1e20)
    assert (result[is_outlier] == series[is_outlier]).all()
    inliers = np.where(is_outlier, np.nan, series).reshape(len(series), -1)
    widths = np.nanmax(inliers, 1) - np.nanmin(inliers, 1)
    errors = (result - series).reshape(len(series), -1) / widths[:, None]
    if "max_error" in options:
        bound = options["max_error"]
        assert (np.nanmax(np.abs(errors), 1) <= (0.001 if bound == "0.1%" else bound / widths)).all()
    elif "max_relative_error" in options:
        assert not (np.abs(result - series) > options["max_relative_error"] * np.abs(series)).any()
    else:
        if "ratio" in options:
            assert 0.9 < options["ratio"] * get_disk_bytes(path) / case.series.nbytes <= 1
        else:
            true = np.where(is_outlier, np.nan, case.series)
            assert_psnr(true, result, options.get("psnr", 40), uses_previous_range=bool(case.splits))
        np.testing.assert_allclose(np.nanmean(errors, 1), 0, atol=1e-6)
    with insitu_sr.open(path, "spline") as run:
        measured = run["u"].measure_error()
    assert measured.rmse[:, 0] == pytest.approx(np.sqrt(np.nanmean(errors**2, 1)) * widths, rel=0.003)
    return result
