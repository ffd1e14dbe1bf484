"""Times the Python writer in every mode on every kind of input, its threads and its stall, and every command.

    python benchmarks/interfaces.py SERIES [--parts cases threads stall commands]

SERIES is 3D, with a multiple of 8 planes. The cases are timed in CPU seconds. The other parts need two idle cores.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, MODES, SIZES, Case
from timing import load_series, measure_seconds, run_command, write_step

import insitu_sr
from insitu_sr.cli.terminal import print_table
from insitu_sr.core.geometry import Array

FULL_SIZE = 256


def measure_throughput(blocks: Iterable[Array], clock: Callable[[], float], path: str, **options: Any) -> float:
    """Return the median bytes a second, by `clock`, at which `blocks` are written to `path` with `options`."""
    throughputs = []
    with insitu_sr.Writer(path, mode="w", **options) as writer:
        for block in blocks:
            start_time = clock()
            write_step(writer, block)
            throughputs.append(block.nbytes / (clock() - start_time))
    return statistics.median(throughputs[1:])  # The first step allocates the buffers.


def print_cases(series: Array) -> None:
    """Print the MB/s of each case of `series` in each mode, and its time per byte relative to the first case's."""
    for size in SIZES:
        rows = [(f"{size}³, MB/s", *MODES)]
        baseline: list[float] = []
        for name, case in CASES.items():
            blocks = [block.copy("K") for block in case.iterate_blocks(series, size)] if not case.ghost_width else []
            throughputs = [
                measure_throughput(
                    blocks or case.iterate_blocks(series, size), time.process_time, "run.bp", scale=case.scale, **mode
                )
                for mode in MODES.values()
            ]
            baseline = baseline or throughputs
            pairs = zip(throughputs, baseline, strict=True)
            rows.append((name, *(f"{value / 1e6:.0f} ({first / value:.1f}×)" for value, first in pairs)))
        print_table(rows)


def measure_stored_blocks(path: str, thread_count: int) -> float:
    """Return the bytes a second at which `thread_count` threads write blocks.npy to `path`."""
    return measure_throughput(np.load("blocks.npy"), time.perf_counter, path, psnr=60, threads=thread_count)


def print_threads(series: Array) -> None:
    """Print the speed of two threads at psnr=60 on `series`, against one thread and against two processes."""
    blocks = [block.copy() for block in Case().iterate_blocks(series, FULL_SIZE)]
    np.save("blocks.npy", blocks + blocks[-2::-1])
    one_thread, two_threads = (measure_stored_blocks("run.bp", count) for count in (1, 2))
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        two_processes = sum(pool.map(measure_stored_blocks, ["first.bp", "second.bp"], [1, 1]))
    print(
        f"{FULL_SIZE}³ at psnr=60: {one_thread / 1e6:.0f} MB/s on one thread. Two threads are "
        f"{two_threads / one_thread:.2f}× as fast, and reach {two_threads / two_processes:.0%} of two processes."
    )


def print_stall(series: Array) -> None:
    """Print the time for which an asynchronous step of `series` stalls its caller, against a copy of the block."""
    rows = [(f"{FULL_SIZE}³ asynchronous", "stall, ms", "copy, ms", "ratio")]
    for name in "3D float32", "ghost cells", "Fortran order":
        block = next(CASES[name].iterate_blocks(series, FULL_SIZE))
        copy = block.copy("K")
        solver_seconds = 2 * block.nbytes / measure_throughput([block] * 2, time.perf_counter, "run.bp", psnr=60)
        stalls = []
        copies = []
        with insitu_sr.Writer("run.bp", mode="w", psnr=60, asynchronous=True) as writer:
            for _ in range(7):
                stalls.append(measure_seconds(partial(write_step, writer, block)))
                time.sleep(solver_seconds)
                copies.append(measure_seconds(partial(np.copyto, copy, block)))
        stall_seconds, copy_seconds = statistics.median(stalls), statistics.median(copies)
        ratio = stall_seconds / copy_seconds
        rows.append((name, f"{1e3 * stall_seconds:.1f}", f"{1e3 * copy_seconds:.1f}", f"{ratio:.2f}"))
    print_table(rows)


def time_commands(*command_lines: str) -> list[str]:
    """Return the seconds that each of `command_lines` takes, as text."""
    return [f"{measure_seconds(partial(run_command, *line.split())):.1f}" for line in command_lines]


def print_commands(series: Array) -> None:
    """Print the seconds of three commands in each mode and on each case of `series`, and of the others once."""
    small, large = SIZES
    inputs = [(small, "3D float32", mode) for mode in MODES]
    inputs += [(small, name, "default") for name in ("2D", "float64", "interleaved", "masked")]
    inputs += [(large, "3D float32", mode) for mode in ("bound", "psnr=60")]
    rows: list[tuple[str, ...]] = [("seconds", "reduce", "verify", "reconstruct")]
    for size, name, mode in [*inputs[1:], inputs[0]]:
        np.save("u.npy", [block.copy() for block in CASES[name].iterate_blocks(series, size)])
        flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in MODES[mode].items())
        lines = f"reduce u.npy run.bp {flags} --force", "verify run.bp", "reconstruct run.bp --no-fit --force"
        rows.append((f"{size}³ {name}, {mode}", *time_commands(*lines)))
    print_table(rows)
    other_lines = ["--help", "info run.bp", "evaluate u.npy run.sr.bp", "render run.sr.bp -o u.png", "advise u.npy"]
    other_lines += ["train u.npy -o model --iterations 10", "export model -o model.pt2"]
    print_table([(f"{small}³", "seconds"), *zip(other_lines, time_commands(*other_lines), strict=True)])


def main() -> None:
    parts = {"cases": print_cases, "threads": print_threads, "stall": print_stall, "commands": print_commands}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    series = load_series(args.series)
    with tempfile.TemporaryDirectory(dir=".") as directory, chdir(directory):
        for name in args.parts:
            parts[name](series)


if __name__ == "__main__":
    main()
