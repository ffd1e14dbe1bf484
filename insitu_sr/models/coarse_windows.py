"""The input of an upscaler: the coarse cells around a request, on a grid that is cropped to them."""

from typing import NamedTuple

import numpy as np

from insitu_sr.core.geometry import Array, Box, Grid, Shape
from insitu_sr.models.protocols import CoarseStep, Interpolator, StepWindow, Upscaler, read_step_windows
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.coarse_assembly import CoarseArray, read_coarse


class GridCrop(NamedTuple):
    """A `grid` that has only some cells of the written grid, and on which an upscaler gives the same values.

    An axis that wraps around a periodic boundary keeps its two ends, and loses the cells between them.
    """

    grid: Grid
    origin: Shape  # The requested points have their written indices less this.
    cell_ranges: tuple[tuple[range, ...], ...]  # For each axis, the one or two ranges of written cells.

    def to_local(self, points: Box) -> Box:
        """Return the requested `points` of the written grid in the indices of `grid`."""
        return Box.from_extent(np.subtract(points.start, self.origin).tolist(), points.shape)


def _crop_axis(grid: Grid, axis: int, start: int, stop: int) -> tuple[int, bool, tuple[range, ...]]:
    """Return the cell offset, the periodicity and the cell ranges for cells `start` to `stop`, which may wrap."""
    cell_count = grid.coarse_shape[axis]
    if not grid.periodic[axis] or (start >= 0 and stop <= cell_count and stop - start < cell_count):
        return max(start, 0), False, (range(max(start, 0), min(stop, cell_count)),)
    if stop - start >= cell_count:
        return 0, True, (range(cell_count),)
    head = range(stop % cell_count)
    tail = range(start % cell_count, cell_count)
    return 0 if start < 0 else tail.start - head.stop, True, (head, tail)


def crop_grid(grid: Grid, cells: Box, upscaler: Upscaler) -> GridCrop:
    """Return the part of `grid` that `upscaler` reads to restore `cells`."""
    radius = upscaler.receptive_radius or max(getattr(upscaler, "halo", 0) + 1, Interpolator.receptive_radius)
    return crop_to_cells(grid, cells.expand(radius))


def crop_to_cells(grid: Grid, context: Box) -> GridCrop:
    """Return the part of `grid` that holds the cells `context`, which may reach past its boundaries."""
    axes = [_crop_axis(grid, axis, context.start[axis], context.stop[axis]) for axis in range(grid.ndim)]
    offsets, periodic, cell_ranges = zip(*axes, strict=True)
    shape = tuple(
        sum(min(span.stop * factor, length) - span.start * factor for span in spans)
        for spans, factor, length in zip(cell_ranges, grid.scale, grid.shape, strict=True)
    )
    origin = tuple(offset * factor for offset, factor in zip(offsets, grid.scale, strict=True))
    return GridCrop(Grid(shape, grid.scale, grid.filter, periodic), origin, cell_ranges)


def read_cropped_cells(series: DecodedSeries, step: int, field: int, crop: GridCrop) -> CoarseArray | None:
    """Return the cells of `crop` for `field` of `series` at `step`, or None if they are lost."""

    def read_ranges(outer_ranges: tuple[range, ...]) -> CoarseArray | None:
        axis = len(outer_ranges)
        if axis == len(crop.cell_ranges):
            cells = Box(tuple(span.start for span in outer_ranges), tuple(span.stop for span in outer_ranges))
            return read_coarse(series, step, cells, field)
        parts = [part for span in crop.cell_ranges[axis] if (part := read_ranges((*outer_ranges, span)))]
        if len(parts) < len(crop.cell_ranges[axis]):
            return None
        if len(parts) == 1:
            return parts[0]
        head, tail = parts
        return head._replace(
            values=np.concatenate([head.values, tail.values], axis + 1),
            is_complete=head.is_complete and tail.is_complete,
            has_lost_blocks=head.has_lost_blocks or tail.has_lost_blocks,
        )

    return read_ranges(())


def read_window(series: DecodedSeries, step: int, field: int, crop: GridCrop, upscaler: Upscaler | None) -> StepWindow:
    """Return the cells of `crop` for `field` of `series`, at `step` and the neighbouring steps that `upscaler` uses."""
    variable = series.variable
    steps = [step] if isinstance(upscaler, Interpolator) else range(len(variable))
    volumes: dict[int, CoarseStep | None] = {}  # At either end of the series, a step is used twice.

    def read_step(index: int) -> tuple[Array, Array] | None:
        if index not in volumes:
            coarse = read_cropped_cells(series, steps[index], field, crop)
            if coarse is None and steps[index] == step:
                variable.check_intact(step)
                raise variable.make_lost_step_error(step, "its coarse grid is corrupt")
            is_usable = coarse is not None and (steps[index] == step or not coarse.has_lost_blocks)
            volumes[index] = (coarse.values, coarse.field_ranges) if coarse and is_usable else None
        return volumes[index]

    return read_step_windows(read_step, steps.index(step), len(steps))[0]
