"""Error metrics of a reconstruction: PSNR and SSIM, and the value ranges that they are relative to."""

import math
from collections.abc import Sequence

import numpy as np

from insitu_sr.core import psnr
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.missing_values import find_missing
from insitu_sr.formats.component_axes import ComponentIndex
from insitu_sr.formats.dataset import Series
from insitu_sr.parallel.thread_pool import parallel_map

SSIM_WINDOW = 7
SSIM_C1 = 0.01**2  # the paper's stabilising constants, for a range of 1
SSIM_C2 = 0.03**2
TILE_POINTS = 1 << 16  # so that a tile stays in the CPU cache


def compute_valid_ranges(
    all_series: Sequence[Series], indices: Sequence[ComponentIndex] = ((),)
) -> list[tuple[float, float]]:
    """Return the minimum and maximum over `all_series` at each of `indices`, or NaN if all values are missing."""
    minima, maxima = np.full((2, len(indices)), np.nan)
    for series in all_series:
        for step_index in range(len(series)):
            values = np.atleast_1d(series.read(step_index))
            is_valid = ~find_missing(values, series.attrs)
            for component, index in enumerate(indices):
                valid_values = values[index][is_valid[index]]
                if valid_values.size:
                    minima[component] = np.fmin(minima[component], valid_values.min())
                    maxima[component] = np.fmax(maxima[component], valid_values.max())
    return list(zip(minima.tolist(), maxima.tolist(), strict=True))


def convert_to_psnr(relative_mse: float) -> float:
    """Return the PSNR in dB for `relative_mse`, a mean squared error divided by the squared range."""
    return psnr.compute_psnr(1.0, math.sqrt(relative_mse))


def compute_psnr(truth: Array, result: Array) -> float:
    """Return the PSNR of `result` in dB, relative to the range of `truth`. Both have time first."""
    value_range = float(truth.max()) - float(truth.min())
    step_errors = [
        np.square(np.subtract(expected, actual, dtype=np.float64) / value_range).mean()
        for expected, actual in zip(truth, result, strict=True)
    ]
    return convert_to_psnr(float(np.mean(step_errors)))


def compute_ssim(truth: Array, result: Array, value_range: float) -> float:
    """Return the mean structural similarity (Wang et al.) of `result` to `truth`, relative to `value_range`.

    Windows have SSIM_WINDOW points on each axis that is at least so long. Those with a NaN of `truth` are left out.
    """
    overlap = [SSIM_WINDOW - 1 if length >= SSIM_WINDOW else 0 for length in truth.shape]
    axes = np.flatnonzero(overlap).tolist()
    tile_edge = round(TILE_POINTS ** (1 / max(len(axes), 1)))

    def sum_tile(window_starts: Box) -> tuple[float, int]:
        points = Box(window_starts.start, tuple(np.add(window_starts.stop, overlap))).slices
        similarity = _compute_ssim_map(truth[points], result[points], value_range, axes)
        return float(np.nansum(similarity)), int(np.count_nonzero(~np.isnan(similarity)))

    tiles = Box.from_shape(np.subtract(truth.shape, overlap).tolist()).iter_tiles([tile_edge] * truth.ndim)
    total, window_count = np.sum(parallel_map(sum_tile, list(tiles)), 0)
    return float(total / window_count) if window_count else math.nan


def _compute_ssim_map(truth: Array, result: Array, value_range: float, axes: list[int]) -> Array:
    """Return the SSIM of each complete window over `axes`, or NaN."""
    point_count = SSIM_WINDOW ** len(axes)

    def average_windows(values: Array) -> Array:
        for axis in axes:  # seven points are three pairs and one more
            rows = values.swapaxes(0, axis)
            pairs = rows[:-2] + rows[1:-1]
            values = (pairs[:-4] + pairs[2:-2] + pairs[4:] + rows[6:]).swapaxes(0, axis)
        return np.asarray(values / point_count)

    offset = float(np.fmin.reduce(truth, None))  # subtracted first, to avoid cancellation in the variances
    x = np.subtract(truth, offset, dtype=np.float64) / value_range
    y = np.subtract(result, offset, dtype=np.float64) / value_range
    mean_x = average_windows(x)
    mean_y = average_windows(y)
    bessel_correction = point_count / max(point_count - 1, 1)
    variances = bessel_correction * (average_windows(x * x + y * y) - mean_x**2 - mean_y**2)
    covariance = bessel_correction * (average_windows(x * y) - mean_x * mean_y)
    mean_x = mean_x + offset / value_range
    mean_y = mean_y + offset / value_range
    luminance = (2 * mean_x * mean_y + SSIM_C1) / (mean_x**2 + mean_y**2 + SSIM_C1)
    return np.asarray(luminance * (2 * covariance + SSIM_C2) / (variances + SSIM_C2))
