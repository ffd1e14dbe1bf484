"""Trains and evaluates generators through the command line, in parallel, each on one core.

An existing output is not computed again, so an interrupted benchmark resumes.
"""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from timing import run_command

from insitu_sr.formats.dataset import select_single_variable
from insitu_sr.formats.registry import open_dataset
from insitu_sr.models.serialization import load_model
from insitu_sr.training.datasets import count_training_steps

run_single_threaded = partial(run_command, OMP_NUM_THREADS="1")


def make_output(output_path: Path, *arguments: object) -> Path:
    """Run insitu-sr with `arguments` to write `output_path`, unless it exists. Return `output_path`."""
    if not output_path.exists():
        run_single_threaded(*arguments, *([] if arguments[0] == "reduce" else ["-o"]), output_path)
    return output_path


def run_in_parallel[T](jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Call `jobs` with one thread for each core, and return their results in order."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda job: job(), jobs))


def get_test_steps(series_path: Path) -> str:
    """Return the `--steps` value for the last 30% of the series at `series_path`, which training never reads."""
    with open_dataset(series_path) as dataset:
        return f"{count_training_steps(len(select_single_variable(dataset.variables, None, series_path)))}:"


def evaluate_model(series_path: Path, run_path: Path, model: object, result_path: Path) -> dict[str, Any]:
    """Restore the test steps of `run_path` with `model` to `result_path`, and score them against `series_path`."""
    steps = get_test_steps(series_path)
    make_output(result_path, "reconstruct", run_path, "--model", model, "--steps", steps)
    output = run_single_threaded("evaluate", series_path, result_path, "--steps", steps, "--json")
    scores: dict[str, Any] = json.loads(output)
    return scores | {"iterations": load_model(model)[1]["iterations"] if isinstance(model, Path) else 0}


def print_row(*cells: object) -> None:
    """Print `cells` as one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
