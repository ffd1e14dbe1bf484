import json
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from run_helpers import read_run, write_run
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from synthetic_data import generate_waves

from insitu_sr.analysis.metrics import compute_ssim

TRUTH = generate_waves(4, (16, 20, 18), dtype=np.float64)
RESULT = TRUTH + np.random.default_rng(0).normal(size=TRUTH.shape) * np.array([0.1, 0.2, 0.4, 0])[:, None, None, None]


@pytest.fixture(autouse=True)
def input_files(cache_directory):
    np.save("truth.npy", TRUTH)
    np.save("result.npy", RESULT)


@pytest.mark.parametrize("selection", [np.s_[1], np.s_[1, 3]], ids=["3D", "2D"])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1, 40), (1e-200, 0)])
def test_ssim_agrees_with_scikit_image(selection, unit, offset):
    truth, result = TRUTH[selection] + offset, RESULT[selection] + offset
    assert compute_ssim(unit * truth, unit * result, unit * 7.0) == pytest.approx(
        structural_similarity(truth, result, data_range=7.0)
    )


def test_json_has_per_step_and_overall_scores(run_cli):
    scores, value_range = json.loads(run_cli("evaluate truth.npy result.npy --json")), np.ptp(TRUTH)
    assert scores["psnr"] == pytest.approx(peak_signal_noise_ratio(TRUTH, RESULT, data_range=value_range))
    assert scores["max_error"] == np.abs(TRUTH - RESULT).max()
    assert scores["ssim"] == pytest.approx(np.mean([step["ssim"] for step in scores["steps"]]))
    assert scores["steps"][1] == pytest.approx(
        {
            "step": 1,
            "psnr": peak_signal_noise_ratio(TRUTH[1], RESULT[1], data_range=value_range),
            "ssim": structural_similarity(TRUTH[1], RESULT[1], data_range=value_range),
            "max_error": np.abs(TRUTH - RESULT)[1].max(),
        }
    )
    assert scores["steps"][3] == {"step": 3, "psnr": None, "ssim": pytest.approx(1), "max_error": 0}


def test_table_and_plot_are_written(run_cli):
    lines = run_cli("evaluate truth.npy result.npy --steps 1:3 --plot scores.png").splitlines()
    assert [line.split()[0] for line in lines] == ["step", "1", "2", "all"]
    assert Path("scores.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in run_cli("evaluate truth.npy result.npy --plot scores.png", expect_failure=True)


def test_result_may_be_run_or_hold_only_selected_steps(run_cli):
    np.save("part.npy", read_run(write_run("run.bp", TRUTH), None)[2:])
    assert run_cli("evaluate truth.npy run.bp --steps 2:") == run_cli("evaluate truth.npy part.npy --steps 2:")
    assert "has 2 of 4 steps" in run_cli("evaluate truth.npy part.npy", expect_failure=True)
    np.save("transposed.npy", TRUTH.swapaxes(1, 2))
    assert "has the grid 20 × 16 × 18" in run_cli("evaluate truth.npy transposed.npy", expect_failure=True)


def test_missing_values_must_match_and_are_excluded(run_cli):
    for name, series in (("truth", TRUTH), ("result", RESULT)):
        np.save(f"cropped_{name}.npy", series[:, 4:])
        np.save(f"masked_{name}.npy", np.where(np.arange(16)[:, None, None] < 4, np.nan, series))
    assert run_cli("evaluate masked_truth.npy masked_result.npy") == run_cli(
        "evaluate cropped_truth.npy cropped_result.npy"
    )
    assert "missing values differ" in run_cli("evaluate truth.npy masked_result.npy", expect_failure=True)


@pytest.mark.parametrize("result", ["run.bp", "out.bp", "out.h5", "out.nc"])
def test_static_variable_applies_to_every_step(run_cli, result):
    Path("series").mkdir()
    for step, values in enumerate(TRUTH):
        with netCDF4.Dataset(f"series/{step}.nc", "w") as file:
            for name, size in zip(("time", "z", "y", "x"), (1, *values.shape), strict=True):
                file.createDimension(name, size)
            file.createVariable("u", "f8", ("time", "z", "y", "x"))[0] = values
            file.createVariable("depth", "f8", ("y", "x"))[:] = TRUTH[0, 0]
    run_cli("reduce series run.bp")
    if result != "run.bp":
        run_cli(f"reconstruct run.bp --model spline -o {result}")
    for steps in "", "--steps 1:3":
        assert json.loads(run_cli(f"evaluate series {result} --var depth --json {steps}"))["max_error"] == 0


def test_all_variables_are_scored(run_cli):
    with h5py.File("truth.h5", "w") as truth, h5py.File("result.h5", "w") as result:
        truth.update(u=TRUTH, v=2 * TRUTH, energy=np.arange(4.0), count=np.arange(4), time=np.arange(4))
        result.update(u=RESULT, v=2 * TRUTH, energy=np.arange(4.0) + 0.5, time=np.arange(4))
    scores = json.loads(run_cli("evaluate truth.h5 result.h5 --json --plot scores.png"))
    max_errors = {name: variable["max_error"] for name, variable in scores["variables"].items()}
    assert max_errors == {"u": np.abs(TRUTH - RESULT).max(), "v": 0, "energy": 0.5}
    assert list(scores["skipped"]) == ["count"]
    assert list(json.loads(run_cli("evaluate truth.h5 result.h5 --json --var v"))["variables"]) == ["v"]
    assert "has no variable 'u'" in run_cli("evaluate truth.h5 result.npy", expect_failure=True)


def test_default_fill_value_is_excluded(run_cli):
    for name, series in (("truth", TRUTH), ("result", RESULT)):
        with netCDF4.Dataset(f"{name}.nc", "w") as file:
            for dimension, size in zip(("time", "z", "y", "x"), series.shape, strict=True):
                file.createDimension(dimension, size)
            file.createVariable("u", "f8", ("time", "z", "y", "x"))[1:] = series[1:]
    expected = peak_signal_noise_ratio(TRUTH[1:], RESULT[1:], data_range=np.ptp(TRUTH[1:]))
    assert json.loads(run_cli("evaluate truth.nc result.nc --json"))["psnr"] == pytest.approx(expected)
