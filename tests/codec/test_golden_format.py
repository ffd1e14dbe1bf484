import json
import shutil
import subprocess
from pathlib import Path

import golden_runs
import numpy as np
import pytest
from run_helpers import REPOSITORY_ROOT, write_run
from synthetic_data import compute_piecewise_constant_rmse, compute_rms, generate_waves

import insitu_sr


def test_golden_run_matches_digests_on_each_instruction_set(isa):
    assert golden_runs.compute_digests() == json.loads((golden_runs.DATA_DIRECTORY / "format-1.json").read_text())


def test_golden_run_matches_its_input():
    with insitu_sr.open(golden_runs.RUN_PATH, "spline") as run:
        assert (run.times.tolist(), run.attrs, run.lost_steps) == ([0, 0.5, 1, 1.5, 2, 2.5], {"code": "tests"}, [])
        assert run["plain"].attrs == {"units": "K"}
        for name, (series, _, _) in golden_runs.generate_variables().items():
            result, missing = run[name][:], ~(np.abs(series) < 1e19)
            np.testing.assert_array_equal(result[missing], series[missing])
            error = result[~missing] - series[~missing]
            if run[name].max_error() or name == "labels":
                assert np.abs(error).max() <= (run[name].max_error() or 0)
            else:
                assert compute_rms(error) < compute_piecewise_constant_rmse(
                    np.where(missing, np.nan, series), run[name].scale
                )
            assert run[name].estimate().rmse == pytest.approx(compute_rms(error), rel=0.2)


def test_format_1_run_counts_outliers_as_valid():
    series = golden_runs.generate_variables()["bounded ocean"][0]
    with insitu_sr.open(golden_runs.RUN_PATH, "spline") as run:
        assert run.stored.variables["bounded ocean"].get_valid_ranges(3) == {0: (0, np.nanmax(series[3]))}
        assert run["bounded ocean"].coarse[3, 0, -1] == series[3, 0, -1]
        assert run.stored.variables["ocean"].get_valid_ranges(3)[0][1] <= 1
        assert np.isnan(run["ocean"].coarse[3, 0, -1])


def test_append_to_format_1_run_keeps_its_steps():
    shutil.copytree(golden_runs.RUN_PATH, "run.bp")
    series = golden_runs.generate_variables()["bounded"][0]
    with insitu_sr.Writer("run.bp", mode="a", attrs={"code": "tests"}) as writer, writer.step(time=3):
        writer.put("bounded", series[0], max_error=0.01)
    with insitu_sr.open("run.bp", "spline") as run, insitu_sr.open(golden_runs.RUN_PATH, "spline") as original:
        np.testing.assert_array_equal(run["bounded"][:-1], original["bounded"][:])
        np.testing.assert_allclose(run["bounded"][-1], series[0], rtol=0, atol=0.01)


def test_newer_format_is_rejected():
    write_run("run.bp", generate_waves(1, (16, 16)))
    Path("run.bp/insitu_sr.2").rename("run.bp/insitu_sr.3")
    with pytest.raises(ValueError, match="format version 3: upgrade"):
        insitu_sr.open("run.bp")
    with pytest.raises(ValueError, match="format version 3: upgrade"):
        insitu_sr.Writer("run.bp", mode="a")


def test_gpu_cell_statistics_match_cpu_kernels():
    sources = [*REPOSITORY_ROOT.glob("csrc/core/*.cpp")]
    sources += [
        REPOSITORY_ROOT / f"csrc/kernels/{name}.cpp" for name in ("cpu_field_source", "downsample", "masked_runs")
    ]
    flags = ["-std=c++20", "-Wno-psabi", f"-I{REPOSITORY_ROOT / 'csrc'}"]
    subprocess.run(
        ["c++", *flags, *sources, REPOSITORY_ROOT / "tests/native/cell_statistics_test.cpp", "-o", "check"], check=True
    )
    checked_count, mismatch_count = map(
        int, subprocess.run(["./check"], capture_output=True, check=True).stdout.split()
    )
    assert checked_count > 10_000
    assert mismatch_count == 0
