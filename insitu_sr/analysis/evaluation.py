"""`evaluate`: the error of a result against the truth, at each step and overall."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from insitu_sr.analysis.metrics import TILE_POINTS, compute_ssim, compute_valid_ranges, convert_to_psnr
from insitu_sr.core.geometry import Array
from insitu_sr.core.missing_values import find_missing
from insitu_sr.core.progress import Progress, track_progress
from insitu_sr.formats.component_axes import index_components
from insitu_sr.formats.dataset import Series


@dataclass(frozen=True)
class Score:
    """The metrics of one step, or of all steps."""

    psnr: float
    ssim: float
    max_error: float


@dataclass
class Evaluation:
    """The scores of a variable, or of one of its components."""

    variable: str
    low: float  # the truth's minimum over the evaluated steps
    high: float
    steps: dict[int, Score] = field(default_factory=dict)
    components: list["Evaluation"] = field(default_factory=list)  # if there are several; each has its own range
    _squared_error: float = 0.0  # in units of error_unit
    _point_count: int = 0

    @property
    def range(self) -> float:
        return self.high - self.low

    @property
    def error_unit(self) -> float:
        """What errors are relative to: the range, or for a constant field, its magnitude or 1."""
        return self.range or abs(self.high) or 1.0

    @property
    def overall(self) -> Score:
        max_error = max(score.max_error for score in self.steps.values())
        ssim = _average_ignoring_nan([score.ssim for score in self.steps.values()])
        return Score(convert_to_psnr(self._squared_error / max(self._point_count, 1)), ssim, max_error)

    def add_step(self, step: int, expected: Array, actual: Array, ssim: float) -> None:
        """Score `actual` against `expected` at `step`, given their `ssim`. NaN in `expected` marks missing values."""
        squared_error = 0.0
        point_count = 0
        max_error = 0.0
        chunks = np.nditer((expected, actual), ["external_loop", "buffered", "zerosize_ok"], buffersize=TILE_POINTS)
        for expected_chunk, actual_chunk in chunks:
            errors = np.abs(actual_chunk - expected_chunk)[~np.isnan(expected_chunk)]
            squared_error += float(np.square(errors / self.error_unit).sum())
            point_count += errors.size
            max_error = max(max_error, float(errors.max(initial=0)))
        self._squared_error += squared_error
        self._point_count += point_count
        self.steps[step] = Score(convert_to_psnr(squared_error / max(point_count, 1)), ssim, max_error)


# Takes a component's evaluation, a step, and its expected and actual values, with NaN where they are missing.
type Observer = Callable[[Evaluation, int, Array, Array], None]


def _average_ignoring_nan(values: list[float]) -> float:
    return float(np.mean([value for value in values if not math.isnan(value)] or [math.nan]))


def evaluate_series(truth: Series, result: Series, progress: Progress, observer: Observer | None = None) -> Evaluation:
    """Score `result` against `truth`, which has the same shape and steps, and report to `progress`.

    Missing values must match, and are then left out. `observer` is called for each step and component.
    """
    indices = index_components(truth.shape)
    ranges = compute_valid_ranges([truth], list(indices.values()))
    components = [Evaluation(truth.name + label, low, high) for label, (low, high) in zip(indices, ranges, strict=True)]
    combined = Evaluation(
        truth.name, float(np.fmin.reduce(ranges, None)), float(np.fmax.reduce(ranges, None)), components=components
    )
    for step_index in track_progress(range(len(truth)), f"Evaluating {truth.name}", progress):
        step = truth.steps[step_index]
        expected, actual = _read_masked_pair(truth, result, step_index)
        for component, index in zip(components, indices.values(), strict=True):
            ssim = compute_ssim(expected[index], actual[index], component.error_unit)
            component.add_step(step, expected[index], actual[index], ssim)
            if observer:
                observer(component, step, expected[index], actual[index])
        if len(components) > 1:
            mean_ssim = _average_ignoring_nan([component.steps[step].ssim for component in components])
            combined.add_step(step, expected, actual, mean_ssim)
    return combined if len(components) > 1 else components[0]


def _read_masked_pair(truth: Series, result: Series, step_index: int) -> tuple[Array, Array]:
    """Return both series at `step_index` in float64, with NaN where values are missing."""
    expected = np.atleast_1d(truth.read(step_index))
    actual = np.atleast_1d(result.read(step_index))
    is_missing = find_missing(expected, truth.attrs) | find_missing(expected, result.attrs)
    # A marker that only one side declares, or that a .npy file cannot declare, still matches itself.
    is_actual_missing = find_missing(actual, result.attrs)
    if ((is_missing != is_actual_missing) & (expected != actual)).any():
        raise ValueError(
            f"at step {truth.steps[step_index]} of {truth.name!r}, the result's missing values differ from the truth's"
        )
    expected = np.asarray(expected, np.float64)
    actual = np.asarray(actual, np.float64)
    if not is_missing.any():
        return expected, actual
    return np.where(is_missing, np.nan, expected), np.where(is_missing, np.nan, actual)


def plot_evaluations(evaluations: Sequence[Evaluation], path: Path) -> None:
    """Plot each metric by step to the image `path`, with a column for each of `evaluations`."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(3 + 4 * len(evaluations), 7), layout="constrained")
    labels = {"psnr": "PSNR, dB", "ssim": "SSIM", "max_error": "max error"}
    columns = figure.subplots(3, len(evaluations), sharex="col", squeeze=False).T
    for column, evaluation in zip(columns, evaluations, strict=True):
        column[0].set_title(evaluation.variable, parse_math=False)
        for axes, (metric, label) in zip(column, labels.items(), strict=True):
            for component in evaluation.components or [evaluation]:
                axes.plot(list(component.steps), [getattr(score, metric) for score in component.steps.values()], ".-")
            axes.set_ylabel(label)
            axes.grid(alpha=0.3)
        column[-1].set_xlabel("step")
        column[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.savefig(path, dpi=110)
