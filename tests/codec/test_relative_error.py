"""The max_relative_error option."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from quality_helpers import compute_step_psnr, extreme_series
from run_helpers import read_run, write_run
from synthetic_data import compute_rms, generate_waves

import insitu_sr
from insitu_sr.core.filesystem import get_disk_bytes


def assert_relative_error(series, result, fraction):
    np.testing.assert_array_equal(np.isnan(result), np.isnan(series))
    true, decoded = (values[~np.isnan(series)].astype(np.float64) for values in (series, result))
    np.testing.assert_array_equal(np.sign(decoded), np.sign(true))
    assert (np.abs(decoded[true != 0] / true[true != 0] - 1) <= fraction).all()


@settings(max_examples=40)
@given(extreme_series(), st.sampled_from([0.9, 0.05, 1e-3, 2e-6, 1e-8, 1e-14]), st.sampled_from(["best", "fast"]))
def test_bound_holds_for_any_magnitude_and_decomposition(case, fraction, effort):
    series, splits, scale = case
    result = read_run(write_run("run.bp", series, splits, scale=scale, max_relative_error=fraction, effort=effort))
    assert_relative_error(series, result, fraction)


def test_wide_field_is_compressed_and_no_generator_breaks_its_bound():
    series = 10 ** (4 * generate_waves(5, (96, 128)))
    series[:, :20, :20], series[:, 30:50, :20], series[:, 60, 7] = 0, 3, -0.0
    series[:, 70:] *= -1
    result = read_run(write_run("run.bp", series, max_relative_error=0.05), None)
    assert_relative_error(series, result, 0.05)
    np.testing.assert_array_equal(np.signbit(result), np.signbit(series))
    assert (result[:, 32:48, :20] == 3).all()
    assert get_disk_bytes(Path("run.bp")) < series.nbytes / 12


def test_bound_holds_while_zeros_signs_and_codecs_come_and_go():
    waves = generate_waves(7, (40, 50))
    series = np.stack([waves[0], np.sign(waves[1]), waves[2].clip(0), 0 * waves[3], np.exp(waves[4]), *waves[5:]])
    write_run("run.bp", series, max_relative_error=0.01, keyframe_interval=5)
    assert_relative_error(series, read_run("run.bp"), 0.01)
    with insitu_sr.open("run.bp", "spline") as run:
        assert_relative_error(series[6], run["u"][6], 0.01)


def test_stored_error_is_that_of_the_values():
    series = np.exp(generate_waves(3, (60, 70)))
    with insitu_sr.open(write_run("run.bp", series, max_relative_error=0.02), "spline") as run:
        assert compute_step_psnr(series, run["u"][:]).min() > 40
        assert run["u"].estimate().rmse == pytest.approx(compute_rms(run["u"][:] - series), rel=0.01)
