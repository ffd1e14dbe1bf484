"""The ratio option: a budget for all of a variable's bytes on disk."""

from pathlib import Path

import numpy as np
import pytest
from quality_helpers import compute_step_psnr
from run_helpers import read_run, write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.core.filesystem import get_disk_bytes


def assert_budget_is_used(series, ratio):
    assert 0.9 <= get_disk_bytes(Path("run.bp")) / (series.nbytes / ratio) <= 1


@pytest.mark.parametrize(
    ("step_count", "shape", "ratio", "splits"),
    [
        (1, (96, 128), 10, None),
        (3, (96, 128), 2.5, None),
        (34, (64, 64), 13, None),
        (3, (40, 48, 56), 300, None),
        (12, (48, 40), 16, None),
        (5, (96, 128), 12, [[30], [50, 77]]),
        (3, (192, 256), 12, [range(32, 192, 32), range(32, 256, 32)]),
        (2, (96, 128, 3), 20, None),
    ],
)
def test_ratio_is_met_with_little_unused(step_count, shape, ratio, splits):
    series = generate_waves(step_count, shape, sharpness=2)
    result = read_run(write_run("run.bp", series, splits, ratio=ratio))
    assert_budget_is_used(series, ratio)
    np.testing.assert_allclose((result - series).reshape(step_count, -1).mean(1, dtype=np.float64), 0, atol=2e-6)


def test_unused_bytes_carry_over():
    series = generate_waves(4, (96, 128), sharpness=2)
    series[:2] = 0
    psnr = compute_step_psnr(series[2:], read_run(write_run("run.bp", series, ratio=20))[2:])
    assert_budget_is_used(series, 20)
    assert psnr[0] > psnr[1] + 3


def test_ranks_share_one_budget(run_mpi):
    """One block is constant, and one rank has no block."""
    series = generate_waves(3, (128, 128), sharpness=2)
    series[:, :64] = 0
    np.save("in.npy", series)
    run_mpi(3, "write_decomposed", "in.npy", "run.bp", "[[64], []]", '{"ratio": 8}')
    assert_budget_is_used(series, 8)
    assert compute_step_psnr(series, read_run("run.bp")).min() > 40


def test_run_too_short_for_file_headers_is_reported(caplog):
    write_run("run.bp", generate_waves(1, (48, 40)), ratio=16)
    assert "'u' exceeds ratio=16" in caplog.text


def test_generous_budget_is_lossless():
    series = np.round(generate_waves(2, (64, 64), dtype=np.float64), 1)
    np.testing.assert_array_equal(read_run(write_run("run.bp", series, ratio=1)), series)


def test_headers_above_budget_fail_only_that_step():
    values = generate_waves(1, (64, 64))[0]
    with insitu_sr.Writer("run.bp") as writer:
        with pytest.raises(ValueError, match=r"'u': ratio=5000 allows 3 bytes .* give a ratio below"), writer.step():
            writer.put("u", values, ratio=5000)
        with writer.step():
            writer.put("u", values, ratio=5)
    assert read_run("run.bp").shape == (1, 64, 64)
