"""Measures how opening a run, `info` and reading one point grow with its blocks and with its steps.

    python benchmarks/opening.py [--block-size 16] [--steps 8] [--constant]

The blocks hold waves and noise, or with --constant, all but one hold zeros. Times are the least CPU time of five
repetitions, and include opening. Bytes are those that read calls return.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import insitu_sr
from insitu_sr import _core
from insitu_sr.cli.terminal import print_table
from insitu_sr.core.geometry import Box, Shape
from insitu_sr.core.progress import ignore_progress
from insitu_sr.workflows.info import summarize_run

REPETITION_COUNT = 5
SMALL_BLOCK_GRID = 5, 8, 10
LARGE_BLOCK_GRID = 16, 16, 16


def write_blocks(path: Path, block_grid: Shape, block_size: int, step_count: int, is_constant: bool) -> None:
    """Write `step_count` steps of `block_grid` cubes with the edge `block_size` to `path`."""
    shape = tuple(count * block_size for count in block_grid)
    rng = np.random.default_rng(0)
    waves = np.sin(np.indices((block_size,) * 3).sum(0) / 5)
    zeros = np.zeros(waves.shape, "f4")
    with insitu_sr.Writer(path, mode="w") as writer:
        for _ in range(step_count):
            with writer.step():
                for number, box in enumerate(Box.from_shape(shape).iter_tiles(waves.shape)):
                    values = (
                        zeros if is_constant and number else (waves + rng.normal(0, 0.03, waves.shape)).astype("f4")
                    )
                    writer.put("u", values, shape, box.start)


def count_bytes_read() -> int:
    """Return the bytes that this process has read so far."""
    return int(Path("/proc/self/io").read_text().split()[1])


def measure_cost(function: Callable[[], object]) -> str:
    """Return the CPU time and the bytes read of one call of `function`."""
    costs = []
    for _ in range(REPETITION_COUNT):
        start_bytes = count_bytes_read()
        start_seconds = time.process_time()
        function()
        costs.append((time.process_time() - start_seconds, count_bytes_read() - start_bytes))
    seconds, byte_count = min(costs)
    return f"{1000 * seconds:.2f} ms, {byte_count / 1000:,.1f} kB"


def measure_run(path: Path) -> tuple[str, ...]:
    """Return the sizes of the run at `path`, and the costs of opening it, of `info` and of reading one point."""

    def read_point() -> None:
        with insitu_sr.open(path, "spline") as run:
            run["u"][1, 3, 3, 3]

    index_paths = path / _core.STEP_INDEX_FILE_NAME, path / _core.BLOCK_INDEX_FILE_NAME
    return (
        f"{(path / 'data.0').stat().st_size:,}",
        f"{sum(file.stat().st_size for file in index_paths):,}",
        measure_cost(lambda: insitu_sr.open(path, "spline").close()),
        measure_cost(lambda: summarize_run(path, None, ignore_progress)),
        measure_cost(read_point),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--block-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--constant", action="store_true")
    options = parser.parse_args()
    cases = (SMALL_BLOCK_GRID, options.steps), (LARGE_BLOCK_GRID, options.steps), (SMALL_BLOCK_GRID, 10 * options.steps)
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        os.environ["INSITU_SR_CACHE"] = str(Path(directory, "cache"))
        for block_grid, step_count in cases:
            path = Path(directory, "run.bp")
            write_blocks(path, block_grid, options.block_size, step_count, options.constant)
            rows.append((f"{math.prod(block_grid):,}", step_count, *measure_run(path)))
    print_table([("blocks", "steps", "data bytes", "index bytes", "open", "info", "one point"), *rows])


if __name__ == "__main__":
    main()
