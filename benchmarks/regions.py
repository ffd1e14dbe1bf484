"""Shows that a read costs what it asks for: a region of a huge grid, and one point's series beside whole steps.

    python benchmarks/regions.py [--grid-size 4096] [--block-size 256] [--size 256] [--steps 1000] [--psnr 40]

The huge grid is constant except for the eight blocks at its centre, which the region straddles. Each read runs in a
new process, after its imports, and the region starts with an empty cache. The time of all whole steps is
extrapolated from the first --whole-steps. The column "method" shows whether a network ran: a higher --psnr needs one.
"""

import argparse
import importlib
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
from timing import measure_seconds, run_command, write_run
from writer import read_memory_bytes

import insitu_sr
from insitu_sr.cli.terminal import print_table
from insitu_sr.core.geometry import Array

REGION_SIZE = 64
PERIOD = 96  # Of the synthetic field, in points. It is not a multiple of a tile group's edge.


def make_moving_field(size: int) -> Callable[[int], Array]:
    """Return a function that gives each step of `size`³ points as a view. The field moves by one point a step."""
    frequencies = np.meshgrid(*[np.fft.fftfreq(PERIOD, 1 / PERIOD)] * 3, sparse=True, indexing="ij")
    wavenumbers = np.sqrt(sum(np.square(frequency) for frequency in frequencies))
    spectrum = np.fft.fftn(np.random.default_rng(0).normal(size=[PERIOD] * 3))
    period = np.fft.ifftn(spectrum * np.exp(-wavenumbers / 3) / (1 + wavenumbers)).real.astype(np.float32)
    volume = period[np.ix_(*(np.arange(length) % PERIOD for length in (size + PERIOD, size, size)))]
    return lambda step: volume[step % PERIOD :][:size]


def write_sparse_grid(path: str, grid_size: int, block_size: int, psnr: float) -> None:
    """Write one step of `grid_size`³ points at `psnr` to `path`, in blocks of `block_size`³."""
    block_count = grid_size // block_size
    centre = make_moving_field(2 * block_size)(0)
    zeros = np.zeros([block_size] * 3, np.float32)  # Its pages are never written, so they share one cached frame.
    with insitu_sr.Writer(path, mode="w", psnr=psnr) as writer, writer.step():
        for index in np.ndindex(block_count, block_count, block_count):
            offsets = [(position - block_count // 2 + 1) * block_size for position in index]
            is_central = all(offset in (0, block_size) for offset in offsets)
            block = centre[*(slice(offset, offset + block_size) for offset in offsets)] if is_central else zeros
            writer.put("u", block, [grid_size] * 3, [position * block_size for position in index])


def measure_read(path: str, model: str | None, key: tuple[int | slice, ...]) -> tuple[float, int]:
    """Return the seconds and the peak extra bytes to open the run at `path` with `model` and read `key`."""
    for name in ["reader.run"] if model == "spline" else ["reader.run", "models.pretrained", "training.fine_tuning"]:
        importlib.import_module(f"insitu_sr.{name}")
    initial_bytes = read_memory_bytes("VmRSS")
    seconds = measure_seconds(lambda: insitu_sr.open(path, model)["u"][key])
    return seconds, read_memory_bytes("VmHWM") - initial_bytes


def measure_whole_step(path: str, model: str | None, step_count: int) -> tuple[float, str]:
    """Return the mean seconds of the first `step_count` steps at `path` once `model` is fitted, and the method."""
    variable = insitu_sr.open(path, model)["u"]
    out = variable.read(0)
    seconds = sum(measure_seconds(partial(variable.read, step, out=out)) for step in range(step_count))
    return seconds / step_count, variable.reconstructor.method or "decoded"


def run_in_new_process[T](function: Callable[[], T], cache_name: str) -> T:
    """Return the result of `function` in a new process, whose cache is the directory `cache_name`."""
    os.environ["INSITU_SR_CACHE"] = str(Path(cache_name).absolute())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function).result()


def print_region_table(grid_size: int, block_size: int, psnr: float) -> None:
    """Print the cost of a region of a grid of `grid_size`³ points at `psnr`, in blocks of `block_size`³."""
    seconds = measure_seconds(partial(write_sparse_grid, "grid.bp", grid_size, block_size, psnr))
    print(f"{REGION_SIZE}³ of {grid_size}³ in {(grid_size // block_size) ** 3:,} blocks, written in {seconds:.0f} s")
    span = slice((grid_size - REGION_SIZE) // 2, (grid_size + REGION_SIZE) // 2)
    write_run("small.bp", [make_moving_field(REGION_SIZE)(0)], psnr=psnr)
    rows = []
    for model in "spline", "pretrained":
        seconds, byte_count = run_in_new_process(partial(measure_read, "grid.bp", model, (0, span, span, span)), model)
        options = "--model", model, "--force", "-o", "region.npy"
        region = ",".join([f"{span.start}:{span.stop}"] * 3)
        command_times = [
            measure_seconds(partial(run_command, "reconstruct", *arguments, *options))
            for arguments in (["grid.bp", "--region", region], ["small.bp"])
        ]
        rows.append([model, f"{seconds:.2f}", f"{byte_count / 1e6:.0f}", *(f"{time:.2f}" for time in command_times)])
    header = ["model", "open and read, s", "memory, MB", "reconstruct --region, s", f"of a {REGION_SIZE}³ run, s"]
    print_table([header, *rows])


def print_point_table(size: int, step_count: int, whole_step_count: int, psnr: float) -> None:
    """Print the cost of a point's `step_count` steps in `size`³ points at `psnr`, beside `whole_step_count` steps."""
    seconds = measure_seconds(
        partial(write_run, "series.bp", map(make_moving_field(size), range(step_count)), psnr=psnr)
    )
    print(f"One point in {step_count:,} steps of {size}³, written in {seconds:.0f} s")
    rows = []
    for model in "spline", None:
        measure_step = partial(measure_whole_step, "series.bp", model, min(whole_step_count, step_count))
        step_seconds, method = run_in_new_process(measure_step, "series")
        whole_seconds = step_count * step_seconds
        center = size // 2 + 5
        key = slice(None), center, center, center
        point_seconds, _ = run_in_new_process(partial(measure_read, "series.bp", model, key), "series")
        times = f"{point_seconds:.2f}", f"{whole_seconds:.1f}", f"{point_seconds / whole_seconds:.3f}"
        rows.append([model or "default", method, *times])
    print_table([["model", "method", "point, s", "whole steps, s", "ratio"], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--grid-size", type=int, default=4096, help="0 skips the region")
    parser.add_argument("--block-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=1000, help="0 skips the point")
    parser.add_argument("--whole-steps", type=int, default=32)
    parser.add_argument("--psnr", type=float, default=40)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as directory, chdir(directory):
        if args.grid_size:
            print_region_table(args.grid_size, args.block_size, args.psnr)
        if args.steps:
            print_point_table(args.size, args.steps, args.whole_steps, args.psnr)


if __name__ == "__main__":
    main()
