"""Statistics of one component's error, which can be computed box by box and then merged."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from insitu_sr.core.downsampling import downsample
from insitu_sr.core.geometry import Array, Grid
from insitu_sr.core.psnr import compute_psnr
from insitu_sr.storage.measured_error import MeasuredError

MIN_TOLERANCE_ULPS = 2  # no RMS tolerance is finer than so many units in the last place
SUMMATION_SLACK = 1 + 1e-9  # since the writer adds up the same squared errors in another order
DIVISION_SLACK = 1 + 1e-15  # since the writer multiplies by a relative bound
ROUNDING_ULPS = 8  # allowed where the run is compared with a recorded statistic
# A coarse cell's error, in units of the recorded downsampling RMSE, which limits the quantiser's step
MAX_CELL_ERROR = 8
MEDIAN_CELL_ERROR = 2
MEASURED_ERROR_SLACK = 1.05  # since the record holds a rounded error
SKETCHED_ERROR_SLACK = 3
RANGE_TOLERANCE = 1e-3  # of the range, for a cell's mean and for a component's mean


@dataclass(frozen=True)
class ComponentError:
    """The error at `point_count` valid points, whose expected values of `dtype` lie between `low` and `high`."""

    dtype: np.dtype[Any]
    point_count: int
    low: float
    high: float
    is_exact: bool
    rmse: float
    max_error: float
    max_relative_error: float
    error_sum: float
    magnitude_sum: float
    max_cell_error: float = 0.0
    median_cell_errors: tuple[tuple[float, int], ...] = ()  # for each box, with its number of cells

    @staticmethod
    def measure(expected: Array, actual: Array, is_valid: Array, grid: Grid | None = None) -> ComponentError:
        """Compare `actual` with `expected` where `is_valid` is set, and with `grid`, their coarse cells too."""
        valid_values = expected[is_valid]
        errors = np.subtract(actual, expected, out=np.zeros(expected.shape), where=is_valid, dtype=np.float64)
        absolute_errors = np.abs(errors[is_valid])
        magnitudes = np.abs(valid_values, dtype=np.float64)
        max_error = float(absolute_errors.max(initial=0))
        unit = max_error or 1.0  # keeps the squares from overflow and underflow
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            max_relative_error = float(np.fmax.reduce(absolute_errors / magnitudes, initial=0))
            magnitude_sum = float(magnitudes.sum())
        result = ComponentError(
            actual.dtype,
            valid_values.size,
            float(valid_values.min()) if valid_values.size else math.inf,
            float(valid_values.max()) if valid_values.size else -math.inf,
            bool(np.array_equal(valid_values, actual[is_valid])),  # float64 would round an int64
            unit * math.sqrt(float(np.square(absolute_errors / unit).sum()) / max(valid_values.size, 1)),
            max_error,
            max_relative_error,
            float(errors.sum()),
            magnitude_sum,
        )
        if grid is None:
            return result
        cell_errors = np.abs(downsample(errors, grid.scale, grid.filter))
        medians = ((float(np.median(cell_errors)), cell_errors.size),)
        return replace(result, max_cell_error=float(cell_errors.max()), median_cell_errors=medians)

    def merge(self, other: ComponentError) -> ComponentError:
        """Return the error over these points and the disjoint ones of `other`."""
        point_count = self.point_count + other.point_count
        return ComponentError(
            self.dtype,
            point_count,
            min(self.low, other.low),
            max(self.high, other.high),
            self.is_exact and other.is_exact,
            math.hypot(*(part.rmse * math.sqrt(part.point_count / max(point_count, 1)) for part in (self, other))),
            max(self.max_error, other.max_error),
            max(self.max_relative_error, other.max_relative_error),
            self.error_sum + other.error_sum,
            self.magnitude_sum + other.magnitude_sum,
            max(self.max_cell_error, other.max_cell_error),
            self.median_cell_errors + other.median_cell_errors,
        )

    @property
    def _range(self) -> float:
        return max(self.high - self.low, 0.0)

    @property
    def _mean_error(self) -> float:
        return abs(self.error_sum) / max(self.point_count, 1)

    @property
    def _ulp(self) -> float:
        """The spacing of `dtype` at the largest magnitude, or at its smallest normal number if that is larger."""
        if self.dtype.kind != "f":
            return 0.0
        limits = np.finfo(self.dtype)
        return math.ldexp(
            float(limits.eps), math.frexp(max(-self.low, self.high, float(limits.smallest_normal)))[1] - 1
        )

    @property
    def psnr(self) -> float:
        """The PSNR in dB of the component's own range."""
        if not self.rmse:
            return math.inf
        return compute_psnr(self._range, self.rmse) if self._range else -math.inf

    @property
    def drift(self) -> float:
        """The error of the sum, over the sum of the magnitudes."""
        return abs(self.error_sum) / (self.magnitude_sum or math.inf)

    def meets_psnr(self, target: float, value_range: float | None = None) -> bool:
        """Return whether the PSNR is at least `target`, relative to `value_range` or else to the component's own."""
        reference_range = self._range if value_range is None else value_range
        tolerance = max(reference_range * math.pow(10, -max(target, 0) / 20), MIN_TOLERANCE_ULPS * self._ulp)
        return self.rmse <= SUMMATION_SLACK * tolerance

    def meets_relative_bound(self, fraction: float) -> bool:
        """Return whether each value is within `fraction` of itself. Below 1, that keeps zeros and signs."""
        return self.max_relative_error <= DIVISION_SLACK * fraction

    def matches_measured_error(self, measured: MeasuredError | None, component: int) -> bool:
        """Return whether the error is the one `measured` for `component` at this step, or if none is, has mean 0."""
        rounding = ROUNDING_ULPS * self._ulp
        if measured is None:
            return self._mean_error <= RANGE_TOLERANCE * self._range + rounding
        rmse = MEASURED_ERROR_SLACK * measured.rmse + SKETCHED_ERROR_SLACK * measured.sketched_rmse
        return bool(self.rmse <= rmse[0, component] + rounding)

    def matches_coarse_grid(self, grid: Grid, downsampling_rmse: float) -> bool:
        """Return whether what downsampling to `grid` preserves agrees, given the recorded `downsampling_rmse`."""
        tolerance = RANGE_TOLERANCE * self._range + ROUNDING_ULPS * self._ulp
        medians, cell_counts = zip(*self.median_cell_errors, strict=True)
        median = np.quantile(medians, 0.5, weights=cell_counts, method="inverted_cdf")
        if median > MEDIAN_CELL_ERROR * downsampling_rmse + tolerance:
            return False
        if grid.filter != "mean":  # only the mean filter constrains every cell and the sum
            return True
        return self._mean_error <= tolerance and self.max_cell_error <= MAX_CELL_ERROR * downsampling_rmse + tolerance
