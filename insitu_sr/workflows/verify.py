"""`verify`: checks that a run is intact, and that it holds everything that its original holds."""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from insitu_sr import _core
from insitu_sr.analysis.step_check import StepComparison, StepScore, check_step, compare_box
from insitu_sr.core.attributes import (
    AXES,
    COMPONENT_AXES,
    COORDINATE,
    DIMENSIONS,
    LOSSLESS,
    NO_TIME_AXIS_MARKER,
    PACKING,
    STATIC,
    TIME_AXIS,
    TIME_NAME,
    UNLIMITED,
    Attributes,
    restore_attribute_types,
)
from insitu_sr.core.geometry import Array, format_shape
from insitu_sr.core.progress import Progress, track_progress
from insitu_sr.core.step_ranges import format_steps
from insitu_sr.formats.dataset import TIME_PATTERN, Dataset, Series, find_different_attributes
from insitu_sr.formats.output.dataset_writer import RESIDENT_BYTES
from insitu_sr.formats.output.output_schedule import plan_rounds
from insitu_sr.formats.output_access import OutputAccess
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.formats.registry import has_variable_names, list_unread_files, open_dataset
from insitu_sr.parallel.communicator import Communicator
from insitu_sr.reader.dataset_view import as_series
from insitu_sr.reader.run import Run
from insitu_sr.reader.variable import Variable
from insitu_sr.storage.cache import CACHE
from insitu_sr.storage.integrity import list_checks
from insitu_sr.storage.stored_run import LostStepError, StoredVariable

# These describe a file's structure, or mark missing values, whose positions are compared instead.
_UNCOMPARED_ATTRIBUTES = (
    AXES,
    COMPONENT_AXES,
    COORDINATE,
    DIMENSIONS,
    LOSSLESS,
    NO_TIME_AXIS_MARKER,
    PACKING,
    STATIC,
    TIME_AXIS,
    TIME_NAME,
    UNLIMITED,
    "_FillValue",
    "missing_value",
)
_ABSENT = "is absent or lost"
# Two times match within rounding to float32, but never by more than a fraction of the smallest interval.
_FLOAT32_EPSILON = 2.0**-23
_MAX_INTERVAL_FRACTION = 1e-3


@dataclass
class VariableResult:
    """The result for one variable of the run."""

    step_count: int
    lost_steps: list[int]  # as the run numbers them
    worst_step: StepScore | None = None  # None unless it was compared with an original


@dataclass
class Verification:
    """The run has passed if there are no `problems`."""

    variables: dict[str, VariableResult] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def verify_run(
    path: Path,
    original_path: Path | None,
    options: ReadOptions,
    min_psnr: float | None,
    progress: Progress,
    communicator: Communicator,
) -> Verification:
    """Check the checksums of the run at `path`, and compare its decoded values with the input at `original_path`.

    `options` says how to read the original. Each step and component must reach `min_psnr`, in dB.
    Both passes are divided among the ranks of `communicator`, and report to `progress`.
    """
    if original_path and path.resolve().is_relative_to(original_path.resolve()):
        raise ValueError(f"{path} is part of {original_path}, so deleting the original would delete the run")
    with closing(Run(path, "spline", progress)) as run:
        result = _check_checksums(run, progress, communicator)
        if original_path:
            _compare_original(run, original_path, options, min_psnr, result, progress, communicator)
    return result


def _check_checksums(run: Run, progress: Progress, communicator: Communicator) -> Verification:
    is_plugin_output = not _core.is_run(run.path)  # It has only its records' checksums.
    checks = [] if is_plugin_output else list_checks(run.path)
    local_indices = track_progress(
        range(communicator.rank, len(checks), communicator.size), "Checking checksums", progress
    )
    local_problems = [(index, problem) for index in local_indices for problem in checks[index]()]
    problems = [problem for _, problem in sorted(itertools.chain(*communicator.allgather(local_problems)))]
    lost_steps = set(run.stored.incomplete_steps)
    result = Verification()
    for name, stored in run.stored.variables.items():
        losses = []
        if problems or lost_steps or is_plugin_output:
            losses = communicator.map_allgather(functools.partial(_find_losses, stored), range(len(stored)))
        result.variables[name] = VariableResult(len(stored), [step for step, _ in losses])
        lost_steps.update(step for step, _ in losses)
        problems += (f"{name!r} is corrupt at step {step} in {block}" for step, blocks in losses for block in blocks)
    if lost_steps:
        result.problems.append(f"the run is corrupt. Lost steps: {format_steps(sorted(lost_steps))}")
    result.problems += problems
    return result


def _find_losses(stored: StoredVariable, indices: Sequence[int]) -> list[tuple[int, list[str]]]:
    """Return the run's step for each of `indices` at which `stored` is lost, with its blocks that are corrupt there."""
    losses = []
    for index in filter(stored.is_lost, indices):
        corrupt_blocks = []
        with suppress(LostStepError):
            for box in stored.find_blocks(index):
                try:
                    stored.verify_block(index, box)
                except LostStepError:
                    corrupt_blocks.append(f"the block from {box.start} to {box.stop}")
        losses.append((int(stored.run_steps[index]), corrupt_blocks))
    return losses


def _compare_original(
    run: Run,
    path: Path,
    options: ReadOptions,
    min_psnr: float | None,
    result: Verification,
    progress: Progress,
    communicator: Communicator,
) -> None:
    variables = {name: run.stored.variables[name] for name in run.get_readable_names()}
    varying = [variable for variable in variables.values() if STATIC not in variable.attrs]
    if options.time_axis is None and varying:  # the run tells which axis of an ambiguous array is time
        largest = max(varying, key=lambda variable: variable.full_bytes / variable.layout.dtype.itemsize)
        options = replace(options, step_shape=largest.layout.shape)
    with open_dataset(path, options) as original:
        problems = result.problems
        problems += (
            f"{file} is not part of the series, so the run lacks it" for file in list_unread_files(path, options)
        )
        problems += (f"in {path}, {omission}" for omission in original.omissions)
        problems += _compare_attributes(str(path), original.attrs, run.attrs)
        run_steps = _match_steps(original, run.times)
        if absent_steps := [step for step, run_step in enumerate(run_steps) if run_step is None]:
            first_time = f", from time {original.times[absent_steps[0]].item()!r}" if original.is_timed else ""
            hint = f". An append hides {run.stored.hidden_steps} steps" if run.stored.hidden_steps else ""
            problems.append(f"the run lacks the original's steps {format_steps(absent_steps)}{first_time}{hint}")
        is_renamed = len(original.variables) == len(run) == 1 and not has_variable_names(path, options)
        for series in original.variables.values():
            name = next(iter(run)) if is_renamed else series.name
            if name not in variables:
                problems.append(f"the run lacks the variable {name!r}")
            elif (shape := variables[name].layout.shape) != series.shape:
                problems.append(
                    f"{name!r} has shape {format_shape(shape)}, but the original has {format_shape(series.shape)}"
                )
            else:
                problems += _compare_attributes(repr(name), series.attrs, variables[name].attrs)
                result.variables[name].worst_step, variable_problems = _compare_variable(
                    run[name], series, run_steps, min_psnr, progress, communicator
                )
                problems += variable_problems


def _compare_attributes(owner: str, expected: Attributes, run_attrs: Attributes) -> Iterator[str]:
    actual = restore_attribute_types(run_attrs)
    for key in find_different_attributes(expected, actual):
        holds_times = TIME_PATTERN.fullmatch(key) and np.asarray(expected[key]).dtype.kind in "if"
        if key not in _UNCOMPARED_ATTRIBUTES and not holds_times:
            state = f"is {actual[key]!r:.80} in the run" if key in actual else "is absent from the run"
            yield f"attribute {key!r} of {owner} is {expected[key]!r:.80}, but {state}"


def _match_steps(original: Dataset, run_times: Array) -> list[int | None]:
    """Return the run's step for each step of `original`, or None. Repeated times match in order of occurrence."""
    if not original.is_timed:
        return [step if step < len(run_times) else None for step in range(len(original.times))]
    steps_by_time: dict[float, deque[int]] = defaultdict(deque)
    for step in np.flatnonzero(~np.isnan(run_times)).tolist():
        steps_by_time[float(run_times[step])].append(step)
    sorted_times = np.array(sorted(steps_by_time))
    intervals = np.concatenate([np.diff(sorted_times), np.diff(np.unique(original.times))])
    interval = float(intervals.min()) if intervals.size else 1.0

    def take_step(time: float) -> int | None:
        tolerance = min(_FLOAT32_EPSILON * abs(time), _MAX_INTERVAL_FRACTION * interval)
        index = int(sorted_times.searchsorted(time - tolerance))
        if index == len(sorted_times) or sorted_times[index] > time + tolerance:
            return None
        steps = steps_by_time[float(sorted_times[index])]
        return steps.popleft() if steps else None

    return [take_step(time) for time in original.times.tolist()]


def _pair_steps(
    series: Series, stored: StoredVariable, run_steps: list[int | None]
) -> Iterator[tuple[int, int | None]]:
    """Yield indices into `series` and into `stored`, which is None if the run has the step without this variable."""
    indices = {step: index for index, step in enumerate(stored.run_steps.tolist())}
    for original_index, step in enumerate(series.steps):
        if series.is_static or STATIC in stored.attrs:
            yield original_index, 0
        elif run_steps[step] is not None:
            yield original_index, indices.get(run_steps[step])


def _compare_boxes(
    variable: Variable, original: Series, pairs: list[tuple[int, int]], progress: Progress, communicator: Communicator
) -> list[StepComparison]:
    """Compare each of `pairs` of step indices into `original` and `variable`, divided as in `reconstruct`."""
    series = as_series(variable, variable).select_indices([index for _, index in pairs])
    series = series if original.read_box else replace(series, read_box=None)
    rounds = plan_rounds([series], OutputAccess(), communicator.size, RESIDENT_BYTES)
    pieces = [piece for item in rounds for piece in item.iter_pieces(communicator.rank) if piece]
    local_comparisons: dict[int, StepComparison] = defaultdict(StepComparison)
    last_box = None
    for _, pair_index, box in track_progress(pieces, f"Comparing {variable.name}", progress):
        if box != last_box:
            CACHE.clear()
        last_box = box
        original_index, index = pairs[pair_index]
        try:
            local_comparisons[pair_index].merge(compare_box(original, original_index, variable, index, box))
        except LostStepError:
            local_comparisons[pair_index].failures.add(_ABSENT)
    comparisons = [StepComparison() for _ in pairs]
    for rank_comparisons in communicator.allgather(local_comparisons):
        for pair_index, comparison in rank_comparisons.items():
            comparisons[pair_index].merge(comparison)
    return comparisons


def _compare_variable(
    variable: Variable,
    original: Series,
    run_steps: list[int | None],
    min_psnr: float | None,
    progress: Progress,
    communicator: Communicator,
) -> tuple[StepScore | None, list[str]]:
    """Return the worst step of `variable` against `original`, and its problems."""
    stored = variable.reconstructor.variable
    all_pairs = list(_pair_steps(original, stored, run_steps))
    pairs = [(original_index, index) for original_index, index in all_pairs if index is not None]
    comparisons = dict(zip(pairs, _compare_boxes(variable, original, pairs, progress, communicator), strict=True))

    def check_steps(local_pairs: Sequence[tuple[int, int | None]]) -> list[tuple[StepScore | None, list[str]]]:
        return [
            (None, [_ABSENT])
            if index is None or _ABSENT in comparisons[original_index, index].failures
            else check_step(comparisons[original_index, index], original.steps[original_index], stored, index, min_psnr)
            for original_index, index in local_pairs
        ]

    outcomes = communicator.map_allgather(check_steps, all_pairs)
    failed_steps: dict[str, list[int]] = defaultdict(list)
    for (original_index, _), (_, failures) in zip(all_pairs, outcomes, strict=True):
        for failure in failures:
            failed_steps[failure].append(original.steps[original_index])
    scores = [score for score, _ in outcomes if score]
    return min(scores, key=lambda score: (score.psnr, -score.max_error), default=None), [
        f"{variable.name!r} {failure} at the original's steps {format_steps(steps)}"
        for failure, steps in failed_steps.items()
    ]
