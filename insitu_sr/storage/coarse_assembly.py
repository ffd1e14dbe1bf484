"""Assembles any box of coarse cells from the blocks around it. A cell has the same value in every box."""

import functools
from typing import NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box
from insitu_sr.storage.block_decoding import WINDOW_LENGTH, DecodedSeries
from insitu_sr.storage.stored_run import LostStepError

# Missing cells are inpainted in tiles that are fixed on the coarse grid, each from the cells within a halo around it.
INPAINT_TILE_EDGES = {1: 4096, 2: 128, 3: 32}  # By the number of axes.
INPAINT_HALOS = {1: 64, 2: 32, 3: 8}


class CoarseArray(NamedTuple):
    """A generator's input at one step: the means of `cells`, without outliers and far constant blocks."""

    values: Array  # Read-only float64 [field, *cells.shape], inpainted where no point counts.
    cells: Box
    field_ranges: Array  # [field, minimum or maximum], over the whole grid.
    is_complete: bool  # Whether no cell is inpainted and no block is left out.
    has_lost_blocks: bool  # Their cells are inpainted.


class _CellMeans:
    """Sums the blocks of `field` of `series` at `step` in `cells`.

    With an `inlier_range`, it leaves out outliers, and constant blocks outside that range, which would cause ringing.
    """

    def __init__(
        self, series: DecodedSeries, step: int, field: int, cells: Box, inlier_range: tuple[float, float] | None
    ) -> None:
        grid = series.variable.grid
        self.points = grid.get_point_box(cells) & Box.from_shape(grid.shape)
        self.has_far_blocks = False
        self.has_lost_blocks = False
        self.has_intact_blocks = False
        self._series = series
        self._step = step
        self._field = field
        self._cells = cells
        self._inlier_range = inlier_range
        self._sums = np.zeros(cells.shape)
        self._weights = np.zeros(cells.shape)

    def add_points(self, points: Box) -> None:
        """Add the blocks and tile groups that overlap `points`."""
        rule = self._series.variable.missing_rule
        low, high = self._inlier_range or (-np.inf, np.inf)
        for parts in self._series.iter_field_parts(self._step, self._field, points):
            self.has_intact_blocks = True
            for _, part in parts:
                if part.constant is None or low <= part.constant <= high:
                    part.add_cell_means(self._cells.start, self._sums, self._weights, rule, not self._inlier_range)
                else:
                    self.has_far_blocks = True

    def add_intact_blocks(self) -> None:
        """Add all blocks but the lost ones."""
        try:
            self.add_points(self.points)
            return
        except LostStepError:
            self.has_lost_blocks = True
        self._sums[...] = 0
        self._weights[...] = 0
        variable = self._series.variable
        block_boxes = variable.find_blocks(self._step, self._series.get_field_box(self._field, self.points))
        for block_box in sorted(block_boxes, key=lambda box: box.start):
            try:
                self.add_points(block_box.select_axes(variable.layout.spatial_axes) & self.points)
            except LostStepError:
                continue

    def finish(self) -> Array:
        """Return the means, with NaN in cells that have no points."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(np.divide(self._sums, self._weights, out=self._sums))


def read_valid_means(series: DecodedSeries, step: int, cells: Box, field: int | None = None) -> Array:
    """Return the means of all valid points in `cells` at `step` of `series`, with NaN in cells that have none.

    The first axis has every field, or only `field`. Unlike `read_coarse`, this includes outliers and all blocks.
    """
    fields = range(series.variable.field_count) if field is None else [field]
    values = np.empty((len(fields), *cells.shape))
    for position, index in enumerate(fields):
        means = _CellMeans(series, step, index, cells, None)
        means.add_points(means.points)
        values[position] = means.finish()
    return values


def read_coarse(series: DecodedSeries, step: int, cells: Box, field: int | None = None) -> CoarseArray | None:
    """Return `cells` of every field, or only of `field`, at `step` of `series`. It is None if all are lost."""
    series.reserve_window(WINDOW_LENGTH)
    position = series.variable.get_session_position(step)
    key = series.token, CoarseArray, cells, field
    recent_arrays: dict[object, CoarseArray] = series.cache.get(key) or {}
    if position in recent_arrays:
        return recent_arrays[position]
    try:
        array = _assemble_array(series, step, cells, field)
    except LostStepError:
        return None
    recent_arrays = dict(list(recent_arrays.items())[1 - WINDOW_LENGTH :]) | {position: array}
    series.cache.put(key, recent_arrays, len(recent_arrays) * array.values.nbytes)
    return array


def _assemble_array(series: DecodedSeries, step: int, cells: Box, field: int | None) -> CoarseArray:
    variable = series.variable
    summary = variable.get_summary(step)
    generator_ranges = summary.generator_ranges
    # Lossless blocks have no headers, so only their valid values have a known range.
    ranges = summary.valid_ranges if summary.has_lossless_blocks else generator_ranges
    fields = range(variable.field_count) if field is None else [field]
    field_ranges = np.array([ranges.get(index, (0, 0)) for index in fields], float)
    values = np.empty((len(fields), *cells.shape))
    is_complete = True
    has_lost_blocks = False
    for volume, index, (low, high) in zip(values, fields, field_ranges, strict=True):
        inlier_range = generator_ranges.get(index, (-np.inf, np.inf))
        create_means = functools.partial(_CellMeans, series, step, index, inlier_range=inlier_range)
        means = create_means(cells)
        means.add_intact_blocks()
        if not means.has_intact_blocks:
            raise variable.make_lost_step_error(step, "all blocks around the requested cells are lost")
        volume[...] = means.finish()
        tiles = _find_incomplete_tiles(volume, cells, variable.grid.coarse_shape)
        is_complete &= not (tiles or means.has_far_blocks or means.has_lost_blocks)
        has_lost_blocks |= means.has_lost_blocks
        if tiles:
            source_cells = functools.reduce(Box.__or__, tiles.values(), cells)
            if source_cells != cells:
                means = create_means(source_cells)
                means.add_intact_blocks()
            source = volume.copy() if source_cells == cells else means.finish()
            for tile, halo_cells in tiles.items():
                patch = _inpaint_cells(source[halo_cells.get_slices_in(source_cells)], low / 2 + high / 2)
                volume[tile.get_slices_in(cells)] = patch[tile.get_slices_in(halo_cells)]
    values.flags.writeable = False
    return CoarseArray(values, cells, field_ranges, is_complete, has_lost_blocks)


def _find_incomplete_tiles(volume: Array, cells: Box, coarse_shape: tuple[int, ...]) -> dict[Box, Box]:
    """Return the part of `cells` in each inpainting tile where `volume` has NaN, with that whole tile and its halo."""
    is_missing = np.isnan(volume)
    if not is_missing.any():
        return {}
    edge = INPAINT_TILE_EDGES[volume.ndim]
    aligned_cells = Box(
        tuple(start // edge * edge for start in cells.start), tuple(-(-stop // edge) * edge for stop in cells.stop)
    )
    return {
        tile & cells: tile.expand(INPAINT_HALOS[volume.ndim]) & Box.from_shape(coarse_shape)
        for tile in aligned_cells.iter_tiles((edge,) * volume.ndim)
        if is_missing[(tile & cells).get_slices_in(cells)].any()
    }


def _inpaint_cells(means: Array, fallback: float) -> Array:
    """Return a copy of `means` with each NaN inpainted, or set to `fallback` if there is no other value."""
    if np.isnan(means).all():
        return np.full(means.shape, fallback)
    inpainted = means.copy()
    _core.inpaint(inpainted)
    return inpainted
