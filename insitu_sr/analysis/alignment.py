"""Opens files and runs side by side, and aligns their series over the same steps."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from insitu_sr.analysis.lost_steps import find_lost_steps
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import format_shape
from insitu_sr.core.progress import Progress
from insitu_sr.formats.dataset import (
    Dataset,
    Series,
    make_empty_selection_error,
    select_main_series,
    select_main_variables,
)
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.formats.registry import open_dataset
from insitu_sr.reader.dataset_view import as_dataset
from insitu_sr.reader.run import Run
from insitu_sr.storage.discovery import is_run
from insitu_sr.storage.stored_run import StoredVariable


@dataclass(frozen=True)
class Input:
    """An open file or run."""

    path: Path
    dataset: Dataset
    run: Run | None

    def get_lost_steps(self, steps: slice) -> list[int]:
        """Return the lost steps of the run among `steps`."""
        selected_steps = range(len(self.dataset.times))[steps]
        if self.run is None:
            return []
        return find_lost_steps(self.run.stored, self.dataset.variables, selected_steps, StoredVariable.is_lost)

    def compute_ratio(self, name: str) -> float | None:
        """Return a run's compression ratio for the variable `name`, with its fraction of the run's overhead."""
        if self.run is None:
            return None
        variables = self.run.stored.variables
        total_bytes = sum(variable.get_stored_bytes() for variable in variables.values())
        fraction = variables[name].get_stored_bytes() / total_bytes
        return variables[name].full_bytes / (fraction * get_disk_bytes(self.path))


@contextmanager
def open_inputs(paths: Sequence[Path], options: ReadOptions, progress: Progress) -> Iterator[list[Input]]:
    """Open each of `paths` with `options`. A run reports its fit to `progress`.

    The step shape of the first input determines which axis of the others is time.
    """
    with ExitStack() as stack:
        inputs: list[Input] = []
        for path in paths:
            if is_run(path):
                run = stack.enter_context(Run(path, None, progress))
                inputs.append(Input(path, as_dataset(run, options.names), run))
            else:
                inputs.append(Input(path, stack.enter_context(open_dataset(path, options)), None))
            largest = max(_select_requested(inputs[0].dataset, options), key=lambda s: len(s) * math.prod(s.shape))
            options = replace(options, step_shape=largest.shape)
        yield inputs


def _select_requested(dataset: Dataset, options: ReadOptions) -> list[Series]:
    """Return the variables that `options` names, or else the main ones."""
    if options.names:
        return [series for name, series in dataset.variables.items() if options.is_requested(name)]
    return list(select_main_variables(dataset).values())


def align_series(inputs: Sequence[Input], all_series: Sequence[Series], steps: slice) -> list[Series]:
    """Return `all_series`, one from each of `inputs`, at the `steps` that are intact in all of them.

    `steps` counts in the longest series. Each of the others has as many, only the selected ones, or is static.
    """
    first = all_series[0]
    step_count = max(map(len, all_series))
    selected_steps = range(step_count)[steps]
    if not selected_steps:
        raise make_empty_selection_error(step_count)
    aligned = []
    lost_indices: set[int] = set()
    for source, series in zip(inputs, all_series, strict=True):
        if series.shape != first.shape:
            raise ValueError(
                f"{source.path} has the grid {format_shape(series.shape)}, "
                f"but {inputs[0].path} has {format_shape(first.shape)}"
            )
        stored = source.run.stored.variables[series.name] if source.run and not series.is_static else None
        if series.is_static:
            series = series.repeat_steps(step_count)
        if len(series) not in (step_count, len(selected_steps)):
            raise ValueError(f"{source.path} has {len(series)} of {step_count} steps: say which with --steps A:B")
        local_steps = selected_steps if len(series) == step_count else range(len(series))
        lost_indices.update(index for index, step in enumerate(local_steps) if stored and stored.is_lost(step))
        renumbered = replace(series, steps=range(len(series)))
        aligned.append(replace(renumbered.select_steps(local_steps), steps=selected_steps))
    if len(lost_indices) == len(selected_steps):
        raise ValueError(f"the run is corrupt, and all of the selected steps of {first.name!r} are lost")
    return [series.drop_steps(list(lost_indices)) for series in aligned]


@dataclass
class Pairing:
    """Aligned pairs of a true series and its result."""

    main: list[tuple[Series, Series]] = field(default_factory=list)  # the named variables, or else the fields
    others: list[tuple[Series, Series]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # the reason for each variable that has no pair


def pair_variables(truth: Input, result: Input, options: ReadOptions, steps: slice) -> Pairing:
    """Pair the variables of `truth` and `result` by name, over `steps`. A main variable without a pair is an error.

    `options` selects the variables. If each side has one main variable, their names may differ.
    """

    def pair_series(series: Series, result_name: str | None) -> tuple[Series, Series]:
        counterpart = select_main_series(result.dataset, result_name, result.path)
        expected, actual = align_series([truth, result], [series, counterpart], steps)
        return expected, actual

    pairing = Pairing()
    requested = _select_requested(truth.dataset, options)
    for series in requested:
        is_absent = series.name not in result.dataset.variables
        if is_absent and len(requested) > 1:
            raise ValueError(f"{result.path} has no variable {series.name!r}: select other variables with --var")
        pairing.main.append(pair_series(series, None if is_absent else series.name))
    requested_names = {series.name for series in requested}
    for name, series in truth.dataset.variables.items():
        if options.names or name in requested_names or series.is_coordinate or series.is_auxiliary:
            continue
        try:
            pairing.others.append(pair_series(series, name))
        except ValueError as error:
            pairing.skipped[name] = str(error)
    return pairing
