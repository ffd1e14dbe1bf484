"""A round trip keeps the structure of a file: its packing, enumerations, empty variables, axes and step groups."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from synthetic_data import generate_waves

SERIES = generate_waves(3, (24, 28))
GRID = ("time", "y", "x")


@pytest.fixture
def run_round_trip(run_cli):
    def reduce_and_reconstruct(source, output, options="--max-error 0", output_options=""):
        run_cli(f"reduce {source} run.bp --force {options}")
        run_cli(f"reconstruct run.bp -o {output} --force --model spline {output_options}")
        return output

    return reduce_and_reconstruct


def write_packed_file(path, scale_factor=0.01, dtype="i2", first_time=0, fill_value=-32767, **attrs):
    """Write integers that reach both limits of `dtype`, with a missing corner."""
    limits = np.iinfo("u1" if attrs.get("_Unsigned") else dtype)
    values = np.interp(SERIES, (SERIES.min() / 2, SERIES.max() / 2), (limits.min, limits.max)).astype(limits.dtype)
    values = values.view(dtype)
    values[values == fill_value] -= 1
    values[:, :4, :4] = fill_value
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(GRID, SERIES.shape, strict=True):
            file.createDimension(name, length)
        file.createVariable("time", "f8", ("time",))[:] = first_time + np.arange(len(SERIES))
        variable = file.createVariable("u", dtype, GRID, fill_value=fill_value)
        variable[:] = values
        variable.setncatts({"scale_factor": np.float32(scale_factor), "add_offset": np.float32(280), **attrs})


@pytest.mark.parametrize(
    ("suffix", "arguments"),
    [
        ("nc", {"valid_range": np.float32([-50.5, 650])}),
        ("nc", {"scale_factor": -0.5, "dtype": "i1", "fill_value": -1, "_Unsigned": "true"}),
        ("zarr", {"valid_min": np.int16(-32768)}),
    ],
)
def test_lossless_round_trip_keeps_packed_integers(run_round_trip, suffix, arguments):
    write_packed_file("in.nc", **arguments)
    actual = xarray.load_dataset(run_round_trip("in.nc", f"out.{suffix}"), mask_and_scale=False)
    expected = xarray.load_dataset("in.nc", mask_and_scale=False)
    xarray.testing.assert_identical(actual, expected)
    assert actual.u.dtype == expected.u.dtype


@pytest.mark.parametrize("max_error", [0.007, 0.01, 0.018, 5])
def test_bound_holds_after_packing(run_round_trip, max_error):
    write_packed_file("in.nc")
    actual = xarray.load_dataset(run_round_trip("in.nc", "out.nc", f"--max-error {max_error}")).u
    expected = xarray.load_dataset("in.nc").u
    assert actual.encoding["dtype"] == np.int16
    np.testing.assert_allclose(actual, expected, atol=max_error, rtol=0)


@pytest.mark.parametrize(
    ("options", "expected_dtype"), [("", "i2"), ("--psnr 85", "f4"), ("--max-relative-error 0.01", "f4")]
)
def test_output_is_packed_only_if_that_keeps_the_target(run_cli, run_round_trip, options, expected_dtype):
    write_packed_file("in.nc")
    actual = xarray.load_dataset(run_round_trip("in.nc", "out.nc", options)).u
    expected = xarray.load_dataset("in.nc").u
    assert actual.encoding["dtype"] == expected_dtype
    np.testing.assert_allclose(actual, expected, atol=50)
    run_cli("verify run.bp --against in.nc")


def test_files_with_different_packings_give_floats(run_round_trip):
    Path("in").mkdir()
    write_packed_file("in/1.nc")
    write_packed_file("in/2.nc", scale_factor=0.03, first_time=3)
    actual = xarray.load_dataset(run_round_trip("in", "out.nc")).u
    np.testing.assert_array_equal(actual, np.concatenate([xarray.load_dataset(f"in/{n}.nc").u for n in (1, 2)]))


def test_netcdf_keeps_enumerations_dimensions_and_empty_variables(run_cli, run_round_trip):
    labels = {"clear": 1, "cloudy": 2}
    xarray.Dataset({"u": (GRID, SERIES)}, {"time": [0.0, 1, 2]}).to_netcdf("in.nc")
    with netCDF4.Dataset("in.nc", "a") as file:
        cloud_type = file.createEnumType("u1", "cloud_type", labels)
        for name in "low", "high":
            file.createVariable(name, cloud_type, GRID, fill_value=255)[:2] = 1 + (SERIES[:2] > 0).astype("u1")
        file.createDimension("unused", 5)
        file.createDimension("buoy", 0)
        file.createVariable("buoy_depth", "f4", ("time", "buoy"), fill_value=-1).limit = np.int16(7)
    with netCDF4.Dataset(run_round_trip("in.nc", "out.nc")) as file:
        assert (list(file.dimensions), len(file.dimensions["unused"])) == ([*GRID, "unused", "buoy"], 5)
        assert list(file.enumtypes) == ["cloud_type"]
        assert file["high"].datatype.enum_dict == labels
        assert (file["buoy_depth"].shape, file["buoy_depth"].limit.dtype) == ((3, 0), np.int16)
    xarray.testing.assert_identical(xarray.load_dataset("out.nc"), xarray.load_dataset("in.nc"))
    run_cli("verify run.bp --against in.nc")
    run_cli("reconstruct run.bp -o out.zarr --steps 1:")
    assert xarray.load_dataset("out.zarr").buoy_depth.shape == (2, 0)


def test_attribute_types_survive_zarr(run_round_trip):
    attrs = {"MAP_PROJ": np.int32(1), "DX": np.float32(0.1), "levels": np.uint8([1, 2])}
    xarray.Dataset({"u": (GRID, SERIES, attrs)}, attrs=attrs).to_netcdf("in.nc")
    assert xarray.load_dataset(run_round_trip("in.nc", "between.zarr")).attrs.keys() == attrs.keys()
    dataset = xarray.load_dataset(run_round_trip("between.zarr", "out.nc"))
    for actual in dataset.attrs, dataset.u.attrs:
        for key, expected in attrs.items():
            np.testing.assert_array_equal(actual[key], expected, strict=True)


def describe_hdf5(path):
    """Return the type, the shapes, the values and the attributes of each object of the file, by path."""
    description = {}
    with h5py.File(path) as file:
        file.visit_links((names := ["/"]).append)
        for name in names:
            item = file[name]
            hidden_keys = ("DIMENSION_LIST", "REFERENCE_LIST")
            description[name] = {key: repr(value) for key, value in item.attrs.items() if key not in hidden_keys}
            if isinstance(item, h5py.Dataset):
                scales = [[scale.name for scale in dim.values()] for dim in item.dims] if item.shape else None
                values = np.asarray(item[()]).tolist() if item.size else None
                layout = item.dtype, h5py.check_enum_dtype(item.dtype), item.shape, item.maxshape, scales
                description[name] |= {" layout": layout, " values": values}
    return description


def assert_includes_hdf5(actual_path, expected_path):
    """Check that two files are equal, except for attributes that only the first has."""
    actual, expected = describe_hdf5(actual_path), describe_hdf5(expected_path)
    assert actual.keys() == expected.keys()
    for name, description in expected.items():
        assert {key: actual[name].get(key) for key in description} == description


def test_hdf5_keeps_unlimited_axes_enumerations_and_empty_datasets(run_round_trip):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("u", data=SERIES, maxshape=(None, *SERIES.shape[1:]))
        file.create_dataset("time", data=[0.5, 1, 2], maxshape=(None,))
        file.create_dataset("phase", data=(SERIES > 0).astype("u1"), dtype=h5py.enum_dtype({"gas": 0, "ice": 1}, "u1"))
        file.create_dataset("probes/values", (0, 5), "f4", maxshape=(None, 5)).attrs["units"] = "K"
        file.create_dataset("nothing", dtype="i2")
    assert_includes_hdf5(run_round_trip("in.h5", "out.h5"), "in.h5")


def test_flash_file_keeps_its_shapes_and_compound_tables(run_round_trip):
    with h5py.File("in.h5", "w") as file:
        file["dens"], file["refine level"] = generate_waves(5, (8, 8, 8)), np.ones(5, "i4")
        file["real scalars"] = np.array([(b"time  ", 0.5), (b"dt    ", 0.1)], [("name", "S6"), ("value", "f8")])
    assert_includes_hdf5(run_round_trip("in.h5", "out.h5"), "in.h5")


def write_step_groups(file):
    file.attrs["solver"] = np.bytes_("spectral")
    file["mesh/y"] = np.arange(24.0)
    file["mesh"].attrs["kind"] = "uniform"
    for step, values in enumerate(SERIES):
        group = file.create_group(f"data/step_{50 * step:04}")
        group.attrs.update(time=0.25 * step, cycle=np.int32(50 * step), solver="implicit")
        group["fields/u"], group["x"], group["terrain"] = values, np.arange(28.0), SERIES[0]
        group["x"].make_scale("x")
        group["fields/u"].dims[1].attach_scale(group["x"])
        group["fields"].attrs["ghost_cells"] = np.int8([0, step])
        group["fields/u"].attrs["maximum"] = values.max()
        group["particles"] = np.arange(3.0 * step).reshape(-1, 3)
        if step != 1:
            group["energy"] = 1.5 * step


def write_step_datasets(file):
    for step, values in enumerate(SERIES):
        for name, sign in ("u", 1), ("v", -1):
            file[f"{name}_{step:03}"] = sign * values
            file[f"{name}_{step:03}"].attrs["time"] = np.float32(0.1 * step)


def write_time_datasets(file):
    for step, values in enumerate(SERIES):
        file[f"{9 + step}/u"], file[f"{9 + step}/time"] = values, np.float32(0.1 * step)
        file[f"{9 + step}/time"].attrs["units"] = "s"


def write_time_list(file):
    file["times"] = np.int64([5, 6, 8])
    for step, values in enumerate(SERIES):
        file[f"u/t={step / 2}"] = values


@pytest.mark.parametrize("write_steps", [write_step_groups, write_step_datasets, write_time_datasets, write_time_list])
def test_hdf5_steps_return_to_their_paths(run_cli, run_round_trip, write_steps):
    with h5py.File("in.h5", "w") as file:
        write_steps(file)
    assert describe_hdf5(run_round_trip("in.h5", "out.h5")) == describe_hdf5("in.h5")
    run_cli("verify run.bp --against in.h5")
    run_cli("reconstruct run.bp -o out.nc")


def test_selected_hdf5_steps_keep_their_numbers(run_round_trip):
    with h5py.File("in.h5", "w") as file:
        write_step_groups(file)
    with h5py.File(run_round_trip("in.h5", "out.h5", output_options="--steps 1: --var data/fields/u")) as file:
        assert list(file["data"]) == ["step_0050", "step_0100"]
        assert file["data/step_0100"].attrs["cycle"] == 100
        np.testing.assert_array_equal(file["data/step_0050/fields/u"], SERIES[1])


def test_directory_of_hdf5_step_groups_gives_a_time_axis(run_round_trip):
    Path("in").mkdir()
    for step, values in enumerate(SERIES):
        with h5py.File(f"in/dump_{step}.h5", "w") as file:
            file["step_0/u"] = values
            file["step_0"].attrs["time"] = step / 2
    with h5py.File(run_round_trip("in", "out.h5")) as file:
        assert list(file["u"].attrs["time"]) == [0, 0.5, 1]
        np.testing.assert_array_equal(file["u"], SERIES)
