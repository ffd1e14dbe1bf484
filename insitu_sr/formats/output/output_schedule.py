"""Decides which rank computes which box of a dataset, and in which order.

Decoding a box through consecutive steps is cheap, and starting on another box costs a return to its keyframe. So a
rank takes one bounded box through a keyframe interval, or keeps one box through all steps.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from insitu_sr.core.geometry import Box
from insitu_sr.formats.dataset import Series
from insitu_sr.formats.output_access import OutputAccess
from insitu_sr.parallel.decomposition import (
    Boundaries,
    Decomposition,
    decompose_grid,
    make_regular_boundaries,
    refine_boundaries,
)

_MIN_INTERVAL_STEPS = 16  # Shorter keyframe intervals are merged, since a generator also decodes a step on each side.
_MIN_INTERVAL_COUNT = 8  # Merging leaves at least this many.


class Piece(NamedTuple):
    """One box of a series at one step."""

    series: Series
    step_index: int
    box: Box


class Interval(NamedTuple):
    """Consecutive steps of a series, and the boxes that are each taken through them."""

    series: Series
    step_indices: range
    boxes: Decomposition


@dataclass(frozen=True)
class Round:
    """Intervals whose boxes are dealt to `rank_count` ranks. `first_index` counts the intervals of earlier rounds."""

    first_index: int
    intervals: Sequence[Interval]
    rank_count: int

    @property
    def piece_count(self) -> int:
        """The number of items that `iter_pieces` yields, which is the same for every rank."""
        turn_count = -(-sum(len(interval.boxes) for interval in self.intervals) // self.rank_count)
        return turn_count * self._turn_length

    @property
    def cost(self) -> int:
        """The work of the busiest rank, in points."""
        return self.piece_count * max(interval.boxes.box_cost for interval in self.intervals)

    @property
    def _turn_length(self) -> int:
        return max(len(interval.step_indices) for interval in self.intervals)

    def iter_pieces(self, rank: int) -> Iterator[Piece | None]:
        """Yield the pieces of `rank` in order, and None wherever it is idle."""
        tasks = [(interval, index) for interval in self.intervals for index in range(len(interval.boxes))]
        local_tasks = tasks[rank :: self.rank_count]
        for (series, step_indices, boxes), index in local_tasks:
            box = boxes.get_box(index)
            yield from (Piece(series, step_index, box) for step_index in step_indices)
            yield from [None] * (self._turn_length - len(step_indices))
        yield from [None] * (self.piece_count - len(local_tasks) * self._turn_length)


def decompose_series(series: Series, access: OutputAccess, rank_count: int, max_bytes: int | None) -> Decomposition:
    """Return the boxes of `series` for `rank_count` ranks that `access` allows.

    They hold at most `max_bytes` if possible. If that is None, there is at most one for each rank.
    """
    max_points = None if max_bytes is None else max(max_bytes // series.dtype.itemsize, 1)
    return decompose_grid(_find_boundaries(series, access, rank_count, max_points), rank_count, max_points)


def _find_boundaries(series: Series, access: OutputAccess, rank_count: int, max_points: int | None) -> Boundaries:
    ends = make_regular_boundaries(series.shape, series.shape)
    if series.read_box is None or series.name in access.serial_names:
        return ends
    if series.name in access.chunk_shapes:
        return make_regular_boundaries(series.shape, access.chunk_shapes[series.name])
    axes = range(access.overlap_ndim if series.name in access.overlap_names else len(series.shape))
    axes = axes[:1] if access.needs_slabs else axes
    boundaries = [(series.axis_boundaries or ends)[axis] if axis in axes else ends[axis] for axis in range(len(ends))]
    if series.axis_boundaries is None:
        points_per_rank = -(-math.prod(series.shape) // rank_count)
        max_points = min(max_points or points_per_rank, points_per_rank)
    return boundaries if max_points is None else refine_boundaries(boundaries, max_points, axes)


def decompose_steps(
    all_series: Iterable[Series], access: OutputAccess, rank_count: int, max_bytes: int | None
) -> dict[str, Decomposition]:
    """Return the result of `decompose_series` for each of `all_series` by name, with equal boxes where required."""
    by_name = {series.name: series for series in all_series}
    boxes = {name: decompose_series(series, access, rank_count, max_bytes) for name, series in by_name.items()}
    if overlapping := [by_name[name] for name in access.overlap_names]:
        reference = max(overlapping, key=lambda series: (series.read_box is None, series.step_bytes))
        cuts = boxes[reference.name].cuts[: access.overlap_ndim]
        for series in overlapping:
            boxes[series.name] = Decomposition((*cuts, *((0, length) for length in series.shape[len(cuts) :])))
    return boxes


def list_intervals(series: Series) -> list[range]:
    """Return the step indices of `series` in ranges, each of which can be read without the others."""
    if series.restart_indices is None:
        return [range(index, index + 1) for index in range(len(series))]
    min_length = max(min(_MIN_INTERVAL_STEPS, len(series) // _MIN_INTERVAL_COUNT), 1)
    starts = [0]
    for index in series.restart_indices:
        if starts[-1] + min_length <= index < len(series):
            starts.append(index)
    return list(itertools.starmap(range, itertools.pairwise([*starts, len(series)])))


def plan_rounds(
    all_series: Iterable[Series], access: OutputAccess, rank_count: int, max_bytes: int, first_index: int = 0
) -> list[Round]:
    """Divide `all_series` among `rank_count` ranks, in boxes of at most `max_bytes` that `access` allows.

    Ranks get separate keyframe intervals where there are enough, and otherwise share one. The order of the
    intervals does not depend on `rank_count`, and those before `first_index` are omitted.
    """
    by_name = {series.name: series for series in all_series}
    decompositions: dict[tuple[str, int], Decomposition] = {}

    def get_boxes(series: Series, series_rank_count: int) -> Decomposition:
        key = series.name, series_rank_count
        if key not in decompositions:
            decompositions[key] = decompose_series(series, access, series_rank_count, max_bytes)
        return decompositions[key]

    intervals = [
        (series, step_indices)
        for series in sorted(by_name.values(), key=lambda series: (-series.step_bytes, series.shape))
        for step_indices in ([range(len(series))] if series.name in access.serial_names else list_intervals(series))
    ]
    rounds = []
    while first_index < len(intervals):
        first_series = intervals[first_index][0]
        max_count = max(rank_count // len(get_boxes(first_series, 1)), 1)
        selected = [
            item for item in intervals[first_index : first_index + max_count] if item[0].shape == first_series.shape
        ]
        planned = [
            Interval(series, steps, get_boxes(series, rank_count // len(selected))) for series, steps in selected
        ]
        rounds.append(Round(first_index, planned, rank_count))
        first_index += len(selected)
    return rounds
