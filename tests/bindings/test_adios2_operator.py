"""Programs that use only ADIOS2's Python API. test_native_bindings.py has C++ and Fortran ones."""

import json
import os
import subprocess
import sys
from pathlib import Path

import adios2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from operator_helpers import configure_downsampling, configure_operator, read_with_adios2, write_with_adios2
from run_helpers import DOWNSAMPLED_FLAGS, read_run, write_downsampled
from synthetic_data import (
    compute_cell_sums,
    compute_piecewise_constant_rmse,
    compute_rms,
    decompositions,
    generate_fronts,
    generate_waves,
)

import insitu_sr
from insitu_sr.adios import operator_config
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.core.filesystem import get_disk_bytes


@pytest.mark.parametrize("file_format", ["xml", "yaml"])
def test_generated_config_enables_operator(run_cli, file_format):
    series = generate_fronts(50)
    Path(f"adios2.{file_format}").write_text(
        run_cli(f"plugin --io output --var u --order c --format {file_format} {DOWNSAMPLED_FLAGS}")
    )
    assert Path(run_cli("plugin --path").strip(), "libinsitu_sr_plugin.so").is_file()
    write_with_adios2("out.bp", series, [[50], []], f"adios2.{file_format}")
    assert get_disk_bytes(Path("out.bp")) < series.nbytes / 30
    spline = read_run("out.bp")
    assert compute_psnr(series, spline) == pytest.approx(
        compute_psnr(series, read_run(write_downsampled("run.bp", series))), abs=0.5
    )
    assert compute_psnr(series[7], read_with_adios2("out.bp", step=7)) > compute_psnr(series[7], spline[7]) - 1.5
    if file_format == "xml":
        run_cli("reconstruct out.bp -o result.npy")
        assert compute_psnr(series, np.load("result.npy")) > compute_psnr(series, spline) + 0.5
        estimated = json.loads(run_cli("info out.bp --json"))["variables"]["u"]["estimated_psnr"]
        assert estimated == pytest.approx(compute_psnr(series, np.load("result.npy")), abs=1)


@given(decompositions(), st.sampled_from([np.float32, np.float64]), st.sampled_from([None, 0.02]))
def test_any_decomposition_keeps_bound_mask_and_sum(decomposition, dtype, bound):
    shape, splits = decomposition
    series = generate_waves(2, (*shape[:2], 13), dtype=dtype)
    series[1, 0] = np.nan
    configure_downsampling(**({"max_error": str(bound)} if bound else {}))
    write_with_adios2("out.bp", series, [*splits[:2], []])
    with insitu_sr.open("out.bp", "spline") as run:
        scale = run["u"].scale
    for result in read_run("out.bp"), np.stack([read_with_adios2("out.bp", step=step) for step in range(2)]):
        np.testing.assert_array_equal(np.isnan(result), np.isnan(series))
        if bound:
            assert np.nanmax(np.abs(result - series)) <= bound
        else:
            # The short waves alias, so the accuracy of the cell means is the tighter check.
            error = result[0] - series[0]
            mean_error = compute_cell_sums(error[None], scale) / compute_cell_sums(np.ones_like(series[:1]), scale)
            reference_rmse = compute_piecewise_constant_rmse(series[:1], scale)
            assert compute_rms(mean_error) <= 0.7 * reference_rmse
            assert compute_rms(error) <= 1.5 * reference_rmse
            assert result[0].mean() == pytest.approx(series[0].mean(), abs=1e-5)


def test_adios2_reads_any_selection_and_reconstruct_needs_no_plugin_path():
    series = generate_waves(3, (30, 41, 36))
    configure_operator(max_error="0.01")
    write_with_adios2("out.bp", series, [[11], [], [20]])
    selection = read_with_adios2("out.bp", step=2, start=[5, 7, 13], count=[20, 3, 11])
    assert np.abs(selection - series[2, 5:25, 7:10, 13:24]).max() <= 0.01
    environment = {key: value for key, value in os.environ.items() if key != "ADIOS2_PLUGIN_PATH"}
    subprocess.run(
        [sys.executable, "-m", "insitu_sr", "reconstruct", "out.bp", "-o", "r.npy"], env=environment, check=True
    )
    assert np.abs(np.load("r.npy") - series).max() <= 0.01


def test_other_variables_and_attributes_pass_through(run_cli):
    def write_extra(stream, step):
        stream.write("time", step / 4)
        stream.write("u", np.zeros((0, 20)), [24, 20], [0, 0], [0, 20])
        for name, values in generate_other_variables(step).items():
            stream.write(name, values, list(values.shape), [0] * values.ndim, list(values.shape))
        stream.write("note", f"step {step}")
        stream.write("local", np.arange(3.0) + step, [], [], [3])
        stream.write_attribute("units", "K", "u")
        stream.write_attribute("mesh/kind", "uniform")

    def generate_other_variables(step):
        noise = np.random.default_rng(step).random(900)
        return {
            "stress": noise[:9].reshape(3, 3),
            "line": noise,
            "particles": noise[: 50 + step],
            "labels": np.arange(400, dtype=np.int32).reshape(20, 20) + step,
            "spectrum": noise[:20] * 1j,
            "untouched": noise.reshape(30, 30),
        }

    series = generate_waves(3, (24, 20), dtype=np.float64)
    configure_operator("u", "stress", "line", "particles", "labels", "spectrum")
    run_cli(f"reconstruct {write_with_adios2('out.bp', series, write_extra=write_extra)}")
    for name, values in generate_other_variables(2).items():
        np.testing.assert_array_equal(
            read_with_adios2("out.sr.bp", name, 2, start=[0] * values.ndim, count=list(values.shape)), values
        )
    assert compute_rms(read_with_adios2("out.sr.bp", step=2) - series[2]) < 0.5
    with adios2.FileReader("out.sr.bp") as file:
        assert (file.read_attribute("u/units"), file.read_attribute("mesh/kind")) == ("K", "uniform")
        assert file.read("note", step_selection=[1, 1]) == "step 1"
        assert file.read("time", step_selection=[0, 3]).tolist() == [0, 0.25, 0.5]
        assert file.read("local", block_id=0, step_selection=[1, 1]).tolist() == [1, 2, 3]
    assert "only a .bp file can hold local, note, particles, spectrum" in run_cli(
        "reconstruct out.bp -o r.h5", expect_failure=True
    )


def test_directory_with_file_per_step_opens_as_one_run():
    series = generate_waves(12, (24, 28))
    configure_operator(max_error="0.001")
    Path("dumps").mkdir()
    for step in range(12):
        write_with_adios2(
            f"dumps/out{step}.bp",
            series[step : step + 1],
            write_extra=lambda stream, n: stream.write("time", n / 2),
            first_step=step,
        )
    with insitu_sr.open("dumps") as run:
        assert run.times.tolist() == [step / 2 for step in range(12)]
        assert np.abs(run["u"][:] - series).max() <= 0.001


def test_corrupt_payload_loses_one_step():
    configure_operator()
    expected, data = read_run(write_with_adios2("out.bp", generate_waves(9, (24, 28)))), Path("out.bp/data.0")
    corrupted = bytearray(data.read_bytes())
    corrupted[[m for m in range(len(corrupted)) if corrupted.startswith(b"insitu_sr_plugin", m)][4] + 70] ^= 1
    data.write_bytes(corrupted)
    with insitu_sr.open("out.bp", "spline") as run:
        assert run.lost_steps == [4]
        np.testing.assert_array_equal(run["u"][5:], expected[5:])


def test_wrong_order_and_relative_bound_are_rejected(run_cli):
    series = generate_waves(1, (24, 28))
    configure_operator(order="fortran")
    assert "needs order=c" in run_cli(f"reconstruct {write_with_adios2('out.bp', series)}", expect_failure=True)
    assert "--order" in run_cli("plugin --io output --var u", expect_failure=True)
    assert "must be absolute" in run_cli("plugin --io output --var u --order c --max-error 1%", expect_failure=True)
    assert "order must be" in run_cli("plugin --io output --var u --order rows", expect_failure=True)


def test_invalid_config_stores_data_unreduced(capfd):
    series = generate_waves(2, (24, 28))
    Path("adios2.xml").write_text(operator_config.format_xml_config("output", ["u"], {}))
    np.testing.assert_array_equal(read_with_adios2(write_with_adios2("out.bp", series), step=1), series[1])
    assert capfd.readouterr().err.count("leaves 'u' unreduced: the parameter order is required") == 1


@pytest.mark.parametrize(
    "stems", [("out_1_2", "out_1_10", "out_2_1"), ("t0.25", "t0.5", "t2"), ("a_9", "a_10", "a_11")]
)
def test_directory_is_sorted_by_every_number_in_file_names(stems):
    configure_operator()
    Path("steps").mkdir()
    for index, stem in enumerate(stems):
        write_with_adios2(f"steps/{stem}.bp", np.full((1, 16, 16, 16), index, np.float32))
    with insitu_sr.open("steps") as run:
        assert [run["u"][step].mean() for step in range(3)] == pytest.approx([0, 1, 2], abs=0.01)
