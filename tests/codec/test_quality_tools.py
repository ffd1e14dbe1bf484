"""The quality codec's transforms, profiles and coders, which the encoder selects from the data."""

from pathlib import Path

import numpy as np
import pytest
from quality_helpers import assert_psnr, compute_step_psnr
from run_helpers import read_run, write_run
from synthetic_data import generate_layers, generate_waves

from insitu_sr import _core


def count_bytes(series, **options):
    path = write_run("run.bp", series, **options)
    assert_psnr(series, read_run(path), options["psnr"])
    return Path(path, "data.0").stat().st_size


@pytest.mark.parametrize("shape", [(33, 47, 70), (3, 130, 17), (300, 331), (70001,), (2000, 12)])
def test_fast_effort_meets_target_while_its_tools_change(shape):
    """The noise comes and goes, so the cell size, the profile and the coder all change between steps."""
    noise_levels = np.float32([0, 0, 0, 0.02, 0.02, 3, 0.02, 0, 0, 0, 0, 0, 0.02, 0.02]).reshape(-1, *[1] * len(shape))
    series = generate_waves(len(noise_levels), shape)
    series += noise_levels * np.random.default_rng(0).standard_normal(series.shape, np.float32)
    count_bytes(series, psnr=55, effort="fast")


@pytest.mark.parametrize("psnr", [50, 100])
def test_fast_effort_takes_few_more_bytes_where_nothing_moves(psnr):
    series = np.cumsum(np.random.default_rng(0).standard_normal((4, 40, 48, 56), np.float32), axis=0)
    assert count_bytes(series, psnr=psnr, effort="fast") < 1.1 * count_bytes(series, psnr=psnr, effort="best")


def test_layered_field_takes_fewer_bytes_than_with_its_layers_on_another_axis():
    series = generate_layers(2, (24, 64, 64))
    assert count_bytes(series, psnr=60) < 0.9 * count_bytes(series.swapaxes(1, 2), psnr=60)


@pytest.mark.parametrize("shape", [(24, 1, 1), (24, 3, 2), (9, 7, 2), (40, 2, 9), (31, 9, 17)])
def test_thin_layers_are_coded_alike_on_each_instruction_set(shape, isa):
    """Their planes are shorter than a vector, or end inside one."""
    series = generate_layers(3, shape)
    result = read_run(write_run("run.bp", series, scale=(4, 4, 4), psnr=60))
    assert_psnr(series, result, 60)
    _core.select_isa("portable")
    np.testing.assert_array_equal(read_run("run.bp"), result)


def test_waves_of_tile_groups_use_the_error_budget():
    """The block has twelve tile groups. The rough part jumps to another end, which their curves cannot predict."""
    series = generate_waves(3, (1536, 2048))
    noise = np.random.default_rng(0).standard_normal((400, 2048), np.float32) / 20
    series[:2, :400] += noise
    series[2, -400:] += noise
    actual = compute_step_psnr(series, read_run(write_run("run.bp", series, psnr=50, effort="fast")))
    assert 50 <= actual.min() <= actual.max() <= 51
