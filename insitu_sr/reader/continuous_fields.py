"""Evaluates a variable on other grids than the written one, and at scattered points.

A continuous model computes these values from the coarse grid. With any other model, the written grid is
reconstructed and then interpolated.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insitu_sr.core.geometry import Array, Box, Grid, Shape
from insitu_sr.core.missing_values import find_masked, inpaint_masked
from insitu_sr.models.coarse_windows import crop_grid, read_cropped_cells
from insitu_sr.models.interpolation import Tricubic
from insitu_sr.models.protocols import ContinuousUpscaler
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.reader.resampling import TargetGrid, group_points_by_tile, resample_field
from insitu_sr.reader.tiling import find_regions, get_tile_edge
from insitu_sr.storage.stored_run import iter_field_indices, iter_field_views


class _ContinuousField(NamedTuple):
    """A field as a function of position: `upscaler` applied to `volume` on `grid`."""

    upscaler: ContinuousUpscaler
    volume: Array
    grid: Grid
    origin: Shape  # The start of `grid` in the written grid.
    value_range: tuple[float, float]
    masked: tuple[Array, Array] | None = None  # The mask of missing values and far outliers, and the unfilled values.

    def constrain_values(self, values: Array, positions: Sequence[Array]) -> None:
        """Clip `values`. Those whose `positions` in `grid` are nearest to a masked point take its value."""
        values.clip(*self.value_range, out=values)
        if self.masked:
            mask, masked_values = self.masked
            axes = zip(positions, self.grid.shape, strict=True)
            nearest = tuple(np.floor(position + 0.5).astype(int).clip(0, length - 1) for position, length in axes)
            np.copyto(values, masked_values[nearest], where=mask[nearest])


def resample_box(reconstructor: Reconstructor, step: int, target: TargetGrid, selection: Box, out: Array) -> Array:
    """Return `out`, filled with the points `selection` of `target`, for the variable of `reconstructor` at `step`.

    The written grid is reconstructed in fixed tiles, so a point's value does not depend on `selection`.
    """
    if target.shape == target.box.shape:
        return reconstructor.reconstruct_box(step, target.find_source_box(selection), out)
    layout = reconstructor.variable.layout
    grid = reconstructor.variable.grid
    spatial_target = target.select_axes(layout.spatial_axes)
    tile_shape = np.ones(len(target.shape), int)  # A tile has one component.
    tile_shape[layout.spatial_axes] = np.ceil(get_tile_edge(grid.ndim) * np.divide(grid.scale, spatial_target.pitch))
    for tile in Box.from_shape(target.shape).iter_tiles(tile_shape.tolist(), selection):
        continuous_fields = _get_continuous_fields(reconstructor, step, target.find_source_box(tile))
        overlap = tile & selection
        points = overlap.select_axes(layout.spatial_axes)
        tile_out = out[overlap.get_slices_in(selection)]
        for field, values in iter_field_views(layout, tile_out, target.find_source_box(overlap)):
            continuous = continuous_fields[field]
            local_start = np.subtract(spatial_target.box.start, continuous.origin).tolist()
            local_target = TargetGrid(Box.from_extent(local_start, spatial_target.box.shape), spatial_target.shape)
            resample_field(continuous.upscaler, continuous.volume, continuous.grid, local_target, values, points)
            continuous.constrain_values(values, np.ix_(*local_target.get_positions(points)))
    return out


def sample_points(reconstructor: Reconstructor, step: int, points: Array) -> Array:
    """Return [field, point] for the variable of `reconstructor` at `step` and `points` [count, spatial axes]."""
    variable = reconstructor.variable
    layout = variable.layout
    out = np.empty((variable.field_count, len(points)), layout.dtype)
    for indices in group_points_by_tile(points, variable.grid):
        start = np.zeros(len(layout.shape), int)
        stop = np.array(layout.shape)
        start[layout.spatial_axes] = np.floor(points[indices].min(0)).clip(0)
        stop[layout.spatial_axes] = np.minimum(np.floor(points[indices].max(0)) + 2, variable.grid.shape)
        bounding_box = Box(tuple(start.tolist()), tuple(stop.tolist()))
        for field, continuous in _get_continuous_fields(reconstructor, step, bounding_box).items():
            values = np.empty(len(indices), layout.dtype)
            positions = points[indices] - continuous.origin
            continuous.upscaler.evaluate_at_points(continuous.volume, continuous.grid, positions).store(values)
            continuous.constrain_values(values, list(positions.T))
            out[field, indices] = values
    return out


def _get_continuous_fields(reconstructor: Reconstructor, step: int, box: Box) -> dict[int, _ContinuousField]:
    """Return each field in `box`: from the coarse grid if the model is continuous, else from the written one."""
    variable = reconstructor.variable
    model = reconstructor.model
    margins = [Tricubic.kernel_radius * (axis in variable.layout.spatial_axes) for axis in range(len(box.start))]
    padded_box = box.expand(margins) & Box.from_shape(variable.layout.shape)
    if not (model and isinstance(model, ContinuousUpscaler)):
        return _interpolate_written_grid(reconstructor, step, padded_box)
    records = reconstructor.series.read_records(step, padded_box).values()
    has_only_coarse_values = all(
        record.has_coarse_fields and set(record.field_error_bounds.values()) == {None} and not record.has_masked_values
        for record in records
    )
    if not has_only_coarse_values:
        return _interpolate_written_grid(reconstructor, step, padded_box)
    grid = variable.grid
    cells = grid.get_cell_box(box.select_axes(variable.layout.spatial_axes))
    crop = crop_grid(grid, functools.reduce(Box.__or__, find_regions(model, grid, cells)), model)
    block_ranges = [record.find_valid_ranges(variable.missing_rule) for record in records]
    continuous_fields = {}
    for field, _ in iter_field_indices(variable.layout, box):
        coarse = read_cropped_cells(reconstructor.series, step, field, crop)
        if not (coarse and coarse.is_complete):
            return _interpolate_written_grid(reconstructor, step, padded_box)
        limits = [limit for ranges in block_ranges for limit in ranges.get(field, ())]
        value_range = min(limits), max(limits)
        continuous_fields[field] = _ContinuousField(model, coarse.values[0], crop.grid, crop.origin, value_range)
    reconstructor.get_upscalers()  # This sets `method`.
    return continuous_fields


def _interpolate_written_grid(reconstructor: Reconstructor, step: int, box: Box) -> dict[int, _ContinuousField]:
    variable = reconstructor.variable
    points = box.select_axes(variable.layout.spatial_axes)
    ndim = len(points.shape)
    grid = Grid(points.shape, (1,) * ndim, "mean", (False,) * ndim)
    continuous_fields = {}
    for field, values in iter_field_views(variable.layout, reconstructor.reconstruct_box(step, box), box):
        mask = find_masked(values, variable.missing_rule)
        volume = inpaint_masked(values, mask)
        value_range = volume.min(), volume.max()
        masked = (mask, values) if mask.any() else None
        continuous_fields[field] = _ContinuousField(Tricubic(), volume, grid, points.start, value_range, masked)
    return continuous_fields
