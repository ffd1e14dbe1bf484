"""Output files, read by each format's own library."""

import json
import pickle

import adios2
import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from run_helpers import write_run
from synthetic_data import generate_waves
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOHDF import vtkHDFReader

import insitu_sr
from insitu_sr.formats.output import dataset_writer, partial_output
from insitu_sr.reader.reconstructor import Reconstructor

SERIES = generate_waves(3, (14, 16, 18))
GEOMETRY_ATTRS = {"origin": (3, 2, 1), "spacing": (2, 0.25, 0.5), "units": "K"}


@pytest.fixture
def linear_run():
    """Write a linear field, whose value encodes its position."""
    z, y, x = (
        o + s * i
        for o, s, i in zip(GEOMETRY_ATTRS["origin"], GEOMETRY_ATTRS["spacing"], np.indices((14, 16, 18)), strict=True)
    )
    with insitu_sr.Writer("run.bp", max_error=0) as writer:
        for step in range(3):
            with writer.step(time=step / 2):
                writer.put("u", x + 100 * y + 1e4 * z + step, attrs=GEOMETRY_ATTRS)
                writer.put("leading", np.stack([x, y, z]))
                writer.put("trailing", np.stack([x, y, z], -1))
                writer.put("energy", step * 1.5)
                if step != 1:
                    writer.put("intermittent", SERIES[step], attrs=GEOMETRY_ATTRS)


@pytest.fixture
def climate_dataset():
    heat = 280 + generate_waves(5, (30, 44))
    heat[:, :7, :9] = np.nan
    data = xarray.Dataset(
        {
            "heat": (("time", "lat", "lon"), heat, {"units": "K"}),
            "depth": (("lat", "lon"), generate_waves(1, (30, 44), seed=1)[0]),
            "count": ("time", np.arange(5, dtype=np.int16)),
            "lat_bounds": (("lat", "ends"), np.arange(30.0)[:, None] * 2 + [-1, 1]),
        },
        {
            "time": np.datetime64("2020-01-01", "ns") + np.arange(5) * np.timedelta64(6, "h"),
            "lat": ("lat", np.arange(30.0) * 2, {"bounds": "lat_bounds", "units": "degrees_north"}),
            "lon": np.arange(44.0) / 2 - 10,
        },
        {"title": "an ocean"},
    )
    data.to_netcdf("ocean.nc", encoding={"heat": {"_FillValue": 1e20}})
    return data


@pytest.mark.parametrize("slab_bytes", [1 << 20, 1])
def test_vtk_finds_each_value_at_its_position(run_cli, linear_run, monkeypatch, slab_bytes):
    monkeypatch.setattr(dataset_writer, "RESIDENT_BYTES", slab_bytes)
    run_cli("reconstruct run.bp -o out.vtkhdf")
    reader = vtkHDFReader(file_name="out.vtkhdf")
    for step in range(3):
        reader.UpdateTimeStep(step / 2)
        image = reader.GetOutputDataObject(0)
        points = np.array([image.GetPoint(n) for n in range(image.GetNumberOfPoints())])
        arrays = {name: vtk_to_numpy(image.GetPointData().GetArray(name)) for name in image.point_data.keys()}  # noqa: SIM118
        assert image.GetDimensions() == (18, 16, 14)
        np.testing.assert_allclose(arrays["u"], points @ [1, 100, 1e4] + step)
        np.testing.assert_allclose(arrays["leading"], points)
        np.testing.assert_allclose(arrays["trailing"], points)
        np.testing.assert_array_equal(arrays["intermittent"], SERIES[step // 2 * 2].ravel())
    with h5py.File("out.vtkhdf") as file:
        assert file["energy"][:].tolist() == [0, 1.5, 3]


def test_xarray_finds_each_value_at_its_position(run_cli, linear_run):
    run_cli("reconstruct run.bp -o out.nc")
    with xarray.open_dataset("out.nc") as file, xarray.open_dataset("run.bp", engine="insitu_sr") as run:
        xarray.testing.assert_equal(file, run)
        assert file.u.dims == ("time", "z", "y", "x")
        np.testing.assert_allclose(file.u - file.x - 100 * file.y - 1e4 * file.z - 2 * file.time, 0, atol=1e-9)
        assert (file.u.units, file[file.intermittent.dims[0]].values.tolist()) == ("K", [0, 1])


def test_bp_has_fides_attributes_for_paraview(run_cli, linear_run):
    run_cli("reconstruct run.bp --var u --var intermittent")
    with adios2.FileReader("run.sr.bp") as file:
        assert file.read_attribute("Fides_Data_Model") == "uniform"
        assert file.read_attribute("Fides_Origin").tolist() == [1, 2, 3]
        assert file.read_attribute("Fides_Spacing").tolist() == [0.5, 0.25, 2]
        assert file.read_attribute("Fides_Variable_List") == ["u", "intermittent"]
        assert file.read(file.read_attribute("Fides_Dimension_Variable")).shape == (14, 16, 18)


@pytest.mark.parametrize("suffix", ["bp", "h5", "nc", "vtkhdf", "npy"])
@pytest.mark.parametrize("name", ["leading", "intermittent"])
def test_each_output_reads_back(run_cli, linear_run, suffix, name):
    run_cli(f"reconstruct run.bp -o out.{suffix}" + (f" --var {name}" if suffix == "npy" else ""))
    assert json.loads(run_cli(f"evaluate run.bp out.{suffix} --var {name} --json"))["max_error"] == 0


@pytest.mark.parametrize("intermediate_suffix", [None, "h5", "bp"])
def test_netcdf_survives_the_round_trip(run_cli, climate_dataset, intermediate_suffix):
    run_cli("reduce ocean.nc run.bp --max-error 0")
    if intermediate_suffix:
        run_cli(f"reconstruct run.bp -o between.{intermediate_suffix}")
        run_cli(f"reduce between.{intermediate_suffix} run.bp --max-error 0 --force")
    run_cli("reconstruct run.bp -o out.nc")
    with xarray.open_dataset("out.nc") as actual, netCDF4.Dataset("out.nc") as raw:
        xarray.testing.assert_identical(actual, climate_dataset)
        assert raw["heat"]._FillValue == np.float32(1e20)


def test_coordinates_follow_selected_variable_steps_and_grid(run_cli, climate_dataset):
    run_cli("reduce ocean.nc run.bp --var heat")
    run_cli("reconstruct run.bp -o part.nc --var heat --steps 2:4 --region 4:20,8: --model spline")
    run_cli("reconstruct run.bp -o finer.nc --scale 8 --model spline")
    run_cli("reconstruct run.bp -o out.npy --model spline")
    with xarray.open_dataset("part.nc") as subset, xarray.open_dataset("finer.nc") as finer:
        expected = climate_dataset.isel(time=slice(2, 4), lat=slice(4, 20), lon=slice(8, None))
        xarray.testing.assert_allclose(subset, expected[["heat", "lat_bounds"]], atol=1.5, rtol=0)
        np.testing.assert_allclose(finer.lat, np.arange(60) - 0.5)
        assert list(finer.data_vars) == ["heat"]
    assert np.load("out.npy").shape == climate_dataset.heat.shape


def test_hdf5_keeps_coordinates_times_text_and_groups(run_cli):
    with h5py.File("in.h5", "w") as file:
        file["flow/u"], file["x"], file["t"], file["note"] = SERIES, np.arange(18) / 4, [1, 2, 4], "né"
        file["flow"].attrs["viscosity"], file["t"].attrs["units"] = 0.1, "s"
    run_cli("reduce in.h5 run.bp")
    run_cli("reconstruct run.bp -o out.h5 --steps 1: --model spline")
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["x"], np.arange(18) / 4)
        assert (file["t"][:].tolist(), file["t"].attrs["units"]) == ([2, 4], "s")
        assert (file["note"].asstr()[()], file["flow"].attrs["viscosity"]) == ("né", 0.1)


def test_xarray_reconstructs_only_indexed_values(climate_dataset, run_cli, monkeypatch):
    run_cli("reduce ocean.nc run.bp")
    expected, requests, original_method = (
        insitu_sr.open("run.bp", "spline")["heat"][:],
        [],
        Reconstructor.reconstruct_box,
    )

    def record_request(self, step, box, *arguments):
        requests.extend([(step, box.shape)] * (self.variable.name == "heat"))
        return original_method(self, step, box, *arguments)

    monkeypatch.setattr(Reconstructor, "reconstruct_box", record_request)
    with xarray.open_dataset("run.bp", engine="insitu_sr", model="spline") as run:
        subset = run.heat.sel(time="2020-01-01T12", lat=slice(20, 30)).isel(lon=[20, 12, 15])
        assert not requests
        np.testing.assert_allclose(subset, expected[2, 10:16][:, [20, 12, 15]], atol=1e-4)
        assert requests == [(2, (6, 9))]
        assert run.heat[-1, 0, 0].isnull()
        xarray.testing.assert_identical(run.depth, climate_dataset.depth)
        xarray.testing.assert_equal(pickle.loads(pickle.dumps(run)), run)


@pytest.mark.parametrize("suffix", ["nc", "vtkhdf", "zarr"])
def test_interrupted_output_resumes(run_cli, monkeypatch, suffix):
    write_run("run.bp", SERIES, max_error=0)
    monkeypatch.setattr(dataset_writer, "CHECKPOINT_SECONDS", 0)
    save_checkpoint = partial_output.PartialOutput.save_checkpoint

    def interrupt(self, checkpoint):
        save_checkpoint(self, checkpoint)
        if 2 in (checkpoint.step_count, checkpoint.interval_count, checkpoint.piece_count):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(partial_output.PartialOutput, "save_checkpoint", interrupt)
        run_cli(f"reconstruct run.bp -o out.{suffix}", expect_failure=True)
    assert "Reconstructing run.bp: 0%" not in run_cli(f"reconstruct run.bp -o out.{suffix}", return_stderr=True)
    assert json.loads(run_cli(f"evaluate run.bp out.{suffix} --json"))["max_error"] == 0
