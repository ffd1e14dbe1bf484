"""Which values are missing, and that all others count as valid."""

from types import SimpleNamespace

import numpy as np
import pytest
from operator_helpers import configure_operator, write_with_adios2
from run_helpers import read_run, write_downsampled, write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.core.missing_values import find_missing

DEFAULT_FILL = 9.969209968386869e36
VALUES = [np.nan, np.inf, DEFAULT_FILL, -9, 0.1, 1e20]


def write_with_attributes(series, attrs, **options):
    with insitu_sr.Writer("run.bp", **options) as writer:
        for values in series:
            with writer.step():
                writer.put("u", values, attrs=attrs)
    return "run.bp"


def compute_cell_means(values, **options):
    return np.mean(values.astype(float).reshape(len(values) // 4, 4, -1, 4), (1, 3), **options)


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f8"])
@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"units": "K"}, [1, 1, 1, 0, 0, 0]),
        ({"_FillValue": 1e20}, [1, 1, 0, 0, 0, 1]),
        ({"_FillValue": -9, "missing_value": (0.1, 1e20)}, [1, 1, 0, 1, 1, 1]),
        ({"missing_value": "none"}, [1, 1, 1, 0, 0, 0]),
        ({"valid_range": (-1, 0.1)}, [1, 1, 1, 1, 0, 1]),
        ({"valid_min": 0}, [1, 1, 1, 1, 0, 0]),
    ],
)
def test_rule_follows_attributes(attrs, expected, dtype):
    np.testing.assert_array_equal(find_missing(np.array(VALUES, dtype), attrs), expected)


def test_rule_covers_masks_integers_and_scalars():
    assert find_missing(np.ma.array([1, 2, 3], mask=[1, 0, 0]), {"_FillValue": 3}).tolist() == [True, False, True]
    assert find_missing(np.array(np.nan), {}).tolist() is True


@pytest.mark.parametrize("options", [{}, {"max_error": "1%"}, {"max_error": 0}, {"exact": True}], ids=str)
@pytest.mark.parametrize(
    ("attrs", "markers"),
    [
        ({"missing_value": (-9, -1.5)}, [-9, -1.5]),
        ({"_FillValue": -9, "missing_value": 0.25}, [-9, 0.25]),
        ({"missing_value": (-0.25, 0.25)}, [-0.25, 0.25]),
        ({"valid_range": (-1, 1)}, [-1.5, 2]),
        ({}, [DEFAULT_FILL, np.nan]),
    ],
    ids=str,
)
def test_every_marker_stays_missing(attrs, markers, options):
    clean = generate_waves(2, (32, 48), sharpness=0.5).clip(-1, 1)
    series = clean.copy()
    series[:, :10, :9], series[:, 22:, 30:] = markers
    missing = series != clean
    with insitu_sr.open(write_with_attributes(series, attrs, **options), "spline") as run:
        result, coarse = run["u"][:], run["u"].coarse[0]
        valid_range = run.stored.variables["u"].get_valid_ranges(0)[0]
    np.testing.assert_array_equal(result[missing], series[missing])
    np.testing.assert_array_equal(find_missing(result, attrs), missing)
    np.testing.assert_array_equal(np.isnan(coarse), compute_cell_means(missing[0]) == 1)
    assert valid_range == (clean[0][~missing[0]].min(), clean[0][~missing[0]].max())
    assert np.nanmax(np.abs(coarse)) <= 1


def test_fill_value_option_keeps_declared_marker():
    series = generate_waves(1, (16, 16))
    with insitu_sr.open(write_with_attributes(series, {"_FillValue": -9.0}, fill_value=-7), "spline") as run:
        assert run["u"].attrs == {"_FillValue": -7, "missing_value": -9}


@pytest.mark.parametrize("shape", [(), (5,), (20, 20)])
@pytest.mark.parametrize(("dtype", "fill_value"), [("f4", None), ("f8", -999), ("i2", -999), ("u1", 255)])
def test_masked_entries_stay_missing_without_downsampling(dtype, fill_value, shape):
    values = np.ma.array(np.ones(shape, dtype), mask=np.arange(np.prod(shape)).reshape(shape) % 3 == 0)
    with insitu_sr.open(write_with_attributes([values] * 3, None, scale=1, fill_value=fill_value), "spline") as run:
        np.testing.assert_array_equal(find_missing(run["u"][:], run["u"].attrs), [values.mask] * 3)


@pytest.mark.parametrize(("dtype", "fill_value"), [("i4", None), ("u1", -999), ("i4", 0.5), ("?", 1)])
def test_masked_integers_need_representable_fill_value(dtype, fill_value):
    with pytest.raises((TypeError, ValueError), match=r"fill.value"):
        write_with_attributes([np.ma.array(np.ones(2, dtype), mask=[1, 0])], None, fill_value=fill_value)


@pytest.mark.parametrize("options", [{"exact": True}, {"max_error": 1e-4}, {"max_error": 0}], ids=str)
@pytest.mark.parametrize("splits", [None, [[16], []], [[14], [9]]])
def test_constant_region_and_spike_are_valid(splits, options):
    series = 1 + generate_waves(2, (32, 48)) / 100
    series[:, :16], series[:, 25, 7] = 2, -5e3
    with insitu_sr.open(write_run("run.bp", series, splits, **options), "spline") as run:
        np.testing.assert_allclose(run["u"].coarse[1], compute_cell_means(series[1]), atol=2e-4)
        assert run.stored.variables["u"].get_valid_ranges(1) == {0: (-5e3, 2)}


def test_trilinear_coarse_grid_includes_outliers_in_its_support():
    series = generate_waves(1, (32, 32))
    series[0, 5, 6], series[0, 16, 16] = 1e6, 1e6
    coarse = read_run(write_run("run.bp", series, filter="trilinear", exact=True), coarse=True)
    np.testing.assert_allclose(coarse[0], insitu_sr.downsample(series[0], filter="trilinear"), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("splits", [None, [[16], []]])
def test_relative_bound_counts_undeclared_marker_and_keeps_other_values(splits):
    series = generate_waves(1, (32, 48))
    series[:, :16] = 1e20
    with insitu_sr.open(write_run("run.bp", series, splits, max_error="1%"), "spline") as run:
        assert run["u"].max_error(0) == pytest.approx(1e18)
        np.testing.assert_allclose(run["u"][:], series, rtol=0, atol=np.ptp(series[:, 16:]) / 100)


def test_regrid_keeps_constant_block_beside_narrow_range():
    series = 3 + generate_waves(1, (24, 120)) / 50
    series[..., :40], series[..., 80:] = 7, 4 + 4 * generate_waves(1, (24, 40))
    with insitu_sr.open(write_downsampled("run.bp", series, [[], [40, 80]]), "tricubic") as run:
        np.testing.assert_allclose(run["u"].regrid(shape=(48, 112), region=np.s_[:, :56])[0, :, :40], 7, atol=1e-4)
        np.testing.assert_allclose(run["u"].at(0, [[10.5, 5.5], [10.5, 42]])[0], 7, atol=1e-4)


def test_plugin_fill_value_is_missing_without_attribute():
    series = generate_waves(2, (32, 48))
    series[:, :8] = -999
    configure_operator("u", fill_value="-999")
    write_with_adios2("run.bp", series)
    with insitu_sr.open("run.bp", "spline") as run:
        assert np.isnan(run["u"].coarse[0]).all(1).tolist() == [True] * 2 + [False] * 6
        assert run["u"].estimate().range == pytest.approx(np.ptp(series[:, 8:]))


@pytest.mark.parametrize("index", [np.s_[:, :], np.s_[::-1, 1::2]])
def test_put_accepts_cuda_array_interface(index):
    """Pinned and managed memory has this interface and a host address, so the test needs no GPU."""
    values = generate_waves(1, (24, 32))[0][index]
    array = SimpleNamespace(__cuda_array_interface__=values.__array_interface__)
    np.testing.assert_allclose(read_run(write_with_attributes([array], None, max_error=0.01))[0], values, atol=0.01)
