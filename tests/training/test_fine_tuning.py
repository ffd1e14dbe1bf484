import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from run_helpers import read_run, write_downsampled
from synthetic_data import compute_rms, generate_fronts, generate_waves

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.core.geometry import Box, Grid
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.serialization import build_generator
from insitu_sr.reader import tiling
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.samples import read_samples, select_sampled_steps
from insitu_sr.storage.stored_run import StoredRun
from insitu_sr.training import fine_tuning
from insitu_sr.training.recipes import compact


def snapshot_files(directory):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(directory).iterdir()}


@pytest.mark.parametrize(("steps", "shape"), [(40, (128, 160)), (24, (48, 48, 64))])
def test_fit_beats_spline_at_every_step(steps, shape):
    series = generate_fronts(steps, shape)
    write_downsampled("run.bp", series)
    fitted, spline = read_run("run.bp", None), read_run("run.bp")
    assert compute_psnr(series, fitted) > compute_psnr(series, spline) + 0.5
    assert (
        np.square(fitted - series).reshape(steps, -1).sum(1) < np.square(spline - series).reshape(steps, -1).sum(1)
    ).all()


def test_fit_is_deterministic_cached_and_free_of_side_effects(cache_directory, monkeypatch):
    write_downsampled("run.bp", generate_fronts())
    before, state = snapshot_files("run.bp"), torch.get_rng_state()
    with torch.no_grad():
        first = read_run("run.bp", None)
    assert snapshot_files("run.bp") == before
    assert torch.equal(torch.get_rng_state(), state)

    (cached,) = cache_directory.iterdir()
    cached.write_bytes(b"corrupt")
    np.testing.assert_array_equal(read_run("run.bp", None), first)

    monkeypatch.setattr(fine_tuning, "run_training", lambda *_: pytest.fail("it fitted again"))
    np.testing.assert_array_equal(read_run(shutil.copytree("run.bp", "moved.bp"), None), first)
    with pytest.raises(pytest.fail.Exception):
        read_run(write_downsampled("run.bp", generate_fronts(seed=1)), None)


@pytest.mark.parametrize(
    ("gains", "is_significant"),
    [([1, 2, 1], True), ([9, 0, 0, 0], True), ([5, 5], False), ([3, -3, 2, -1], False), ([-1, -2, -1], False)],
)
def test_gain_must_be_statistically_significant(gains, is_significant):
    assert compact._is_significant(torch.tensor(gains, dtype=torch.float32)) == is_significant


def test_spline_is_selected_for_components_where_network_is_worse(monkeypatch):
    gain_checks = iter([compact._is_significant, lambda _: False])
    monkeypatch.setattr(compact, "_is_significant", lambda gains: next(gain_checks)(gains))
    write_downsampled("run.bp", np.stack([generate_fronts(), generate_fronts(seed=1)], 1))
    with insitu_sr.open("run.bp") as run:
        fitted, spline = run["u"][:], read_run("run.bp")
        assert run["u"].estimate().method == "compact, spline"
    np.testing.assert_array_equal(fitted[:, 1], spline[:, 1])
    assert compute_psnr(generate_fronts(), fitted[:, 0]) > compute_psnr(generate_fronts(), spline[:, 0])


def test_fit_is_invariant_to_units_and_offset():
    series = generate_fronts()
    variants = [
        series,
        series * np.float32(1e-20),
        series * np.float32(1e20),
        series + np.float64(1000 * np.ptp(series)),
    ]
    variants.append(series.astype(np.float64) * 1e250)
    scores = [compute_psnr(variant, read_run(write_downsampled("run.bp", variant), None)) for variant in variants]
    assert max(scores) - min(scores) < 0.1


def test_samples_and_fit_are_independent_of_decomposition():
    series = generate_fronts()
    paths = write_downsampled("one.bp", series), write_downsampled("six.bp", series, [[45, 83], [71]])
    one_block, six_blocks = (StoredRun.open(Path(path)).variables["u"] for path in paths)
    for step in range(len(series)):
        samples = [
            [(s.cells, np.isnan(s.values).sum()) for s in read_samples(DecodedSeries(v), step, 0)]
            for v in (one_block, six_blocks)
        ]
        assert samples[0] == samples[1]
    assert compute_psnr(series, read_run("six.bp", None)) == pytest.approx(
        compute_psnr(series, read_run("one.bp", None)), abs=0.5
    )


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("shape", [(50,), (30, 41), (13, 14, 15), (500, 500)])
def test_very_short_runs_are_reconstructed(steps, shape):
    series = generate_waves(steps, shape)
    result = read_run(write_downsampled("run.bp", series), None)
    assert compute_psnr(series, result) >= compute_psnr(series, read_run("run.bp"))
    assert compute_rms(result - series) < 1.2 * compute_rms(read_run("run.bp", "linear") - series)


def test_lossless_step_provides_training_samples():
    series = generate_fronts(3, (192, 224))
    without_lossless_step = read_run(write_downsampled("run.bp", series), None)
    write_downsampled("run.bp", series, lossless_steps=[1])
    assert (
        compute_psnr(series[::2], read_run("run.bp", None)[::2])
        > compute_psnr(series[::2], without_lossless_step[::2]) + 0.2
    )


def test_fit_samples_bounded_number_of_steps():
    write_downsampled("run.bp", generate_waves(2000, (12, 12)))
    steps = select_sampled_steps(StoredRun.open(Path("run.bp")).variables["u"])
    assert len(steps) == 256
    assert steps[0] < 250
    assert steps[-1] > 1750


@pytest.mark.parametrize("scale", [(5,), (3, 4), (4, 5, 6)])
def test_network_commutes_with_units_periodic_shifts_and_tiling(scale, monkeypatch):
    generator = build_generator(ModelConfig("compact", scale, "mean"))
    torch.nn.init.normal_(generator.head.weight, std=0.1, generator=torch.Generator().manual_seed(0))
    grid = Grid(tuple(9 * s for s in scale), scale, "mean", (True, False, False)[: len(scale)])
    window = np.random.default_rng(0).normal(size=(3, *grid.coarse_shape))

    def reconstruct(window):
        out = np.empty(grid.shape)
        tiling.upscale_field(generator, tuple(window), grid, Box.from_shape(grid.shape), out)
        return out

    expected = reconstruct(window)
    np.testing.assert_allclose((reconstruct(1e30 * window + 5e33) - 5e33) / 1e30, expected, atol=1e-4)
    np.testing.assert_allclose(reconstruct(np.roll(window, 2, 1)), np.roll(expected, 2 * scale[0], 0), atol=1e-4)
    assert np.abs(reconstruct(window[[1, 1, 1]]) - expected).max() > 0.01
    monkeypatch.setattr(tiling, "TILE_CELLS", 8)
    np.testing.assert_allclose(reconstruct(window), expected, atol=1e-4)
