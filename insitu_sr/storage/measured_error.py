"""The error of a variable's decoded values, which the writer measured at every step. Nothing here imports torch."""

import functools
import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.psnr import compute_psnr
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.stored_run import LostStepError, StoredVariable


class _BlockError(NamedTuple):
    """The valid points of one field of one block, and their root mean squares."""

    point_count: int
    rmse: float = 0.0
    value_rms: float = 0.0
    gradient_rmse: float = 0.0
    gradient_rms: float = 0.0
    denoisable_rmse: float = 0.0
    sketched_rmse: float = 0.0


def combine_rms(rms: Array, counts: Array, axis: int | None = None) -> Array:
    """Return the root mean square, along `axis`, of groups of `counts` values that have `rms`. It cannot overflow."""
    weights = np.sqrt(counts / np.maximum(counts.sum(axis, keepdims=True), 1))
    terms = np.where(counts > 0, rms, 0) * weights
    return np.asarray(np.hypot.reduce(terms.ravel() if axis is None else terms, axis or 0, initial=0))


def _divide_norms(errors: Array, references: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(errors > 0, errors / references, 0.0)


@dataclass(frozen=True)
class MeasuredError:
    """The error of decoded values, before any generator. Missing values do not count.

    Every array but `steps` has the axes [step, component]. Several component axes are flattened in C order.

    Attributes:
        steps: The variable's steps that the rows describe.
        value_range: The width of the original values' range.
        point_count: The number of valid points.
        rmse: The root mean squared error.
        value_rms: The root mean square of the original values.
        gradient_rmse: The root mean squared error of the differences between neighbouring points.
        gradient_rms: The root mean square of the original differences.
        denoisable_rmse: The part of `rmse` in blocks that have no pointwise bound, which a generator may change.
        sketched_rmse: The part of `rmse` that is estimated from error sketches, because the writer did not measure it.
    """

    steps: Array
    value_range: Array
    point_count: Array
    rmse: Array
    value_rms: Array
    gradient_rmse: Array
    gradient_rms: Array
    denoisable_rmse: Array
    sketched_rmse: Array

    @property
    def psnr(self) -> Array:
        """The PSNR in dB, relative to each step's and component's own range."""
        return np.asarray(np.vectorize(compute_psnr, [float])(self.value_range, self.rmse))

    @property
    def relative_l2_error(self) -> Array:
        """The L2 norm of the error, divided by that of the original values."""
        return _divide_norms(self.rmse, self.value_rms)

    @property
    def relative_gradient_error(self) -> Array:
        """The L2 norm of the gradient's error, divided by that of the original gradient."""
        return _divide_norms(self.gradient_rmse, self.gradient_rms)

    def summarize(self) -> dict[str, Any]:
        """Return the worst step, its PSNR and the relative errors over all steps, in all and for each component."""
        psnr = self.psnr
        summary = {"worst_step": int(self.steps[psnr.min(1).argmin()]), "worst_step_psnr": float(psnr.min())}
        component_summary = {"component_worst_step_psnr": psnr.min(0).tolist()}
        for name, norms in (
            ("relative_l2_error", (self.rmse, self.value_rms)),
            ("relative_gradient_error", (self.gradient_rmse, self.gradient_rms)),
        ):
            summary[name] = float(_divide_norms(*(combine_rms(norm, self.point_count) for norm in norms)))
            component_ratios = _divide_norms(*(combine_rms(norm, self.point_count, 0) for norm in norms))
            component_summary[f"component_{name}"] = component_ratios.tolist()
        return summary | component_summary if psnr.shape[1] > 1 else summary


def read_measured_error(variable: StoredVariable, steps: Iterable[int]) -> MeasuredError | None:
    """Return the error at those of `steps` of `variable` that are intact and store more than a coarse grid.

    Return None if the writer measured none of them. Only the blocks that it did not measure are decoded.
    """
    if not variable.layout.is_downsampled:
        return None
    summaries = {step: summary for step, summary in variable.iter_summaries(steps) if not summary.has_coarse_fields}
    if not any(summary.reports_error for summary in summaries.values()):
        return None
    series = DecodedSeries(variable)
    tables = {}
    for step, summary in summaries.items():
        with suppress(LostStepError):
            tables[step] = _read_step_error(variable, series, step, summary)
    return MeasuredError(np.array(list(tables)), *np.stack(list(tables.values()), 1)) if tables else None


def summarize_measured_error(variable: StoredVariable) -> dict[str, Any]:
    """Return `MeasuredError.summarize` over all steps of `variable`, or nothing if the writer measured none."""
    measured = read_measured_error(variable, range(len(variable)))
    return measured.summarize() if measured else {}


def _read_step_error(variable: StoredVariable, series: DecodedSeries, step: int, summary: _core.StepSummary) -> Array:
    """Return the arrays of MeasuredError at `step`, which has `summary`, as [array, field]."""
    errors: dict[int, list[Sequence[float]]] = {field: [error] for field, error in summary.field_errors.items()}
    if summary.has_unmeasured_fields:
        for box in variable.find_blocks(step):
            for field, error in _iter_unmeasured_errors(variable, series, step, box):
                errors[field].append(error)
    table = np.zeros((len(fields(MeasuredError)) - 1, variable.field_count))
    for field, (low, high) in summary.valid_ranges.items():
        rows = np.array(errors[field], float)
        counts = rows[:, :1]
        table[:, field] = min(high - low, sys.float_info.max), counts.sum(), *combine_rms(rows[:, 1:], counts, 0)
    return table


def _iter_unmeasured_errors(
    variable: StoredVariable, series: DecodedSeries, step: int, box: Box
) -> Iterator[tuple[int, _BlockError]]:
    """Yield each field of the block `box` that has valid points and no measured error, with an estimate of that."""
    record = variable.read_record(step, box)
    summary = _core.StepSummary.from_record(record, variable.missing_rule)
    if not summary.has_unmeasured_fields:
        return
    points = box.select_axes(variable.layout.spatial_axes)
    sketches = {sketch.field_index: sketch for sketch in record.read_error_sketches()}
    measured_fields = {field for field, (point_count, *_) in summary.field_errors.items() if point_count}
    for field in summary.valid_ranges.keys() - measured_fields:
        values = series.read_field(step, field, points)
        rmse = _compare_sketch(sketches[field], record, values, points) if field in sketches else 0.0
        yield field, _describe_values(np.where(variable.missing_rule.find_missing(values), np.nan, values), rmse)


def _compare_sketch(sketch: _core.ErrorSketch, record: _core.Record, values: Array, points: Box) -> float:
    """Return the RMSE of `values`, which cover the block `points` of `record`, as estimated by `sketch`."""
    boxes = itertools.starmap(Box.from_extent, sketch.get_tiles(record.layout))
    tiles = [np.ascontiguousarray(values[box.get_slices_in(points)]) for box in boxes]
    if not tiles:
        return sketch.downsampling_rmse
    squared_errors, point_count, _, _ = sketch.estimate_error(tiles)
    return sketch.range_width * math.sqrt(sum(squared_errors) / max(point_count, 1))


def _describe_values(values: Array, rmse: float) -> _BlockError:
    """Describe decoded `values`, with NaN where they are missing. Their error `rmse` is taken to be white noise."""
    magnitude = float(np.nanmax(np.abs(values))) or 1.0
    normalized = values.astype(np.float64) / magnitude
    point_count = int(np.count_nonzero(~np.isnan(values)))

    def compute_rms(arrays: Sequence[Array]) -> float:
        return magnitude * math.sqrt(sum(np.nansum(np.square(array)) for array in arrays) / point_count)

    gradient_rms = compute_rms(list(map(functools.partial(np.diff, normalized, 1), range(values.ndim))))
    gradient_rmse = rmse * math.sqrt(2 * values.ndim)
    return _BlockError(point_count, rmse, compute_rms([normalized]), gradient_rmse, gradient_rms, sketched_rmse=rmse)
