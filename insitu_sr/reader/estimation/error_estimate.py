"""Estimates the error of a reconstruction without the original values.

A step with detail stores its measured error, from which the denoising generator's calibrated gain is subtracted.
A step with only a coarse grid stores a count sketch: a few sums of the original values with random signs. The same
sums over the reconstructed values differ from them by amounts whose squares add up, in expectation, to the squared
error.
"""

from __future__ import annotations

import itertools
import json
import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.core.attributes import Attributes
from insitu_sr.core.geometry import Array
from insitu_sr.core.progress import Progress, track_progress
from insitu_sr.core.psnr import compute_psnr
from insitu_sr.models.spline import Spline
from insitu_sr.parallel.communicator import SERIAL, Communicator
from insitu_sr.reader.estimation.confidence_interval import ErrorSums, UnexaminedLimits, compute_interval
from insitu_sr.reader.estimation.error_sketches import (
    POINT_COUNT,
    SQUARED_ERROR,
    SUM_NAMES,
    StepLimits,
    examine_step,
    get_point_limit,
)
from insitu_sr.reader.estimation.measured_estimate import PartialEstimate, estimate_measured_steps
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.storage.measured_error import combine_rms, read_measured_error
from insitu_sr.storage.result_cache import get_cache_path, hash_file, write_cache_file
from insitu_sr.storage.samples import MAX_DECODED_CELLS
from insitu_sr.storage.stored_run import LostStepError, StoredVariable
from insitu_sr.training.model_cache import get_fit_path

MAX_SKETCHED_STEPS = 128 * _core.KEYFRAME_INTERVAL  # The maximum number of steps whose sketches are compared.
MAX_SKETCHED_RECORDS = 1 << 16  # The blocks of those steps, unless a single keyframe interval has more.
UNRESOLVED_FACTOR = 3  # A squared error below this multiple of the sums' rounding error is not resolved.


@dataclass(frozen=True)
class Estimate:
    """The estimated error of a variable. Missing values count in neither the error nor the range.

    Attributes:
        method: The names of the generators and interpolators that were used, or "decoded", "bounded" or "lossless".
        range: The range of the written values over all the steps.
        rmse: The root mean squared error.
        rmse_interval: The 95% confidence interval of `rmse`.
        gradient_share: The squared gradient of the reconstruction, divided by that of the original. Where detail is
            stored, it is 1 less the decoded values' squared relative gradient error, so that noise lowers it.
        component_psnr: If there are several components, the PSNR of each, relative to its own range.
    """

    method: str
    range: float
    rmse: float
    rmse_interval: Sequence[float]
    gradient_share: float
    component_psnr: Sequence[float] = ()

    @property
    def psnr(self) -> float:
        """The peak signal-to-noise ratio in dB."""
        return compute_psnr(self.range, self.rmse)

    @property
    def psnr_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `psnr`."""
        return compute_psnr(self.range, self.rmse_interval[1]), compute_psnr(self.range, self.rmse_interval[0])

    def to_attributes(self) -> Attributes:
        """Return the estimate as attributes of a reconstructed variable."""
        attrs: Attributes = {
            "restored_by": self.method,
            "estimated_psnr": self.psnr,
            "estimated_psnr_interval": self.psnr_interval,
            "estimated_rmse": self.rmse,
            "estimated_rmse_interval": tuple(self.rmse_interval),
            "gradient_share": self.gradient_share,
        }
        if self.component_psnr:
            attrs["estimated_component_psnr"] = tuple(self.component_psnr)
        return attrs


def estimate_error(
    reconstructor: Reconstructor, steps: range, progress: Progress, communicator: Communicator = SERIAL
) -> Estimate:
    """Return the error of `reconstructor` over `steps`, computed by all ranks of `communicator`.

    Rank 0 reads the steps' summaries, and the ranks share the sampled sketches. The work is reported to `progress`.
    An estimate from the sketches of all steps, with the default fit or the spline, is cached.
    """
    plan = communicator.run_on_root(lambda: _plan_estimate(reconstructor, steps))
    if isinstance(plan, Estimate):
        return plan
    estimate = _measure_error(reconstructor, plan, progress, communicator)
    if communicator.rank == 0 and plan.is_cacheable:
        with suppress(OSError):
            if path := _get_estimate_path(reconstructor):
                write_cache_file(path, lambda temporary_path: temporary_path.write_text(json.dumps(asdict(estimate))))
    return estimate


class _SketchSample(NamedTuple):
    """The steps whose sketches are compared. Squared errors are in units of `error_unit`."""

    error_unit: float
    weights: dict[int, float]  # The inverse of each sampled step's probability.
    unsampled_limits: UnexaminedLimits
    unsampled_point_count: int


class _Plan(NamedTuple):
    """The part of an estimate that the steps' summaries give."""

    field_ranges: Array  # Of the valid values, as [minimum or maximum, field].
    measured: PartialEstimate | None
    sample: _SketchSample | None
    is_cacheable: bool


def _get_estimate_path(reconstructor: Reconstructor) -> Path | None:
    variable = reconstructor.variable
    model_key = "spline" if reconstructor.model else get_fit_digest(reconstructor)
    return get_cache_path(variable, range(len(variable)), model_key, ".json") if model_key else None


def _plan_estimate(reconstructor: Reconstructor, steps: range) -> _Plan | Estimate:
    """Return the cached estimate if there is one."""
    variable = reconstructor.variable
    measured = read_measured_error(variable, steps)
    has_cache_key = reconstructor.model is None or isinstance(reconstructor.model, Spline)
    is_cacheable = has_cache_key and variable.layout.is_downsampled and not measured and len(steps) == len(variable)
    with suppress(OSError, TypeError, ValueError):
        if is_cacheable and (path := _get_estimate_path(reconstructor)):
            return Estimate(**json.loads(path.read_text()))
    summaries = dict(variable.iter_summaries(steps))
    field_ranges = _join_field_ranges(variable, summaries.values())
    for step in measured.steps.tolist() if measured else ():
        summaries.pop(step, None)
    sample = _sample_sketches(variable, summaries) if variable.layout.is_downsampled else None
    measured_estimate = estimate_measured_steps(reconstructor, measured) if measured else None
    return _Plan(field_ranges, measured_estimate, sample, is_cacheable)


def get_fit_digest(reconstructor: Reconstructor) -> str | None:
    """Return the digest of the fit that `reconstructor` uses or would load from the cache, or None. It never fits."""
    if reconstructor.model or reconstructor.upscalers:
        return reconstructor.fit_digest
    with suppress(OSError):
        return hash_file(get_fit_path(reconstructor.variable))
    return None


def _join_field_ranges(variable: StoredVariable, summaries: Iterable[_core.StepSummary]) -> Array:
    """Return the range of the valid values over `summaries`, as [minimum or maximum, field]."""
    ranges = np.repeat([[math.inf], [-math.inf]], variable.field_count, 1)
    for summary in summaries:
        for field, (low, high) in summary.valid_ranges.items():
            ranges[:, field] = min(ranges[0, field], low), max(ranges[1, field], high)
    return ranges


def _get_range_width(ranges: Array) -> float:
    """Return the finite, non-negative width of the union of `ranges` [minimum or maximum, ...]."""
    return min(max(float(ranges[1].max()) - float(ranges[0].min()), 0.0), sys.float_info.max)


def _get_lossy_widths(summary: _core.StepSummary) -> dict[int, float]:
    """Return the width of the range, without outliers, of each field of `summary` that can have an error."""
    if not summary.section_sizes.get("audit"):  # Each block is constant or lossless.
        return {}
    bounds = summary.field_error_bounds
    return {
        field: min(high - low, sys.float_info.max)
        for field, (low, high) in summary.generator_ranges.items()
        if low < high and bounds.get(field) != 0
    }


def _sample_sketches(variable: StoredVariable, summaries: dict[int, _core.StepSummary]) -> _SketchSample | None:
    """Return a sample of the steps of `summaries`, or None if none can have an error."""
    widths = {step: _get_lossy_widths(summary) for step, summary in summaries.items()}
    # With a far outlier, the fourth powers of errors in units of the variable's range would underflow.
    error_unit = max((width for step_widths in widths.values() for width in step_widths.values()), default=0.0)
    if not error_unit:
        return None
    block_count = max(summary.block_count for summary in summaries.values())
    step_limit = min(
        MAX_SKETCHED_STEPS, MAX_DECODED_CELLS // variable.coarse_cell_count, MAX_SKETCHED_RECORDS // block_count
    )
    field_size = math.prod(variable.grid.shape)
    writer_errors = {
        step: (summary.get_downsampling_rmse(variable.field_count * field_size) / error_unit) ** 2
        for step, summary in summaries.items()
    }
    weights = _sample_steps(writer_errors, step_limit)
    total_limit = max_limit = 0.0
    point_count = 0
    for step in summaries.keys() - weights.keys():
        bounds = summaries[step].field_error_bounds
        point_limits = [get_point_limit(width, bounds.get(field), error_unit) for field, width in widths[step].items()]
        total_limit += field_size * sum(point_limits)
        max_limit = max(max_limit, field_size * sum(point_limits))
        point_count += field_size * len(point_limits)
    interval_limit = max_limit * _core.KEYFRAME_INTERVAL * len(summaries) / len(weights)
    return _SketchSample(error_unit, weights, UnexaminedLimits(total_limit, interval_limit), point_count)


def _sample_steps(writer_errors: dict[int, float], step_limit: int) -> dict[int, float]:
    """Return about `step_limit` steps whose sketches are compared, each with the inverse of its sampling probability.

    A long or large run is sampled by keyframe intervals: half uniformly, and half in proportion to `writer_errors`.
    """
    groups = itertools.groupby(writer_errors, lambda step: step // _core.KEYFRAME_INTERVAL)
    intervals = [list(group) for _, group in groups]
    interval_limit = max(step_limit // _core.KEYFRAME_INTERVAL, 1)
    if len(intervals) <= interval_limit or len(writer_errors) <= step_limit:
        return dict.fromkeys(writer_errors, 1.0)
    errors = np.array([sum(writer_errors[step] for step in interval) for interval in intervals])
    importance = 1 + errors / (errors.mean() or 1)
    probabilities = np.minimum(interval_limit * importance / importance.sum(), 1)
    is_sampled = np.diff(np.floor(np.cumsum(probabilities) + 0.5), prepend=0) > 0
    # The weights above 1 are calibrated, so that all weights add up to the number of steps.
    weights = 1 / probabilities
    lengths = np.array(list(map(len, intervals)))
    if represented_count := (lengths * (weights - 1))[is_sampled].sum():
        weights = 1 + (weights - 1) * lengths[~is_sampled].sum() / represented_count
    return {step: float(weights[index]) for index in np.flatnonzero(is_sampled) for step in intervals[index]}


def _compute_rmse(
    sums: ErrorSums, limits: UnexaminedLimits, stored_point_count: int, error_unit: float
) -> tuple[float, tuple[float, float]]:
    """Return the RMSE and its confidence interval, in the variable's units."""
    low, high = compute_interval(sums, limits)
    squared_error = sums.squared_error
    if limits.total and squared_error <= UNRESOLVED_FACTOR * sums.rounding_error:
        squared_error = high  # The sample shows no error, which implies nothing about the other points.
    point_count = sums.point_count or stored_point_count
    if limits.total:  # A sample can underestimate the number of points.
        low *= min(point_count / stored_point_count, 1)
    rmse, low, high = (error_unit * math.sqrt(total / point_count) for total in (squared_error, low, high))
    return rmse, (low, high)


def _estimate_sketched_steps(
    reconstructor: Reconstructor, sample: _SketchSample, progress: Progress, communicator: Communicator
) -> PartialEstimate | None:
    """Return the error over the steps that `sample` represents, or None if they have no sketches."""
    variable = reconstructor.variable
    error_unit = sample.error_unit

    def examine_steps(steps: Sequence[int]) -> list[tuple[float, Array, StepLimits]]:
        results = []
        for step in track_progress(steps, f"Estimating the error of {variable.name}", progress):
            with suppress(LostStepError):
                weight = sample.weights[step]
                results.append((weight, *examine_step(reconstructor, step, error_unit, weight)))
        return results

    results = communicator.map_allgather(examine_steps, list(sample.weights))
    stored_point_count = sample.unsampled_point_count + sum(limits.point_count for _, _, limits in results)
    if not stored_point_count:
        return None
    field_sums = np.reshape([sums for _, sums, _ in results], (-1, variable.field_count, len(SUM_NAMES))).sum(0)
    sums = ErrorSums(*field_sums.sum(0).tolist())
    unexamined_limits = UnexaminedLimits(
        sample.unsampled_limits.total + sum(limits.unexamined_limit for _, _, limits in results),
        max([sample.unsampled_limits.per_sample, *(weight * limits.tile_limit for weight, _, limits in results)]),
    )
    rmse, rmse_interval = _compute_rmse(sums, unexamined_limits, stored_point_count, error_unit)
    gradient_share = sums.restored_gradient / sums.true_gradient if sums.true_gradient else 1.0
    point_counts = field_sums[:, POINT_COUNT]
    field_rmses = error_unit * np.sqrt(field_sums[:, SQUARED_ERROR] / point_counts.clip(1))
    method = "bounded" if any(limits.is_bounded for _, _, limits in results) else "not audited"
    point_count = sums.point_count or stored_point_count
    return PartialEstimate(method, point_count, (rmse, *rmse_interval), gradient_share, point_counts, field_rmses)


def _measure_error(
    reconstructor: Reconstructor, plan: _Plan, progress: Progress, communicator: Communicator
) -> Estimate:
    """Combine the measured steps of `plan` with its sketched ones."""
    variable = reconstructor.variable
    field_ranges = plan.field_ranges
    range_width = _get_range_width(field_ranges)
    sketched = plan.sample and _estimate_sketched_steps(reconstructor, plan.sample, progress, communicator)
    parts = [part for part in (plan.measured, sketched) if part]
    if not parts:
        return Estimate("lossless", range_width, 0.0, (0.0, 0.0), 1.0)
    _, counts, rmses, gradient_shares, field_counts, field_rmses = map(np.array, zip(*parts, strict=True))
    rmse, *rmse_interval = combine_rms(rmses, counts[:, None], 0).tolist()
    component_psnr: Sequence[float] = ()
    if variable.field_count > 1:
        component_rmses = combine_rms(field_rmses, field_counts, 0).tolist()
        component_psnr = tuple(map(compute_psnr, map(_get_range_width, field_ranges.T), component_rmses))
    gradient_share = float(np.average(gradient_shares, weights=counts))
    method = reconstructor.method or parts[0].method
    return Estimate(method, range_width, rmse, tuple(rmse_interval), gradient_share, component_psnr)
