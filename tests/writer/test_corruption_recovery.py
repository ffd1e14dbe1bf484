import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from run_helpers import read_run, write_downsampled
from synthetic_data import generate_fronts, generate_waves

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr

STEP_COUNT = 70
ENDLESS_WRITER = """
import itertools, sys, numpy, insitu_sr
series = numpy.load("in.npy")
with insitu_sr.Writer("run.bp", mode="a", max_error=0.01) as writer:
    for step in itertools.count(int(sys.argv[1])):
        with writer.step(time=step):
            writer.put("u", series[step % len(series)])
            writer.put("raw", series[step % len(series)], lossless=True)
        print(step, flush=True)
"""


def test_completed_steps_survive_sigkill_and_run_is_appendable():
    series, completed_count = generate_waves(5, (20, 24, 28)), 0
    np.save("in.npy", series)
    for delay in np.random.default_rng(0).uniform(0, 0.05, 8):
        with subprocess.Popen(
            [sys.executable, "-c", ENDLESS_WRITER, str(completed_count)], stdout=subprocess.PIPE
        ) as process:
            first_line = process.stdout.readline()
            time.sleep(delay)
            process.kill()
            completed_count = int((first_line + process.stdout.read()).split()[-1]) + 1
        with insitu_sr.open("run.bp") as run:
            assert run.lost_steps == []
            assert run.times.tolist() in (list(range(completed_count)), list(range(completed_count + 1)))
            truth = series[np.arange(len(run.times)) % 5]
            np.testing.assert_array_equal(run["raw"][:], truth)
            assert np.abs(run["u"][:] - truth).max() <= 0.01


def test_killed_rank_loses_no_completed_step(run_mpi):
    run_mpi(2, "kill_rank", expect_failure=True)
    with insitu_sr.open("run.bp", "spline") as run:
        assert (run["u"][:].shape, run.lost_steps) == ((3, 16, 20), [])


def test_full_disk_is_an_error_on_every_rank(run_mpi):
    run_mpi(3, "fill_disk")
    errors = [Path(f"error{rank}").read_text() for rank in range(3)]
    assert all(error.startswith("OSError") and "cannot write" in error for error in errors)
    with insitu_sr.open("run.bp", "spline") as run:
        assert (run["u"][:].shape, run.lost_steps) == ((2, 24, 20), [])


def test_file_size_limit_is_an_error_on_every_rank(run_mpi):
    run_mpi(2, "exceed_file_size_limit")
    assert all("OSError: cannot write" in Path(f"error{rank}").read_text() for rank in range(2))
    with insitu_sr.open("run.bp", "spline") as run:
        assert (len(run.times), run.lost_steps) == (4, [])


@pytest.fixture(scope="module")
def intact_run(tmp_path_factory):
    """Return the path of a run, and each variable's coarse grids."""
    path, series = tmp_path_factory.mktemp("intact") / "run.bp", generate_waves(STEP_COUNT, (24, 28))
    with insitu_sr.Writer(path, attrs={"code": "test"}) as writer:
        for step, values in enumerate(series):
            with writer.step(time=step / 2):
                writer.put("u", values[:11], values.shape, (0, 0), attrs={"units": "K"})
                writer.put("u", values[11:], values.shape, (11, 0))
                if step % 10 == 3:
                    writer.put("intermittent", values, lossless=True)
    with insitu_sr.open(path, "spline") as run:
        return path, {name: (run[name].coarse[:], run[name].times) for name in run}


def check_intact_steps(expected_grids):
    """Check that every intact step equals `expected_grids`, and return the lost steps."""
    with insitu_sr.open("run.bp", "spline") as run:
        lost_steps = run.lost_steps
        for name in run.get_readable_names():
            variable, (coarse, times) = run[name], expected_grids[name]
            for step in range(len(variable)):
                if step in variable.lost_steps:
                    assert variable.run_steps[step] in lost_steps
                    with pytest.raises(ValueError, match=f"step {step} of '{name}' .* is lost"):
                        variable[step]
                else:
                    assert variable.times[step] == times[step]
                    np.testing.assert_array_equal(variable.coarse[step], coarse[step])
                    assert np.isfinite(variable[step]).all()
        assert len(run.times) == len(run["u"]) == STEP_COUNT
        assert (run.attrs, run["u"].attrs) == ({"code": "test"}, {"units": "K"})
    return lost_steps


@pytest.mark.parametrize("file_name", ["data.0", "md.0", "md.idx", "mmd.0", "step_count"])
@pytest.mark.parametrize("corruption", ["truncate", "flip", "zeros"])
def test_corruption_loses_steps_only_up_to_next_keyframe(intact_run, file_name, corruption):
    path, expected_grids = intact_run
    shutil.copytree(path, "run.bp")
    original = (path / file_name).read_bytes()
    for offset in np.random.default_rng(0).integers(len(original) // 20, len(original), 12).tolist():
        replacement = {"truncate": b"", "flip": bytes([original[offset] ^ 16]), "zeros": bytes(30)}[corruption]
        Path("run.bp", file_name).write_bytes(
            original[:offset] + replacement + (original[offset + len(replacement) :] if replacement else b"")
        )
        lost_steps = check_intact_steps(expected_grids)
        if file_name != "data.0":
            assert lost_steps == []
        elif corruption == "truncate":
            assert lost_steps == list(range(lost_steps[0], STEP_COUNT))
            assert lost_steps[0] >= STEP_COUNT * offset / len(original) - 10
        else:
            assert lost_steps
            assert lost_steps[-1] < (lost_steps[0] + 1) // 32 * 32 + 32


def test_run_opens_without_metadata_and_with_corrupt_first_step(intact_run):
    path, expected_grids = intact_run
    shutil.copytree(path, "run.bp", ignore=shutil.ignore_patterns("*md.*"))
    assert check_intact_steps(expected_grids) == []
    with Path("run.bp/data.0").open("r+b") as file:
        file.write(bytes(200))
    assert check_intact_steps(expected_grids) == list(range(32))


def test_commands_report_lost_steps_and_reconstruct_the_others(run_cli):
    series = generate_fronts(STEP_COUNT)
    write_downsampled("run.bp", series)
    expected, data = read_run("run.bp"), bytearray(Path("run.bp/data.0").read_bytes())
    data[len(data) * 6 // 10] ^= 1
    Path("run.bp/data.0").write_bytes(data)
    lost_steps = json.loads(run_cli("info run.bp --json", expect_failure=True, return_stdout=True))["lost_steps"]
    assert lost_steps == list(range(lost_steps[0], 64))
    assert f"Lost steps: {lost_steps[0]} to 63" in run_cli("reconstruct run.bp -o out.h5", expect_failure=True)
    intact_steps = sorted(set(range(STEP_COUNT)) - set(lost_steps))
    with h5py.File("out.h5") as file:
        assert file["u"].attrs["time"].tolist() == intact_steps
        assert compute_psnr(series[intact_steps], file["u"][...]) > compute_psnr(
            series[intact_steps], expected[intact_steps]
        )
    Path("run.bp/data.0").write_bytes(b"")
    assert "all 70 are lost" in run_cli("info run.bp", expect_failure=True)
