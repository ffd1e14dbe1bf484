"""HDF5, BP and raw binary files: what a round trip keeps, and which broken or ambiguous inputs are refused."""

from pathlib import Path

import adios2
import h5py
import numpy as np
import pytest
from synthetic_data import generate_waves

import insitu_sr

SERIES = generate_waves(4, (14, 16, 18))
EXACT_TIMES = 1_600_000_000_000_000_001 + 333_333_333 * np.arange(4)
RAW_OPTIONS = "--shape 14,16,18 --max-error 0 --dtype"


@pytest.fixture
def run_round_trip(run_cli):
    def reduce_and_reconstruct(source, output):
        run_cli(f"reduce {source} run.bp --max-error 0 --force")
        run_cli(f"reconstruct run.bp -o {output}")
        return output

    return reduce_and_reconstruct


def assert_identical(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def test_hdf5_round_trip_keeps_types_text_times_and_axes(run_round_trip):
    attrs = {"count": np.int16(3), "code": np.bytes_("solver"), "matrix": np.eye(2, dtype="f4"), "flag": np.True_}
    attrs |= {"dc:title": "né"}
    with h5py.File("in.h5", "w") as file:
        file["flow/u"], file["t"], file["dates"] = np.moveaxis(SERIES, 0, -1), EXACT_TIMES, ["a", "bb", "né", ""]
        for item in file, file["flow"], file["flow/u"], file.create_group("parameters/empty"):
            item.attrs.update(attrs)
    run_round_trip(run_round_trip("in.h5", "between.h5"), "out.h5")
    with h5py.File("out.h5") as file:
        assert_identical(file["flow/u"], np.moveaxis(SERIES, 0, -1))
        assert_identical(file["t"], EXACT_TIMES)
        assert file["dates"].asstr()[:].tolist() == ["a", "bb", "né", ""]
        for name in "/", "flow", "flow/u", "parameters/empty":
            for key, value in attrs.items():
                assert_identical(file[name].attrs[key], value)


def test_hdf5_without_time_axis_gains_none(run_round_trip):
    with h5py.File("in.h5", "w") as file:
        file["u"], file["time"] = SERIES[0], 2.5
    with h5py.File(run_round_trip(run_round_trip("in.h5", "between.h5"), "out.h5")) as file:
        assert_identical(file["u"], SERIES[0])
        assert_identical(file["time"], 2.5)


def test_bp_round_trip_keeps_changing_attributes_and_shapes(run_round_trip):
    adios = adios2.Adios()
    io = adios.declare_io("input")
    with adios2.Stream(io, "in.bp", "w") as stream:
        for step, values in enumerate(SERIES):
            stream.begin_step()
            stream.write("/flow/u", values, values.shape, [0] * 3, values.shape)
            stream.write("ids", np.arange(step), [step], [0], [step])
            stream.write("phase", "spin-up"[: step + 1])
            stream.write("time", np.array(EXACT_TIMES[step]))
            for name in "/flow/cycle", "/flow/u/cycle":
                io.remove_attribute(name)
                io.impl.DefineAttribute(name, np.array(step, np.uint16))
            stream.end_step()
    with adios2.Stream(run_round_trip("in.bp", "out.bp"), "r") as stream:
        for step, _ in enumerate(stream.steps()):
            assert_identical(stream.read("/flow/u"), SERIES[step])
            assert stream.inquire_variable("ids").shape() == [step]
            assert (stream.read("phase"), int(stream.read("time"))) == ("spin-up"[: step + 1], EXACT_TIMES[step])
            for name in "/flow/cycle", "/flow/u/cycle":
                assert_identical(np.ravel(stream.read_attribute(name)), np.array([step], np.uint16))
    assert step == 3


def test_dimension_scales_give_times_and_are_restored(run_round_trip):
    Path("in").mkdir()
    for number, steps in enumerate([np.arange(3), np.arange(3, 4)], 1):
        with h5py.File(f"in/snapshots_s{number}.h5", "w") as file:
            field = file.create_dataset("tasks/u", data=SERIES[steps, 0])
            scales = [(0, "t", "sim_time", steps / 4), (0, "t", "iteration", 100 * steps)]
            for axis, label, name, values in [*scales, (1, "x", "x", np.arange(16.0)), (2, "z", "z", np.arange(18.0))]:
                scale = file.create_dataset(f"scales/{name}", data=values)
                scale.make_scale(name)
                field.dims[axis].label = label
                field.dims[axis].attach_scale(scale)
    with h5py.File(run_round_trip("in", "out.h5")) as file:
        dims = file["tasks/u"].dims
        assert_identical(file["tasks/u"], SERIES[:, 0])
        assert [dim.label for dim in dims] == ["t", "x", "z"]
        assert (dims[0]["sim_time"][:].tolist(), dims[0]["iteration"][-1]) == ([0, 0.25, 0.5, 0.75], 300)
        assert_identical(dims[2]["z"], np.arange(18.0))


@pytest.mark.parametrize("has_block_table", [True, False])
def test_mesh_blocks_are_not_steps(run_cli, has_block_table):
    Path("in").mkdir()
    blocks = generate_waves(24, (12, 12, 12)).reshape(2, 12, 12, 12, 12)
    for step in range(2):
        with h5py.File(f"in/plt_{step:04}.h5", "w") as file:
            file["dens"] = blocks[step]
            if has_block_table:
                file["refine level"] = np.ones(12, np.int32)
                file["real scalars"] = np.array([(b"time    ", step / 8)], [("name", "S80"), ("value", "f8")])
    if not has_block_table:
        assert "--time-axis none for one step" in run_cli("reduce in run.bp", expect_failure=True)
    run_cli("reduce in run.bp --max-error 0" + ("" if has_block_table else " --time-axis none"))
    with insitu_sr.open("run.bp") as run:
        assert_identical(run["dens"][:], blocks)
        assert (run.times.tolist(), run["dens"].scale[0]) == ([0, 0.125 if has_block_table else 1], 1)


@pytest.mark.parametrize(
    ("source", "cause"), [(None, "does not exist"), ({}, "has no dataset 'u'"), ({"u": SERIES[:2]}, "is only")]
)
def test_incomplete_virtual_source_is_refused(run_cli, source, cause):
    Path("in").mkdir()
    layout = h5py.VirtualLayout(SERIES.shape, SERIES.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "u", SERIES.shape)
    with h5py.File("in/all.h5", "w") as file, h5py.File("in/part.h5", "w") as part:
        file.create_virtual_dataset("u", layout)
        file["v"] = part["u"] = SERIES
    run_cli("reduce in/all.h5 complete.bp --max-error 0")
    assert_identical(insitu_sr.open("complete.bp")["u"][:], SERIES)
    Path("in/part.h5").unlink()
    if source is not None:
        with h5py.File("in/part.h5", "w") as part:
            part.update(source)
    message = run_cli("reduce in/all.h5 run.bp", expect_failure=True)
    assert "part.h5" in message
    assert cause in message
    run_cli("reduce in/all.h5 run.bp --var v")


def test_colliding_names_and_time_attribute_survive_hdf5(run_cli):
    names = ["rho", "rho/electrons", "rho_"]
    with insitu_sr.Writer("run.bp", max_error=0) as writer:
        for time in 10, 10.5:
            with writer.step(time=time):
                for name, values in zip(names, SERIES, strict=False):
                    writer.put(name, values, attrs={"time": "UTC"})
    run_cli("reconstruct run.bp -o out.h5")
    run_cli("reduce out.h5 again.bp --max-error 0")
    with insitu_sr.open("again.bp") as run:
        assert (sorted(run), run.times.tolist(), run["rho"].attrs["time"]) == (names, [10, 10.5], "UTC")
        assert_identical([run[name][1] for name in names], SERIES[:3])


@pytest.mark.parametrize(("marker_type", "records"), [("<i4", SERIES), (">i8", [SERIES[:1], SERIES[1:]])])
def test_fortran_records_are_read(run_cli, marker_type, records):
    markers = [np.array(record.nbytes, marker_type).tobytes() for record in records]
    Path("u.bin").write_bytes(b"".join(m + record.tobytes() + m for m, record in zip(markers, records, strict=True)))
    run_cli(f"reduce u.bin run.bp {RAW_OPTIONS} float32")
    assert_identical(insitu_sr.open("run.bp")["u"][:], SERIES)
    assert "Fortran records of" in run_cli("reduce u.bin new.bp --shape 14,16,17 --dtype float32", expect_failure=True)


@pytest.mark.parametrize(
    ("values", "given", "expected"),
    [
        (SERIES.astype("<f8"), "float32", "float64"),
        (np.sin(SERIES.astype("<f8")), "float32", "float64"),
        (SERIES, "float64", "float32"),
        (SERIES.astype(">f4"), "float32", "'>float32'"),
    ],
)
def test_wrong_raw_type_is_refused(run_cli, values, given, expected):
    values.tofile("u.bin")
    assert f"--dtype {expected}" in run_cli(f"reduce u.bin run.bp {RAW_OPTIONS} {given}", expect_failure=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_noise_with_components_of_unlike_magnitudes_is_accepted(run_cli, dtype):
    values = (np.random.default_rng(0).normal(size=(2, 40, 40, 2)) * [1e-20, 1e20]).astype(dtype)
    values.tofile("u.bin")
    run_cli(f"reduce u.bin run.bp --shape 40,40,2 --dtype {dtype} --max-error 0")
    assert_identical(insitu_sr.open("run.bp")["u"][:], values)


def test_raw_directory_ignores_text_but_not_a_truncated_file(run_cli):
    Path("in").mkdir()
    for step, values in enumerate(SERIES):
        values.tofile(f"in/u-{step}.bin")
        Path(f"in/snapshot-{step}.xdmf").write_text("<Xdmf>né</Xdmf>\n")
    run_cli(f"reduce in run.bp {RAW_OPTIONS} float32")
    assert_identical(insitu_sr.open("run.bp")["u"][:], SERIES)
    Path("in/u-2.bin").write_bytes(SERIES[2].tobytes()[:-7])
    assert "u-2.bin has" in run_cli(f"reduce in new.bp {RAW_OPTIONS} float32", expect_failure=True)


def test_bp_variable_keeps_its_attributes_at_steps_that_it_skips(run_cli, run_round_trip):
    with insitu_sr.Writer("first.bp", max_error=0) as writer:
        for step, name in enumerate("uvv"):
            with writer.step():
                writer.put(name, SERIES[step], attrs={"units": name})
    run_cli("reconstruct first.bp -o in.bp")
    run_round_trip("in.bp", "out.bp")
    with insitu_sr.open("run.bp") as run:
        assert ({name: run[name].attrs["units"] for name in run}, run.attrs) == ({"u": "u", "v": "v"}, {})
