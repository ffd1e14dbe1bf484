"""Cartesian decompositions of a grid, cut where its chunks end."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from insitu_sr.core.geometry import Box, Shape

type Boundaries = Sequence[Sequence[int]]  # For each axis, ascending indices from 0 to its length.

# The cost of a cut, in layers of points. The last axis costs more, since cutting it shortens the runs in a file.
_CUT_COST = 8
_LAST_AXIS_CUT_COST = 24
_FALLBACK_CHUNK_LENGTHS = (1 << 18, 1 << 12, 512, 64, 16, 4, 1)


@dataclass(frozen=True)
class Decomposition:
    """The boxes between `cuts`, numbered in C order."""

    cuts: tuple[Shape, ...]

    @cached_property
    def counts(self) -> Shape:
        """The number of boxes along each axis."""
        return tuple(len(cuts) - 1 for cuts in self.cuts)

    @cached_property
    def max_shape(self) -> Shape:
        """The shape of the largest box."""
        return tuple(int(np.diff(cuts).max()) for cuts in self.cuts)

    @cached_property
    def box_cost(self) -> int:
        """The cost of the largest box, in points."""
        return math.prod(map(_compute_axis_cost, self.cuts, _list_cut_costs(len(self.cuts))))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[Box]:
        return map(self.get_box, range(len(self)))

    def get_box(self, index: int) -> Box:
        """Return the box with the number `index`."""
        axes = list(zip(self.cuts, np.unravel_index(index, self.counts), strict=True))
        return Box(
            tuple(cuts[position] for cuts, position in axes), tuple(cuts[position + 1] for cuts, position in axes)
        )

    def find_neighbours(self, index: int, axis: int) -> tuple[int | None, int | None]:
        """Return the numbers of the boxes before and after box `index` on `axis`, or None where there is none."""
        stride = math.prod(self.counts[axis + 1 :])
        position = index // stride % self.counts[axis]
        return index - stride if position else None, index + stride if position + 1 < self.counts[axis] else None


def make_regular_boundaries(shape: Shape, chunk_shape: Sequence[int]) -> list[list[int]]:
    """Return the boundaries of chunks of `chunk_shape` in a grid of `shape`."""
    return [[*range(0, length, step), length] for length, step in zip(shape, chunk_shape, strict=True)]


def refine_boundaries(boundaries: Boundaries, max_points: int, axes: Sequence[int]) -> Boundaries:
    """Return `boundaries`, with regular ones added on `axes` if a chunk has more than `max_points`."""
    refined = list(boundaries)
    for chunk_length, axis in itertools.product(_FALLBACK_CHUNK_LENGTHS, axes):
        if math.prod(int(np.diff(indices).max()) for indices in refined) <= max_points:
            break
        intervals = itertools.pairwise(refined[axis])
        refined[axis] = [*(i for start, stop in intervals for i in range(start, stop, chunk_length)), refined[axis][-1]]
    return refined


def decompose_grid(boundaries: Boundaries, rank_count: int, max_points: int | None = None) -> Decomposition:
    """Return the decomposition at `boundaries` that `rank_count` ranks finish soonest.

    With `max_points`, a rank may get several boxes, each within that limit if `boundaries` allow it. Otherwise it
    gets at most one.
    """
    cut_costs = _list_cut_costs(len(boundaries))
    candidates = [
        [(cuts, int(np.diff(cuts).max()), _compute_axis_cost(cuts, cut_cost)) for cuts in _list_cuts(indices)]
        for indices, cut_cost in zip(boundaries, cut_costs, strict=True)
    ]

    def compute_sort_key(axes: tuple[tuple[Shape, int, int], ...]) -> tuple[int, ...]:
        counts = [len(cuts) - 1 for cuts, _, _ in axes]
        turn_count = -(-math.prod(counts) // rank_count)
        point_count = math.prod(length for _, length, _ in axes)
        excess = turn_count - 1 if max_points is None else max(point_count - max_points, 0)
        return excess, turn_count * math.prod(cost for _, _, cost in axes), math.prod(counts), *counts[::-1]

    return Decomposition(tuple(cuts for cuts, _, _ in min(itertools.product(*candidates), key=compute_sort_key)))


def _list_cut_costs(ndim: int) -> list[int]:
    return [_LAST_AXIS_CUT_COST if axis == ndim - 1 else _CUT_COST for axis in range(ndim)]


def _compute_axis_cost(cuts: Shape, cut_cost: int) -> int:
    """Return the longest interval of `cuts` and the cost of its ends, which is less on a short axis."""
    return int(np.diff(cuts).max()) + min(cut_cost, cuts[-1] // 8) * min(len(cuts) - 2, 2)


def _list_cuts(indices: Sequence[int]) -> list[Shape]:
    """Return, for each number of chunks in a part, the most even subset of the boundaries `indices`."""
    chunk_count = len(indices) - 1
    part_counts = sorted({-(-chunk_count // length) for length in range(1, chunk_count + 1)})
    return [tuple(indices[-(-part * chunk_count // count)] for part in range(count + 1)) for count in part_counts]
