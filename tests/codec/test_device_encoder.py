"""The GPU writer's kernels, run as plain loops on the host. tests/gpu checks that a GPU gives the same bytes."""

from pathlib import Path

import numpy as np
import pytest
from device_writing import DEVICE_CASES, DeviceCase, check_case, emulate_device, generate_smooth, write_case
from hypothesis import given, settings
from hypothesis import strategies as st
from quality_helpers import assert_psnr, compute_step_psnr, extreme_series, iter_fields, read_records
from run_helpers import read_run, write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr import _core
from insitu_sr.core.filesystem import get_disk_bytes


@pytest.mark.parametrize("name", DEVICE_CASES)
def test_guarantees_hold_and_no_result_depends_on_loop_order(name):
    case = DEVICE_CASES[name]()
    with emulate_device():
        expected = check_case(write_case(Path("forward.bp"), case), case)
    for order in "reversed", "shuffled":
        with emulate_device(order):
            np.testing.assert_array_equal(read_run(write_case("other.bp", case, threads=2)), expected)


@settings(max_examples=15)
@given(extreme_series(), st.sampled_from([20, 40, 60, 90]))
def test_psnr_ranges_and_masks_hold_for_any_magnitude_and_decomposition(case, psnr):
    series, splits, scale = case
    with emulate_device("shuffled"):
        result = read_run(write_run("run.bp", series, splits, scale=scale, psnr=psnr))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(series))
    for true, decoded in iter_fields(series, result):
        assert_psnr(true, decoded, psnr, uses_previous_range=any(splits))


@pytest.mark.parametrize("options", [{"psnr": 40}, {"psnr": 70}, {"max_error": 0.01}])
def test_size_is_near_host_encoder_and_gradients_are_measured(options):
    # On a random walk, the host's other transform and predictors gain nothing.
    case = DeviceCase(np.random.default_rng(0).normal(size=(4, 160, 200)).cumsum(0).astype(np.float32), options)
    with emulate_device():
        actual = write_case(Path("device.bp"), case)
    expected = write_run(Path("host.bp"), case.series, effort="fast", **options)
    assert get_disk_bytes(actual) < 1.03 * get_disk_bytes(expected)
    errors = read_run(actual) - case.series
    gradient_rmse = np.sqrt(sum((np.diff(errors, axis=axis) ** 2).sum((1, 2)) for axis in (1, 2)) / errors[0].size)
    with insitu_sr.open(actual, "spline") as run:
        assert run["u"].measure_error().gradient_rmse[:, 0] == pytest.approx(gradient_rmse, rel=0.003)
    if "psnr" in options:
        assert compute_step_psnr(case.series, case.series + errors).max() < options["psnr"] + 1


def test_sketch_has_signs_of_errors_in_drawn_tile_group():
    case = DeviceCase(generate_smooth(3, (600, 500)), {"psnr": 50})
    with emulate_device():
        errors = case.series - read_run(write_case("run.bp", case))
    for record, groups in zip(read_records("run.bp"), errors.reshape(3, 2, 1, 300, 500), strict=True):
        error = record.read_measured_errors()[0]
        sums = np.array(error.compare_sketch(groups[error.sketched_group]))
        assert sums.min() > -1e-3 * sums.max()
        share = np.square(groups[error.sketched_group]).sum() / np.square(groups).sum()
        assert error.sketched_share == pytest.approx(share, rel=0.01)


def test_later_steps_need_few_rounds():
    case = DeviceCase(generate_waves(12, (160, 200), sharpness=1), {"psnr": 50})
    round_count = _core.get_device_counters()["rounds"]
    with emulate_device():
        write_case("run.bp", case)
    assert _core.get_device_counters()["rounds"] - round_count < 1.7 * len(case.series)


def test_block_may_move_between_device_and_host():
    series = generate_smooth(5, (60, 70))
    with insitu_sr.Writer("run.bp", psnr=60) as writer:
        for step, values in enumerate(series):
            with emulate_device(None if step in (1, 4) else "forward"), writer.step():
                writer.put("u", values)
    assert_psnr(series, read_run("run.bp"), 60)


def test_best_effort_uses_host_encoder():
    series = generate_waves(3, (60, 70))
    with emulate_device():
        actual = read_run(write_run("run.bp", series, effort="best"))
    np.testing.assert_array_equal(actual, read_run(write_run("host.bp", series, effort="best")))
