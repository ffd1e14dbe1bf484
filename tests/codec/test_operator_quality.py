"""The quality options through the operator plugin, as a stock ADIOS2 reader sees them."""

from pathlib import Path

import numpy as np
from operator_helpers import configure_operator, read_with_adios2, write_with_adios2
from quality_helpers import assert_psnr
from synthetic_data import generate_waves

from insitu_sr.core.filesystem import get_disk_bytes

SERIES = generate_waves(3, (128, 160), sharpness=2)


def write_and_read(series, splits=None, **options):
    configure_operator(**options)
    write_with_adios2("out.bp", series, splits)
    return np.stack([read_with_adios2("out.bp", step=step) for step in range(len(series))]).reshape(series.shape)


def test_psnr_holds_against_range_of_each_block():
    series = SERIES.copy()
    series[:, 50:] /= 1000
    result = write_and_read(series, [[50], []], psnr="60", keyframe_interval="8")
    assert_psnr(series[:, :50], result[:, :50], 60)
    assert_psnr(series[:, 50:], result[:, 50:], 60)


def test_relative_bound_holds():
    np.testing.assert_allclose(write_and_read(SERIES, [[50], []], max_relative_error="0.01"), SERIES, rtol=0.01)
    assert get_disk_bytes(Path("out.bp")) < SERIES.nbytes / 3


def test_ratio_is_met():
    assert_psnr(SERIES, write_and_read(SERIES, ratio="5"), 40)
    assert 0.9 < get_disk_bytes(Path("out.bp")) / (SERIES.nbytes / 5) <= 1


def test_default_keeps_tables_and_labels():
    table = np.random.default_rng(0).random((2, 700, 3))
    np.testing.assert_array_equal(write_and_read(table), table)
    assert (write_and_read(table, psnr="40") != table).any()
    labels = np.round(SERIES)
    np.testing.assert_array_equal(write_and_read(labels), labels)
    assert get_disk_bytes(Path("out.bp")) < labels.nbytes / 10
