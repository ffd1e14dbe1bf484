"""Input, command execution and timing, which the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import insitu_sr
from insitu_sr.core.geometry import Array
from insitu_sr.formats.dataset import select_main_series
from insitu_sr.formats.registry import open_dataset


def load_series(path: Path) -> Array:
    """Return the main variable of the file at `path`, with time as the first axis."""
    with open_dataset(path) as dataset:
        series = select_main_series(dataset, None, path)
        return np.stack([series.read(step) for step in range(len(series))])


def write_step(writer: insitu_sr.Writer, block: object) -> None:
    """Write `block` as the variable "u" of the next step of `writer`."""
    with writer.step():
        writer.put("u", block)


def write_run(path: Path | str, series: Iterable[Array], **options: Any) -> None:
    """Write each step of `series` to a new run at `path`, with the Writer's `options`."""
    with insitu_sr.Writer(path, mode="w", **options) as writer:
        for block in series:
            write_step(writer, block)


def read_run(path: Path | str, model: str | None = None) -> Array:
    """Return every step of the variable "u" in the run at `path`, restored by `model`."""
    with insitu_sr.open(path, model) as run:
        return np.asarray(run["u"][:])


def run_command(*arguments: object, **environment: str) -> str:
    """Run insitu-sr with `arguments`, the extra `environment` and a cache in the working directory. Return stdout."""
    command = [sys.executable, "-m", "insitu_sr", *map(str, arguments)]
    process = subprocess.run(
        command, env=os.environ | {"INSITU_SR_CACHE": "cache"} | environment, capture_output=True, text=True
    )
    if process.returncode:
        raise SystemExit(f"{' '.join(command)}\n{process.stderr[-2000:]}")
    return process.stdout


def use_one_core() -> None:
    """Pin this process to one core, where the platform supports that."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_medians(*functions: Callable[[], object], round_count: int = 15) -> list[float]:
    """Return the median time of each of `functions` over `round_count` interleaved rounds."""
    times = [[measure_seconds(function) for function in functions] for _ in range(round_count)]
    return [statistics.median(column) for column in zip(*times, strict=True)]
