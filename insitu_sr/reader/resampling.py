"""The geometry of other grids than the written one, and of scattered points.

Positions are fractional indices of the written grid, in which point i covers i - 1/2 to i + 1/2.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from insitu_sr.core.attributes import AXIS_POSITIONS, DEFAULT_GRID_GEOMETRY, Attributes, get_origin_and_spacing
from insitu_sr.core.geometry import Array, Box, Grid, Shape, format_shape
from insitu_sr.core.interpolation import interpolate_coordinate
from insitu_sr.models.protocols import ContinuousUpscaler
from insitu_sr.reader.indexing import group_equal_rows
from insitu_sr.reader.tiling import get_tile_edge

MAX_STEP_POINTS = 1 << 33  # In one step of a new grid.
TILE_POINTS = 1 << 21  # The maximum number of output points in one call of an upscaler.

type Factors = float | Sequence[float]


@dataclass(frozen=True)
class TargetGrid:
    """A grid of `shape` equal cells that covers `box` of the written grid."""

    box: Box
    shape: Shape

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.box.shape) or min(self.shape) < 1:
            raise ValueError(
                f"the shape {format_shape(self.shape)} needs a positive size for each of {len(self.box.shape)} axes"
            )
        if math.prod(self.shape) > max(MAX_STEP_POINTS, self.box.size):
            raise ValueError(
                f"the shape {format_shape(self.shape)} exceeds the limit of 2^33 points per step: choose a region"
            )

    @classmethod
    def from_factors(cls, box: Box, factors: Factors) -> TargetGrid:
        """Return the grid over `box` whose shape is the box's times `factors`, rounded."""
        ndim = len(box.shape)
        has_valid_shape = np.shape(factors) in ((), (ndim,))
        if not has_valid_shape or not all(0 < factor < MAX_STEP_POINTS for factor in np.ravel(factors)):
            raise ValueError(f"the scale must be one positive number, or one for each of {ndim} axes")
        return cls(box, tuple(max(round(length), 1) for length in np.multiply(box.shape, factors).tolist()))

    def check_axes_unchanged(self, axes: Iterable[int], name: str) -> None:
        """Raise ValueError, naming the variable `name`, if this grid changes the resolution of one of `axes`."""
        for axis in axes:
            if self.shape[axis] != self.box.shape[axis]:
                raise ValueError(f"axis {axis} of {name!r} was not downsampled, so its size cannot change")

    @property
    def pitch(self) -> Array:
        """The cell width on each axis, in points of the written grid."""
        return np.divide(self.box.shape, self.shape)

    @property
    def positions(self) -> list[Array]:
        """The result of `get_positions` for all points."""
        return self.get_positions(Box.from_shape(self.shape))

    def get_positions(self, selection: Box) -> list[Array]:
        """Return, for each axis, the positions in the written grid of this grid's points `selection`."""
        axes = zip(self.box.start, selection.start, selection.stop, self.pitch, strict=True)
        return [origin - 0.5 + (np.arange(start, stop) + 0.5) * pitch for origin, start, stop, pitch in axes]

    def find_source_box(self, selection: Box) -> Box:
        """Return the smallest box of the written grid that covers this grid's points `selection`."""
        axes = list(zip(self.box.start, self.box.shape, self.shape, selection.start, selection.stop, strict=True))
        return Box(
            tuple(origin + start * extent // size for origin, extent, size, start, _ in axes),
            tuple(origin - (-stop * extent // size) for origin, extent, size, _, stop in axes),
        )

    def map_boundaries(self, boundaries: Sequence[Sequence[int]]) -> list[list[int]]:
        """Return the indices of this grid, with 0 and its length, at `boundaries` of each axis of the written one."""
        return [
            sorted({0, size, *(min(max((index - origin) * size // extent, 0), size) for index in indices)})
            for indices, origin, extent, size in zip(
                boundaries, self.box.start, self.box.shape, self.shape, strict=True
            )
        ]

    def select_axes(self, axes: Sequence[int]) -> TargetGrid:
        """Return the projection of this grid onto `axes`."""
        return TargetGrid(self.box.select_axes(axes), tuple(self.shape[axis] for axis in axes))

    def transform_attributes(self, attrs: Attributes) -> Attributes:
        """Return `attrs` with this grid's `origin` and `spacing`, or without them if they cannot be converted."""
        other_attrs = {name: value for name, value in attrs.items() if name not in DEFAULT_GRID_GEOMETRY}
        for axis in range(len(self.shape)):
            if (key := f"{AXIS_POSITIONS}{axis}") in attrs:
                indices = self.select_axes([axis]).positions[0]
                other_attrs[key] = tuple(interpolate_coordinate(np.asarray(attrs[key]).ravel(), indices).tolist())
        geometry = get_origin_and_spacing(attrs, len(self.shape))
        if geometry is None:
            return other_attrs
        origin, spacing = geometry
        first_position = np.add(self.box.start, (self.pitch - 1) / 2)
        return other_attrs | {
            "origin": tuple((origin + first_position * spacing).tolist()),
            "spacing": tuple((self.pitch * spacing).tolist()),
        }


def parse_region(region: Sequence[slice] | None, shape: Shape) -> Box:
    """Return the box that the slices `region` select from a grid of `shape`. None selects all of it."""
    if region is None:
        return Box.from_shape(shape)
    if len(region) != len(shape) or not all(isinstance(item, slice) and item.step in (None, 1) for item in region):
        raise ValueError(f"the region needs a range with no step for each axis of {format_shape(shape)}")
    axes = list(zip(region, shape, strict=True))
    ranges = [range(length)[item] for item, length in axes]
    is_outside = any(abs(limit or 0) > length for item, length in axes for limit in (item.start, item.stop))
    if is_outside or not all(ranges):
        raise ValueError(f"the region is empty, or reaches outside the grid {format_shape(shape)}")
    return Box(tuple(indices.start for indices in ranges), tuple(indices.stop for indices in ranges))


def resample_field(
    upscaler: ContinuousUpscaler,
    volume: Array,
    grid: Grid,
    target: TargetGrid,
    out: Array,
    selection: Box | None = None,
) -> None:
    """Evaluate `upscaler` on the coarse `volume` of `grid`, in tiles of bounded size.

    `out` receives the points `selection` of `target`, by default all.
    """
    positions = target.get_positions(selection or Box.from_shape(target.shape))
    points_per_cell = grid.scale / target.pitch
    tile_shape = (get_tile_edge(grid.ndim) * points_per_cell).clip(1, TILE_POINTS ** (1 / grid.ndim))
    for tile in Box.from_shape(out.shape).iter_tiles(tile_shape.round().astype(int).tolist()):
        tile_positions = [axis_positions[span] for axis_positions, span in zip(positions, tile.slices, strict=True)]
        upscaler.evaluate_on_axes(volume, grid, tile_positions, target.pitch).store(out[tile.slices])


def group_points_by_tile(points: Array, grid: Grid) -> Iterator[Array]:
    """Yield the indices into `points` [count, axes], in groups that each lie in one tile of `grid`."""
    if not len(points):
        return
    yield from group_equal_rows((points + 0.5) // (get_tile_edge(grid.ndim) * np.array(grid.scale)))


def validate_points(points: Array, shape: Shape, periodic: Sequence[bool]) -> Array:
    """Return `points` as [count, axes], wrapped on `periodic` axes. They must lie in a grid of `shape`."""
    if points.shape[-1:] != (len(shape),):
        raise ValueError(
            f"each point needs {len(shape)} coordinates along the last axis, but the array is {points.shape}"
        )
    flat = points.reshape(-1, len(shape))
    is_outside = ~np.isfinite(flat) | (~np.array(periodic) & ((flat < -0.5) | (flat > np.array(shape) - 0.5)))
    if is_outside.any():
        first_point = tuple(flat[is_outside.any(1)][0].tolist())
        raise ValueError(f"the point {first_point} lies outside the grid {format_shape(shape)}")
    return np.where(periodic, (flat + 0.5) % shape - 0.5, flat)
