import json
import re
from pathlib import Path

import adios2
import h5py
import numpy as np
import pytest
from run_helpers import read_run, write_downsampled, write_run
from synthetic_data import generate_fronts, generate_waves

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.reader.reconstructor import Reconstructor

SERIES = generate_waves(4, (20, 24, 28))


def list_entries():
    return sorted(path.name for path in Path().iterdir() if path.name != "cache")


def test_reconstruct_needs_only_the_run(run_cli):
    np.save("heat.npy", SERIES)
    run_cli("reduce heat.npy run.bp")
    assert "Wrote run.sr.bp" in run_cli("reconstruct run.bp/")
    with adios2.Stream("run.sr.bp", "r") as stream:
        result = np.stack([stream.read("heat") for _ in stream.steps()])
    assert result.dtype == SERIES.dtype
    assert compute_psnr(SERIES, result) >= 40


def test_hdf5_keeps_names_times_attributes_and_small_variables(run_cli):
    with h5py.File("in.h5", "w") as file:
        file.attrs["code"] = np.bytes_("solver")
        file["flow/u"], file["energy"], file["time"] = SERIES.astype(">f8"), np.arange(4) / 3, [0, 1, 5, 6.5]
        file["particles"], file["solid"] = SERIES[:, 0, 0], SERIES > 0
        file["flow/u"].attrs.update(units="m/s", spacing=[1.0, 2.0, 3.0])
    run_cli("reduce in.h5 run.bp --scale 4,3,2 --filter trilinear --exact --periodic 0,2")
    run_cli("reconstruct run.bp -o out.h5 --model spline")
    with h5py.File("out.h5") as file, insitu_sr.open("run.bp", "spline") as run:
        assert (file.attrs["code"], file["flow/u"].attrs["units"]) == (b"solver", "m/s")
        assert file["flow/u"].attrs["spacing"].tolist() == [1, 2, 3]
        assert file["flow/u"].attrs["time"].tolist() == [0, 1, 5, 6.5]
        np.testing.assert_array_equal(file["flow/u"], run["flow/u"][:])
        np.testing.assert_array_equal(file["energy"], np.arange(4) / 3)
        np.testing.assert_array_equal(file["particles"], SERIES[:, 0, 0])
        np.testing.assert_array_equal(file["solid"], SERIES > 0)
    variable_info = json.loads(run_cli("info run.bp --json"))["variables"]["flow/u"]
    assert (variable_info["scale"], variable_info["filter"], variable_info["periodic"]) == (
        [4, 3, 2],
        "trilinear",
        [0, 2],
    )


@pytest.mark.parametrize("engine", ["BP4", "BP5"])
def test_bp_keeps_steps_of_intermittent_variable(run_cli, engine):
    adios = adios2.Adios()
    io = adios.declare_io("input")
    io.set_engine(engine)
    with adios2.Stream(io, "in.bp", "w") as stream:
        for step, values in enumerate(SERIES):
            stream.begin_step()
            stream.write("time", np.array(step * 2.5))
            stream.write("u", values, values.shape, [0, 0, 0], values.shape)
            stream.write_attribute("units", "K", "u")
            if step % 2:
                stream.write("late", values[0].astype(np.int32), (24, 28), [0, 0], (24, 28))
            stream.end_step()
    run_cli("reduce in.bp run.bp")
    run_cli("reconstruct run.bp --steps 1:")
    with adios2.Stream("run.sr.bp", "r") as stream:
        steps = [(float(stream.read("time")), "late" in stream.available_variables()) for _ in stream.steps()]
    assert steps == [(2.5, True), (5, False), (7.5, True)]
    with adios2.FileReader("run.sr.bp") as file:
        assert file.read_attribute("u/units") == "K"
        np.testing.assert_array_equal(file.read("late", step_selection=[1, 1]), SERIES[3, 0].astype(np.int32))


def test_npy_output_holds_selected_steps(run_cli):
    write_run("run.bp", SERIES)
    run_cli("reconstruct run.bp -o out.npy --steps 1:3 --model spline")
    np.testing.assert_array_equal(np.load("out.npy"), read_run("run.bp")[1:3])


def test_info_counts_every_byte(run_cli):
    write_run("run.bp", SERIES)
    byte_count = sum(path.stat().st_size for path in Path("run.bp").iterdir())
    summary = json.loads(run_cli("info run.bp --json"))
    assert (summary["bytes"], summary["ratio"], summary["steps"]) == (byte_count, SERIES.nbytes / byte_count, 4)
    assert re.search(r"u +20 × 24 × 28 +float32 +4 +PSNR of 40 dB", run_cli("info run.bp"))
    write_downsampled("run.bp", SERIES)
    assert "downsampled by 4 × 4 × 4, mean filter" in run_cli("info run.bp")


@pytest.mark.parametrize("source", ["run.bp", "u.npy"])
def test_trained_model_generalises_to_unseen_steps(run_cli, source):
    series = generate_fronts(60)
    np.save("u.npy", series[:40])
    write_downsampled("run.bp", series[:40])
    run_cli(f"train {source} -o model.safetensors --iterations 300")
    write_downsampled("later.bp", series[45:])
    run_cli("reconstruct later.bp -o out.npy --model model.safetensors")
    assert compute_psnr(series[45:], np.load("out.npy")) > compute_psnr(series[45:], read_run("later.bp")) + 0.5

    for data, options, message in [
        (series[:1], {"scale": 5}, "scale 4 × 4"),
        (series[:1], {"filter": "trilinear"}, "mean filter"),
        (SERIES, {}, "in 2D"),
    ]:
        write_downsampled("other.bp", data, **options)
        assert message in run_cli("reconstruct other.bp --model model.safetensors", expect_failure=True)


@pytest.mark.parametrize("output", ["out.bp", "out.h5", "out.npy"])
def test_output_is_atomic(run_cli, output, monkeypatch):
    write_run("run.bp", SERIES)
    Path(output).write_text("user data")
    assert "--force" in run_cli(f"reconstruct run.bp -o {output}", expect_failure=True)
    with monkeypatch.context() as patch:
        original_method = Reconstructor.reconstruct_box

        def fail_at_step_2(self, step, *args):
            if step == 2:
                raise OSError("no space left")
            return original_method(self, step, *args)

        patch.setattr(Reconstructor, "reconstruct_box", fail_at_step_2)
        assert "no space left" in run_cli(f"reconstruct run.bp -o {output} --force", expect_failure=True)
    assert (Path(output).read_text(), list_entries()) == ("user data", [output, "run.bp"])
    for _ in range(2):
        run_cli(f"reconstruct run.bp -o {output} --force")
        run_cli(f"reduce {output} again.bp --force")
    assert list_entries() == ["again.bp", output, "run.bp"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("reduce missing.npy new.bp", "missing.npy does not exist"),
        ("reduce u.npy run.bp", "run.bp exists: pass --force"),
        ("reduce u.npy no/new.bp", "the directory no does not exist"),
        ("reduce u.npy new.bp --scale 4,4", "one entry for each axis"),
        ("reduce u.npy new.bp --scale 2.5", "--scale must be an integer"),
        ("reduce u.npy new.bp --filter box", "'mean' or 'trilinear'"),
        ("reduce u.npy u.npy --force", "would change the input"),
        ("reduce complex.npy new.bp", "not complex64"),
        ("reduce invalid.npy new.bp", "not a readable .npy"),
        ("reduce invalid.h5 new.bp", "not a readable HDF5"),
        ("reduce invalid.txt new.bp", "must end in"),
        ("reduce ragged.h5 new.bp", "u (4, 20, 24, 28) and x (3, 20, 24, 28) differ in their number of steps"),
        ("reduce ragged.h5 new.bp --var v", "no usable variable 'v': it has u, x"),
        ("reconstruct run.bp --model linear --filter x", "No such option"),
        ("reduce run.bp new.bp", "is an insitu-sr run"),
        ("info u.npy", "not an insitu-sr run"),
        ("reconstruct run.bp -o out.txt", "must end in"),
        ("reconstruct run.bp -o run.bp --force", "would change the input"),
        ("reconstruct run.bp -o run.bp/out.npy", "would change the input"),
        ("reconstruct run.bp --var v", "no usable variable 'v'"),
        ("reconstruct run.bp --steps 9:", "there are 4"),
        ("reconstruct run.bp --steps a-b", "--steps must be"),
        ("reconstruct run.bp --model nothing", "neither a file nor one of"),
        ("reconstruct run.bp --model invalid.txt", "not a usable insitu-sr model"),
        ("train run.bp -o m", "samples to train on"),
        ("train run.bp -o m --scale 2", "its own scale"),
        ("train u.npy -o m --arch huge", "no architecture 'huge'"),
    ],
)
def test_invalid_input_names_cause_and_creates_no_file(run_cli, command_line, message):
    write_downsampled("run.bp", SERIES)
    np.save("u.npy", SERIES)
    np.save("complex.npy", SERIES.astype(np.complex64))
    with h5py.File("ragged.h5", "w") as file:
        file["u"], file["x"] = SERIES, SERIES[1:]
    for suffix in ("npy", "h5", "txt"):
        Path(f"invalid.{suffix}").write_text("invalid content")
    before = list_entries()
    assert message in run_cli(command_line, expect_failure=True)
    assert list_entries() == before


def test_demo_runs_example_under_mpi(run_cli):
    stdout = run_cli("demo here --size 48 --steps 24")
    default_psnr, decoded_psnr, model_psnr = map(float, re.findall(r"([\d.]+) dB", stdout))
    assert model_psnr >= decoded_psnr >= default_psnr == 40
    assert Path("here/comparison.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in run_cli("demo here", expect_failure=True)


def test_version_is_printed(run_cli):
    assert run_cli("--version") == f"insitu-sr {insitu_sr.__version__}\n"
