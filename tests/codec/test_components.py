"""The components of a variable have their own bounds and coding modes."""

from pathlib import Path

import numpy as np
import pytest
from run_helpers import read_run, write_downsampled, write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.core.filesystem import get_disk_bytes

SHAPE = (48, 64)


def stack_components(*components):
    return np.stack(components, 1)


@pytest.mark.parametrize("splits", [None, [[], [17], []], [[1], [], [30]]])
def test_relative_bound_uses_each_components_range(splits):
    field = generate_waves(2, SHAPE)
    series = stack_components(field, 1e5 * field, np.full_like(field, 7))
    with insitu_sr.open(write_run("run.bp", series, splits, max_error="0.1%"), "spline") as run:
        bounds = list(run.stored.variables["u"].get_field_bounds(1).values())
        assert bounds == pytest.approx(np.ptp(series[1], (1, 2)) / 1000)
        assert (np.abs(run["u"][1] - series[1]).max((1, 2)) <= bounds).all()


def test_relative_bound_joins_components_of_different_ranks(run_mpi):
    series = stack_components(generate_waves(2, SHAPE), 1e5 * generate_waves(2, SHAPE, seed=1))
    np.save("in.npy", series)
    run_mpi(3, "write_decomposed", "in.npy", "run.bp", "[[1], [], []]", '{"max_error": "0.1%"}')
    assert (np.abs(read_run("run.bp") - series).max((2, 3)) <= np.ptp(series, (2, 3)) / 1000).all()


@pytest.mark.parametrize("ulp_count", [1, 20])
def test_round_off_noise_adds_few_bytes_under_bound(ulp_count):
    field = generate_waves(4, SHAPE)
    noise = np.random.default_rng(0).integers(0, ulp_count + 1, field.shape) * np.spacing(np.float32(300))
    series = stack_components(field, (300 + noise).astype("f4"))
    write_run("constant.bp", stack_components(field, np.full_like(field, 300)), max_error=0.01)
    np.testing.assert_allclose(read_run(write_run("run.bp", series, max_error=0.01)), series, rtol=0, atol=0.01)
    assert get_disk_bytes(Path("run.bp")) < 1.2 * get_disk_bytes(Path("constant.bp"))


@pytest.mark.parametrize(("dtype", "amplitude"), [("f4", 1e-37), ("f4", 1e-40), ("f8", 1e-300)])
def test_tiny_component_has_same_relative_error_and_size(dtype, amplitude):
    field = generate_waves(3, SHAPE, dtype=np.float64)
    unit_error = read_run(write_run("unit.bp", stack_components(field, field).astype(dtype)))[:, 1] - field
    tiny = read_run(write_run("run.bp", stack_components(field, amplitude * field).astype(dtype)))[:, 1]
    assert np.std(tiny.astype(float) / amplitude - field) < 1.1 * np.std(unit_error)
    assert get_disk_bytes(Path("run.bp")) < 1.2 * get_disk_bytes(Path("unit.bp"))


@pytest.mark.parametrize(("max_error", "amplitude"), [(None, 1e300), (0.01, 1e17)])
def test_lossless_fallback_affects_one_component_at_one_step(max_error, amplitude):
    series = stack_components(*(generate_waves(4, SHAPE, seed, np.float64) for seed in (0, 1)))
    series[1, 0] *= amplitude
    series[1, 0, 3, 3] = np.nan
    with insitu_sr.open(write_downsampled("run.bp", series, max_error=max_error), "spline") as run:
        bounds = [run.stored.variables["u"].get_field_bounds(step) for step in range(3)]
        assert bounds == [{0: max_error, 1: max_error}, {0: 0, 1: max_error}, {0: max_error, 1: max_error}]
        result = run["u"][:]
        assert np.isfinite(run["u"].coarse[1]).all()
    np.testing.assert_array_equal(result[1, 0], series[1, 0])
    np.testing.assert_array_equal(
        result[:, 1], read_run(write_downsampled("single.bp", series[:, 1], max_error=max_error))
    )
    # The component's coder restarts after its lossless step.
    later_steps = read_run(write_downsampled("later.bp", series[2:, 0], max_error=max_error))
    assert np.std(result[2:, 0] - series[2:, 0]) < 1.1 * np.std(later_steps - series[2:, 0])
