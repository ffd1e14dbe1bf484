"""Index boxes, and the fine and coarse grids of a field."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Box:
    """The indices from `start` up to, but not including, `stop`."""

    start: Shape
    stop: Shape

    @classmethod
    def from_shape(cls, shape: Sequence[int]) -> Box:
        """Return the box of all indices of an array of `shape`."""
        return cls((0,) * len(shape), tuple(shape))

    @classmethod
    def from_extent(cls, start: Sequence[int], shape: Sequence[int]) -> Box:
        """Return the box of `shape` that begins at `start`."""
        return cls(tuple(start), tuple(first + length for first, length in zip(start, shape, strict=True)))

    @property
    def shape(self) -> Shape:
        return tuple(max(stop - start, 0) for start, stop in zip(self.start, self.stop, strict=True))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def __and__(self, other: Box) -> Box:
        """Return the intersection with `other`, which may be empty."""
        return Box(tuple(map(max, self.start, other.start)), tuple(map(min, self.stop, other.stop)))

    def __or__(self, other: Box) -> Box:
        """Return the bounding box of this box and `other`."""
        return Box(tuple(map(min, self.start, other.start)), tuple(map(max, self.stop, other.stop)))

    def get_slices_in(self, outer: Box) -> tuple[slice, ...]:
        """Return the slices that select this box from an array that covers `outer`."""
        axes = zip(self.start, self.stop, outer.start, strict=True)
        return tuple(slice(start - offset, stop - offset) for start, stop, offset in axes)

    def select_axes(self, axes: Sequence[int]) -> Box:
        """Return the projection of this box onto `axes`."""
        return Box(tuple(self.start[axis] for axis in axes), tuple(self.stop[axis] for axis in axes))

    def expand(self, margin: int | Sequence[int]) -> Box:
        """Return this box with `margin` more indices on each side, which is one number or one for each axis."""
        margins = [margin] * len(self.start) if isinstance(margin, int) else margin
        return Box(tuple(map(operator.sub, self.start, margins)), tuple(map(operator.add, self.stop, margins)))

    def iter_tiles(self, tile_shape: Sequence[int], selection: Box | None = None) -> Iterator[Box]:
        """Yield disjoint boxes of at most `tile_shape` that cover this box, in C order.

        With `selection`, which lies in this box, only the tiles that overlap it are visited.
        """
        selection = selection or self
        axes = zip(self.start, selection.start, selection.stop, tile_shape, strict=True)
        starts = [range(first - (first - origin) % edge, stop, edge) for origin, first, stop, edge in axes]
        for start in itertools.product(*starts):
            yield Box.from_extent(start, tile_shape) & self


@dataclass(frozen=True)
class Grid:
    """The spatial axes of a field. Coarse cells start at the origin, and the last on an axis may be partial."""

    shape: Shape
    scale: Shape
    filter: str
    periodic: tuple[bool, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def coarse_shape(self) -> Shape:
        return self.get_cell_box(Box.from_shape(self.shape)).stop

    def get_cell_box(self, points: Box) -> Box:
        """Return the coarse cells that contain the fine `points`."""
        return Box(
            tuple(start // factor for start, factor in zip(points.start, self.scale, strict=True)),
            tuple(-(-stop // factor) for stop, factor in zip(points.stop, self.scale, strict=True)),
        )

    def get_point_box(self, cells: Box) -> Box:
        """Return the fine points of `cells`. A partial cell counts as full, so they may exceed the grid."""
        return Box(
            tuple(start * factor for start, factor in zip(cells.start, self.scale, strict=True)),
            tuple(stop * factor for stop, factor in zip(cells.stop, self.scale, strict=True)),
        )

    def align_to_cells(self, points: Box) -> Box:
        """Return all points of the grid in the cells that contain `points`."""
        return self.get_point_box(self.get_cell_box(points)) & Box.from_shape(self.shape)

    def add_halo(self, cells: Box, halo: int) -> Box:
        """Return `cells` with `halo` more on each side, clipped at non-periodic boundaries."""
        axes = list(zip(cells.start, cells.stop, self.coarse_shape, self.periodic, strict=True))
        return Box(
            tuple(start - halo if is_periodic else max(start - halo, 0) for start, _, _, is_periodic in axes),
            tuple(stop + halo if is_periodic else min(stop + halo, count) for _, stop, count, is_periodic in axes),
        )

    def to_cell_coordinates(self, axis: int, points: Array) -> Array:
        """Convert `points` on `axis` from fine indices to coordinates in which cell centres are integers."""
        factor = self.scale[axis]
        last_cell = self.coarse_shape[axis] - 1
        uniform = (points + 0.5) / factor - 0.5
        last_width = self.shape[axis] / factor - last_cell  # A partial cell's centre is closer to its neighbour's.
        near_end = last_cell - 1 + (uniform - last_cell + 1) * 2 / (1 + last_width)
        return np.asarray(np.where(uniform > last_cell - 1, near_end, uniform))

    def points_to_cell_coordinates(self, points: Array) -> Array:
        """Apply `to_cell_coordinates` to `points` of shape [count, axes]."""
        return np.stack([self.to_cell_coordinates(axis, indices) for axis, indices in enumerate(points.T)], -1)

    def get_source_indices(self, cells: Box) -> list[NDArray[np.int64]]:
        """Return the indices of `cells` for each axis, wrapped if it is periodic and clamped otherwise."""
        axes = zip(map(np.arange, cells.start, cells.stop), self.coarse_shape, self.periodic, strict=True)
        return [indices % count if is_periodic else indices.clip(0, count - 1) for indices, count, is_periodic in axes]

    def extract_cells(self, coarse: Array, cells: Box) -> Array:
        """Return `cells` of the volume `coarse`. Those outside it are mapped by `get_source_indices`."""
        axes = zip(cells.start, cells.stop, coarse.shape, strict=True)
        is_inside = [start >= 0 and stop <= count for start, stop, count in axes]
        result = coarse[tuple(span if is_inside[axis] else slice(None) for axis, span in enumerate(cells.slices))]
        if all(is_inside):
            return result
        for axis, indices in enumerate(self.get_source_indices(cells)):
            if not is_inside[axis]:
                result = result.take(indices, axis)
        return result

    def get_outside_fractions(self, cells: Box) -> list[NDArray[np.float32]]:
        """Return, for each axis, the fraction of each of `cells` that lies outside the grid."""
        fractions = []
        axes = zip(cells.start, cells.stop, self.shape, self.scale, self.periodic, strict=True)
        for start, stop, length, factor, is_periodic in axes:
            indices = np.arange(start, stop)
            if is_periodic:
                indices %= -(-length // factor)
            fractions.append(np.where(indices < 0, 1, (indices + 1 - length / factor).clip(0, 1)).astype(np.float32))
        return fractions


def format_shape(shape: Sequence[int]) -> str:
    """Return `shape` as text, such as "64 × 32"."""
    return " × ".join(map(str, shape)) or "scalar"
