"""Blocks whose position, order or size the plugin must derive or validate."""

import ctypes
import struct
import subprocess
import sys
from pathlib import Path

import adios2
import numpy as np
import pytest
from operator_helpers import configure_downsampling, configure_operator, read_with_adios2, write_with_adios2
from run_helpers import REPOSITORY_ROOT, read_run
from synthetic_data import compute_rms, generate_waves, split_into_blocks

import insitu_sr
from insitu_sr.adios import operator_config

ADIOS2_DIRECTORY = Path(adios2.__file__).parent


def compile_library(source, output, *flags):
    subprocess.run(
        ["c++", "-shared", "-fPIC", REPOSITORY_ROOT / "tests/native" / source, "-o", output, *flags], check=True
    )


@pytest.fixture(scope="module")
def row_major_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugins")
    flags = "-std=c++17", f"-I{ADIOS2_DIRECTORY}/include", f'-DPLUGIN_PATH="{operator_config.PLUGIN_LIBRARY}"', "-ldl"
    compile_library("row_major_operator.cpp", directory / "librow_major.so", *flags)
    return directory


def write_column_major(path, series, splits):
    """Write what a Fortran program would, through ADIOS2's C API. Python's API is always row-major."""
    library = ctypes.CDLL(str(ADIOS2_DIRECTORY / "libadios2_c.so"))
    column_major, float32, write_mode, sync_mode = 1, 1, 1, 5

    def create_handle(name, *arguments):
        function = getattr(library, name)
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    def reverse_dims(values):
        return (ctypes.c_size_t * len(values))(*values[::-1])

    shape, rank = series.shape[1:], ctypes.c_size_t(series.ndim - 1)
    adios = create_handle("adios2_init_config_serial", b"adios2.xml")
    io = create_handle("adios2_declare_io_order", adios, b"output", column_major)
    dims = map(reverse_dims, (shape, [0] * len(shape), shape))
    variable = create_handle("adios2_define_variable", io, b"u", float32, rank, *dims, 0)
    engine = create_handle("adios2_open", io, path.encode(), write_mode)
    for values in series:
        assert library.adios2_begin_step(engine, 0, ctypes.c_float(-1), ctypes.byref(ctypes.c_int())) == 0
        for box in split_into_blocks(shape, splits):
            block = values[box.slices].copy()
            assert library.adios2_set_selection(variable, rank, reverse_dims(box.start), reverse_dims(box.shape)) == 0
            assert library.adios2_put(engine, variable, ctypes.c_void_p(block.ctypes.data), sync_mode) == 0
        assert library.adios2_end_step(engine) == 0
    assert library.adios2_close(engine) == 0
    assert library.adios2_finalize(adios) == 0
    return path


@pytest.mark.parametrize("order", ["fortran", "c"])
@pytest.mark.parametrize(
    ("shape", "splits"),
    [((32, 32, 32), [[16], [], []]), ((16, 32, 48), [[], [], [20]]), ((32, 16, 16), [[16], [], []])],
)
def test_column_major_blocks_do_not_depend_on_dimension_order(monkeypatch, row_major_directory, shape, splits, order):
    monkeypatch.setenv("ADIOS2_PLUGIN_PATH", f"{operator_config.PLUGIN_DIRECTORY}:{row_major_directory}")
    series = generate_waves(2, shape)
    configure_operator(exact="true")
    expected = read_run(write_with_adios2("row_major.bp", series, splits))
    configure_operator(order="fortran", exact="true")
    np.testing.assert_allclose(read_run(write_column_major("before.bp", series, splits)), expected, atol=1e-5)
    configure_operator(order=order, exact="true", PluginName="row_major", PluginLibrary="row_major")
    np.testing.assert_allclose(read_run(write_column_major("after.bp", series, splits)), expected, atol=1e-5)
    np.testing.assert_allclose(
        read_with_adios2("after.bp", step=1), read_with_adios2("row_major.bp", step=1), atol=1e-5
    )


@pytest.mark.parametrize("reversal", [{}, {"PluginName": "row_major", "PluginLibrary": "row_major"}])
def test_column_major_blocks_meet_psnr(monkeypatch, row_major_directory, reversal):
    monkeypatch.setenv("ADIOS2_PLUGIN_PATH", f"{operator_config.PLUGIN_DIRECTORY}:{row_major_directory}")
    series = generate_waves(2, (16, 32, 48))
    series[0, ..., :20] = 3  # This block does not show the order of its dimensions.
    configure_operator(order="fortran", psnr="60", **reversal)
    write_column_major("out.bp", series, [[], [], [20]])
    for result in read_run("out.bp"), [read_with_adios2("out.bp", step=step) for step in range(2)]:
        for actual, expected in zip(result, series, strict=True):
            assert 0 < compute_rms(actual - expected) <= 1e-3 * np.ptp(expected)


def test_constant_first_step_hides_dimension_order(monkeypatch, row_major_directory):
    monkeypatch.setenv("ADIOS2_PLUGIN_PATH", f"{operator_config.PLUGIN_DIRECTORY}:{row_major_directory}")
    series, splits = generate_waves(2, (16, 32, 48)), [[], [], [20]]
    series[0] = 3
    configure_operator(exact="true")
    expected = read_run(write_with_adios2("row_major.bp", series, splits))
    configure_operator(order="fortran", exact="true", PluginName="row_major", PluginLibrary="row_major")
    result = read_run(write_column_major("out.bp", series, splits))
    np.testing.assert_array_equal(result[0], series[0])
    np.testing.assert_allclose(result[1], expected[1], atol=1e-5)


def test_wrong_order_is_rejected_on_cubic_grid():
    configure_operator(order="c")
    write_column_major("out.bp", generate_waves(1, (32, 32, 32)), [[16], [], []])
    with pytest.raises(ValueError, match="needs order=fortran"):
        insitu_sr.open("out.bp")


@pytest.mark.parametrize("splits", [[24, 40], [13, 18, 45]])
@pytest.mark.parametrize("options", [{}, {"psnr": "60"}, {"max_error": "0.01"}])
def test_joined_array_blocks_are_concatenated(splits, options):
    series = generate_waves(2, (64, 48))
    configure_downsampling(**options)
    adios = adios2.Adios("adios2.xml")
    with adios2.Stream(adios.declare_io("output"), "out.bp", "w") as stream:
        for values in series:
            stream.begin_step()
            for block in np.split(values, splits):
                stream.write("u", block.copy(), [adios2.JoinedDim, 48], [], list(block.shape))
            stream.end_step()
    with insitu_sr.open("out.bp", "spline") as run:
        error = run["u"][:] - series
        if "max_error" in options:
            assert np.abs(error).max() <= 0.01
        elif "psnr" in options:
            assert compute_rms(error) <= 1e-3 * np.ptp(series)
        else:
            assert compute_rms(error) < 0.3
            assert run["u"].estimate().rmse == pytest.approx(compute_rms(error), rel=0.4)


@pytest.mark.parametrize("engine", ["BP4", "BP5"])
def test_variable_may_start_late_and_skip_steps(engine):
    series, late_steps = generate_waves(5, (24, 28)), [2, 4]

    def write_late_variable(stream, step):
        if step in late_steps:
            stream.write("late", -series[step], [24, 28], [0, 0], [24, 28])

    configure_operator("u", "late", max_error="0.01")
    config = Path("adios2.xml")
    config.write_text(config.read_text().replace("BP5", engine))
    with insitu_sr.open(write_with_adios2("out.bp", series, write_extra=write_late_variable), "spline") as run:
        assert list(run["late"].run_steps) == late_steps
        assert np.abs(run["late"][:] + series[late_steps]).max() <= 0.01


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_payload_larger_than_its_block_is_an_error(dtype):
    configure_operator()
    metadata = Path(write_with_adios2("out.bp", (100 * generate_waves(1, (236, 28))).astype(dtype)), "md.0")
    metadata.write_bytes(metadata.read_bytes().replace(struct.pack("<QQ", 236, 28), struct.pack("<QQ", 16, 28)))
    with pytest.raises(ValueError, match="larger than the block"):
        read_with_adios2("out.bp")


WRITE_WITH_FAILING_DRIVER = """
import ctypes, sys
sys.modules["torch"] = None  # adios2 would import it, which may load the real driver
import adios2, numpy
adios = adios2.Adios("adios2.xml")
with adios2.Stream(adios.declare_io("output"), "out.bp", "w") as stream:
    for step in range(2):
        if step == 1:
            ctypes.CDLL("./libcuda.so.1")
        stream.begin_step()
        stream.write("u", numpy.full((24, 28), 2.0), [24, 28], [0, 0], [24, 28])
        stream.end_step()
"""


def test_failed_device_copy_loses_one_step():
    configure_operator()
    compile_library("failing_cuda_driver.cpp", "libcuda.so.1", "-Wl,-soname,libcuda.so.1")
    result = subprocess.run([sys.executable, "-c", WRITE_WITH_FAILING_DRIVER], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "lost a block of 'u': CUDA failed to copy" in result.stderr
    with insitu_sr.open("out.bp", "spline") as run:
        assert run.lost_steps == [1]
        np.testing.assert_array_equal(run["u"][0], np.full((24, 28), 2.0))
    with pytest.raises(RuntimeError, match="could not read this block"):
        read_with_adios2("out.bp", step=1)
