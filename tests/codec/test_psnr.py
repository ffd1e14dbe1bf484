"""The psnr option, and what it keeps besides the RMS error."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from quality_helpers import assert_psnr, compute_step_psnr, extreme_series, iter_fields, read_records
from run_helpers import read_run, write_run
from synthetic_data import compute_rms, generate_waves, split_into_blocks

import insitu_sr
from insitu_sr.core.filesystem import get_disk_bytes


@settings(max_examples=40)
@given(extreme_series(), st.sampled_from([20, 40, 60, 90, 130]))
def test_psnr_ranges_and_masks_hold_for_any_magnitude_and_decomposition(case, psnr):
    series, splits, scale = case
    result = read_run(write_run("run.bp", series, splits, scale=scale, psnr=psnr))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(series))
    for true, decoded in iter_fields(series, result):
        assert_psnr(true, decoded, psnr, uses_previous_range=any(splits))


@pytest.mark.parametrize("shape", [(70, 90), (40, 36, 44)])
@pytest.mark.parametrize("seed", range(3))
def test_block_sums_constant_regions_and_local_limit_hold(shape, seed):
    rng = np.random.default_rng(seed)
    series = generate_waves(4, shape, seed, sharpness=seed).clip(-0.5)
    series[:, :16, :16] = 0.25
    series[:, 20:23, 30:33] += rng.normal(0, 0.3, series[:, 20:23, 30:33].shape)
    series[:, -5:, :9] = np.nan
    splits = [sorted(rng.choice(np.arange(1, n), seed, replace=False)) for n in shape]
    result = read_run(write_run("run.bp", series, splits, psnr=45))
    assert_psnr(series, result, 45, uses_previous_range=seed > 0)
    assert (result[:, :16, :16] == 0.25).all()
    for box in split_into_blocks(shape, splits):
        errors = np.nan_to_num(result - series)[:, *box.slices].reshape(4, -1)
        np.testing.assert_allclose(errors.mean(1, dtype=np.float64), 0, atol=2e-6)


@pytest.mark.parametrize("psnr", [50, 80])
def test_single_block_overshoots_by_at_most_1_db(psnr):
    series = generate_waves(5, (96, 128), sharpness=2) * np.float32([1, 9, 0.1, 1, 1])[:, None, None]
    actual = compute_step_psnr(series, read_run(write_run("run.bp", series, psnr=psnr)))
    assert psnr <= actual.min() <= actual.max() <= psnr + 1


def generate_quiet_half():
    series = generate_waves(4, (128, 64), sharpness=2)
    series[:, 64:] = np.random.default_rng(0).normal(0, 1e-4, (4, 64, 64))
    return series


def test_partial_block_uses_previous_global_range():
    series = generate_quiet_half()
    result = read_run(write_run("run.bp", series, [[64], []], psnr=60))
    assert_psnr(series, result, 60, uses_previous_range=True)
    quiet_errors = [compute_rms(error) for error in (result - series)[:, 64:]]
    assert quiet_errors[0] < 1e-6 < 5e-5 < min(quiet_errors[1:])


def test_previous_global_range_spans_all_ranks(run_mpi):
    np.save("in.npy", series := generate_quiet_half())
    run_mpi(3, "write_decomposed", "in.npy", "run.bp", "[[64], []]", '{"psnr": 60}')
    np.testing.assert_array_equal(read_run("run.bp"), read_run(write_run("one.bp", series, [[64], []], psnr=60)))


def test_value_range_makes_psnr_absolute():
    series = generate_waves(3, (64, 80), sharpness=2) * np.float32([1, 30, 3])[:, None, None]
    errors = read_run(write_run("run.bp", series, psnr=60, value_range=5)) - series
    assert all(0.004 < compute_rms(error) <= 0.005 for error in errors)


@pytest.mark.parametrize("interval", [1, 3, 40])
def test_keyframe_interval_sets_keyframes(interval):
    series = generate_waves(42, (24, 24))
    with insitu_sr.open(write_run("run.bp", series, psnr=60, keyframe_interval=interval), "spline") as run:
        assert compute_step_psnr(series[38:39], run["u"][38:39])[0] >= 60
    assert [record.steps_since_keyframe for record in read_records("run.bp")] == [step % interval for step in range(42)]
    assert_psnr(series, read_run("run.bp"), 60)


def test_bytes_written_is_size_of_run():
    with insitu_sr.Writer("run.bp") as writer:
        sizes = [writer.bytes_written]
        for values in generate_waves(3, (40, 40)):
            with writer.step():
                writer.put("u", values)
            sizes.append(writer.bytes_written)
    assert sizes == sorted(set(sizes))
    assert writer.bytes_written == get_disk_bytes(Path("run.bp"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": 0.5}, "ratio must be"),
        ({"ratio": np.nan}, "ratio must be"),
        ({"max_relative_error": 1}, "max_relative_error must be"),
        ({"max_relative_error": -0.1}, "max_relative_error must be"),
        ({"keyframe_interval": 0}, "keyframe_interval must be"),
        ({"keyframe_interval": 2.5}, "keyframe_interval must be"),
        ({"keyframe_interval": 1025}, "keyframe_interval must be"),
        ({"psnr": 50, "ratio": 10}, "psnr and ratio both set the quality"),
        ({"max_error": 1, "max_relative_error": 0.1}, "both set the quality"),
        ({"exact": True, "ratio": 10}, "cannot meet ratio"),
    ],
)
def test_invalid_quality_option_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        insitu_sr.Writer("run.bp", **options)
