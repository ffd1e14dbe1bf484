"""Times a step through each binding on one core, in every mode and on several kinds of input, and runs the examples.

    make bindings BINDINGS_FLAGS=-O3 && python benchmarks/bindings.py SERIES [--accuracy]

SERIES is as for interfaces.py. Every program reads each step from a file into a block with ghost cells, and writes it.
"""

import argparse
import os
import subprocess
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, MODES, SIZES, STEP_COUNT, Case
from peers import RateDistortionCurves
from timing import load_series, measure_seconds, read_run, use_one_core, write_step

import insitu_sr
from insitu_sr.adios.operator_config import PLUGIN_DIRECTORY, format_xml_config
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.cli.terminal import print_table
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import Array

PROGRAM_DIRECTORY = Path(__file__).resolve().parent.parent / "build/bindings/programs"


def run_program(program: str, *arguments: object) -> str:
    """Run the compiled `program` with `arguments`, and return its output."""
    environment = os.environ | {"ADIOS2_PLUGIN_PATH": str(PLUGIN_DIRECTORY)}
    command = [str(argument) for argument in (PROGRAM_DIRECTORY / program, *arguments)]
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout.strip()


def write_configs(options: dict[str, Any]) -> str:
    """Write the plugin's configs with `options`, and return those as text for the other bindings."""
    parameters = {key: str(value) for key, value in options.items()}
    for order in "c", "fortran":
        Path(f"{order}.xml").write_text(format_xml_config("output", ["u", "v"], parameters | {"order": order}))
    return " ".join(f"{key}={value}" for key, value in (parameters | {"mode": "w"}).items())


def time_python_writer(size: int, options: dict[str, Any]) -> float:
    """Return the mean seconds for Python to write a step of field.bin, whose steps are `size`³, with `options`."""
    block = np.zeros((size + 2,) * 3, np.float32)[1:-1, 1:-1, 1:-1]
    total_seconds = 0.0
    with insitu_sr.Writer("python.bp", mode="w", **options) as writer:
        for values in np.memmap("field.bin", np.float32, "r", shape=(STEP_COUNT, *block.shape)):
            block[...] = values
            total_seconds += measure_seconds(partial(write_step, writer, block))
    return total_seconds / STEP_COUNT


def print_modes(series: Array, size: int) -> None:
    """Print each binding's time for a step of `series` at `size`³, in each mode."""
    np.stack([block.copy() for block in Case().iterate_blocks(series, size)]).tofile("field.bin")
    rows: list[tuple[str, ...]] = [
        (f"{size}³, ms a step", "Python", "C", "C++", "Fortran", "plugin, C++", "plugin, Fortran")
    ]
    for name, options in MODES.items():
        if name == "bound":  # The plugin takes no percentage.
            options = {"max_error": 0.001 * float(np.ptp(series[-1]))}
        text = write_configs(options)
        programs = {"c": text, "cpp": text, "fortran": text, "plain_cpp": "c.xml", "plain_fortran": "fortran.xml"}
        times = [time_python_writer(size, options)]
        for program, argument in programs.items():
            times.append(float(run_program(program, f"{program}.bp", argument, STEP_COUNT, size, size, size)))
        rows.append((name, *(f"{1e3 * seconds:.1f}" for seconds in times)))
    print_table(rows)


def print_cases(series: Array, size: int) -> None:
    """Print the speed of C and of the plugin on the scalar cases of `series` at `size`³, with the default quality."""
    rows: list[tuple[str, ...]] = [(f"{size}³, MB/s", "C", "plugin")]
    for name, case in CASES.items():
        if case.is_fortran_order or case.component_count > 1:
            continue
        np.stack([np.pad(block, case.ghost_width) for block in case.iterate_blocks(series, size)]).tofile("field.bin")
        edge = case.get_edge(size)
        megabytes = edge**case.ndim * np.dtype(case.dtype).itemsize / 1e6
        bindings = ("c", write_configs({"scale": case.scale})), ("plugin", "c.xml")
        layout = case.dtype, case.ndim, edge, case.ghost_width
        times = [float(run_program("benchmark_binding", *binding, *layout)) for binding in bindings]
        rows.append((name, *(f"{megabytes / seconds:.0f}" for seconds in times)))
    print_table(rows)


def print_plugin_accuracy(series: Array) -> None:
    """Print the plugin's bytes and PSNR on `series`, and its gain over the best peer."""
    series.tofile("field.bin")
    run_program("plain_cpp", "plugin.bp", "c.xml", *series.shape)
    psnr = compute_psnr(series, read_run("plugin.bp"))
    stored_bytes = get_disk_bytes(Path("plugin.bp"))
    peer_bytes = RateDistortionCurves(series).find_best_peer(psnr)[1]
    print(f"The plugin: {stored_bytes:,} bytes at {psnr:.2f} dB, a gain of {peer_bytes / stored_bytes:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series", type=Path)
    parser.add_argument("--accuracy", action="store_true", help="also compare the plugin's bytes with the peers'")
    args = parser.parse_args()
    series = load_series(args.series).astype(np.float32)
    with tempfile.TemporaryDirectory(dir=".") as directory, chdir(directory):
        use_one_core()
        for size in SIZES:
            print_modes(series, size)
            print_cases(series, size)
        write_configs({})
        if args.accuracy:
            print_plugin_accuracy(series)
        for example, *config in ["reaction"], ["acoustics"], ["plain_adios2", "c.xml"]:
            print(f"{example}: {run_program(example, f'{example}.bp', *config)}")


if __name__ == "__main__":
    main()
