"""Reading runs with detail, through the denoising generator and without it."""

import numpy as np
import pytest
import torch
from run_helpers import read_output, read_run, write_run
from synthetic_data import compute_cell_sums, compute_rms, split_into_blocks

import insitu_sr
from insitu_sr.core.geometry import Box
from insitu_sr.models.denoising.denoiser import Denoiser
from insitu_sr.reader import calibration, correction
from insitu_sr.reader.correction import Corrector

SPLITS = [[37], [50]]


def generate_blobs(step_count=16, shape=(72, 96)):
    """Return slowly drifting blobs with steep edges, on which the shipped denoiser gains."""
    rng = np.random.default_rng(0)
    step, *axes = np.ogrid[tuple(map(slice, (step_count, *shape)))]
    total = 0
    for _ in range(16):
        phase = sum(rng.normal(0, 0.12) * axis for axis in axes)
        total = total + np.sin(phase + rng.normal(0, 0.08) * step + rng.uniform(0, 7))
    return np.tanh(total / 2).astype(np.float32)


def compute_gain(result, decoded, series):
    return 20 * np.log10(compute_rms(decoded - series) / compute_rms(result - series))


@pytest.mark.parametrize(("step_count", "shape"), [(24, (2000,)), (16, (72, 96)), (8, (32, 32, 40))])
def test_default_read_gains_and_estimates_its_error(step_count, shape):
    series = generate_blobs(step_count, shape)
    decoded = read_run(write_run("run.bp", series, psnr=55))
    with insitu_sr.open("run.bp") as run:
        result = run["u"][:]
        estimate = run["u"].estimate()
    assert compute_gain(result, decoded, series) > 0.1
    assert estimate.method == "pretrained-2"
    assert abs(20 * np.log10(estimate.rmse / compute_rms(result - series))) < 0.5
    np.testing.assert_array_equal(read_run("run.bp", "pretrained"), result)
    for model in ("pretrained-1", "linear"):
        np.testing.assert_array_equal(read_run("run.bp", model), decoded)


def test_values_do_not_depend_on_region_or_order():
    expected = read_run(write_run("run.bp", generate_blobs(), SPLITS, psnr=55), None)
    assert (expected != read_run("run.bp")).mean() > 0.5
    with insitu_sr.open("run.bp") as run:
        for index in np.s_[15, 30:41, 45:53], np.s_[0, 71, :], np.s_[9:6:-1, 5, 7], np.s_[3]:
            np.testing.assert_array_equal(run["u"][index], expected[index])


def test_tensor_output_equals_array_output():
    with insitu_sr.open(write_run("run.bp", generate_blobs(), SPLITS, psnr=55)) as run:
        tensor = torch.from_numpy(read_run("run.bp")[5, 30:60])
        run["u"].reconstructor.denoised.denoise_field(5, 0, Box((30, 0), (60, 96)), tensor)
        np.testing.assert_array_equal(tensor, run["u"][5, 30:60])


def test_large_block_is_calibrated_and_read_by_single_tile_groups(monkeypatch):
    series = np.zeros((3, 600, 1000), np.float32)
    series[:, 330:, 700:] = generate_blobs(3, (270, 300))
    decoded = read_run(write_run("run.bp", series, psnr=70))
    monkeypatch.setattr(correction, "LARGE_GRID_POINTS", series[0].size)
    shapes = []
    forward = Denoiser.forward

    def record_shape(network, steps, conditions):
        shapes.append(steps.shape[2:])
        return forward(network, steps, conditions)

    monkeypatch.setattr(Denoiser, "forward", record_shape)
    region = np.s_[1, 400:500, 800:900]
    with insitu_sr.open("run.bp") as run:
        assert compute_gain(run["u"][region], decoded[region], series[region]) > 0.2
    assert shapes == [(304, 504)] * 4  # One sketched tile group for each step, and the region's.


def test_calibration_reads_a_bounded_sample_of_blocks(monkeypatch):
    monkeypatch.setattr(calibration, "MAX_CANDIDATE_BLOCKS", 16)
    series = generate_blobs(8, (96, 128))
    decoded = read_run(write_run("run.bp", series, [[32, 64], [32, 64, 96]], psnr=55))
    tile_counts = []
    predict_corrections = Corrector.predict_corrections

    def count_tiles(corrector, tiles):
        tile_counts.append(len(tiles))
        return predict_corrections(corrector, tiles)

    monkeypatch.setattr(Corrector, "predict_corrections", count_tiles)
    with insitu_sr.open("run.bp") as run:
        run["u"].reconstructor.denoised.get_calibrations()
        assert sum(tile_counts) <= 16
        assert compute_gain(run["u"][3], decoded[3], series[3]) > 0.1


@pytest.mark.parametrize("fill_value", [np.nan, -999.0])
def test_ranges_masks_constant_regions_and_sums_hold(fill_value):
    series = generate_blobs().clip(-0.8)
    series[:, :24, :32] = 0
    series[:, 50:60, 45:57] = fill_value
    options = {} if np.isnan(fill_value) else {"fill_value": fill_value}
    decoded = read_run(write_run("run.bp", series, SPLITS, psnr=55, **options))
    result = read_run("run.bp", None)
    assert (result != decoded).mean() > 0.3
    assert not result[:, :24, :32].any()
    np.testing.assert_array_equal(result[:, 50:60, 45:57], series[:, 50:60, 45:57])
    series[:, 50:60, 45:57] = result[:, 50:60, 45:57] = np.nan
    for box in split_into_blocks(series.shape[1:], SPLITS):
        actual, expected = (values[:, *box.slices].reshape(len(series), -1) for values in (result, series))
        assert (np.nanmin(actual, 1) >= np.nanmin(expected, 1)).all()
        assert (np.nanmax(actual, 1) <= np.nanmax(expected, 1)).all()
        np.testing.assert_allclose(np.nanmean(actual, 1, float), np.nanmean(expected, 1, float), atol=1e-6, rtol=0)


@pytest.mark.parametrize("options", [{"max_error": 0.01}, {"max_relative_error": 0.01}])
def test_pointwise_bounds_exclude_the_generator(options):
    write_run("run.bp", generate_blobs(8), **options)
    np.testing.assert_array_equal(read_run("run.bp", None), read_run("run.bp"))


@pytest.mark.parametrize("multiplier", [-1, 8])
def test_miscalibrated_generator_does_not_lower_the_psnr(multiplier, monkeypatch):
    forward = Denoiser.forward
    monkeypatch.setattr(Denoiser, "forward", lambda *arguments: multiplier * forward(*arguments))
    series = generate_blobs()
    decoded = read_run(write_run("run.bp", series, psnr=55))
    assert compute_gain(read_run("run.bp", None), decoded, series) >= 0


def test_each_component_has_its_own_cached_factor(monkeypatch):
    blobs = generate_blobs()
    noise = np.random.default_rng(0).standard_normal(blobs.shape, np.float32)
    decoded = read_run(write_run("run.bp", np.stack([blobs, noise], 1), psnr=55))
    result = read_run("run.bp", None)
    assert (result != decoded).any((0, 2, 3)).tolist() == [True, False]
    monkeypatch.delattr(Corrector, "predict_corrections")
    with insitu_sr.open("run.bp") as run:
        np.testing.assert_array_equal(run["u"][:, 1], decoded[:, 1])
        assert run["u"].estimate().method == "pretrained-2"


def test_coarse_grid_is_the_decoded_cell_means():
    decoded = read_run(write_run("run.bp", generate_blobs(3), SPLITS))
    expected = compute_cell_sums(decoded, (4, 4))[:, ::4, ::4] / 16
    np.testing.assert_allclose(read_run("run.bp", None, coarse=True), expected, atol=1e-6)


def test_commands_read_a_run_with_detail(run_cli):
    expected = read_run(write_run("run.bp", generate_blobs(), psnr=55), None)
    assert "pretrained-2" in run_cli("reconstruct run.bp -o default.npy")
    np.testing.assert_array_equal(np.load("default.npy"), expected)
    run_cli("reconstruct run.bp --follow -o followed.bp")
    assert compute_gain(read_output("followed.bp"), read_run("run.bp"), generate_blobs()) > 0.05
    with insitu_sr.open("run.bp") as run:
        np.testing.assert_allclose(run["u"].at(2, [[30, 40]]), expected[2, 30, 40], atol=1e-6)
        assert run["u"].regrid(scale=6)[2].shape == (108, 144)

    run_cli("train run.bp -o model.safetensors --arch compact --iterations 2")
    np.testing.assert_array_equal(read_run("run.bp", "model.safetensors"), read_run("run.bp"))
