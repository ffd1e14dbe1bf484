"""openPMD series, which openPMD-api writes and reads."""

from pathlib import Path

import adios2
import numpy as np
import openpmd_api
import pytest
from operator_helpers import configure_operator
from synthetic_data import generate_waves

import insitu_sr

FIELD = generate_waves(3, (24, 32))
ITERATIONS = [0, 50, 100]
TIMES = [10, 12.5, 15]
PARTICLE_COUNTS = [5, 0, 40]


def store_component(component, values):
    component.reset_dataset(openpmd_api.Dataset(values.dtype, values.shape))
    if values.size:
        component.store_chunk(values.copy())


def write_series(pattern, encoding, times=TIMES):
    """Write a moving window with a staggered and a constant component, and particles whose count changes."""
    series = openpmd_api.Series(pattern, openpmd_api.Access.create, f'{{"iteration_encoding": "{encoding}"}}')
    for step, number in enumerate(ITERATIONS):
        iteration = series.write_iterations()[number]
        iteration.time, iteration.time_unit_SI = float(times[step]), 1e-15
        iteration.set_attribute("is_moving", True)
        mesh = iteration.meshes["E"]
        mesh.grid_spacing, mesh.grid_global_offset, mesh.axis_labels = [0.5, 0.25], [7.0 * step, 1], ["y", "x"]
        mesh.grid_unit_SI = 1e-6
        store_component(mesh["x"], FIELD[step])
        mesh["x"].position, mesh["x"].unit_SI = [0.5, 0], 3.0
        mesh["y"].reset_dataset(openpmd_api.Dataset(FIELD.dtype, FIELD.shape[1:]))
        mesh["y"].make_constant(np.float32(step))
        species = iteration.particles["e"]
        store_component(species["position"]["x"], np.linspace(0, 1, PARTICLE_COUNTS[step]))
        store_component(species["positionOffset"]["x"], np.arange(PARTICLE_COUNTS[step], dtype=np.int32))
        if step == 1:
            store_component(iteration.meshes["rho"], -FIELD[step])
        iteration.close()
    series.close()


def iter_iterations(path):
    series = openpmd_api.Series(path, openpmd_api.Access.read_linear)
    yield from series.read_iterations()
    series.close()


def load_component(iteration, component):
    values = component.load_chunk()
    iteration.series_flush()
    return values


@pytest.mark.parametrize("output", ["out.h5", "out.bp"])
@pytest.mark.parametrize(
    ("pattern", "encoding"),
    [
        ("in.h5", "group_based"),
        ("in/data_%T.h5", "file_based"),
        ("in.bp", "group_based"),
        ("in.bp", "variable_based"),
        ("in/data_%T.bp", "file_based"),
    ],
)
def test_round_trip_opens_in_openpmd_api(run_cli, pattern, encoding, output):
    write_series(pattern, encoding)
    run_cli(f"reduce {Path(pattern).parts[0]} run.bp --max-error 0.01")
    with insitu_sr.open("run.bp") as run:
        attrs = run[next(name for name in run if name.endswith("E/x"))].attrs
        assert (run.times.tolist(), attrs["origin"], attrs["spacing"]) == (TIMES, (0.25, 1), (0.5, 0.25))
    run_cli(f"reconstruct run.bp -o {output}")
    numbers = []
    for step, iteration in enumerate(iter_iterations(output)):
        numbers.append(iteration.iteration_index)
        mesh = iteration.meshes["E"]
        assert (iteration.time, iteration.time_unit_SI) == (TIMES[step], 1e-15)
        assert iteration.get_attribute("is_moving") is True
        assert list(iteration.meshes) == (["E", "rho"] if step == 1 else ["E"])
        assert (mesh.grid_global_offset, mesh.grid_spacing, mesh.grid_unit_SI) == ([7 * step, 1], [0.5, 0.25], 1e-6)
        assert (mesh.axis_labels, list(mesh["x"].position), mesh["x"].unit_SI) == (["y", "x"], [0.5, 0], 3)
        np.testing.assert_allclose(load_component(iteration, mesh["x"]), FIELD[step], rtol=0, atol=0.01001)
        np.testing.assert_array_equal(load_component(iteration, mesh["y"]), np.full((24, 32), step))
        position = iteration.particles["e"]["position"]["x"]
        assert position.shape == [PARTICLE_COUNTS[step]]
        if PARTICLE_COUNTS[step]:
            np.testing.assert_array_equal(load_component(iteration, position), np.linspace(0, 1, PARTICLE_COUNTS[step]))
    assert numbers == ITERATIONS


@pytest.mark.parametrize("output", ["out.h5", "out.bp"])
def test_selection_updates_the_geometry(run_cli, output):
    write_series("in.h5", "group_based")
    run_cli("reduce in.h5 run.bp --max-error 0")
    run_cli(f"reconstruct run.bp -o {output} --var data/meshes/E/x --region 4:20,8: --steps 2:")
    geometry = [
        (iteration.iteration_index, mesh.grid_global_offset, list(mesh["x"].position), mesh["x"].shape, mesh["y"].shape)
        for iteration in iter_iterations(output)
        for _, mesh in iteration.meshes.items()
    ]
    assert geometry == [(100, [16, 3], [0.5, 0], [16, 24], [16, 24])]


@pytest.mark.parametrize(("pattern", "encoding"), [("in.h5", "group_based"), ("in/data_%T.h5", "file_based")])
def test_iteration_numbers_replace_unset_times(run_cli, pattern, encoding):
    write_series(pattern, encoding, times=[0, 0, 0])
    run_cli(f"reduce {Path(pattern).parts[0]} run.bp")
    assert insitu_sr.open("run.bp").times.tolist() == ITERATIONS


def test_plugin_output_keeps_times_and_moving_window(run_cli):
    """PyPI's openPMD-api cannot load the plugin, so ADIOS2 writes the variable-based encoding itself."""
    configure_operator("/data/meshes/E/x", max_error="0.01")
    adios = adios2.Adios("adios2.xml")
    io = adios.declare_io("output")
    with adios2.Stream(io, "run.bp", "w") as stream:
        for step, number in enumerate(ITERATIONS):
            stream.begin_step()
            root = {"openPMD": "1.1.0", "openPMDextension": np.uint32(0), "basePath": "/data/%T/"}
            root |= {"meshesPath": "meshes/", "particlesPath": "particles/"}
            iteration = {"snapshot": np.uint64(number), "time": float(TIMES[step]), "dt": 0.05, "timeUnitSI": 1.0}
            record = {"unitDimension": [0.0] * 7, "timeOffset": 0.0, "x/unitSI": 1.0}
            mesh = {"gridSpacing": [0.5, 0.25], "gridGlobalOffset": [7.0 * step, 0], "gridUnitSI": 1.0}
            mesh |= {"geometry": "cartesian", "dataOrder": "C", "axisLabels": ["y", "x"], "x/position": [0.0, 0.0]}
            groups = {"": root, "/data": iteration, "/data/meshes/E": record | mesh}
            for group, attrs in (groups | {"/data/particles/e/position": record}).items():
                for key, value in attrs.items():
                    array = np.array(value)
                    io.remove_attribute(f"{group}/{key}")
                    io.impl.DefineAttribute(f"{group}/{key}", value if array.dtype.kind == "U" else array)
            stream.write("/data/meshes/E/x", FIELD[step], [24, 32], [0, 0], [24, 32])
            stream.write("/data/particles/e/position/x", np.arange(step + 2.0), [step + 2], [0], [step + 2])
            stream.end_step()
    assert insitu_sr.open("run.bp").times.tolist() == TIMES
    run_cli("reconstruct run.bp -o out.bp")
    actual = []
    for step, iteration in enumerate(iter_iterations("out.bp")):
        mesh = iteration.meshes["E"]
        actual.append((iteration.iteration_index, iteration.time, mesh.grid_global_offset[0]))
        np.testing.assert_allclose(load_component(iteration, mesh["x"]), FIELD[step], rtol=0, atol=0.01001)
        positions = load_component(iteration, iteration.particles["e"]["position"]["x"])
        np.testing.assert_array_equal(positions, np.arange(step + 2))
    assert actual == list(zip(ITERATIONS, TIMES, [0, 7, 14], strict=True))
