"""`advise`: tries settings on a sample of each variable, through the real writer and reader."""

import math
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from insitu_sr import _core
from insitu_sr.analysis.component_error import ComponentError
from insitu_sr.core.attributes import AXIS_POSITIONS, record_attribute_types
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import Array, Box, Shape, format_shape
from insitu_sr.core.missing_values import find_missing
from insitu_sr.core.progress import Progress, ignore_progress, track_progress
from insitu_sr.formats.component_axes import find_grid_axes
from insitu_sr.formats.dataset import Dataset, Series, select_main_variables
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.formats.reduction_rules import get_axis_scales, must_be_lossless
from insitu_sr.reader.run import Run
from insitu_sr.storage.stored_run import iter_field_views
from insitu_sr.writer.writer import Writer

type Setting = tuple[str, float | str]  # An option of the Writer, and its value.

DEFAULT_SETTING: Setting = ("default", "")
COMMON_SETTINGS: tuple[Setting, ...] = (
    DEFAULT_SETTING,
    ("psnr", 60),
    ("psnr", 80),
    ("max_error", "0.1%"),
    ("max_relative_error", 0.01),
    ("psnr", 0),
)
EXAMPLE_RATIO = 100  # tried if no ratio is requested
MAX_SAMPLE_POINTS = 1 << 22
MAX_STEP_POINTS = 1 << 19
BOX_COUNT = 4  # sampled from a step that exceeds MAX_STEP_POINTS


@dataclass(frozen=True)
class Trial:
    """The outcome of one setting. The fields are the keys of `advise --json`."""

    option: str
    value: float | str
    ratio: float  # counts every byte of the run
    psnr: float  # of the worst step and component, relative to its own range
    max_error: float
    drift: float  # the worst error of a component's sum at one step, over the sum of its magnitudes
    step_seconds: float  # on one core, for the full grid
    setting: str


@dataclass(frozen=True)
class Advice:
    """All trials of one variable, and the recommended one. The fields are the keys of `advise --json`."""

    variable: str
    sample: str
    trials: list[Trial]
    chosen: Trial | None
    reason: str


class _SeriesSample:
    """Consecutive steps from the middle of a series, since each is predicted from the last ones.

    A large grid is represented by a few boxes, joined along their longest axis.
    """

    def __init__(self, series: Series, progress: Progress) -> None:
        self._series = series
        boxes = _select_boxes(series.shape)
        step_points = sum(box.size for box in boxes)
        step_count = min(len(series), MAX_SAMPLE_POINTS // step_points or 1, _core.KEYFRAME_INTERVAL)
        step_indices = range((len(series) - step_count) // 2, (len(series) + step_count) // 2)
        self._steps = [
            np.concatenate([values[box.slices] for box in boxes], int(np.argmax(boxes[0].shape)))
            for values in map(series.read, track_progress(step_indices, f"Reading {series.name}", progress))
        ]
        self._grid_fraction = step_points / math.prod(series.shape)
        region = "the whole grid" if len(boxes) == 1 else f"{len(boxes)} boxes of {format_shape(boxes[0].shape)}"
        self.description = f"{step_count} of {len(series)} steps, in {region}"

    def try_setting(self, option: str, value: float | str) -> Trial:
        """Write the sample with `option` set to `value`, and score its decoded values."""
        series = self._series
        keywords: dict[str, Any] = {} if (option, value) == DEFAULT_SETTING else {option: value}
        if math.prod(series.shape[axis] for axis in find_grid_axes(series.shape)) > _core.MAX_BEST_EFFORT_POINTS:
            keywords["effort"] = "fast"  # as effort="auto" is for the whole grid, unlike for its sample
        keywords["scale"] = get_axis_scales(series, None)
        attrs = {key: item for key, item in series.attrs.items() if not key.startswith(AXIS_POSITIONS)}
        durations = []
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "run.bp")
            with Writer(path) as writer:
                for values in self._steps:
                    start_time = time.perf_counter()
                    with writer.step():
                        writer.put(series.name, values, attrs=record_attribute_types(attrs), **keywords)
                    durations.append(time.perf_counter() - start_time)
            with Run(path, "spline", ignore_progress) as run:
                scores = self._score_steps(run[series.name], run.stored.variables[series.name].layout)
            ratio = sum(values.nbytes for values in self._steps) / get_disk_bytes(path)
        step_seconds = float(np.median(durations)) / self._grid_fraction
        setting = f"{option}={_format_value(value)}" if value != "" else option
        return Trial(option, value, ratio, *scores, step_seconds, setting)

    def _score_steps(self, decoded_steps: Iterable[Array], layout: _core.Layout) -> tuple[float, float, float]:
        """Return the worst PSNR, absolute error and drift over the components of `decoded_steps`."""
        scores = []
        for decoded, values in zip(decoded_steps, self._steps, strict=True):
            arrays = values, decoded, ~find_missing(values, self._series.attrs)
            views = [iter_field_views(layout, array, Box.from_shape(values.shape)) for array in arrays]
            for (_, expected), (_, actual), (_, is_valid) in zip(*views, strict=True):
                error = ComponentError.measure(expected, actual, is_valid)
                scores.append((error.psnr, error.max_error, error.drift))
        psnrs, max_errors, drifts = zip(*scores, strict=True)
        return min(psnrs), max(max_errors), max(drifts)


def _format_value(value: float | str) -> str:
    """Return the `value` of a setting as text that parses to the same value."""
    return str(value).removesuffix(".0")


def _select_boxes(shape: Shape) -> list[Box]:
    if math.prod(shape) <= MAX_STEP_POINTS:
        return [Box.from_shape(shape)]
    box_shape = np.array(shape)
    while box_shape.prod() > MAX_STEP_POINTS // BOX_COUNT:
        box_shape[box_shape.argmax()] = math.ceil(box_shape.max() / 2)
    latin_hypercube = (np.argsort(np.random.default_rng(0).random((len(shape), BOX_COUNT))).T + 0.5) / BOX_COUNT
    starts = (latin_hypercube * (shape - box_shape)).astype(int).tolist()
    return [Box.from_extent(start, box_shape.tolist()) for start in starts]


def recommend_settings(
    dataset: Dataset, read_options: ReadOptions, psnr: float | None, ratio: float | None, progress: Progress
) -> list[Advice]:
    """Return advice for each variable of `dataset` that `reduce` would compress with `read_options`.

    The recommended setting meets the minimum `psnr` in dB and the minimum `ratio`. The work is reported to `progress`.
    """

    def is_lossy(series: Series) -> bool:
        is_named = bool(read_options.names) and read_options.is_requested(series.name)
        has_grid = series.dtype.kind == "f" and bool(find_grid_axes(series.shape))
        return has_grid and not must_be_lossless(series, is_named)

    lossy_series = list(filter(is_lossy, dataset.variables.values()))
    if not lossy_series:
        series = next(iter(select_main_variables(dataset).values()))
        raise ValueError(
            f"there is no field to compress: {series.name!r} is {format_shape(series.shape)} {series.dtype}, "
            "and is stored losslessly"
        )
    return [_advise_variable(series, psnr, ratio, progress) for series in lossy_series]


def _advise_variable(series: Series, psnr: float | None, ratio: float | None, progress: Progress) -> Advice:
    """The setting in the target's own mode is recommended, since only that also holds outside the sample."""
    sample = _SeriesSample(series, progress)
    ratio_setting: Setting = ("ratio", ratio or EXAMPLE_RATIO)
    target_setting: Setting = ("psnr", psnr) if psnr else ratio_setting if ratio else DEFAULT_SETTING
    settings = list(dict.fromkeys([*COMMON_SETTINGS, ratio_setting, target_setting]))
    trials = {}
    for setting in track_progress(settings, f"Trying settings on {series.name}", progress):
        try:
            trials[setting] = sample.try_setting(*setting)
        except ValueError:
            if setting != ratio_setting:  # The writer rejects a ratio whose budget is smaller than the headers.
                raise
    chosen = trials.get(target_setting)
    if psnr:
        reason = f"The setting that keeps every step and component at {psnr:g} dB or more"
    elif ratio:
        reason = f"The most accurate setting with a ratio of at least {ratio:g}:1"
    else:
        reason = "The default setting, since there is no --psnr or --ratio"
    meets_ratio = chosen is not None and chosen.ratio >= (ratio or 0)
    return Advice(series.name, sample.description, list(trials.values()), chosen if meets_ratio else None, reason)
