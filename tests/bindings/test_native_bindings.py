"""The C, C++ and Fortran libraries, and the plugin in compiled programs. `make bindings` builds them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from run_helpers import DOWNSAMPLED_FLAGS, REPOSITORY_ROOT, read_run, write_downsampled, write_run
from synthetic_data import compute_rms, generate_waves

import insitu_sr
from insitu_sr.adios import operator_config
from insitu_sr.analysis.metrics import compute_psnr

pytestmark = pytest.mark.heavy

SERIES = generate_waves(4, (21, 45, 34), sharpness=1)
SPLITS = [[], [5, 20], []]  # of three ranks


def get_tool_path(name):
    return Path(os.environ["BINDINGS_TOOLS"], "bin", name)


def launch_program(program, *arguments, rank_count=3, plugin_directory=operator_config.PLUGIN_DIRECTORY):
    command = [
        get_tool_path("mpiexec"),
        "-n",
        str(rank_count),
        Path(os.environ["BINDINGS_BUILD"], "programs", program),
        *map(str, arguments),
    ]
    environment = os.environ | {"ADIOS2_PLUGIN_PATH": str(plugin_directory)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def write_with_program(program, options, *extra_arguments, series=SERIES, **launch_options):
    series.tofile("field.bin")
    return launch_program(program, "run.bp", options, *series.shape, *extra_arguments, **launch_options)


@pytest.mark.parametrize(
    ("options", "c_options", "fortran_options"),
    [
        ({}, "", ""),
        (
            {"scale": (3, 4, 5), "periodic": [2], "exact": True},
            "scale=3,4,5 periodic=2 exact",
            "scale=5,4,3 periodic=1 exact",
        ),
        ({"psnr": 60, "keyframe_interval": 2}, "psnr=60 keyframe_interval=2", "psnr=60 keyframe_interval=2"),
        ({"max_error": "0.1%"}, "max_error=0.1% adios2.NumAggregators=2", "max_error=0.1%"),
        ({"psnr": 50}, "psnr=50 threads=2 asynchronous", "psnr=50 threads=auto asynchronous"),
        ({"engine": "SST"}, "engine=SST", "engine=SST"),
    ],
)
@pytest.mark.parametrize("binding", ["c", "cpp", "fortran"])
def test_each_binding_matches_python_writer(binding, options, c_options, fortran_options):
    process = write_with_program(binding, fortran_options if binding == "fortran" else c_options)
    assert (process.returncode, process.stderr) == (0, "")
    np.testing.assert_array_equal(read_run("run.bp"), read_run(write_run("python.bp", SERIES, SPLITS, **options)))
    with insitu_sr.open("run.bp") as run:
        assert (run.times.tolist(), run["step"][:].tolist()) == ([0, 0.5, 1, 1.5], [0, 1, 2, 3])
        assert (run.attrs, run["u"].attrs) == ({"ranks": 3}, {"spacing": (1, 2, 3), "units": '"µm"'})
    assert Path("run.bp/data.1").exists() == ("Aggregators" in c_options and binding != "fortran")


@pytest.mark.parametrize(
    ("binding", "cause"), [("c", "data is NULL"), ("cpp", "blew up"), ("fortran", "one entry for each")]
)
def test_error_on_one_rank_reaches_all_and_loses_one_step(binding, cause):
    process = write_with_program(binding, "max_error=0", "inject_error")
    assert (process.returncode, process.stderr.count(cause)) == (0, 3)
    np.testing.assert_array_equal(read_run("run.bp"), SERIES[[0, 2, 3]])


@pytest.mark.parametrize("rank_count", [1, 3])
def test_asynchronous_writer_survives_finalize_before_close(rank_count):
    process = write_with_program("c", "max_error=0 asynchronous", "finalize_first", rank_count=rank_count)
    assert (process.returncode, process.stderr) == (0, "")
    np.testing.assert_array_equal(read_run("run.bp"), SERIES)


def test_invalid_options_return_status_and_append_works():
    assert write_with_program("c", "scale=0").stderr.count("status 1: scale must be") == 3
    assert write_with_program("c", "scael=2").stderr.count("there is no option 'scael'") == 3
    write_run("run.bp", -SERIES.round(1), exact=True)
    assert write_with_program("c", "").stderr.count("status 2") == 3
    assert "continued" in write_with_program("c", "mode=a scale=2").stderr
    assert write_with_program("c", "mode=a max_error=0").stderr.count("already has a step at time 0.0") == 1
    np.testing.assert_array_equal(read_run("run.bp")[:4], SERIES)
    with insitu_sr.open("run.bp", "spline") as run:
        assert run.times.tolist() == [0, 0.5, 1, 1.5, 2, 3]


@pytest.mark.parametrize(("program", "order"), [("plain_cpp", "c"), ("plain_fortran", "fortran")])
@pytest.mark.parametrize("built_by", ["pip", "cmake"])
def test_unmodified_adios2_program_is_reduced_by_config(run_cli, program, order, built_by):
    plugin_directory = (
        operator_config.PLUGIN_DIRECTORY
        if built_by == "pip"
        else next(Path(os.environ["BINDINGS_BUILD"], "prefix").glob("lib*"))
    )
    Path("adios2.xml").write_text(run_cli(f"plugin --io output --var u --order {order} {DOWNSAMPLED_FLAGS}"))
    process = write_with_program(program, "adios2.xml", plugin_directory=plugin_directory)
    assert (process.returncode, process.stderr) == (0, "")
    run_cli("reconstruct run.bp --model spline -o result.npy")
    assert (
        compute_psnr(SERIES, np.load("result.npy"))
        > compute_psnr(SERIES, read_run(write_downsampled("python.bp", SERIES, SPLITS))) - 0.5
    )
    command = [get_tool_path("bpls"), "run.bp", "-d", "u", "-s", "3,2,0,7", "-c", "1,1,45,1", "-y", "-n", "45"]
    process = subprocess.run(
        command, env=os.environ | {"ADIOS2_PLUGIN_PATH": str(plugin_directory)}, capture_output=True, check=True
    )
    assert compute_rms(np.array(process.stdout.split()[-45:], float) - SERIES[3, 2, :, 7]) < 0.5 * compute_rms(SERIES)


def test_empty_block_is_accepted_and_wrong_order_is_rejected(run_cli):
    series = generate_waves(2, (20, 6, 30))  # the first rank holds nothing
    Path("adios2.xml").write_text(run_cli("plugin --io output --var u --order fortran --max-error 0.01"))
    assert write_with_program("plain_fortran", "adios2.xml", series=series).returncode == 0
    assert np.abs(read_run("run.bp") - series).max() <= 0.01
    Path("adios2.xml").write_text(run_cli("plugin --io output --var u --order c"))
    write_with_program("plain_fortran", "adios2.xml")
    assert "needs order=fortran" in run_cli("reconstruct run.bp", expect_failure=True)


@pytest.mark.parametrize(("example", "name"), [("reaction", "v"), ("acoustics", "pressure"), ("plain_adios2", "v")])
def test_examples_write_same_field_on_any_rank_count(run_cli, example, name):
    Path("adios2.xml").write_text(run_cli("plugin --io output --var v --order c"))
    results = []
    for rank_count in 1, 2:
        config = ["adios2.xml"] if example == "plain_adios2" else []
        assert (
            "Writing took"
            in launch_program(example, f"run{rank_count}.bp", *config, 48, 6, rank_count=rank_count).stdout
        )
        with insitu_sr.open(f"run{rank_count}.bp", "spline") as run:
            assert run.times.tolist() == [10, 20, 30, 40, 50, 60]
            results.append(run[name][:])
    assert 0 < compute_rms(results[0] - results[1]) < 0.3 * results[0].std()


def test_unsupported_adios2_version_is_rejected():
    Path("old").mkdir()
    Path("old/adios2-config.cmake").write_text("set(ADIOS2_VERSION 2.9.2)")
    Path("old/adios2-config-version.cmake").write_text("set(PACKAGE_VERSION 2.9.2)")
    command = [
        get_tool_path("cmake"),
        REPOSITORY_ROOT,
        f"-DADIOS2_DIR={Path('old').resolve()}",
        "-DINSITU_SR_FORTRAN=OFF",
    ]
    environment = os.environ | {"PATH": f"{get_tool_path('').resolve()}:{os.environ['PATH']}"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "supports ADIOS2 2.10 to 2.13" in process.stderr
