"""A lossless block that does not change is stored once in each keyframe interval."""

from pathlib import Path

import numpy as np
import pytest
from run_helpers import corrupt_file, read_run, write_run

import insitu_sr

TERRAIN = np.random.default_rng(0).random((100, 120), np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("splits", [None, [[50], []]])
def test_unchanged_block_is_stored_once_in_each_interval(dtype, splits):
    series = np.stack([TERRAIN.view(dtype)] * 40)
    series[35:, 0, 0] = 7
    write_run("run.bp", series, splits, max_error=0)
    assert Path("run.bp/data.0").stat().st_size < 3 * TERRAIN.nbytes
    np.testing.assert_array_equal(read_run("run.bp"), series)
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_array_equal(run["u"][20, 3], series[20, 3])


def test_repeat_passes_over_lossy_steps_and_stays_in_its_session(run_cli):
    series = np.stack([TERRAIN] * 4)
    write_run("run.bp", series, lossless_steps=[0, 3], max_error=0.4)
    assert Path("run.bp/data.0").stat().st_size < 1.2 * TERRAIN.nbytes
    with insitu_sr.Writer("run.bp", mode="a", max_error=0) as writer:
        for _ in range(2):
            with writer.step():
                writer.put("u", TERRAIN)
    np.testing.assert_array_equal(read_run("run.bp")[[0, 3, 4, 5]], series)
    run_cli("verify run.bp")


def test_corruption_loses_only_the_repeats_of_one_interval():
    write_run("run.bp", np.stack([TERRAIN] * 6), max_error=0, keyframe_interval=3)
    corrupt_file("run.bp/data.0", 0.25)
    with insitu_sr.open("run.bp", "spline") as run:
        assert run["u"]._stored.lost_steps == [0, 1, 2]
        np.testing.assert_array_equal(run["u"][5], TERRAIN)
