"""Commands on several ranks, and reconstruction in boxes under a memory limit."""

import itertools
import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import adios2
import h5py
import numpy as np
import pytest
import torch
from run_helpers import read_output, read_run, record_reads, write_downsampled, write_run
from synthetic_data import generate_fronts, generate_waves

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.formats.output import dataset_writer
from insitu_sr.models.serialization import load_model
from insitu_sr.workflows.demo import find_mpiexec


def run_on_ranks(rank_count, command_line, expect_failure=False, program=("-m", "insitu_sr")):
    command = [find_mpiexec(), "-n", str(rank_count), sys.executable, *program, *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert bool(process.returncode) == expect_failure, process.stderr
    return process


@pytest.mark.heavy
def test_two_ranks_fit_once_and_match_serial_result(run_cli):
    write_downsampled("run.bp", generate_fronts())
    process = run_on_ranks(2, "reconstruct run.bp -o two.h5")
    assert (process.stderr.count("Fitting u: 100%"), process.stdout.count("Wrote")) == (1, 1)
    assert "compact" in run_cli("reconstruct run.bp -o one.h5")
    np.testing.assert_allclose(read_output("two.h5"), read_output("one.h5"), atol=1e-5)


def test_reduce_by_keyframe_intervals_keeps_whole_blocks(run_cli):
    series = np.tile(generate_waves(1, (512, 512)), (9, 1, 1)) * np.linspace(1, 2, 9)[:, None, None]
    with h5py.File("in.h5", "w") as file:
        file.update({"u": series, "x": np.arange(512.0), "time": np.arange(9) / 4})
    run_on_ranks(2, "reduce in.h5 two.bp --keyframe-interval 4 --effort fast")
    run_cli("verify two.bp --against in.h5")
    with insitu_sr.open("two.bp", session=0) as run:
        assert (len(run["u"]), len(run.stored.variables["u"].find_blocks(0))) == (4, 1)


@pytest.mark.heavy
def test_reduce_and_verify_run_on_several_ranks(run_cli):
    series = generate_waves(3, (512, 512))
    with h5py.File("in.h5", "w") as file:
        file.update({"u": series, "energy": np.arange(3.0), "line": series[:, 0]})
    run_on_ranks(3, "reduce in.h5 run.bp --set u:psnr=60")
    results = [
        json.loads(run_on_ranks(3, "verify run.bp --against in.h5 --json").stdout)["variables"]["u"]["worst_step"],
        json.loads(run_cli("verify run.bp --against in.h5 --json"))["variables"]["u"]["worst_step"],
    ]
    assert results[0] == pytest.approx(results[1])
    assert compute_psnr(series, read_run("run.bp")) >= 60
    with insitu_sr.open("run.bp") as run:
        assert len(run.stored.variables["u"].find_blocks(0)) == 3
        assert run["energy"][:].tolist() == [0, 1, 2]
        np.testing.assert_array_equal(run["line"][:], series[:, 0])


@pytest.mark.heavy
def test_distributed_training_uses_more_examples(run_cli):
    np.save("u.npy", generate_fronts(8, (48, 64)))
    run_on_ranks(2, "train u.npy -o two --arch edsr --preset cpu --iterations 30")
    run_cli("train u.npy -o one --arch edsr --preset cpu --iterations 30")
    one, two = (np.loadtxt(f"{name}.losses.csv", delimiter=",", skiprows=1) for name in ("one", "two"))
    assert (len(two), two[0, 2]) == (30, pytest.approx(one[0, 2]))  # rank 0 starts like a serial process
    weights = [torch.nn.utils.parameters_to_vector(load_model(Path(name))[0].parameters()) for name in ("one", "two")]
    assert 1e-4 < (weights[0] - weights[1]).abs().max() < 0.1
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("suffix", ["bp", "h5", "nc", "npy", "vtkhdf"])
def test_bounded_boxes_go_through_keyframe_intervals(run_cli, monkeypatch, suffix):
    write_run("run.bp", generate_waves(4, (40, 48)), [[20], [24]], psnr=60, keyframe_interval=2)
    expected = read_run("run.bp")
    for name in "BOX_BYTES", "RESIDENT_BYTES":
        monkeypatch.setattr(dataset_writer, name, 2000)
    reads = record_reads(monkeypatch)
    run_cli(f"reconstruct run.bp --model spline -o result.{suffix}")
    assert [(step, box.shape) for step, box in reads] == [(step, (20, 24)) for step in [0, 1] * 4 + [2, 3] * 4]
    np.testing.assert_array_equal(read_output(f"result.{suffix}"), expected)
    assert not list(Path().glob(".*"))


def write_mpi_runs():
    """Write runs that ranks divide by boxes and by keyframe intervals."""
    series = generate_waves(8, (288, 520))
    write_run("boxes.bp", series[:3], [[144], [260]], psnr=60)
    write_run("intervals.bp", series[:, :40, :48], psnr=60, keyframe_interval=1)


def assert_outputs_match_runs(suffixes):
    for name, suffix in itertools.product(["boxes", "intervals"], suffixes):
        np.testing.assert_array_equal(read_output(f"{name}.sr.{suffix}"), read_run(f"{name}.bp"))
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("run_mpi", ["gathered"], indirect=True)
def test_two_ranks_divide_the_work(run_mpi):
    write_mpi_runs()
    run_mpi(2, "reconstruct_runs", sysconfig.get_path("purelib"), "npy", "h5")
    assert_outputs_match_runs(["npy", "h5"])
    point_counts = [int(Path(f"points.{rank}").read_text()) for rank in range(2)]
    assert point_counts == [3 * 288 * 520 + 8 * 40 * 48] * 2  # half of two outputs


@pytest.mark.heavy
def test_four_ranks_write_bp_with_overlapping_blocks(run_mpi, request):
    suffixes = ["bp"] if "parallel" in request.node.callspec.id else ["bp", "zarr", "nc", "vtkhdf"]
    write_mpi_runs()
    run_mpi(4, "reconstruct_runs", sysconfig.get_path("purelib"), *suffixes)
    assert_outputs_match_runs(suffixes)
    with adios2.FileReader("boxes.sr.bp") as file:
        shapes = [file.read("u", block_id=index).shape for index in range(len(file.engine.blocks_info("u", 0)))]
        assert shapes == [(144, 260), (144, 261), (145, 260), (145, 261)]
        assert [file.read("Fides_block_dimensions", block_id=index)[1::-1].tolist() for index in range(4)] == [
            list(shape) for shape in shapes
        ]


FAIL_ON_RANK_1 = """
import os, signal
from insitu_sr.cli.main import main
from insitu_sr.parallel.communicator import get_communicator
from insitu_sr.reader.variable import Variable
read_box = Variable.read_box
def read_or_fail(self, step, *args):
    if get_communicator().rank == 1 and step == 2:
        {}
    return read_box(self, step, *args)
Variable.read_box = read_or_fail
main()
"""


@pytest.mark.parametrize(
    ("statement", "message", "is_kept"),
    [
        ("raise OSError('cannot read the run')", "cannot read the run", False),
        pytest.param("os.kill(os.getpid(), signal.SIGINT)", "rank 1 was interrupted", True, marks=pytest.mark.heavy),
    ],
)
def test_failure_on_one_rank_ends_all(run_cli, statement, message, is_kept):
    write_run("run.bp", generate_waves(4, (40, 48)), [[20], []])
    command_line = "reconstruct run.bp --model spline -o out.npy"
    process = run_on_ranks(2, command_line, True, ("-c", FAIL_ON_RANK_1.format(statement)))
    assert (process.stderr.count(message), "Traceback" in process.stderr) == (1, False), process.stderr
    assert [path.name for path in Path().glob("*out*")] == [".out.npy.partial"] * is_kept
    run_cli(command_line)
    np.testing.assert_array_equal(np.load("out.npy"), read_run("run.bp"))


def test_insufficient_memory_limit_is_rejected(run_cli):
    write_run("run.bp", generate_waves(1, (20, 20)))
    assert "which need" in run_cli("reconstruct run.bp --memory 100MB", expect_failure=True)
    assert "such as 2GB" in run_cli("reconstruct run.bp --memory lots", expect_failure=True)
