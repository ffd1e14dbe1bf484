import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from run_helpers import read_run, write_downsampled
from synthetic_data import compute_rms, generate_fronts, generate_waves

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.formats.registry import open_dataset
from insitu_sr.reader.estimation import error_estimate, error_sketches
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.training import fine_tuning


def compute_gradient_energy(series):
    return sum(np.square(np.diff(series, axis=axis)).sum() for axis in range(1, series.ndim))


@pytest.mark.parametrize(
    ("shape", "splits", "options"),
    [
        ((40, 44, 48), None, {}),
        ((40, 44, 48), [[13, 30], [], [23]], {"filter": "trilinear"}),
        ((100, 90, 70), [[41], [], []], {}),
        ((900, 700), None, {"scale": 8}),
        ((3000,), None, {}),
        ((40, 44, 3), None, {"exact": True}),
        ((40, 44, 48), None, {"max_error": "1%"}),
    ],
)
def test_estimated_psnr_is_within_1_db(shape, splits, options):
    series = generate_waves(12, shape, sharpness=2)
    with insitu_sr.open(write_downsampled("run.bp", series, splits, **options), "linear") as run:
        result, estimate = run["u"][:], run["u"].estimate()
    assert estimate.psnr == pytest.approx(compute_psnr(series, result), abs=1)
    assert estimate.range == pytest.approx(np.ptp(series))
    if shape[-1] != 3:
        assert estimate.gradient_share == pytest.approx(
            compute_gradient_energy(result) / compute_gradient_energy(series), abs=0.06
        )


def test_interval_is_narrow_and_usually_covers_true_psnr():
    covered_count = 0
    for seed in range(40):
        series = generate_waves(8, (40, 44), seed, sharpness=2)
        with insitu_sr.open(write_downsampled("run.bp", series), "spline") as run:
            low, high = run["u"].estimate().psnr_interval
            covered_count += low <= compute_psnr(series, run["u"][:]) <= high
        assert high - low < 5
    assert covered_count >= 35


def estimate_and_measure(series, splits=None, **options):
    with insitu_sr.open(write_downsampled("run.bp", series, splits, **options), "spline") as run:
        return run["u"].estimate(), compute_rms(run["u"][:] - series)


def is_covered(estimate, rmse):
    return estimate.rmse_interval[0] <= rmse <= estimate.rmse_interval[1]


@pytest.mark.parametrize("max_steps", [error_estimate.MAX_SKETCHED_STEPS, 128])
@pytest.mark.parametrize("first_noisy_step", [0, 310])
def test_short_error_burst_in_long_run_is_detected(first_noisy_step, max_steps, monkeypatch):
    monkeypatch.setattr(error_estimate, "MAX_SKETCHED_STEPS", max_steps)
    series = generate_waves(320, (24, 24))
    series[first_noisy_step : first_noisy_step + 10] += np.random.default_rng(0).normal(0, 3, (10, 24, 24))
    estimate, rmse = estimate_and_measure(series)
    assert is_covered(estimate, rmse)
    assert estimate.rmse == pytest.approx(rmse, rel=0.2)


@pytest.mark.parametrize("amplitude", [0, 1])
def test_interval_covers_sparse_error_inside_or_outside_sampled_tiles(amplitude):
    y, x = np.ogrid[:1024, :1024]
    for row, column in np.random.default_rng(0).integers(0, 1000, (5, 2)):
        series = (amplitude * np.sin(x / 200) * np.cos(y / 150))[None].astype(np.float32)
        series[0, row : row + 24, column : column + 24] += np.random.default_rng(0).uniform(-1, 1, (24, 24))
        estimate, rmse = estimate_and_measure(series)
        assert is_covered(estimate, rmse)
        assert np.isfinite(estimate.psnr)


def test_sample_of_blocks_keeps_an_honest_interval(monkeypatch):
    series = generate_waves(2, (256, 256), sharpness=2)
    series[:, :64] = 0.5
    monkeypatch.setattr(error_sketches, "MAX_COMPARED_POINTS", 1 << 14)
    sizes, reconstruct_field = [], Reconstructor.reconstruct_field
    with insitu_sr.open(write_downsampled("run.bp", series, [range(32, 256, 32)] * 2), "spline") as run:
        rmse = compute_rms(run["u"][:] - series)
        monkeypatch.setattr(
            Reconstructor, "reconstruct_field", lambda *args: sizes.append(args[3].size) or reconstruct_field(*args)
        )
        estimate = run["u"].estimate()
    assert sum(sizes) <= series.size / 2
    assert is_covered(estimate, rmse)
    assert estimate.rmse == pytest.approx(rmse, rel=0.4)


def test_interval_usually_covers_error_of_single_front():
    covered_count, x = 0, np.arange(2000)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        profile = np.tanh(x - rng.uniform(100, 1900)) + rng.normal(0, 0.005, x.size)
        covered_count += is_covered(*estimate_and_measure(profile[None].astype(np.float32)))
    assert covered_count >= 37


def test_missing_points_of_lossless_steps_do_not_dilute_the_error():
    series = generate_waves(12, (60, 64), sharpness=2)
    series[:, :48] = np.nan
    with insitu_sr.open(write_downsampled("run.bp", series, lossless_steps=range(6)), "spline") as run:
        assert run["u"].estimate().rmse == pytest.approx(compute_rms((run["u"][:] - series)[:, 48:]), rel=0.2)


def test_small_blocks_are_estimated_in_one_reconstruction(monkeypatch):
    calls, original_method = [], Reconstructor.reconstruct_field
    with insitu_sr.open(
        write_downsampled("run.bp", generate_waves(1, (64, 64)), [range(8, 64, 8)] * 2), "spline"
    ) as run:
        monkeypatch.setattr(
            Reconstructor, "reconstruct_field", lambda *arguments: calls.append(1) or original_method(*arguments)
        )
        run["u"].estimate()
    assert len(calls) == 1


def test_lossless_steps_and_constant_blocks_count_as_having_no_error():
    series = generate_waves(12, (60, 64), sharpness=2)
    series[:, :30] = 0.5
    with insitu_sr.open(write_downsampled("run.bp", series, [[30], []], lossless_steps=range(6)), "spline") as run:
        assert run["u"].estimate().rmse == pytest.approx(compute_rms(run["u"][:] - series), rel=0.2)
        assert run["u"].estimate(slice(6)).rmse == 0


def test_info_never_fits_and_reports_a_cached_fit(run_cli, cache_directory, monkeypatch):
    series = generate_fronts()
    write_downsampled("run.bp", series)

    def get_variable_info():
        with monkeypatch.context() as patch:
            patch.setattr(fine_tuning, "run_training", lambda *_: pytest.fail("info started a fit"))
            return json.loads(run_cli("info run.bp --json"))["variables"]["u"]

    assert get_variable_info()["restored_by"] == "spline"
    assert get_variable_info()["estimated_psnr"] == pytest.approx(compute_psnr(series, read_run("run.bp")), abs=1)
    assert not list(cache_directory.glob("*.safetensors"))
    fitted = read_run("run.bp", None)
    assert get_variable_info() == get_variable_info()
    assert get_variable_info()["restored_by"] == "compact"
    assert get_variable_info()["estimated_psnr"] == pytest.approx(compute_psnr(series, fitted), abs=1)
    assert f"{get_variable_info()['estimated_psnr']:.1f}" in run_cli("reconstruct run.bp")
    for path in cache_directory.iterdir():
        path.write_bytes(b"corrupt")
    assert get_variable_info()["restored_by"] == "spline"


def test_output_attributes_hold_estimate_for_selected_steps(run_cli):
    series = generate_waves(12, (48, 48), sharpness=2)
    series[6:] += np.random.default_rng(0).normal(0, 1, (6, 48, 48))
    write_downsampled("run.bp", series)
    run_cli("reconstruct run.bp --model spline")
    with open_dataset(Path("run.sr.bp")) as output:
        assert output.variables["u"].attrs["estimated_psnr"] == pytest.approx(
            compute_psnr(series, read_run("run.bp")), abs=1
        )
    run_cli("reconstruct run.bp --model spline --steps :6 -o part.h5")
    with h5py.File("part.h5") as file:
        attrs = dict(file["u"].attrs)
        assert attrs["estimated_rmse"] == pytest.approx(compute_rms(file["u"][...] - series[:6]), rel=0.2)
    assert attrs["restored_by"] == "spline"
    assert attrs["estimated_rmse_interval"][0] < attrs["estimated_rmse"] < attrs["estimated_rmse_interval"][1]


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"max_error": 0.1, "lossless_steps": [1]}])
def test_info_accounts_for_every_byte(run_cli, options):
    write_downsampled("run.bp", generate_waves(6, (64, 64)).clip(0), **options)
    summary = json.loads(run_cli("info run.bp --json"))
    parts = summary["variables"]["u"]["bytes_by_part"]
    disk_byte_count = sum(path.stat().st_size for path in Path("run.bp").iterdir())
    assert sum(parts.values()) + summary["other_bytes"] == pytest.approx(disk_byte_count, abs=2)
    assert {"audit", "masks", "detail" if "max_error" in options else "coarse"} <= set(parts)


def test_info_lists_steps_with_largest_downsampling_error(run_cli):
    series = generate_waves(20, (64, 64))
    series[13] += np.random.default_rng(0).normal(0, 2, (64, 64))
    write_downsampled("run.bp", series)
    assert "largest downsampling error: 13 (" in run_cli("info run.bp")
