"""Input files, written by each format's own library. A bound of 0 makes each round trip exact."""

from pathlib import Path

import adios2
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic_data import generate_waves
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkIOXML import vtkXMLImageDataWriter

import insitu_sr
from insitu_sr.formats.file_sequence import parse_numbered_names

SERIES = generate_waves(4, (14, 16, 18))
STEP_NUMBERS = [2, 9, 10, 100]  # lexicographic order differs


@pytest.fixture
def reduce_losslessly(run_cli):
    def reduce_input(arguments):
        run_cli(f"reduce {arguments} run.bp --max-error 0 --force")
        return insitu_sr.open("run.bp")

    return reduce_input


def assert_variable(run, name="u", times=range(4), values=SERIES):
    np.testing.assert_array_equal(run[name][:], values)
    assert run.times.tolist() == list(times)
    assert max(run[name].scale) == 4


def write_bp(path, engine, steps):
    adios = adios2.Adios()
    io = adios.declare_io("input")
    io.set_engine(engine)
    with adios2.Stream(io, path, "w") as stream:
        for values in steps:
            stream.begin_step()
            stream.write("u", values, values.shape, [0] * values.ndim, values.shape)
            stream.write("code", "solver")
            stream.end_step()


def write_vti(path, values, **cell_arrays):
    image = vtkImageData(extent=(2, 19, 0, 15, 0, 13), origin=(1, 2, 3), spacing=(0.5, 0.25, 2))
    for data, arrays in (image.GetPointData(), {"u": values}), (image.GetCellData(), cell_arrays):
        for name, array in arrays.items():
            converted = numpy_to_vtk(array.reshape(-1, *array.shape[3:]), deep=True)
            converted.SetName(name)
            data.AddArray(converted)
    writer = vtkXMLImageDataWriter(file_name=str(path))
    writer.SetInputData(image)
    writer.Write()


@pytest.mark.parametrize("engine", ["BP3", "BP4", "BP5"])
def test_bp_round_trips_with_each_engine(reduce_losslessly, engine):
    write_bp("in.bp", engine, SERIES)
    assert_variable(run := reduce_losslessly("in.bp"))
    assert [row.tobytes() for row in run["code"][:]] == [b"solver"] * 4
    write_bp("stacked.bp", engine, [SERIES])
    assert_variable(reduce_losslessly("stacked.bp --time-axis 0"))


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("step_{}/u", "u"), ("data/{}/fields/u", "data/fields/u"), ("u/{}", "u"), ("u_{:04}", "u"), ("Time={}.0/u", "u")],
)
def test_hdf5_with_group_or_dataset_per_step_round_trips(reduce_losslessly, pattern, name):
    with h5py.File("in.h5", "w") as file:
        file["x"] = np.arange(18.0)
        for number, values in zip(STEP_NUMBERS, SERIES, strict=True):
            file.create_dataset(pattern.format(number), data=values, **hdf5plugin.Zstd())
    assert_variable(run := reduce_losslessly(f"in.h5 --var {name}"), name, STEP_NUMBERS)
    np.testing.assert_array_equal(run["x"][0], np.arange(18))


def test_hdf5_groups_give_their_own_times_and_may_skip_a_variable(reduce_losslessly):
    with h5py.File("in.h5", "w") as file:
        for step, values in enumerate(SERIES):
            group = file.create_group(f"it{step:03}")
            group.attrs["time"], group["u"], group["u1"], group["u2"] = step / 8, values, values, -values
        file["it002/late"] = SERIES[0]
    assert_variable(run := reduce_losslessly("in.h5"), "it/u", np.arange(4) / 8)
    assert (sorted(run), run["it/late"].run_steps.tolist()) == (["it/late", "it/u", "it/u1", "it/u2"], [2])
    assert run.attrs["it:time"] == tuple(np.arange(4) / 8)


def test_hdf5_finds_a_time_axis_that_is_not_first(reduce_losslessly):
    with h5py.File("in.h5", "w") as file:
        file["flow/u"], file["flow/t"], file["depth"] = np.moveaxis(SERIES, 0, -1), [1, 2, 4, 8], SERIES[0]
    assert_variable(run := reduce_losslessly("in.h5"), "flow/u", [1, 2, 4, 8])
    assert run["depth"].shape == (1, 14, 16, 18)


@pytest.mark.parametrize("hint", ["time", "coordinates", "option"])
def test_single_volume_is_one_step(reduce_losslessly, hint):
    with h5py.File("in.h5", "w") as file:
        file["u"] = SERIES[0]
        file.attrs.update({"time": 0.0} if hint == "time" else {})
        file.update(zip("zyx", map(np.arange, SERIES.shape[1:]), strict=True) if hint == "coordinates" else {})
    assert_variable(
        reduce_losslessly("in.h5 --time-axis none" if hint == "option" else "in.h5"), times=[0], values=SERIES[:1]
    )


def test_ambiguous_time_axis_lists_choices(run_cli):
    np.save("cube.npy", SERIES[0, :, :14, :14])
    assert "--time-axis 0 for 14 steps of 14 × 14, or --time-axis none" in run_cli(
        "reduce cube.npy run.bp", expect_failure=True
    )
    with h5py.File("in.h5", "w") as file:
        file["u"], file["time"] = np.zeros((20, 13, 13)), np.arange(13)
    assert "--time-axis 1 for 13 steps of 20 × 13, or --time-axis 2" in run_cli(
        "reduce in.h5 run.bp", expect_failure=True
    )
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("time", 2)
        file.createDimension("member", None)
        file.createVariable("u", "f4", ("member", "time"))[:] = np.ones((3, 2))
    assert "--time-axis with member, time or none" in run_cli("reduce in.nc run.bp", expect_failure=True)
    assert "3 steps" in run_cli("reduce in.nc run.bp --time-axis member")


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_packed_netcdf_is_unpacked_with_missing_values(reduce_losslessly, run_cli, file_format):
    packed = (SERIES * 1000).astype(np.int16)
    packed[:, :3] = -32767
    with netCDF4.Dataset("in.nc", "w", format=file_format) as file:
        for name, size in zip(("valid_time", "z", "y", "x"), packed.shape, strict=True):
            file.createDimension(name, size)
        file.createVariable("valid_time", "i4", ("valid_time",)).units = "hours since 2020-01-01"
        file["valid_time"][:] = STEP_NUMBERS
        file.createVariable("u", "i2", tuple(file.dimensions), fill_value=-32767)[:] = packed
        file["u"].setncatts({"scale_factor": 0.25, "add_offset": 300.0, "units": "K"})
    assert_variable(
        run := reduce_losslessly("in.nc"), "u", STEP_NUMBERS, np.where(packed == -32767, np.nan, packed * 0.25 + 300)
    )
    assert run["u"].attrs["units"] == "K"
    assert "scale_factor" not in run["u"].attrs
    Path("truncated.nc").write_bytes(Path("in.nc").read_bytes()[:-9000])
    assert "truncated.nc is" in run_cli("reduce truncated.nc new.bp", expect_failure=True)


@pytest.mark.parametrize(("dtype", "stored_dtype"), [("float32", "<f4"), (">float32", ">f4"), (">f8", ">f8")])
def test_raw_binary_round_trips(reduce_losslessly, run_cli, dtype, stored_dtype):
    SERIES.astype(stored_dtype).tofile("u.dat")
    assert_variable(reduce_losslessly(f"u.dat --shape 14,16,18 --dtype {dtype}"))
    assert_variable(reduce_losslessly(f"u.dat --shape 4x14x16x18 --dtype {dtype}"))
    assert "no whole number of 14 × 16 × 19" in run_cli(
        f"reduce u.dat new.bp --shape 14,16,19 --dtype {dtype}", expect_failure=True
    )
    assert "--dtype must be" in run_cli("reduce u.dat new.bp --shape 14,16,18 --dtype real", expect_failure=True)


@pytest.mark.parametrize("pattern", ["u_{}.npy", "u.{}", "u{}_18x16x14.raw", "out{}.h5", "f{}.nc", "{}.vti", "x.{}.bp"])
def test_file_sequence_is_sorted_numerically(reduce_losslessly, pattern):
    Path("in").mkdir()
    Path("in/.DS_Store").touch()
    Path("in/._u_1.npy").touch()
    for number, values in zip(STEP_NUMBERS, SERIES, strict=True):
        path = Path("in", pattern.format(number))
        if path.suffix == ".npy":
            np.save(path, values)
        elif path.suffix == ".h5":
            with h5py.File(path, "w") as file:
                file["u"] = values
        elif path.suffix == ".nc":
            with netCDF4.Dataset(path, "w") as file:
                axes = [file.createDimension(*axis) for axis in zip("zyx", values.shape, strict=True)]
                file.createVariable("u", "f4", axes)[:] = values
        elif path.suffix == ".bp":
            write_bp(str(path), "BP5", [values])
        elif path.suffix == ".vti":
            write_vti(path, values)
        else:
            values.tofile(path)
    is_raw = path.suffix in (".raw", ".100")
    assert_variable(reduce_losslessly("in" + is_raw * " --shape 14,16,18 --dtype float32"), times=STEP_NUMBERS)


def test_directory_allows_file_per_variable_but_no_shape_change(reduce_losslessly, run_cli):
    Path("in").mkdir()
    for step, values in enumerate(SERIES):
        np.save(f"in/u_{step}.npy", values)
        np.save(f"in/v_{step}.npy", -values)
    assert_variable(reduce_losslessly("in"), "v", values=-SERIES)
    assert list(reduce_losslessly("in --var u")) == ["u"]
    np.save("in/u_4.npy", SERIES[0, 1:])
    assert "to 13 × 16 × 18 float32 in u_4.npy" in run_cli("reduce in new.bp", expect_failure=True)


@given(st.sets(st.integers(0, 10**6), min_size=1), st.sampled_from(["u_{}", "run2_{:04}", "{}", "t={}_64x64"]))
def test_step_number_is_parsed_from_file_names(numbers, pattern):
    actual = parse_numbered_names([pattern.format(number) for number in numbers]).values()
    assert len({name.stem for name in actual}) == 1
    assert {name.number for name in actual} == numbers or len(numbers) == 1


def test_pvd_provides_times_geometry_and_cell_vectors(reduce_losslessly, run_cli):
    flow = np.stack([SERIES[:, 1:, 1:, 1:] * n for n in (1, 2, 3)], -1)
    for step in range(4):
        write_vti(f"part{step}.vti", SERIES[step], flow=flow[step])
    entries = "".join(f'<DataSet timestep="{step / 4}" file="part{step}.vti"/>' for step in (3, 0, 1, 2))
    Path("in.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')
    assert_variable(run := reduce_losslessly("in.pvd"), times=np.arange(4) / 4)
    assert_variable(run, "flow", np.arange(4) / 4, flow)
    assert (run["u"].attrs["origin"], run["u"].attrs["spacing"]) == ((3, 2, 2), (2, 0.25, 0.5))
    assert run["flow"].attrs["origin"] == (4, 2.125, 2.25, 0)
    Path("part2.vti").write_bytes(Path("part2.vti").read_bytes()[:9000])
    assert "part2.vti is not a readable VTK file" in run_cli("reduce in.pvd new.bp", expect_failure=True)


@pytest.mark.parametrize("suffix", ["nc", "vti", "pvd", "vtkhdf", "bp"])
def test_invalid_file_is_named_in_error(run_cli, suffix):
    Path(f"invalid.{suffix}").write_text("invalid content" * 9)
    assert f"invalid.{suffix} is not" in run_cli(f"reduce invalid.{suffix} run.bp", expect_failure=True)


def test_1d_arrays_stay_lossless_unless_named(run_cli):
    with h5py.File("in.h5", "w") as file:
        file["u"], file["line"] = SERIES, SERIES.reshape(4, -1)
    for option, scale in ("", (1,)), ("--var line", (4,)):
        run_cli(f"reduce in.h5 run.bp --force {option}")
        assert insitu_sr.open("run.bp")["line"].scale == scale


def test_dates_sort_across_years():
    actual = parse_numbered_names(["era_2021-01-01", "era_2020-12-01"]).values()
    assert list(actual) == [("era", "20210101"), ("era", "20201201")]


def test_variables_that_only_resemble_time_are_kept(reduce_losslessly):
    with h5py.File("in.h5", "w") as file:
        file["u"], file["T"], file["time"] = generate_waves(12, (12, 13, 14)), np.arange(12.0) + 300, 7.5
    run = reduce_losslessly("in.h5")
    assert (run.times[-1], run["T"][-1], run["time"][:].tolist()) == (11, 311, [7.5])
