"""VTK's formats as inputs, and the VTKHDF, XDMF and Fides outputs. VTK writes the inputs and reads the outputs."""

import json
from pathlib import Path

import adios2
import h5py
import numpy as np
import pytest
from viewer_runs import SHAPES, WEIGHTS, assert_positions_match, get_time, make_coordinates, write_position_run
from vtkmodules import vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData, vtkRectilinearGrid
from vtkmodules.vtkFiltersCore import vtkCellCenters
from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter
from vtkmodules.vtkIOHDF import vtkHDFReader, vtkHDFWriter
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader

import insitu_sr
from insitu_sr.formats.output import dataset_writer

ROTATION = (0, -1, 0, 1, 0, 0, 0, 0, 1)
WRITERS = {
    "vti": vtkIOXML.vtkXMLImageDataWriter,
    "vtr": vtkIOXML.vtkXMLRectilinearGridWriter,
    "vtkhdf": vtkHDFWriter,
}


def read_grid(path, time=0):
    reader = (vtkHDFReader if path.endswith(".vtkhdf") else vtkXdmfReader)(file_name=path)
    reader.UpdateInformation()
    assert reader.UpdateTimeStep(time)
    return reader.GetOutputDataObject(0)


def get_points(grid):
    return np.array([grid.GetPoint(index) for index in range(grid.GetNumberOfPoints())])


def get_cell_centres(grid):
    return get_points(vtkCellCenters()(grid))


def get_arrays(data):
    return {data.GetArrayName(index): vtk_to_numpy(data.GetArray(index)) for index in range(data.GetNumberOfArrays())}


def add_array(data, name, values):
    array = numpy_to_vtk(values, deep=True)
    array.SetName(name)
    data.AddArray(array)


def make_source_grid(kind, extent=(0, 15, 0, 13, 0, 12)):
    """Return a VTK grid whose point array and cell array `p` hold their own positions."""
    if kind == "stretched":
        grid = vtkRectilinearGrid(extent=extent)
        for name, first, last in zip("XYZ", extent[::2], extent[1::2], strict=True):
            positions = 1 + np.arange(first, last + 1.0) ** 2 / 64
            getattr(grid, f"Set{name}Coordinates")(numpy_to_vtk(positions, deep=True))
    else:
        grid = vtkImageData(extent=extent, origin=(1, 2, 3), spacing=(0.5, 0.25, 2))
        grid.SetDirectionMatrix(ROTATION if kind == "rotated" else np.eye(3).ravel())
    add_array(grid.GetPointData(), "p", get_points(grid))
    add_array(grid.GetCellData(), "p", get_cell_centres(grid))
    return grid


def write_grid(path, grid):
    writer = WRITERS[Path(path).suffix[1:]](file_name=path)
    writer.SetInputData(grid)
    assert writer.Write()


def assert_arrays_hold_positions(grid):
    np.testing.assert_allclose(get_arrays(grid.GetPointData())["p"], get_points(grid), atol=1e-5)
    (cell_values,) = get_arrays(grid.GetCellData()).values()
    np.testing.assert_allclose(cell_values, get_cell_centres(grid), atol=1e-5)


@pytest.mark.parametrize("suffix", ["vtkhdf", "xdmf"])
@pytest.mark.parametrize("is_stretched", [False, True])
@pytest.mark.parametrize(("shape", "step_count"), [(shape, count) for shape in SHAPES.values() for count in (1, 3)])
def test_vtk_reads_each_value_at_its_position(run_cli, monkeypatch, suffix, is_stretched, shape, step_count):
    monkeypatch.setattr(dataset_writer, "RESIDENT_BYTES", 1)
    write_position_run("run.bp", shape, step_count, is_stretched)
    run_cli(f"reconstruct run.bp -o out.{suffix}")
    for step in range(step_count):
        grid = read_grid(f"out.{suffix}", get_time(step))
        assert_positions_match(get_points(grid), get_arrays(grid.GetPointData()), shape, step)
    sizes = get_arrays(vtkCellSizeFilter()(grid).GetCellData())["Volume" if len(shape) == 3 else "Area"]
    assert sizes.sum() == pytest.approx(np.prod([np.ptp(c) for c in make_coordinates(shape, is_stretched)]))
    if suffix == "vtkhdf":
        for name in "u", "leading":
            assert json.loads(run_cli(f"evaluate run.bp out.vtkhdf --var {name} --json"))["max_error"] == 0


@pytest.mark.parametrize("output_suffix", ["vtkhdf", "xdmf"])
@pytest.mark.parametrize(
    ("suffix", "kind", "extent"),
    [
        ("vti", "rotated", (2, 17, -3, 10, 5, 17)),
        ("vti", "rotated", (0, 15, 0, 13, 4, 4)),
        ("vti", "uniform", (0, 15, 2, 2, 0, 12)),
        ("vti", "uniform", (3, 3, 0, 15, 0, 12)),
        ("vtr", "stretched", (2, 17, 0, 13, 0, 12)),
        ("vtr", "stretched", (0, 15, 0, 13, 2, 2)),
        ("vtkhdf", "rotated", (0, 15, 0, 13, 0, 12)),
        ("vtkhdf", "uniform", (-2, 13, 0, 13, 0, 0)),
        ("vtkhdf", "stretched", (0, 15, 0, 13, 0, 12)),
    ],
)
def test_round_trip_keeps_point_and_cell_geometry(run_cli, suffix, kind, extent, output_suffix):
    write_grid(f"in.{suffix}", source := make_source_grid(kind, extent))
    run_cli(f"reduce in.{suffix} run.bp --max-error 0")
    run_cli(f"reconstruct run.bp -o out.{output_suffix}")
    grid = read_grid(f"out.{output_suffix}")
    np.testing.assert_allclose(get_points(grid), get_points(source), atol=1e-5)
    assert_arrays_hold_positions(grid)


@pytest.mark.parametrize(("suffix", "kind"), [("vti", "rotated"), ("vtr", "stretched")])
def test_region_of_cell_data_keeps_its_position(run_cli, suffix, kind):
    write_grid(f"in.{suffix}", make_source_grid(kind))
    run_cli(f"reduce in.{suffix} run.bp --max-error 0")
    run_cli("reconstruct run.bp -o out.vtkhdf --var p_cells --region 2:9,3:,1:12,:")
    grid = read_grid("out.vtkhdf")
    np.testing.assert_allclose(get_arrays(grid.GetCellData())["p_cells"], get_cell_centres(grid), atol=1e-5)


@pytest.mark.parametrize(
    ("suffix", "kind", "grid_type"), [("vti", "uniform", "ImageData"), ("vtr", "stretched", "RectilinearGrid")]
)
def test_directory_of_parallel_files_joins_pieces(run_cli, suffix, kind, grid_type):
    Path("in").mkdir()
    geometry = '<PDataArray type="Float64"/>' * 3
    for step in range(2):
        pieces = ""
        for index, extent in enumerate([(0, 7, 0, 13, 0, 12), (7, 15, 0, 13, 0, 12)]):
            write_grid(f"in/u_{step}_{index}.{suffix}", make_source_grid(kind, extent))
            pieces += f'<Piece Extent="{" ".join(map(str, extent))}" Source="u_{step}_{index}.{suffix}"/>'
        array = '<PDataArray type="Float64" Name="p" NumberOfComponents="3"/>'
        Path(f"in/u_{step}.p{suffix}").write_text(
            f'<VTKFile type="P{grid_type}"><P{grid_type} WholeExtent="0 15 0 13 0 12" Origin="1 2 3" '
            f'Spacing="0.5 0.25 2"><PPointData>{array}</PPointData><PCellData>{array}</PCellData>'
            f"<PCoordinates>{geometry}</PCoordinates>{pieces}</P{grid_type}></VTKFile>"
        )
    run_cli("reduce in run.bp --max-error 0")
    run_cli("verify run.bp --against in")
    run_cli("reconstruct run.bp -o out.vtkhdf")
    assert_arrays_hold_positions(grid := read_grid("out.vtkhdf", 1))
    assert grid.GetNumberOfPoints() == 16 * 14 * 13
    Path(f"in/u_1_1.{suffix}").unlink()
    assert f"u_1_1.{suffix} does not exist" in run_cli("reduce in new.bp", expect_failure=True)


def test_vtkhdf_input_follows_step_offsets_and_keeps_field_data(run_cli):
    values = np.random.default_rng(0).random((2, 14, 16))
    with h5py.File("in.vtkhdf", "w") as file:
        root = file.create_group("VTKHDF")
        root.attrs.update(Version=(2, 0), Type=np.bytes_("ImageData"), WholeExtent=[0, 15, 0, 13, 0, 0])
        root.attrs.update(Origin=[1.0, 2, 3], Spacing=[4.0, 5, 6], Direction=np.eye(3).ravel())
        root.update({"Steps/Values": [1.0, 2, 4], "Steps/PointDataOffsets/u": [1, 1, 0], "PointData/u": values})
        root.update({"FieldData/mass": [7.5], "Steps/FieldDataOffsets/mass": [0] * 3})
        root["Steps/FieldDataSizes/mass"] = [[1, 1]] * 3
        root["Steps"].attrs["NSteps"] = 3
    run_cli("reduce in.vtkhdf run.bp --max-error 0")
    with insitu_sr.open("run.bp") as run:
        np.testing.assert_array_equal(run["u"][:], values[[1, 1, 0]])
        assert (run.times.tolist(), np.ravel(run.attrs["mass"]).tolist()) == ([1, 2, 4], [7.5])
        assert (run["u"].attrs["origin"], run["u"].attrs["spacing"]) == ((2, 1), (5, 4))


@pytest.mark.parametrize("suffix", ["vtkhdf", "xdmf"])
def test_moving_grid_is_followed(run_cli, suffix):
    Path("in").mkdir()
    for step in range(3):
        write_grid(f"in/{step}.vti", make_source_grid("uniform", (4 * step, 4 * step + 15, 0, 13, 0, 12)))
    run_cli("reduce in run.bp --max-error 0")
    run_cli(f"reconstruct run.bp -o out.{suffix}")
    for step in range(3):
        assert_arrays_hold_positions(read_grid(f"out.{suffix}", step))


@pytest.mark.parametrize("suffix", ["vtkhdf", "xdmf"])
def test_names_and_types_reach_vtk(run_cli, suffix):
    ramp = np.arange(14 * 16).reshape(14, 16) % 100
    types = {'a<&"b': "f4", "c/d": "i1", "c_d": "u1", "e:f": "i2", "g": "u2", "h": "i4", "i": "u4", "j": "i8"}
    with insitu_sr.Writer("run.bp", max_error=0) as writer, writer.step():
        for index, (name, dtype) in enumerate(types.items()):
            writer.put(name, (ramp + index).astype(dtype))
    run_cli(f"reconstruct run.bp -o out.{suffix}")
    arrays = get_arrays(read_grid(f"out.{suffix}").GetPointData())
    for index, name in enumerate(types):
        array_name = "c_d_" if (name, suffix) == ("c/d", "vtkhdf") else name
        np.testing.assert_array_equal(arrays[array_name], ramp.ravel() + index)


@pytest.mark.parametrize("suffix", ["vtkhdf", "xdmf"])
@pytest.mark.parametrize("component_shape", [(5,), (3, 3)])
def test_vtk_reads_any_number_of_components(run_cli, suffix, component_shape):
    values = np.random.default_rng(0).random((12, 13, 14, *component_shape))
    with insitu_sr.Writer("run.bp", max_error=0) as writer, writer.step():
        writer.put("u", values)
    run_cli(f"reconstruct run.bp -o out.{suffix}")
    arrays = get_arrays(read_grid(f"out.{suffix}").GetPointData())
    np.testing.assert_array_equal(np.column_stack(list(arrays.values())), values.reshape(12 * 13 * 14, -1))


def test_xdmf_does_not_replace_heavy_data_file(run_cli):
    write_position_run("run.bp", SHAPES["2d"], 1, False)
    Path("out.xdmf.h5").write_text("other content")
    assert "out.xdmf.h5 exists" in run_cli("reconstruct run.bp -o out.xdmf", expect_failure=True)
    assert Path("out.xdmf.h5").read_text() == "other content"
    run_cli("reconstruct run.bp -o out.xdmf --force")
    with h5py.File("out.xdmf.h5") as file:
        assert file["energy"][:].tolist() == [0]


def test_fields_on_distant_grids_are_refused(run_cli):
    with insitu_sr.Writer("run.bp", max_error=0) as writer, writer.step():
        writer.put("u", np.ones((14, 16)), attrs={"origin": 0})
        writer.put("v", np.ones((14, 16)), attrs={"origin": 50})
    assert "lie on different ones" in run_cli("reconstruct run.bp -o out.xdmf", expect_failure=True)


@pytest.mark.parametrize("is_stretched", [False, True])
@pytest.mark.parametrize("shape", SHAPES.values())
def test_fides_blocks_agree_and_leave_no_gap(run_cli, monkeypatch, shape, is_stretched):
    """Build each partition by the rules of Fides' source."""
    monkeypatch.setattr(dataset_writer, "RESIDENT_BYTES", 6000 if len(shape) == 3 else 1300)
    write_position_run("run.bp", shape, 1, is_stretched)
    run_cli("reconstruct run.bp -o out.bp")
    with adios2.FileReader("out.bp") as file:
        assert file.read_attribute("Fides_Variable_List") == ["u", "position"]
        assert file.read_attribute("Fides_Variable_Vectors") == ["false", "true"]
        is_uniform = file.read_attribute("Fides_Data_Model") == "uniform"
        assert is_uniform == (len(shape) == 3 and not is_stretched)
        blocks = file.engine.blocks_info("u", 0)
        assert len(file.engine.blocks_info("position", 0)) == len(blocks) > 1
        cell_count = 0
        for index, block in enumerate(blocks):
            values = file.read("u", block_id=index)
            if is_uniform:
                starts = map(int, block["Start"].split(",")[::-1])
                geometry = (file.read_attribute(key) for key in ("Fides_Origin", "Fides_Spacing"))
                axes = zip(*geometry, starts, values.shape[::-1], strict=True)
                coordinates = [origin + spacing * (start + np.arange(count)) for origin, spacing, start, count in axes]
            else:
                coordinates = [file.read(file.read_attribute(f"Fides_{a}_Variable"), block_id=index) for a in "XYZ"]
                counts = file.read(file.read_attribute("Fides_Dimensions"), block_id=index)
                assert counts.tolist() == list(map(len, coordinates))
            points = np.stack(np.meshgrid(*coordinates[::-1], indexing="ij")[::-1], -1).reshape(-1, 3)
            np.testing.assert_allclose(values.ravel(), points @ WEIGHTS + get_time(0))
            np.testing.assert_allclose(file.read("position", block_id=index).ravel(), points[:, : len(shape)].ravel())
            cell_count += np.prod(np.subtract(values.shape, 1))
        assert cell_count == np.prod(np.subtract(shape, 1))
    assert json.loads(run_cli("evaluate run.bp out.bp --var u --json"))["max_error"] == 0


@pytest.mark.parametrize("model", ["uniform", "rectilinear"])
def test_fides_attributes_of_input_give_geometry(run_cli, model):
    coordinates = make_coordinates(SHAPES["3d"], model == "rectilinear")
    values = np.tensordot(WEIGHTS, np.meshgrid(*coordinates, indexing="ij")[::-1], 1)
    with adios2.Stream("in.bp", "w") as stream:
        stream.write_attribute("Fides_Data_Model", model)
        stream.write("u", values, values.shape, [0] * 3, values.shape)
        if model == "uniform":
            stream.write_attribute("Fides_Origin", np.array([c[0] for c in coordinates[::-1]]))
            stream.write_attribute("Fides_Spacing", np.array([c[1] - c[0] for c in coordinates[::-1]]))
        else:
            for name, positions in zip("zyx", coordinates, strict=True):
                stream.write(name, positions, positions.shape, [0], positions.shape)
    run_cli("reduce in.bp run.bp --max-error 0")
    run_cli("reconstruct run.bp -o out.vtkhdf")
    np.testing.assert_allclose(get_points(read_grid("out.vtkhdf")) @ WEIGHTS, values.ravel())


@pytest.mark.parametrize(("suffix", "kind"), [("vti", "uniform"), ("vti", "rotated"), ("vtr", "stretched")])
def test_parts_of_a_pvd_form_one_grid(run_cli, suffix, kind):
    entries = ""
    for time in 0.5, 2:
        for part, extent in enumerate([(7, 15, 0, 13, 0, 12), (0, 7, 0, 13, 0, 12)]):
            write_grid(f"{time}_{part}.{suffix}", make_source_grid(kind, extent))
            entries += f'<DataSet timestep="{time}" part="{part}" file="{time}_{part}.{suffix}"/>'
    Path("in.pvd").write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')
    run_cli("reduce in.pvd run.bp --max-error 0")
    run_cli("verify run.bp --against in.pvd")
    run_cli("reconstruct run.bp -o out.vtkhdf")
    assert_arrays_hold_positions(grid := read_grid("out.vtkhdf", 2))
    assert grid.GetNumberOfPoints() == 16 * 14 * 13
    with insitu_sr.open("run.bp") as run:
        assert run.times.tolist() == [0.5, 2]


def test_rectilinear_vtkhdf_is_refused_only_if_it_moves(run_cli):
    write_grid("in.vtkhdf", make_source_grid("stretched"))
    with h5py.File("in.vtkhdf", "a") as file:
        root = file["VTKHDF"]
        del root["CellData/p"]
        values, x = (root.pop(name)[...] for name in ("PointData/p", "XCoordinates"))
        root.update({"PointData/p": [values, values], "XCoordinates": [*x, *(x + 1)], "Steps/Values": [0.0, 1]})
        root.update({f"Steps/{axis}CoordinatesOffsets": [0, 0] for axis in "XYZ"})
        root["Steps/PointDataOffsets/p"] = [0, 1]
        root["Steps"].attrs["NSteps"] = 2
    run_cli("reduce in.vtkhdf run.bp")
    with h5py.File("in.vtkhdf", "a") as file:
        file["VTKHDF/Steps/XCoordinatesOffsets"][1] = len(x)
    assert "change at step 1" in run_cli("reduce in.vtkhdf moving.bp", expect_failure=True)
