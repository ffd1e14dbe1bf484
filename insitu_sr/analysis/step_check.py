"""Compares one step of a run's variable with its original, box by box and component by component."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from insitu_sr.analysis.component_error import ComponentError
from insitu_sr.analysis.recorded_targets import RecordedTarget, get_previous_range, read_recorded_targets
from insitu_sr.core.geometry import Box
from insitu_sr.core.missing_values import find_missing
from insitu_sr.formats.dataset import Series
from insitu_sr.reader.variable import Variable
from insitu_sr.storage.measured_error import read_measured_error
from insitu_sr.storage.stored_run import StoredVariable, iter_field_views


@dataclass(frozen=True)
class StepScore:
    """The scores of the component that has the lowest PSNR, in dB of its own range at this step."""

    step: int  # as the original numbers it
    component: int
    psnr: float
    max_error: float


@dataclass
class StepComparison:
    """What the boxes of one step that have been compared show. A failure is a predicate, such as "is lost"."""

    failures: set[str] = field(default_factory=set)
    errors: dict[int, ComponentError] = field(default_factory=dict)  # by component
    downsampling_rmse: dict[int, float] = field(default_factory=dict)  # by component: the largest that a block records

    def merge(self, other: StepComparison) -> None:
        """Add the boxes of `other`."""
        self.failures |= other.failures
        for component, error in other.errors.items():
            self.errors[component] = self.errors[component].merge(error) if component in self.errors else error
        for component, rmse in other.downsampling_rmse.items():
            self.downsampling_rmse[component] = max(rmse, self.downsampling_rmse.get(component, 0.0))


def compare_box(original: Series, original_index: int, variable: Variable, index: int, box: Box) -> StepComparison:
    """Compare `box` of step `index` of `variable` with that of step `original_index` of `original`.

    If the step has a coarse grid, each edge of `box` is first moved up to a cell's edge.
    """
    stored = variable.reconstructor.variable
    layout = stored.layout
    result = StepComparison()
    grid = stored.grid if stored.needs_upscaling(index) else None
    if grid:
        limits = np.minimum(-(-np.array([box.start, box.stop]) // layout.scale) * layout.scale, layout.shape).tolist()
        box = Box(*map(tuple, limits))
        if not box.size:
            return result
    actual = variable.read_box(index, box)
    expected = np.asarray(original.read_part(original_index, box))
    is_missing = find_missing(expected, original.attrs) | find_missing(expected, stored.attrs)
    is_actual_missing = find_missing(actual, stored.attrs)
    is_different = (expected != actual) & ~(np.isnan(expected) & np.isnan(actual))
    is_changed_infinity = np.isinf(expected) & is_different
    if (is_different & (is_missing != is_actual_missing)).any() or is_changed_infinity.any():
        result.failures.add("has other missing values than the original")
    is_valid = np.asarray(~(is_missing | is_actual_missing))
    if original.is_coordinate and (is_different & is_valid).any():
        result.failures.add("is a coordinate, and differs from the original")
    if not layout.is_downsampled:
        result.errors[0] = ComponentError.measure(expected, actual, is_valid)
        return result
    views = [dict(iter_field_views(layout, array, box)) for array in (expected, actual, is_valid)]
    for component, values in views[0].items():
        result.errors[component] = ComponentError.measure(values, views[1][component], views[2][component], grid)
    for record in variable.reconstructor.series.read_records(index, box).values() if grid else ():
        if record.error_bound is None:
            sketches = record.read_error_sketches()
            result.merge(StepComparison(downsampling_rmse={s.field_index: s.downsampling_rmse for s in sketches}))
    return result


def check_step(
    comparison: StepComparison, step: int, stored: StoredVariable, index: int, min_psnr: float | None
) -> tuple[StepScore, list[str]]:
    """Check `comparison`, which covers the original's `step`, against the guarantees of step `index` of `stored`.

    Return the score and the failures. `min_psnr` applies to each component.
    """
    failures = sorted(comparison.failures)
    bounds = stored.get_field_bounds(index) if stored.layout.is_downsampled else {0: 0.0}
    targets = read_recorded_targets(stored, index)
    is_coarse = stored.needs_upscaling(index)
    get_measured_error = functools.cache(lambda: read_measured_error(stored, [index]))
    scores = []
    for component, error in sorted(comparison.errors.items()):
        downsampling_rmse = comparison.downsampling_rmse.get(component, 0.0)
        bound = bounds[component]
        scores.append(StepScore(step, component, error.psnr, error.max_error))
        if bound == 0 and not error.is_exact:
            failures.append("is lossless, but differs from the original")
        elif bound is not None and error.max_error > bound:
            failures.append("exceeds its error bound")
        elif bound is None and is_coarse and not error.matches_coarse_grid(stored.grid, downsampling_rmse):
            failures.append("was not written from this original: its coarse grid differs")
        if min_psnr is not None and not error.meets_psnr(min_psnr):
            failures.append(f"is below {min_psnr:g} dB")
        target = targets.get(component, RecordedTarget())
        failures += _check_recorded_target(
            error, target, functools.partial(get_previous_range, stored, index, component)
        )
        has_guarantee = bound is not None or target != RecordedTarget()
        if not (has_guarantee or is_coarse or error.matches_measured_error(get_measured_error(), component)):
            failures.append("was not written from this original: its error exceeds the one that the writer measured")
    return min(scores, key=lambda score: (score.psnr, -score.max_error)), list(dict.fromkeys(failures))


def _check_recorded_target(
    error: ComponentError, target: RecordedTarget, get_fallback_range: Callable[[], float | None]
) -> Iterator[str]:
    """Yield each way in which `error` misses `target`. A PSNR may also refer to `get_fallback_range()`."""
    if target.relative_bound is not None and not error.meets_relative_bound(target.relative_bound):
        yield "exceeds its relative error bound"
    if target.psnr is None or error.meets_psnr(target.psnr, target.value_range):
        return
    if target.value_range is not None or not error.meets_psnr(target.psnr, get_fallback_range()):
        yield "is below the PSNR that it was written with"
