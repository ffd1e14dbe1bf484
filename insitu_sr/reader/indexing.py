"""NumPy indexing for a series that is computed on demand."""

import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from insitu_sr.core.geometry import Array, Box, Shape

TILE_POINTS = 1 << 18  # Scattered points are read in boxes of about one tile group.
MAX_SPARSITY = 16  # A selection of fewer than one in this many points of its bounding box is read in parts.
STRIDED_PART_TILES = 4  # The edge of a part along a strided axis, in tiles.


class _AxisPart(NamedTuple):
    """Part of a selection along `axis`: `source` indexes the points `span`, and `target` indexes the result."""

    axis: int
    span: range
    source: Any
    target: Any


class LazySeries(ABC):
    """An array with steps first. Indexing computes the selected steps, in boxes around the selected points."""

    shape: Shape
    dtype: np.dtype[Any]

    @abstractmethod
    def read_box(self, step: int, box: Box, out: Array | None = None) -> Array:
        """Return the values in `box` at `step`, in `out` if that is given."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[step] for step in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a run's values are computed, so they cannot be viewed without a copy")
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        local_key = _expand_key(key, self.shape)  # It becomes the key for an array of the computed points only.
        positions = [position for position, item in enumerate(local_key) if item is not None and item is not Ellipsis]
        step_item, *items = (
            _normalise_item(local_key[position], axis, self.shape[axis]) for axis, position in enumerate(positions)
        )
        steps, local_step_item = _localise_steps(step_item)
        spans = list(map(_get_span, items))
        box = Box(tuple(span.start for span in spans), tuple(span.stop for span in spans))
        if box.size > TILE_POINTS and box.size > MAX_SPARSITY * _count_points(items) > 0:
            values, local_items = self._read_sparse(steps, items)
        else:
            values = np.empty((len(steps), *box.shape), self.dtype)
            for index, step in enumerate(steps if box.size else ()):
                self.read_box(step, box, values[index, ...])
            local_items = list(map(_localise_item, items, spans))
        for position, item in zip(positions, (local_step_item, *local_items), strict=True):
            local_key[position] = item
        return values[tuple(local_key)]

    def _read_sparse(self, steps: Sequence[int], items: Sequence[range | Array]) -> tuple[Array, list[Any]]:
        """Return the points that `items` select at `steps`, and the items that select them from that array.

        The points of all index arrays are listed along the axis of the first, and the others have length 1.
        """
        edge = round(TILE_POINTS ** (1 / len(items)))
        shape = [len(item) if isinstance(item, range) else 1 for item in items]
        local_items: list[Any] = [
            slice(None, None, 1 if item.step > 0 else -1) if isinstance(item, range) else 0 for item in items
        ]
        choices = [_split_range(axis, item, edge) for axis, item in enumerate(items) if isinstance(item, range)]
        if array_axes := [axis for axis, item in enumerate(items) if not isinstance(item, range)]:
            points = np.stack(np.broadcast_arrays(*(items[axis] for axis in array_axes)))
            shape[array_axes[0]] = points[0].size
            local_items[array_axes[0]] = np.arange(points[0].size).reshape(points.shape[1:]) if points.ndim > 1 else 0
            choices.append(_split_points(array_axes, points.reshape(len(array_axes), -1), edge))
        values = np.empty((len(steps), *shape), self.dtype)
        for choice in itertools.product(*choices):
            _, spans, sources, targets = zip(*sorted(itertools.chain(*choice)), strict=True)
            box = Box(tuple(span.start for span in spans), tuple(span.stop for span in spans))
            for index, step in enumerate(steps):
                values[index][targets] = self.read_box(step, box)[sources]
        return values, local_items


def _split_range(axis: int, item: range, edge: int) -> list[list[_AxisPart]]:
    """Divide the indices `item`, in ascending order, so that no part spans a gap of a whole tile's `edge`."""
    indices = item if item.step > 0 else item[::-1]
    part_length = 1 if indices.step >= edge else STRIDED_PART_TILES * edge // indices.step
    targets = [slice(first, first + part_length) for first in range(0, len(indices), part_length)]
    return [
        [_AxisPart(axis, _get_span(indices[target]), slice(None, None, indices.step), target)] for target in targets
    ]


def _split_points(axes: Sequence[int], points: Array, edge: int) -> list[list[_AxisPart]]:
    """Group `points` [axis of `axes`, point] by tiles of `edge`."""
    groups = []
    for indices in group_equal_rows((points // edge).T):
        targets = [indices, *[0] * (len(axes) - 1)]
        parts = zip(axes, points[:, indices], targets, strict=True)
        groups.append([_AxisPart(axis, _get_span(row), row - row.min(), target) for axis, row, target in parts])
    return groups


def group_equal_rows(rows: Array) -> list[Array]:
    """Return the indices of each group of equal `rows`, of which there is at least one."""
    order = np.lexsort(rows.T)
    return np.split(order, np.flatnonzero(np.diff(rows[order], axis=0).any(1)) + 1)


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == bool


def _count_indexed_axes(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return int(item.ndim) if _is_mask(item) else 1


def _expand_key(key: Any, shape: Shape) -> list[Any]:
    """Return `key` as one slice or integer array for each axis of `shape`, with any None and Ellipsis retained."""
    items: list[Any] = [
        item if item is None or item is Ellipsis or isinstance(item, slice) else np.asarray(item)
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    indexed_count = sum(map(_count_indexed_axes, items))
    if indexed_count > len(shape):
        raise IndexError(f"too many indices: the series has {len(shape)} axes, but {indexed_count} were indexed")
    implicit_slices = [slice(None)] * (len(shape) - indexed_count)
    expanded: list[Any] = []
    axis = 0
    for item in items:
        axis_count = _count_indexed_axes(item)
        if item is Ellipsis:  # It is retained, because even an empty one separates advanced indices.
            expanded += [*implicit_slices, Ellipsis]
            axis += len(implicit_slices)
            implicit_slices = []
        elif _is_mask(item):
            if not axis_count or np.shape(item) != shape[axis : axis + axis_count]:
                raise IndexError(f"a mask of shape {np.shape(item)} does not match axis {axis} of {shape}")
            expanded += np.nonzero(item)
        else:
            expanded.append(item)
        axis += axis_count
    return expanded + implicit_slices


def _normalise_item(item: Any, axis: int, length: int) -> range | Array:
    """Return the non-negative indices that the slice or array `item` selects on `axis`, which has `length`."""
    if isinstance(item, slice):
        return range(length)[item]
    if item.size and item.dtype.kind not in "iu":
        raise IndexError("only integers, slices, ellipsis, None, and integer or boolean arrays are valid indices")
    if item.size and not -length <= item.min() <= item.max() < length:
        invalid_index = item.max() if item.max() >= length else item.min()
        raise IndexError(f"index {invalid_index} is out of bounds for axis {axis} with size {length}")
    return np.asarray(item.astype(np.int64) % length)


def _count_points(items: Sequence[range | Array]) -> int:
    try:
        array_shape = np.broadcast_shapes(*(item.shape for item in items if not isinstance(item, range)))
    except ValueError as error:
        raise IndexError(f"the index arrays do not match: {error}") from None
    return math.prod(array_shape) * math.prod(len(item) for item in items if isinstance(item, range))


def _get_span(item: range | Array) -> range:
    """Return the indices from the lowest to the highest of `item`."""
    if isinstance(item, range):
        return range(min(item[0], item[-1]), max(item[0], item[-1]) + 1) if item else range(0)
    return range(int(item.min()), int(item.max()) + 1) if item.size else range(0)


def _localise_item(item: range | Array, span: range) -> Any:
    """Return `item` as an index into the points `span`."""
    if isinstance(item, range):
        return slice(None, None, item.step)
    return item - span.start if item.ndim else operator.index(item - span.start)


def _localise_steps(item: range | Array) -> tuple[Sequence[int], Any]:
    """Return the distinct steps of `item` in ascending order, and `item` as an index into them."""
    if isinstance(item, range):
        direction = 1 if item.step > 0 else -1
        return item[::direction], slice(None, None, direction)
    steps = np.unique(item)
    return steps.tolist(), np.searchsorted(steps, item) if item.ndim else 0
