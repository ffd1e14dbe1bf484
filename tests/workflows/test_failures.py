"""Exit statuses for corrupt runs, full disks, interrupts and repeated options."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from run_helpers import corrupt_file, read_output, write_run
from synthetic_data import generate_waves

import insitu_sr

SERIES = generate_waves(40, (24, 28))


@pytest.fixture
def lost_steps(cache_directory):
    np.save("u.npy", SERIES)
    write_run("run.bp", SERIES, max_error=0.01)
    corrupt_file("run.bp/data.0", 0.4)
    with insitu_sr.open("run.bp", "spline") as run:
        assert 0 < len(run.lost_steps) < 32
        return run.lost_steps


@pytest.mark.parametrize(
    ("command_line", "output"),
    [
        ("info run.bp", None),
        ("verify run.bp", None),
        ("reconstruct run.bp -o out.nc", "out.nc"),
        ("evaluate u.npy run.bp --plot out.png", "out.png"),
        ("render run.bp --size 32 -o out.gif", "out.gif"),
        ("train run.bp --iterations 1 -o model", "model"),
    ],
)
def test_corrupt_run_gives_output_and_failure_status(run_cli, lost_steps, command_line, output):
    assert f"Lost steps: {lost_steps[0]} to 31" in run_cli(command_line, expect_failure=True)
    assert output is None or Path(output).exists()


def test_npy_rows_keep_their_step_numbers(run_cli, lost_steps):
    run_cli("reconstruct run.bp -o out.npy --steps 2:", expect_failure=True)
    expected = SERIES.copy()
    expected[lost_steps] = np.nan
    np.testing.assert_allclose(np.load("out.npy"), expected[2:], rtol=0, atol=0.01)
    assert "selected steps are lost" in run_cli(
        f"reconstruct run.bp -o lost.npy --steps {lost_steps[0]}", expect_failure=True
    )


@pytest.mark.parametrize("suffix", ["npy", "h5", "bp"])
def test_damaged_block_costs_only_itself(run_cli, suffix):
    series = np.random.default_rng(0).random((3, 192, 192), np.float32)
    write_run("run.bp", series, [[96], [96]], max_error=1e-5, keyframe_interval=1)
    corrupt_file("run.bp/data.0", 0.46)
    assert "Lost steps: 1" in run_cli(f"reconstruct run.bp --model spline -o out.{suffix}", expect_failure=True)
    actual = read_output(f"out.{suffix}")
    is_lost = np.zeros(series.shape, bool)
    is_lost[1, :96, 96:] = True
    np.testing.assert_allclose(actual, np.where(is_lost, np.nan, series), rtol=0, atol=1e-5)
    assert "(0, 96)" in run_cli("verify run.bp", expect_failure=True)
    run_cli("reconstruct run.bp --model spline --region 96:,: -o intact.npy")


def test_evaluate_scores_intact_steps(run_cli, lost_steps):
    result = json.loads(run_cli("evaluate u.npy run.bp --json --steps 1:", expect_failure=True, return_stdout=True))
    assert [step["step"] for step in result["steps"]] == sorted(set(range(1, 40)) - set(lost_steps))
    assert result["max_error"] <= 0.01


def test_vtkhdf_fills_lost_step_with_nan(run_cli):
    with insitu_sr.Writer("run.bp") as writer:
        for values in SERIES[:3]:
            with writer.step(lossless=True):
                writer.put("u", values)
                writer.put("flat", 0 * values)
    corrupt_file("run.bp/data.0", 0.5)
    run_cli("reconstruct run.bp -o out.vtkhdf", expect_failure=True)
    with h5py.File("out.vtkhdf") as file:
        assert np.isnan(file["VTKHDF/PointData/u"]).reshape(3, -1).all(1).tolist() == [False, True, False]


@pytest.mark.parametrize("suffix", ["bp", "h5", "vtkhdf", "nc", "npy"])
@pytest.mark.parametrize("byte_limit", [512, 60_000])
def test_full_disk_gives_message_and_no_output(suffix, byte_limit):
    write_run("run.bp", SERIES, scale=1)
    result = subprocess.run(
        [sys.executable, "-m", "insitu_sr", "reconstruct", "run.bp", "--model", "spline", "-o", f"out.{suffix}"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (byte_limit, byte_limit)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    assert "cannot write" in result.stderr
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize(
    ("command_line", "option"),
    [
        ("reduce u.npy run.bp --max-error 1 --var u --max-error=2", "--max-error"),
        ("reconstruct run.bp -o a.h5 --output b.h5", "--output"),
        ("render run.bp -o a.png --var u --var v", "--var"),
        ("verify run.bp --against a.h5 --against b.h5", "--against"),
    ],
)
def test_overridden_option_is_rejected(run_cli, command_line, option):
    assert f"{option} takes one value" in run_cli(command_line, expect_failure=True)


def test_option_may_repeat_its_value(run_cli):
    np.save("u.npy", SERIES[:2])
    assert "2 steps" in run_cli("reduce u.npy run.bp --scale 2 --scale 2 --force --force")


@pytest.mark.parametrize(
    "command_line", ["reduce u.npy run.bp", "evaluate u.npy u.npy --report r.html", "advise u.npy"]
)
def test_interrupt_creates_no_file(run_cli, monkeypatch, command_line):
    def interrupt(*_):
        raise KeyboardInterrupt

    np.save("u.npy", np.zeros((2, 20, 30)))
    monkeypatch.setattr(np.memmap, "__getitem__", interrupt)
    assert run_cli(command_line, expect_failure=True).startswith("130")
    assert list(Path().iterdir()) == [Path("u.npy")]
