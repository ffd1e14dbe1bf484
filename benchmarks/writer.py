"""Times a complete Writer step on one core, beside SZ3, SPERR, ZFP and a raw BP5 write.

    python benchmarks/writer.py SERIES.npy [--size 256] [--steps 32] [--psnr 40] [--effort auto] [--directory .]

Each step of the series is tiled to size³. The peers are tuned to the PSNR of our decoded values,
and are timed compressing in memory, with no write. The memory figure needs Linux.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from peers import STEPWISE_PEERS
from timing import measure_seconds, use_one_core, write_step

import insitu_sr
from insitu_sr import Writer
from insitu_sr.adios.bp_writer import BpWriter
from insitu_sr.cli.terminal import print_table
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.psnr import compute_psnr


def tile_series(series: Iterable[Array], size: int) -> Iterator[Array]:
    """Yield each step of `series` tiled to `size`³ points. One buffer is reused, as a simulation's would be."""
    block = np.empty((size,) * 3, np.float32)
    for values in series:
        for tile in Box.from_shape(block.shape).iter_tiles(values.shape):
            block[tile.slices] = values[Box.from_shape(tile.shape).slices]
        yield block


def read_memory_bytes(key: str) -> int:
    """Return the entry `key` of /proc/self/status, in bytes."""
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class Stopwatch:
    """Accumulates wall time."""

    total_seconds = 0.0

    @contextmanager
    def measure_interval(self) -> Iterator[None]:
        """Add the duration of the `with` block to `total_seconds`."""
        start_time = time.perf_counter()
        yield
        self.total_seconds += time.perf_counter() - start_time


def time_writer(series: Array, size: int, path: Path, options: dict[str, Any]) -> tuple[float, int]:
    """Write `series` at `size`³ to `path`. Return the seconds a step, with opening and closing, and the extra bytes."""
    stopwatch = Stopwatch()
    initial_bytes = 0
    writer = None
    for block in tile_series(series, size):
        if writer is None:
            Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident memory.
            initial_bytes = read_memory_bytes("VmRSS")
        with stopwatch.measure_interval():
            writer = writer or Writer(path, mode="w", **options)
            write_step(writer, block)
    assert writer is not None
    with stopwatch.measure_interval():
        writer.close()
    return stopwatch.total_seconds / len(series), read_memory_bytes("VmHWM") - initial_bytes


def time_raw_bp5(series: Array, size: int, parent_directory: Path) -> float:
    """Return the seconds a step to write `series` at `size`³, uncompressed, under `parent_directory`."""
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        writer = BpWriter(Path(directory, "raw.bp"), {"StatsLevel": "0"})
        for block in tile_series(series, size):
            with stopwatch.measure_interval():
                writer.begin_step()
                writer.put("u", block)
                writer.end_step()
        with stopwatch.measure_interval():
            writer.close()
    return stopwatch.total_seconds / len(series)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series", type=Path)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--psnr", type=float, default=40)
    parser.add_argument("--effort", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--directory", type=Path, default=Path(), help="on the disk to be timed")
    args = parser.parse_args()
    series = np.array(np.load(args.series, mmap_mode="r")[: args.steps])
    use_one_core()
    with tempfile.TemporaryDirectory(dir=args.directory) as directory:
        path = Path(directory, "run.bp")
        options = {"psnr": args.psnr, "effort": args.effort}
        rounds = [time_writer(series, args.size, path, options) for _ in range(args.rounds)]
        times = {"insitu-sr": statistics.median(seconds for seconds, _ in rounds)}
        times["raw BP5"] = time_raw_bp5(series, args.size, Path(directory))
        test_steps = [len(series) // 4, 3 * len(series) // 4]
        truth = np.stack([block.copy() for block in tile_series(series[test_steps], args.size)])
        with insitu_sr.open(path, "spline") as run:
            rmse = float(np.sqrt(np.square(run["u"][test_steps] - truth).mean(dtype=np.float64)))
        block_bytes = truth[0].nbytes
        ratio = len(series) * block_bytes / get_disk_bytes(path)
    for peer in STEPWISE_PEERS:
        tolerance = peer.find_tolerance(series[test_steps[:1]], rmse)
        calls = (partial(peer.compress, block, tolerance) for block in tile_series(series[::4], args.size))
        times[peer.name] = statistics.mean(map(measure_seconds, calls))
    extra_bytes = rounds[0][1]
    print(f"{ratio:.0f}:1 at {compute_psnr(float(np.ptp(series)), rmse):.1f} dB")
    print(f"extra memory: {extra_bytes / 2**20:.1f} MiB, {extra_bytes / block_bytes:.1%} of the block")
    rows = [
        (name, f"{1e3 * seconds:.2f}", f"{block_bytes / seconds / 1e9:.2f}", f"{seconds / times['insitu-sr']:.1f}×")
        for name, seconds in times.items()
    ]
    print_table([("writer", "ms a step", "GB/s", "our speedup"), *rows])


if __name__ == "__main__":
    main()
