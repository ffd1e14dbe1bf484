"""Positions the members that are tiles of one grid, such as one file for each rank, by their coordinates."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insitu_sr.core.geometry import Array, Shape
from insitu_sr.formats.sequence.catalog import Coordinate, MemberSummary

_MAX_SEAM_RATIO = 3  # of the interval between two tiles to the largest one inside a tile


class _TiledAxis(NamedTuple):
    length: int
    starts: dict[Coordinate, int]  # by a tile's coordinate


class Tiling:
    """The axes on which `summaries` are tiles. `times` has each member's times, or is None if there are none.

    An axis is tiled if members with equal times differ in its coordinate. Without times, they must also overlap by
    less than half. A coordinate that only changes with time is a moving grid.
    """

    def __init__(self, summaries: Sequence[MemberSummary], times: Sequence[Array] | None) -> None:
        self._axes: dict[str, _TiledAxis] = {}
        owners: dict[str, dict[Coordinate, str]] = defaultdict(dict)  # by axis: a member with each coordinate
        first_coordinates: dict[tuple[object, ...], Coordinate] = {}
        tiled_names: dict[str, None] = {}
        for index, summary in enumerate(summaries):
            first_time = None if times is None else times[index][0].item()
            for name, coordinate in summary.coordinates.items():
                owners[name].setdefault(coordinate, summary.member.name)
                if first_coordinates.setdefault((name, first_time, summary.main_names), coordinate) != coordinate:
                    tiled_names[name] = None
        for name in tiled_names:
            if times is not None or _are_adjacent([_get_positions(coordinate) for coordinate in owners[name]]):
                self._axes[name] = _join_coordinates(name, owners[name])

    def __bool__(self) -> bool:
        return bool(self._axes)

    def is_tiled(self, summary: MemberSummary, name: str) -> bool:
        """Return whether the member of `summary` holds a tile of the variable `name`."""
        return any(axis in self._axes and axis in summary.coordinates for axis in summary.layouts[name].axes or ())

    def get_tile_key(self, summary: MemberSummary) -> tuple[Coordinate | None, ...]:
        """Return a key that is equal for members at the position of `summary`."""
        return tuple(summary.coordinates.get(axis) for axis in self._axes)

    def get_tile_start(self, summary: MemberSummary) -> Shape:
        """Return the index of the first point of `summary` on each tiled axis."""
        return tuple(axis.starts.get(summary.coordinates.get(name, b""), 0) for name, axis in self._axes.items())

    def locate_tile(self, summary: MemberSummary, name: str) -> tuple[Shape, Shape]:
        """Return the start of the variable `name` of `summary` on the joined grid, and that grid's shape."""
        layout = summary.layouts[name]
        start, shape = [0] * len(layout.shape), list(layout.shape)
        for index, axis_name in enumerate(layout.axes or ()):
            if axis_name in self._axes and axis_name in summary.coordinates:
                axis = self._axes[axis_name]
                start[index], shape[index] = axis.starts[summary.coordinates[axis_name]], axis.length
        return tuple(start), tuple(shape)


def _get_positions(coordinate: Coordinate) -> Array:
    return np.array(coordinate, np.float64) if isinstance(coordinate, range) else np.frombuffer(coordinate)


def _are_adjacent(coordinates: list[Array]) -> bool:
    """Return whether each of `coordinates` starts beyond the median of the one before it."""
    limits = np.array(sorted((values.min(), np.median(values)) for values in coordinates))
    return bool((limits[1:, 0] > limits[:-1, 1]).all())


def _join_coordinates(name: str, owners: dict[Coordinate, str]) -> _TiledAxis:
    """`owners` names a member for each distinct coordinate of the axis `name`. Tiles may overlap."""
    tiles = {coordinate: _get_positions(coordinate) for coordinate in owners}
    sign = -1 if any(values[0] > values[-1] for values in tiles.values()) else 1
    joined = np.unique(sign * np.concatenate(list(tiles.values())))
    starts = {}
    for coordinate, values in tiles.items():
        start = starts[coordinate] = int(joined.searchsorted(sign * values[0]))
        if not np.array_equal(joined[start : start + len(values)], sign * values):
            raise ValueError(
                f"files with equal times differ in the coordinate {name!r}, but {owners[coordinate]} is not a tile "
                "of one grid with the others: reduce each grid from a directory of its own"
            )
    intervals = np.diff(joined)
    is_inside = np.zeros(len(intervals), bool)
    for coordinate, start in starts.items():
        is_inside[start : start + len(tiles[coordinate]) - 1] = True
    if (
        all(len(values) > 2 for values in tiles.values())
        and intervals.max() > _MAX_SEAM_RATIO * intervals[is_inside].max()
    ):
        index = int(intervals.argmax())
        raise ValueError(
            f"a tile is missing: no file has the coordinate {name!r} between {sign * joined[index]:g} "
            f"and {sign * joined[index + 1]:g}"
        )
    return _TiledAxis(len(joined), starts)
