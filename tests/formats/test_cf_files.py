"""Single NetCDF files and Zarr stores, as models write them."""

import os
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from synthetic_data import generate_waves

import insitu_sr

SERIES = generate_waves(3, (14, 18))
GRID = ("time", "y", "x")


def reduce_and_load(run_cli, arguments, suffix="nc", output_options=""):
    run_cli(f"reduce {arguments} run.bp --force")
    run_cli(f"reconstruct run.bp -o out.{suffix} --force --model spline {output_options}")
    return xarray.load_dataset(f"out.{suffix}")


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_file_is_found_by_content_and_refused_if_truncated(run_cli, file_format):
    with netCDF4.Dataset("wrfout_d01", "w", format=file_format) as file:
        file.setncatts({f"option_{index}": "a model setting" for index in range(50)})
        for name, size in zip(GRID, (None, 14, 18), strict=True):
            file.createDimension(name, size)
        file.createVariable("u", "f4", GRID)[:] = np.tile(SERIES, (4, 1, 1))
    actual = reduce_and_load(run_cli, "wrfout_d01 --max-error 0")
    xarray.testing.assert_identical(actual, xarray.load_dataset("wrfout_d01", engine="netcdf4"))
    os.truncate("wrfout_d01", Path("wrfout_d01").stat().st_size - 4)
    assert "truncated" in run_cli("reduce wrfout_d01 new.bp", expect_failure=True) or file_format == "NETCDF4"


@pytest.mark.parametrize(
    ("scale_factor", "limits", "expected"),
    [
        (0.5, {"valid_range": np.float32([90, 110])}, {"valid_range": [90, 110]}),
        (0.5, {"valid_range": np.int16([-20, 20])}, {"valid_range": [90, 110]}),
        (-0.5, {"valid_min": np.int16(-20)}, {"valid_max": 110}),
    ],
)
def test_valid_range_of_packed_values_is_unpacked(run_cli, scale_factor, limits, expected):
    attrs = {"scale_factor": np.float32(scale_factor), "add_offset": np.float32(100), **limits}
    xarray.Dataset({"u": (GRID, (SERIES * 5).astype("i2"), attrs)}).to_netcdf("in.nc")
    actual = reduce_and_load(run_cli, "in.nc --max-relative-error 1e-6").u  # The output then holds floats.
    xarray.testing.assert_allclose(actual, xarray.load_dataset("in.nc").u)
    assert {key: value.tolist() for key, value in actual.attrs.items() if "valid" in key} == expected


def test_selected_variable_keeps_those_that_it_refers_to(run_cli):
    attrs = {"cell_measures": "area: cell_area", "grid_mapping": "crs: x y", "ancillary_variables": "flag"}
    dataset = xarray.Dataset(
        {
            "u": (GRID, SERIES, attrs),
            "cell_area": (("y", "x"), SERIES[0] + 9),
            "crs": 0,
            "flag": (GRID, SERIES > 0),
            "surface": (GRID, -SERIES),
            "area": (GRID, SERIES),
        },
        {"y": ("y", np.arange(14.0), {"formula_terms": "ps: surface"})},
    )
    dataset.to_netcdf("in.nc")
    actual = reduce_and_load(run_cli, "in.nc --var u --max-error 0.1")
    xarray.testing.assert_identical(actual.drop_vars("u"), dataset.drop_vars(["u", "area"]))


def test_time_is_found_beside_a_larger_static_variable(run_cli):
    variables = {"u": (GRID, SERIES), "thickness": (("z", "y", "x"), generate_waves(12, (14, 18)))}
    xarray.Dataset(variables, {"time": [15, 45, 75]}).to_netcdf("in.nc")
    run_cli("reduce in.nc run.bp")
    run = insitu_sr.open("run.bp", "spline")
    assert (run.times.tolist(), run["u"].shape, run["thickness"].max_error()) == ([15, 45, 75], SERIES.shape, 0)


def test_ensemble_axis_is_not_spatial_and_particle_table_is_lossless(run_cli):
    members = SERIES[:, None] + 0.01 * generate_waves(3, (12, 14, 18), seed=1)
    positions = np.random.default_rng(0).random((3, 50, 3))
    variables = {
        "u": (("time", "draw", "y", "x"), members),
        "position": (("time", "particle", "axis"), positions),
    }
    xarray.Dataset(variables, {"draw": ("draw", range(12), {"standard_name": "realization"})}).to_netcdf("in.nc")
    run_cli("reduce in.nc run.bp")
    run = insitu_sr.open("run.bp", "spline")
    assert run["u"].scale == (1, 4, 4)
    assert run["u"][:].std(1).mean() == pytest.approx(members.std(1).mean(), rel=0.05)
    np.testing.assert_array_equal(run["position"][:], positions)


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_groups_keep_their_dimensions_and_attributes(run_cli, suffix):
    tree = xarray.DataTree.from_dict(
        {
            "/": xarray.Dataset(coords={"time": [1, 2, 4]}, attrs={"title": "nested"}),
            "outer": xarray.Dataset({"u": (GRID, SERIES)}, {"x": np.arange(18.0)}, {"level": 0}),
            "inner": xarray.Dataset({"u": (GRID, SERIES[..., :13])}, {"x": np.arange(13) / 3}, {"level": 1}),
        }
    )
    tree.to_netcdf("in.nc")
    reduce_and_load(run_cli, "in.nc --max-error 0", suffix)
    with xarray.open_datatree(f"out.{suffix}") as actual:
        xarray.testing.assert_identical(actual, tree)


def test_finer_grid_keeps_text_and_has_increasing_valid_latitudes(run_cli):
    coords = {"y": ("y", np.linspace(-90, 90, 14), {"units": "degrees_north"})}
    xarray.Dataset({"u": (GRID, SERIES), "label": ("time", ["a", "b", "c"])}, coords).to_netcdf("in.nc")
    actual = reduce_and_load(run_cli, "in.nc --psnr 0", output_options="--scale 16")
    assert np.abs(actual.y).max() < 90
    assert (np.diff(actual.y) > 0).all()
    assert actual.label.values.tolist() == ["a", "b", "c"]


def test_writer_coordinates_reach_xarray_and_follow_the_region(run_cli):
    y = np.linspace(0, 1, 14) ** 2
    with insitu_sr.Writer("run.bp", max_error=0) as writer, writer.step():
        writer.put("u", SERIES[0], coords={0: y})
    run_cli("reconstruct run.bp -o out.nc --region 4:12,:")
    np.testing.assert_array_equal(xarray.load_dataset("out.nc").y, y[4:12])
    np.testing.assert_array_equal(xarray.load_dataset("run.bp", engine="insitu_sr").y, y)


def test_engine_shows_text_and_exact_times(run_cli):
    times = np.datetime64("2020-01-01", "ns") + np.array([1, 2, 10**17 + 3], "m8[ns]")
    variables = {"u": (GRID, SERIES), "label": ("time", ["a", "né", ""]), "code": ("time", np.array([b"ab"] * 3))}
    xarray.Dataset(variables, {"time": times}).to_netcdf(
        "in.nc", encoding={"time": {"units": "nanoseconds since 1970-01-01"}}
    )
    run_cli("reduce in.nc run.bp --max-error 0")
    xarray.testing.assert_identical(xarray.load_dataset("run.bp", engine="insitu_sr"), xarray.load_dataset("in.nc"))
    run_cli("verify run.bp --against in.nc")
    with netCDF4.Dataset("in.nc", "r+") as file:
        file["time"][0] += 1
        file["label"][0] = "b"
    report = run_cli("verify run.bp --against in.nc", expect_failure=True)
    assert "exact_time" in report
    assert "'label'" in report


def test_zarr_3_with_chunks_of_several_steps_and_nested_attributes_round_trips(run_cli):
    attrs = {"settings": {"order": [1, None]}, "is_final": True}
    dataset = xarray.Dataset({"u": (GRID, SERIES, attrs)}, {"time": [0.5, 1, 2]}, attrs)
    dataset.to_zarr("store", zarr_format=3, consolidated=False, encoding={"u": {"chunks": (2, 7, 18)}})
    for _ in range(2):  # the second output replaces the first
        actual = reduce_and_load(run_cli, "store --max-error 0", "zarr")
    xarray.testing.assert_identical(actual, dataset)


def test_zarr_array_without_dimension_names_is_read(run_cli):
    zarr.create_array("u.zarr", data=SERIES)
    np.testing.assert_array_equal(reduce_and_load(run_cli, "u.zarr --max-error 0").u, SERIES)
    Path("broken.zarr").mkdir()
    assert "broken.zarr is not a readable Zarr store" in run_cli("reduce broken.zarr new.bp", expect_failure=True)
