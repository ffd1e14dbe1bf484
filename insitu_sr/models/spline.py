"""The spline: the smoothest fine grid that downsamples back to the coarse one.

Along each axis, a cell's points come from a window of nearby cells. Among all fine values that the
run's filter maps to that window, they are those with the least squared second differences. So
with `mean`, each cell's mean is preserved, and partial cells and boundaries need no special case.
"""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from insitu_sr import _core
from insitu_sr.core.downsampling import parse_filter
from insitu_sr.core.geometry import Grid
from insitu_sr.core.separable_filter import Taps
from insitu_sr.models.protocols import Interpolator

SPLINE_RADIUS = 4  # Cells on each side.
SPLINE_WINDOW_SIZE = 2 * SPLINE_RADIUS + 1


class Spline(Interpolator):
    """The default interpolator, and the baseline to which the default generator adds detail."""

    name = "spline"

    def compute_axis_taps(self, grid: Grid, axis: int, start: int, stop: int) -> Taps:
        """Return the taps of the fine points from `start` to `stop` along `axis` of `grid`."""
        return _compute_taps(grid.shape[axis], grid.scale[axis], grid.filter, grid.periodic[axis], start, stop)


@lru_cache(maxsize=1024)
def _compute_taps(length: int, scale: int, filter: str, periodic: bool, start: int, stop: int) -> Taps:
    cell_count = -(-length // scale)
    if scale == 1:
        window_size = 1
    elif periodic:
        window_size = SPLINE_WINDOW_SIZE
    else:
        window_size = min(SPLINE_WINDOW_SIZE, cell_count)
    cell_indices, offsets_in_cell = np.divmod(np.arange(start, stop), scale)
    window_starts = cell_indices - window_size // 2
    if not periodic:
        window_starts = window_starts.clip(0, cell_count - window_size)
    source_indices = (window_starts[:, None] + np.arange(window_size)) % cell_count
    # Windows differ only in the position of the last cell, which may be partial, so few matrices are needed.
    last_cell_positions = np.minimum((cell_count - 1 - window_starts) % cell_count, window_size)
    weights = np.empty(source_indices.shape, np.float32)
    for position in np.unique(last_cell_positions):
        selected = last_cell_positions == position
        cell_widths = np.minimum(scale, length - source_indices[selected.argmax()] * scale)
        cell_origins = np.cumsum(cell_widths) - cell_widths
        rows = cell_origins[(cell_indices - window_starts)[selected]] + offsets_in_cell[selected]
        weights[selected] = compute_window_matrix(tuple(cell_widths.tolist()), filter)[rows]
    return Taps(source_indices, weights)


@cache
def compute_window_matrix(cell_widths: tuple[int, ...], filter: str) -> NDArray[np.float64]:
    """Return the matrix [points, cells] that upsamples a window whose cells have `cell_widths` points.

    It solves a least-squares problem with the downsampling `filter` as an equality constraint.
    """
    cell_count = len(cell_widths)
    point_count = sum(cell_widths)
    downsampling = np.zeros((cell_count, point_count))
    for cell_index, width in enumerate(cell_widths):
        begin, end = _core.get_filter_support(width, parse_filter(filter))
        origin = sum(cell_widths[:cell_index])
        downsampling[cell_index, origin + begin : origin + end] = 1 / (end - begin)
    differences = np.diff(np.eye(point_count), min(2, cell_count), axis=0)
    zeros = np.zeros((cell_count, cell_count))
    system = np.block([[differences.T @ differences, downsampling.T], [downsampling, zeros]])
    right_hand_side = np.eye(point_count + cell_count)[:, point_count:]
    return np.linalg.solve(system, right_hand_side)[:point_count].astype(np.float64)
