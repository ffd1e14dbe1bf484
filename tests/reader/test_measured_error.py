"""The error figures of a run with detail, against the original values."""

import json
import subprocess
import sys

import numpy as np
import pytest
from run_helpers import DOWNSAMPLED, read_run, write_downsampled, write_run
from synthetic_data import compute_rms, generate_masked_field, generate_waves

import insitu_sr


def compute_step_psnr(actual, expected):
    axes = (-2, -1)
    value_ranges = np.nanmax(expected, axes) - np.nanmin(expected, axes)
    return 20 * np.log10(value_ranges / np.sqrt(np.nanmean(np.square(actual - expected, dtype=float), axes)))


def compute_gradient_norm(values):
    return np.sqrt(sum(np.nansum(np.square(np.diff(values, axis=axis)), (-2, -1)) for axis in (-2, -1)))


def generate_components():
    """The second component is weak, and is masked and constant in some blocks."""
    masked = 1e-3 * generate_masked_field(4, (48, 64))
    masked[:, :20][~np.isnan(masked[:, :20])] = 1e-3
    return np.stack([generate_waves(4, (48, 64), sharpness=2) + 3, masked], 1)


@pytest.mark.parametrize("splits", [None, [[], [20], [13, 40]]])
@pytest.mark.parametrize("options", [{}, {"psnr": 65}, {"max_error": "0.5%"}])
def test_measured_error_matches_the_truth(splits, options):
    series = generate_components()
    decoded = read_run(write_run("run.bp", series, splits, **options))
    with insitu_sr.open("run.bp", "spline") as run:
        measured = run["u"].measure_error()
        estimate = run["u"].estimate()
        assert run["u"].measure_error(slice(1, 3)).steps.tolist() == [1, 2]
    errors = decoded - series
    np.testing.assert_allclose(measured.psnr, compute_step_psnr(decoded, series), atol=0.1)
    expected_l2_error = np.sqrt(np.nansum(errors**2, (2, 3)) / np.nansum(series**2, (2, 3)))
    np.testing.assert_allclose(measured.relative_l2_error, expected_l2_error, rtol=0.02)
    expected_gradient_error = compute_gradient_norm(errors) / compute_gradient_norm(series)
    np.testing.assert_allclose(measured.relative_gradient_error, expected_gradient_error, rtol=0.15)
    assert estimate.rmse_interval[0] < compute_rms(errors[~np.isnan(errors)]) < estimate.rmse_interval[1]
    assert estimate.method == ("bounded" if "max_error" in options else "decoded")
    assert estimate.gradient_share < 1


@pytest.mark.parametrize("solid_value", [0, 1e6], ids=["solid", "outliers"])
def test_valid_values_in_a_mask_are_counted_once(solid_value):
    series = generate_waves(2, (48, 64), sharpness=2) + 3
    series[:, :30] = solid_value
    decoded = read_run(write_run("run.bp", series, psnr=50))
    with insitu_sr.open("run.bp", "spline") as run:
        measured = run["u"].measure_error()
    assert measured.point_count.ravel().tolist() == [48 * 64] * 2
    np.testing.assert_allclose(measured.psnr[:, 0], compute_step_psnr(decoded, series), atol=0.1)


@pytest.mark.parametrize("unit", [1e-300, 1e200])
def test_figures_do_not_depend_on_the_unit(unit):
    series = generate_waves(2, (32, 32), dtype=np.float64, sharpness=2)
    decoded = read_run(write_run("run.bp", series * unit, psnr=50)) / unit
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_allclose(run["u"].measure_error().psnr[:, 0], compute_step_psnr(decoded, series), atol=0.1)
        assert run["u"].estimate().rmse / unit == pytest.approx(compute_rms(decoded - series), rel=0.01)


def test_estimate_combines_downsampled_lossless_and_measured_steps():
    series = generate_waves(12, (48, 64), sharpness=2)
    write_downsampled("run.bp", series[:6])
    with insitu_sr.open("run.bp", "spline") as run:
        assert run["u"].measure_error() is None
    with insitu_sr.Writer("run.bp", mode="a", **DOWNSAMPLED | {"psnr": 30}) as writer:
        for step in range(6, 12):
            with writer.step(time=step, lossless=step == 8):
                writer.put("u", series[step])
    with insitu_sr.open("run.bp", "spline") as run:
        measured = run["u"].measure_error()
        assert measured.steps.tolist() == list(range(6, 12))
        assert np.isinf(measured.psnr[:, 0]).tolist() == [step == 8 for step in range(6, 12)]
        assert run["u"].estimate().rmse == pytest.approx(compute_rms(run["u"][:] - series), rel=0.2)


def test_info_reports_the_worst_step(run_cli):
    series = generate_waves(4, (48, 64), sharpness=2)
    with insitu_sr.Writer("run.bp") as writer:
        for values in series:
            with writer.step():
                writer.put("u", values)
    step_psnr = compute_step_psnr(read_run("run.bp"), series)
    summary = json.loads(run_cli("info run.bp --json"))["variables"]["u"]
    np.testing.assert_allclose(np.ravel(summary["step_psnr"]), step_psnr, atol=0.1)
    assert summary["worst_step_psnr"] == summary["step_psnr"][summary["worst_step"]][0] == min(summary["step_psnr"])[0]
    assert (summary["psnr"], summary["has_coarse_fields"], summary["restored_by"]) == (40, False, "decoded")


def test_reads_that_need_no_generator_do_not_import_torch():
    series = generate_waves(3, (48, 64), sharpness=2)
    series[:, :16] = 0
    series[0] = 1
    write_run("detail.bp", series, [[16], []])
    write_run("bounded.bp", series, max_error=0.01)
    program = """
import sys
import insitu_sr
for path, model in ("detail.bp", "spline"), ("bounded.bp", None):
    u = insitu_sr.open(path, model)["u"]
    u[:], u.coarse[1], u.estimate(), u.measure_error(), u.regrid(scale=3)[1], u.at(1, [[1.5, 2.5]])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
