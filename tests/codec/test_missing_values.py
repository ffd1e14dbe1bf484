import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from run_helpers import DOWNSAMPLED_FLAGS, read_run, write_downsampled, write_run
from scipy.ndimage import binary_dilation
from synthetic_data import (
    compute_cell_sums,
    compute_piecewise_constant_rmse,
    compute_rms,
    decompositions,
    generate_fronts,
    generate_masked_field,
    generate_waves,
)

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr


def generate_mask(series, fraction=0.3, seed=9):
    """Return a time-varying mask that covers `fraction` of `series`."""
    heights = generate_waves(len(series), [max(n // 3, 1) for n in series.shape[1:]], seed)
    heights = heights[np.ix_(range(len(series)), *(np.arange(n) * max(n // 3, 1) // n for n in series.shape[1:]))]
    return heights > np.quantile(heights, 1 - fraction)


@settings(max_examples=120)
@given(decompositions(), st.sampled_from([np.float32, np.float64]), st.data())
def test_missing_values_are_bit_exact_and_do_not_affect_valid_values(decomposition, dtype, data):
    (shape, splits), rng = decomposition, np.random.default_rng(data.draw(st.integers(0, 99)))
    fill_value = data.draw(st.sampled_from([-9999, 0, 0.25, float(np.finfo(dtype).max)]))
    options = data.draw(st.sampled_from([{}, {"filter": "trilinear"}, {"exact": True}, {"max_error": 0.05}]))
    series = generate_waves(4, shape, dtype=dtype, sharpness=1)
    missing = rng.random(series.shape) < data.draw(st.sampled_from([0.01, 0.3, 0.99]))
    missing[2], missing[3, : shape[0] // 2] = data.draw(st.booleans()), True
    series[missing] = rng.choice(
        [np.nan, -np.nan, np.inf, -np.inf, fill_value][data.draw(st.integers(0, 4)) :], missing.sum()
    )
    result = read_run(
        write_downsampled("run.bp", series, splits, scale=(3,) * len(shape), fill_value=fill_value, **options)
    )
    assert result[missing].tobytes() == series[missing].tobytes()
    assert (np.abs(result[~missing]) <= 1).all()
    assert (result[~missing & (series != fill_value)] != fill_value).all()
    error = np.where(missing, 0, result) - np.where(missing, 0, series)
    if "max_error" in options:
        assert np.abs(error).max() <= options["max_error"]
    elif "exact" in options:
        np.testing.assert_allclose(compute_cell_sums(error, (3,) * len(shape)), 0, atol=1e-4)
    elif "filter" not in options:
        np.testing.assert_allclose(error.reshape(len(series), -1).mean(1), 0, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"filter": "trilinear"}, {"exact": True}], ids=str)
@pytest.mark.parametrize("fraction", [0.01, 0.3])
def test_random_mask_keeps_valid_values_accurate(fraction, options):
    series = generate_waves(3, (40, 44), sharpness=1)
    missing = np.random.default_rng(0).random(series.shape) < fraction
    series[missing] = np.nan
    result = read_run(write_downsampled("run.bp", series, [[17], []], scale=3, **options))
    # The trilinear filter reads one point of each cell, which may be masked.
    tolerance = 1.2 if "filter" in options else 1
    assert compute_rms((result - series)[~missing]) < tolerance * compute_piecewise_constant_rmse(series, (3, 3))


@given(st.integers(8, 200), st.sampled_from([0.01, 0.1]), st.sampled_from([0, 0.002, 0.05]), st.integers(0, 99))
def test_run_length_masks_with_isolated_points_round_trip(column_count, flip_probability, noise_probability, seed):
    rng, series = np.random.default_rng(seed), generate_waves(3, (9, 10, column_count))
    runs = np.cumsum(rng.random((9, 1, column_count)) < flip_probability, -1) % 2 == seed % 2
    series[runs ^ (rng.random(series.shape) < noise_probability)] = np.nan
    np.testing.assert_array_equal(np.isnan(read_run(write_run("run.bp", series))), np.isnan(series))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("fill_value", [np.nan, 1e20, 9.97e36, -9999, (1e20, -1e30, 1e10)], ids=str)
@pytest.mark.parametrize("fraction", [1e-4, 0.3, 0.9])
def test_undeclared_fill_values_and_spikes_keep_valid_values_accurate(fill_value, fraction, order):
    clean = 280 + 10 * generate_waves(3, (36, 40, 44), sharpness=0.5)
    missing, series = generate_mask(clean, fraction), np.array(clean, order=order)
    series[missing] = np.repeat(fill_value, missing.sum())[:: np.size(fill_value)]
    result = read_run(write_downsampled("run.bp", series, [[17], [], []]))
    np.testing.assert_array_equal(result[missing], series[missing])
    assert compute_rms((result - clean)[~missing]) < 1.3 * compute_rms(
        (read_run(write_downsampled("clean.bp", clean)) - clean)[~missing]
    )


@pytest.mark.parametrize("splits", [None, [[64], [50]]])
@pytest.mark.parametrize("order", "CF")
def test_error_at_mask_boundary_is_under_twice_interior_error(splits, order):
    series = np.array(generate_masked_field(36, (120, 150)), order=order)
    series[20:, 3:30, 5:11] = np.nan
    missing = np.isnan(series)
    near_mask = binary_dilation(missing, np.ones((1, 3, 3)))
    result = read_run(write_downsampled("run.bp", series, splits))
    assert compute_rms((result - series)[near_mask & ~missing]) < 2 * compute_rms((result - series)[~near_mask])
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_allclose(run["u"][25, 18:70, 33:90], result[25, 18:70, 33:90], atol=1e-6)


def test_fully_masked_block_does_not_affect_neighbour():
    clean = generate_waves(2, (48, 48))
    series = clean.copy()
    series[:, :22] = 1e20
    with insitu_sr.open(write_downsampled("run.bp", series, [[22], []], fill_value=1e20), "spline") as run:
        result = run["u"][:]
        assert np.isnan(run["u"].coarse[0]).all(1).tolist() == [True] * 5 + [False] * 7
        assert run["u"].estimate().range == pytest.approx(np.ptp(clean[:, 22:]))
    np.testing.assert_array_equal(result[:, :22], series[:, :22])
    assert compute_rms((result - clean)[:, 22:]) < 1.5 * compute_rms(
        read_run(write_downsampled("clean.bp", clean)) - clean
    )


def test_zero_field_beside_undeclared_fill_value_is_exact():
    series = np.where(generate_mask(np.empty((2, 40, 40))), np.float32(1e20), np.float32(0))
    np.testing.assert_array_equal(read_run(write_run("run.bp", series)), series)


@pytest.mark.parametrize("lossless_steps", [(), pytest.param((3,), marks=pytest.mark.heavy)])
def test_fit_and_error_estimate_ignore_masked_values(lossless_steps):
    clean = generate_fronts()
    missing = generate_mask(clean, 0.2)
    write_downsampled(
        "run.bp", np.where(missing, np.float32(1e20), clean), lossless_steps=lossless_steps, fill_value=1e20
    )
    with insitu_sr.open("run.bp") as run:
        fitted, estimate = run["u"][:][~missing], run["u"].estimate()
    truth = clean[~missing][None]
    assert compute_psnr(truth, fitted[None]) > compute_psnr(truth, read_run("run.bp")[~missing][None]) + 0.3
    assert estimate.psnr == pytest.approx(compute_psnr(truth, fitted[None]), abs=1)


@pytest.mark.parametrize("model", ["spline", "tricubic"])
@pytest.mark.parametrize("fill_value", [np.nan, 1e20])
def test_regrid_and_point_queries_keep_mask(model, fill_value):
    series = generate_waves(1, (32, 32), sharpness=1)
    series[:, :13] = fill_value
    with insitu_sr.open(write_downsampled("run.bp", series), model) as run:
        finer, probes = run["u"].regrid(scale=8)[0], run["u"].at(0, [[12.4, 5], [12.6, 5]])
    np.testing.assert_array_equal(finer[:26], np.float32(fill_value))
    np.testing.assert_array_equal(probes[0], np.float32(fill_value))
    assert max(np.abs(finer[26:]).max(), abs(probes[1])) <= 1


def test_masked_arrays_and_fill_attribute_are_honoured(run_cli):
    series = generate_waves(2, (30, 40)).clip(-1, 1)
    missing = generate_mask(series)
    np.testing.assert_array_equal(np.isnan(read_run(write_run("run.bp", np.ma.array(series, mask=missing)))), missing)
    with h5py.File("in.h5", "w") as file:
        file["u"] = np.where(missing, np.float32(0.5), series)
        file["u"].attrs["_FillValue"] = np.float32([0.5])
    run_cli("reduce in.h5 other.bp")
    np.testing.assert_array_equal(read_run("other.bp") == 0.5, missing)


def test_train_and_evaluate_ignore_masked_values(run_cli):
    clean = generate_fronts(12)
    with h5py.File("in.h5", "w") as file:
        file["u"] = np.where(generate_mask(clean), np.float32(1e20), clean)
        file["u"].attrs["missing_value"] = 1e20
    run_cli("train in.h5 -o model --iterations 60")
    run_cli(f"reduce in.h5 run.bp {DOWNSAMPLED_FLAGS}")
    run_cli("reconstruct run.bp --model model -o out.h5")
    with h5py.File("out.h5") as file:
        expected = compute_psnr(clean[~generate_mask(clean)][None], file["u"][...][~generate_mask(clean)][None])
    assert expected > 20
    assert f"{expected:.2f}" in run_cli("evaluate in.h5 out.h5")
