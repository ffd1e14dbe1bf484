"""`verify` passes a complete run, and fails for each way in which a run can lack part of its original."""

import json
import re
import shutil
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from run_helpers import corrupt_file, read_run, write_run
from synthetic_data import generate_waves

import insitu_sr

SERIES = generate_waves(4, (48, 40))
TIMES = 1.7e9 + 60.0 * np.arange(4)
VERIFY = "verify run.bp --against in.h5"


def write_original(path="in.h5", **changes):
    variables = {"u": SERIES, "ids": 2**60 + np.arange(4), "x": np.arange(40.0) ** 2, "time": TIMES} | changes
    with h5py.File(path, "w") as file:
        file.update(variables)
        file["u"].attrs["units"] = "K"


def replace_value(values, index, value):
    result = values.copy()
    result[index] = value
    return result


def append_steps(times):
    with insitu_sr.Writer("run.bp", mode="a") as writer:
        for time in times:
            with writer.step(time=time):
                writer.put("u", SERIES[0] + 1)


@pytest.mark.parametrize(
    "options",
    ["", "--psnr 70", "--max-error 0.01", "--max-error 1%", "--psnr 0 --filter trilinear", "--psnr 0 --scale 2,8"],
)
def test_complete_run_passes_and_reports_worst_step(run_cli, options):
    write_original()
    run_cli(f"reduce in.h5 run.bp {options}")
    assert "holds all of in.h5" in run_cli(VERIFY)
    result = json.loads(run_cli(f"{VERIFY} --json"))
    errors = read_run("run.bp").astype(float) - SERIES
    psnr = 20 * np.log10(np.ptp(SERIES, (1, 2)) / np.sqrt(np.mean(errors**2, (1, 2))))
    worst_step = result["variables"]["u"]["worst_step"]
    assert (result["ok"], set(result["variables"])) == (True, {"u", "ids", "x"})
    assert (worst_step["step"], worst_step["psnr"]) == (psnr.argmin(), pytest.approx(psnr.min()))
    run_cli(f"{VERIFY} --psnr {psnr.min() - 0.001}")
    assert "'u' is below" in run_cli(f"{VERIFY} --psnr {psnr.min() + 0.001}", expect_failure=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"v": SERIES}, "lacks the variable 'v'"),
        ({"u": SERIES[:, :30]}, "has shape 48 × 40"),
        ({"time": replace_value(TIMES, 2, TIMES[2] + 1)}, "lacks the original's steps 2,"),
        ({"x": np.arange(40.0)}, "'x' is a coordinate"),
        ({"ids": 2**60 + np.arange(1, 5)}, "'ids' is lossless, but differs"),
        (
            {"u": replace_value(SERIES, (1, 5, 5), np.nan)},
            "other missing values than the original at the original's steps 1",
        ),
        ({"u": replace_value(SERIES, (3, 5, 5), SERIES[3, 5, 5] + 0.03)}, "exceeds its error bound"),
        ({"note": "text"}, "lacks the variable 'note'"),
        ({"table": np.full((2, 2), b"text")}, "lacks the variable 'table'"),
        ({"link": h5py.SoftLink("/absent")}, "'link' has no target"),
    ],
)
def test_difference_from_original_fails(run_cli, changes, message):
    write_original()
    run_cli("reduce in.h5 run.bp --max-error 0.01")
    write_original(**changes)
    assert message in run_cli(VERIFY, expect_failure=True)


@pytest.mark.parametrize("options", [{"psnr": 0}, {"psnr": 0, "filter": "trilinear"}, {"ratio": 4}])
def test_run_without_guarantee_fails_for_other_data(run_cli, options):
    write_run("run.bp", SERIES, **options)
    np.save("same.npy", SERIES)
    np.save("other.npy", SERIES[:, ::-1])
    run_cli("verify run.bp --against same.npy")
    assert "not written from this original" in run_cli("verify run.bp --against other.npy", expect_failure=True)


@pytest.mark.parametrize("splits", [None, [[20], [13]]], ids=["one block", "four blocks"])
@pytest.mark.parametrize("options", [{}, {"psnr": 60, "value_range": 50}, {"psnr": 300}, {"max_relative_error": 0.01}])
def test_recorded_target_is_enforced(run_cli, splits, options):
    """The range shrinks tenfold at each step, and one step is lossless."""
    series = SERIES * np.float32([1, 0.1, 0.01, 0.001])[:, None, None]
    np.save("u.npy", series)
    write_run("run.bp", series, splits, lossless_steps=[2], **options)
    run_cli("verify run.bp --against u.npy")
    np.save("u.npy", replace_value(series, (1, slice(0, 48, 2)), series[1, ::2] + 0.3))
    message = run_cli("verify run.bp --against u.npy", expect_failure=True)
    expected = "exceeds its relative error bound" if "max_relative_error" in options else "is below the PSNR"
    assert expected in message or options == {"psnr": 300}  # which may be stored losslessly
    assert set(re.findall(r"original's steps (\d+)", message)) == {"1"}


def test_previous_range_does_not_excuse_single_block(run_cli):
    series = SERIES[:2] * np.float32([100, 1])[:, None, None]
    write_run("run.bp", series)
    noise = 0.005 * np.ptp(series[1]) * np.random.default_rng(0).choice([-1, 1], series.shape[1:])
    np.save("u.npy", replace_value(series, 1, series[1] + noise))
    assert "below the PSNR that it was written with" in run_cli("verify run.bp --against u.npy", expect_failure=True)


def test_psnr_applies_to_each_component_and_step(run_cli):
    series = np.stack([SERIES, SERIES, 0 * SERIES], 1)
    series[2, 1] *= 0.01
    np.save("u.npy", series)
    write_run("run.bp", series, max_error=0.002)
    result = json.loads(
        run_cli("verify run.bp --against u.npy --psnr 50 --json", expect_failure=True, return_stdout=True)
    )
    assert result["problems"] == ["'u' is below 50 dB at the original's steps 2"]
    assert result["variables"]["u"]["worst_step"]["component"] == 1


def test_absent_steps_fail_and_extra_steps_pass(run_cli):
    np.save("u.npy", SERIES)
    write_run("run.bp", SERIES[:3])
    assert "lacks the original's steps 3" in run_cli("verify run.bp --against u.npy", expect_failure=True)
    np.save("u.npy", SERIES[:2])
    run_cli("verify run.bp --against u.npy")


def test_variable_that_skips_a_step_fails(run_cli):
    with h5py.File("in.h5", "w") as file, insitu_sr.Writer("run.bp") as writer:
        file["u"], file["v"], file["time"] = SERIES, SERIES, TIMES
        for step, time in enumerate(TIMES):
            with writer.step(time=time):
                for name in "u" if step == 1 else "uv":
                    writer.put(name, SERIES[step])
    assert "'v' is absent or lost at the original's steps 1" in run_cli(VERIFY, expect_failure=True)


def test_hidden_steps_do_not_count_but_their_checksums_do(run_cli):
    with h5py.File("in.h5", "w") as file:
        file["u"], file["time"] = SERIES, TIMES
    run_cli("reduce in.h5 run.bp")
    append_steps(TIMES[1:])
    run_cli("verify run.bp")
    assert "at the original's steps 1 to 3" in run_cli(VERIFY, expect_failure=True)
    corrupt_file("run.bp/data.0", 0.6)
    assert "'u' is corrupt at step 1 of session 0" in run_cli("verify run.bp", expect_failure=True)


def test_missing_session_fails(run_cli):
    for time in range(3):
        append_steps([time])
    shutil.rmtree("run.bp/append.1")
    assert "corrupt" in run_cli("verify run.bp", expect_failure=True)


def test_directory_passes_only_if_run_holds_every_file(run_cli):
    def write_file(step, units):
        with netCDF4.Dataset(f"series/{step}.nc", "w") as file:
            for name, size in {"time": 1, "y": 48, "x": 40}.items():
                file.createDimension(name, size)
            file.createVariable("time", "f8", ("time",))[:] = step
            variable = file.createVariable("u", "f4", ("time", "y", "x"), fill_value=-999)
            variable[0], variable.units = np.ma.masked_greater(SERIES[step], 1), units

    Path("series").mkdir()
    for step in range(4):
        write_file(step, "K")
    run_cli("reduce series run.bp")
    run_cli("verify run.bp --against series")
    shutil.copy("series/0.nc", "series/grid.nc")
    write_file(2, "degC")
    message = run_cli("verify run.bp --against series", expect_failure=True)
    assert "grid.nc is not part of the series" in message
    assert "lacks the variable 'insitu_sr.step_attributes'" in message


def test_invalid_arguments_are_rejected(run_cli):
    write_run("run.bp", SERIES)
    assert "need --against" in run_cli("verify run.bp --psnr 40", expect_failure=True)
    assert "would delete the run" in run_cli("verify run.bp --against .", expect_failure=True)
    assert "does not exist" in run_cli(VERIFY, expect_failure=True)
