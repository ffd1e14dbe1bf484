"""Directories whose files are steps, tiles or variables of one dataset."""

import itertools
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.formats.auxiliary import read_step_attributes, read_step_shape
from insitu_sr.formats.file_sequence import parse_numbered_names
from insitu_sr.reader.dataset_view import as_dataset

SERIES = generate_waves(4, (24, 28))
GRID = ("time", "y", "x")
DATASET = xarray.Dataset(
    {"u": (GRID, SERIES), "depth": (("y", "x"), SERIES[0] + 5), "energy": ("time", np.arange(4.0))},
    {"time": [0, 10, 20, 30], "y": -(np.arange(24.0) ** 1.1), "x": np.arange(28)},
)


def write_files(datasets, **options):
    Path("in").mkdir(exist_ok=True)
    for name, dataset in datasets.items():
        dataset.to_netcdf(f"in/{name}", **options)


def join_files(run_cli, options="--max-error 0", **load_options):
    run_cli(f"reduce in run.bp --force {options}")
    run_cli("reconstruct run.bp -o out.nc --force --model spline")
    return xarray.load_dataset("out.nc", **load_options)


@pytest.mark.parametrize("names", [["3.nc", "2.nc", "1.nc"], ["jan.nc", "feb.nc", "apr.nc"], ["a_9", "a_1", "a_5"]])
def test_order_comes_from_the_times(run_cli, names):
    write_files({name: DATASET.isel(time=steps) for name, steps in zip(names, ([0], [1, 3], [2]), strict=True)})
    xarray.testing.assert_identical(join_files(run_cli), DATASET)
    run_cli("verify run.bp --against in")


@pytest.mark.parametrize(("calendar", "start"), [("standard", "2020-02-28"), ("360_day", "0001-02-29")])
@pytest.mark.parametrize("frequency", ["1D", "7min"])
def test_time_units_may_differ_between_files(run_cli, calendar, start, frequency):
    dates = xarray.date_range(start, periods=5, freq=frequency, calendar=calendar).values
    expected = DATASET.assign_coords(time=("time", dates[:4], {"bounds": "time_bounds"}))
    expected["time_bounds"] = ("time", "ends"), np.stack([dates[:4], dates[1:]], 1)
    for step in range(4):
        units = f"minutes since {str(dates[step])[:19]}" if step else f"days since {start}"
        encoding = {"units": units, "calendar": calendar, "dtype": "f8"}
        write_files(
            {f"{3 - step}.nc": expected.isel(time=[step])}, encoding={"time": encoding, "time_bounds": encoding}
        )
    actual = join_files(run_cli)
    np.testing.assert_array_equal(actual.time, expected.time)
    errors = (actual.time_bounds.values - expected.time_bounds.values).astype("m8[us]")
    assert np.abs(errors).max() <= np.timedelta64(1, "us")


def test_different_calendars_are_refused(run_cli):
    for step, calendar in enumerate(["noleap", "360_day"]):
        time = "time", [step], {"units": "days since 2000-01-01", "calendar": calendar}
        write_files({f"{step}.nc": DATASET.isel(time=[step]).assign_coords(time=time)})
    assert "360_day calendar" in run_cli("reduce in run.bp", expect_failure=True)


def test_scalar_time_coordinates_give_the_times(run_cli):
    write_files({f"s{3 - step}.nc": DATASET.isel(time=step) for step in range(4)})
    xarray.testing.assert_identical(join_files(run_cli), DATASET)


@pytest.mark.parametrize("halo", [0, 2])
@pytest.mark.parametrize("step_groups", [[slice(None)], [slice(0, 1), slice(1, 4)], [0]], ids=["one", "two", "untimed"])
def test_tiles_form_one_grid(run_cli, halo, step_groups):
    expected = DATASET.isel(time=0, drop=True) if step_groups == [0] else DATASET
    tiles = [
        DATASET.isel(time=steps, y=rows, x=columns, drop=True)
        for steps in step_groups
        for rows in (slice(12, 24), slice(0, 12 + halo))
        for columns in (slice(0, 13), slice(13 - halo, 28))
    ]
    write_files({f"ocean.nc.{rank:04}": tile for rank, tile in enumerate(tiles)})
    xarray.testing.assert_identical(join_files(run_cli), expected)
    Path("in/ocean.nc.0001").unlink()
    assert "a tile of" in run_cli("reduce in new.bp", expect_failure=True)


def test_missing_middle_tile_is_refused(run_cli):
    write_files({"0.nc": DATASET.isel(x=slice(0, 12)), "2.nc": DATASET.isel(x=slice(16, 28))})
    assert "no file has the coordinate 'x' between 11 and 16" in run_cli("reduce in run.bp", expect_failure=True)


def test_files_may_each_hold_one_variable(run_cli):
    write_files({"u_1.nc": DATASET[["u"]], "energy_2.nc": DATASET[["energy"]], "grid_3.nc": DATASET[["depth"]]})
    xarray.testing.assert_identical(join_files(run_cli), DATASET)


def test_restart_keeps_repeated_step_but_equal_files_are_ambiguous(run_cli):
    write_files({"1.nc": DATASET.isel(time=[0, 1]), "2.nc": DATASET.isel(time=[1, 2, 3])})
    xarray.testing.assert_identical(join_files(run_cli), DATASET.isel(time=[0, 1, 1, 2, 3]))
    write_files({"1.nc": DATASET, "2.nc": DATASET})
    assert "1.nc and 2.nc hold 'u' at the same times" in run_cli("reduce in new.bp", expect_failure=True)
    assert join_files(run_cli, "--time-axis time").time.values.tolist() == [0, 10, 20, 30] * 2


@pytest.mark.parametrize(("dtype", "valid_value"), [("f4", -1), ("i2", 7)])
def test_each_file_has_its_own_fill_value(run_cli, dtype, valid_value):
    expected = xarray.Dataset({"u": (GRID, np.where(SERIES > 0, 3, np.nan)[:2])}, {"time": [0, 1]})
    expected.u[1, 0, 0] = valid_value
    for step in range(2):
        encoding = {"u": {"dtype": dtype, "_FillValue": -1 - step}}
        write_files({f"{step}.nc": expected.isel(time=[step])}, encoding=encoding)
    xarray.testing.assert_equal(join_files(run_cli), expected)


def test_text_attributes_and_shapes_may_change(run_cli):
    for step in range(3):
        dataset = DATASET.isel(time=[step]).assign(label=("time", ["é" * step]))
        dataset["mass"] = ("time", "particle"), [np.arange(2.0 + step)]
        dataset.attrs |= {"iteration": np.int32(100 * step), "title": "constant"}
        write_files({f"{step}.nc": dataset})
    assert join_files(run_cli, "").label.values.tolist() == ["", "é", "éé"]
    run_cli("verify run.bp --against in")
    run_cli("reduce out.nc second.bp")
    for path in "run.bp", "second.bp":
        dataset = as_dataset(insitu_sr.open(path, "spline"))
        assert repr(read_step_attributes(dataset, 2)) == repr({"": {"iteration": np.int32(200)}})
        assert read_step_shape(dataset, dataset.variables["mass"], 1) == (3,)
        np.testing.assert_array_equal(dataset.variables["mass"].read(1), [0, 1, 2, np.nan])
    with netCDF4.Dataset("in/2.nc", "r+") as file:
        file.iteration = np.int32(201)
    run_cli("verify run.bp --against in", expect_failure=True)


def test_field_that_repeats_in_every_file_is_lossless(run_cli):
    write_files({f"{step}.nc": DATASET[["u", "depth"]].isel(time=step, drop=True) for step in range(3)})
    xarray.testing.assert_identical(join_files(run_cli, "").depth, DATASET.depth)


@pytest.mark.parametrize(
    "names",
    [
        ["cam.h1.0001-01-31-43200", "cam.h1.0001-02-01-00000", "cam.h1.0002-01-01-00000"],
        ["wrfout_d01_2020-01-31_23:00:00", "wrfout_d01_2020-02-01_00:00:00"],
        ["pop.h.0009-12", "pop.h.0010-01"],
    ],
)
def test_model_dates_in_names_sort_by_date(names):
    parsed = parse_numbered_names(names)
    assert (np.diff([parsed[name].number for name in names]) > 0).all()
    assert len({name.stem for name in parsed.values()}) == 1


def describe_wrf_tile(rows, columns):
    ranges = {"SOUTH-NORTH": rows, "WEST-EAST": columns}
    attrs = {f"{axis}_PATCH_START_UNSTAG": np.int32(indices.start + 1) for axis, indices in ranges.items()}
    return attrs | {f"{axis}_PATCH_END_UNSTAG": np.int32(indices.stop) for axis, indices in ranges.items()}


def describe_nemo_tile(rows, columns):
    return {
        "DOMAIN_position_first": np.int32([columns.start + 1, rows.start + 1]),
        "DOMAIN_size_local": np.int32([columns.stop - columns.start, rows.stop - rows.start]),
    }


@pytest.mark.parametrize("describe_tile", [describe_wrf_tile, describe_nemo_tile, None])
def test_tiles_without_1d_coordinates_form_one_grid(run_cli, describe_tile):
    """Their positions come from a model's attributes, or from 2D coordinates that each vary along one axis."""
    axes = "south_north", "west_east"
    y, x = np.mgrid[:24, :28].astype("f4")
    coords = {"time": DATASET.time, "lat": (axes, -y + bool(describe_tile) * x), "lon": (axes, x)}
    expected = xarray.Dataset({"u": (("time", *axes), SERIES)}, coords)
    boxes = itertools.product([slice(13, 24), slice(0, 13)], [slice(0, 14), slice(14, 28)])
    tiles = {f"out_{rank:04}.nc": (expected[dict(zip(axes, box, strict=True))], box) for rank, box in enumerate(boxes)}
    write_files(
        {name: tile.assign_attrs(describe_tile(*box) if describe_tile else {}) for name, (tile, box) in tiles.items()}
    )
    if describe_tile is describe_wrf_tile:
        expected.attrs = describe_wrf_tile(slice(0, 24), slice(0, 28))
    xarray.testing.assert_identical(join_files(run_cli), expected)
    run_cli("verify run.bp --against in")
    Path("in/out_0000.nc").unlink()
    assert "is missing" in run_cli("reduce in run.bp --force", expect_failure=True)
