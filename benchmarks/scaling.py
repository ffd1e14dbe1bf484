"""Bytes read, CPU time and peak memory of `reconstruct` as the rank count and the grid grow. It needs Linux.

    python benchmarks/scaling.py [--model pretrained] [--suffix .bp] [--series FILE]

Each rank has one thread, and first restores a small run, so that start-up is not counted. Waiting ranks sleep, so the
CPU times hold with more ranks than cores. The default series is synthetic, and FILE is tiled and reflected in time.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
from timing import load_series, write_run

from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import Array
from insitu_sr.core.progress import ignore_progress
from insitu_sr.parallel.communicator import initialize_communicator
from insitu_sr.workflows.demo import find_mpiexec
from insitu_sr.workflows.memory_budget import keep_freed_memory
from insitu_sr.workflows.reconstruct import ReconstructionRequest, reconstruct_file

RANK_COUNTS = (1, 2, 4, 8)
# By label, the edge and the step count. Ranks share the boxes of one keyframe interval, or take separate intervals.
RANK_RUNS = {"256³ × 8 steps": (256, 8), "64³ × 256 steps": (64, 256)}
MEMORY_EDGES = (256, 512)


def generate_series() -> Array:
    """Return 8 steps of 64³ periodic noise with a turbulent spectrum, which drifts half a point a step."""
    wavenumbers = np.stack(np.meshgrid(*[np.fft.fftfreq(64)] * 3, indexing="ij"))
    noise = np.fft.fftn(np.random.default_rng(0).normal(size=(64, 64, 64)))
    spectrum = noise / (np.linalg.norm(wavenumbers, axis=0) + 0.03) ** 3
    return np.array(
        [np.fft.ifftn(spectrum * np.exp(1j * np.pi * step * wavenumbers[0])).real for step in range(8)], "f4"
    )


def extend_series(series: Array, edge: int, step_count: int) -> Iterator[Array]:
    """Yield `series`, tiled to `edge`³ points and reflected to `step_count` steps."""
    period = [*range(len(series)), *range(len(series) - 2, 0, -1)]
    for step in range(step_count):
        values = series[period[step % len(period)], :edge, :edge, :edge]
        yield np.pad(values, [(0, edge - length) for length in values.shape], "wrap")


def read_counters() -> Array:
    """Return the bytes that this process has read, and its CPU seconds."""
    return np.array([int(Path("/proc/self/io").read_text().split()[1]), time.process_time()])


def measure_rank(model: str, suffix: str) -> None:
    """Restore run.bp with `model` to a file with `suffix`, and print each rank's costs as JSON."""
    communicator = initialize_communicator()
    keep_freed_memory()
    request = ReconstructionRequest(model=model)
    reconstruct_file(Path("small.bp"), Path(f"small.sr{suffix}"), request, True, ignore_progress, communicator)
    start_counters = read_counters()
    reconstruct_file(Path("run.bp"), Path("output", f"full{suffix}"), request, True, ignore_progress, communicator)
    counters = read_counters() - start_counters
    peak_kibibytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    costs = communicator.allgather([*counters.tolist(), peak_kibibytes * 1024])
    if communicator.rank == 0:
        print(json.dumps(costs))


def measure_job(rank_count: int, arguments: argparse.Namespace) -> Array:
    """Return [rank, bytes read or CPU seconds or peak bytes] for restoring run.bp on `rank_count` ranks."""
    command = [find_mpiexec(), "-n", str(rank_count), sys.executable, __file__, "--rank"]
    command += ["--model", arguments.model, "--suffix", arguments.suffix]
    Path("output").mkdir()
    environment = os.environ | {"OMP_NUM_THREADS": "1", "INSITU_SR_CACHE": "output/cache"}
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    shutil.rmtree("output")
    return np.array(json.loads(process.stdout))


def print_rank_scaling(label: str, arguments: argparse.Namespace) -> None:
    """Print a row, which starts with `label`, for restoring run.bp on each of RANK_COUNTS."""
    serial_seconds = 0.0
    for rank_count in RANK_COUNTS:
        read_bytes, seconds, peak_bytes = measure_job(rank_count, arguments).T
        serial_seconds = serial_seconds or seconds.sum()
        print(
            f"| {label} | {rank_count} | {read_bytes.sum() / get_disk_bytes(Path('run.bp')):.2f} | {seconds.sum():.2f} "
            f"| {seconds.sum() / serial_seconds:.2f} | {seconds.max():.2f} | {peak_bytes.max() / 1e6:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="spline")
    parser.add_argument("--suffix", default=".npy")
    parser.add_argument("--series", type=Path)
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank:
        measure_rank(arguments.model, arguments.suffix)
        return
    series = load_series(arguments.series) if arguments.series else generate_series()
    with tempfile.TemporaryDirectory(dir=".") as directory, chdir(directory):
        write_run("small.bp", extend_series(series, 32, 8), psnr=50, keyframe_interval=1)
        print("| Run | Ranks | Read / run's bytes | CPU, s | Over one rank's | Busiest rank, s | Peak memory, MB |")
        print("|---|---|---|---|---|---|---|")
        for label, (edge, step_count) in RANK_RUNS.items():
            write_run("run.bp", extend_series(series, edge, step_count), psnr=50, effort="fast", threads="auto")
            print_rank_scaling(label, arguments)
        for edge in MEMORY_EDGES:
            write_run("run.bp", extend_series(series, edge, 3), psnr=50, effort="fast", threads="auto")
            _, seconds, peak_bytes = measure_job(1, arguments)[0]
            print(f"| {edge}³ × 3 steps | 1 | | {seconds:.2f} | | | {peak_bytes / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
