"""The boundaries at which a variable can be divided among workers without decoding anything twice."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.storage.stored_run import LostStepError, StoredVariable

type Boundaries = tuple[int, ...]  # Ascending indices along one axis, from 0 to its length.

TARGET_CHUNK_BYTES = 32 << 20  # One keyframe interval of one float32 tile group.
MAX_CHUNK_BYTES = 256 << 20
_UNTILED_SECTIONS = "coarse", "exact", "bounded", "lossless"


class ChunkGrid(NamedTuple):
    """The keyframes of a variable, and the edges of its tile groups or blocks on each other axis."""

    step_boundaries: Boundaries
    axis_boundaries: tuple[Boundaries, ...]

    def get_chunk_lengths(self, itemsize: int) -> list[tuple[int, ...]]:
        """Return the lengths of chunks on each axis, with steps first, for values of `itemsize` bytes.

        Chunks are merged up to TARGET_CHUNK_BYTES and the default keyframe interval. Only those above MAX_CHUNK_BYTES
        are split, in time first, since a chunk decodes all of a block that has no tile groups.
        """
        axes = [self.step_boundaries, *self.axis_boundaries]

        def count_bytes(candidate: Sequence[Boundaries]) -> int:
            return itemsize * math.prod(map(_get_max_length, candidate))

        while count_bytes(axes) > MAX_CHUNK_BYTES:
            axis = 0 if _get_max_length(axes[0]) > 1 else int(np.argmax(list(map(_get_max_length, axes))))
            axes[axis] = _split_longest(axes[axis])
        growing_axes = list(range(len(axes)))
        while growing_axes:
            axis = min(growing_axes, key=lambda index: (index > 0, _get_max_length(axes[index]), -index))
            merged = (*axes[axis][:-1:2], axes[axis][-1])
            is_too_long = axis == 0 and _get_max_length(merged) > _core.KEYFRAME_INTERVAL
            is_too_large = count_bytes([*axes[:axis], merged, *axes[axis + 1 :]]) > TARGET_CHUNK_BYTES
            if merged == axes[axis] or is_too_long or is_too_large:
                growing_axes.remove(axis)
            else:
                axes[axis] = merged
        return [tuple(np.diff(boundaries).tolist()) for boundaries in axes]


def _get_max_length(boundaries: Boundaries) -> int:
    return int(np.diff(boundaries).max())


def _split_longest(boundaries: Boundaries) -> Boundaries:
    """Halve each interval that is over half as long as the longest."""
    max_length = _get_max_length(boundaries) // 2
    middles = [(start + stop) // 2 for start, stop in itertools.pairwise(boundaries) if stop - start > max_length]
    return tuple(sorted({*boundaries, *middles}))


def read_chunk_grid(variable: StoredVariable) -> ChunkGrid:
    """Return the chunk grid of `variable`. It reads one summary for each keyframe interval, and no record."""
    return ChunkGrid(_find_keyframes(variable), _find_axis_boundaries(variable))


def _find_keyframes(variable: StoredVariable) -> Boundaries:
    if not variable.layout.is_downsampled:
        return tuple(range(len(variable) + 1))
    boundaries = [len(variable)]
    while boundaries[-1]:
        step = boundaries[-1] - 1
        with suppress(LostStepError):
            step = max(step - variable.get_summary(step).steps_since_keyframe, 0)
        boundaries.append(step)
    return tuple(reversed(boundaries))


def _find_axis_boundaries(variable: StoredVariable) -> tuple[Boundaries, ...]:
    """The blocks of one step stand for all. On each axis, those that touch the origin's line along it are used."""
    layout = variable.layout
    boundaries = [{0, length} for length in layout.shape]
    get_group_boundaries = functools.cache(_core.get_tile_group_boundaries)
    middle = len(variable) // 2  # The first step is often constant or lossless.
    for step in itertools.chain(range(middle, len(variable)), range(middle)):
        try:
            limits = variable.get_block_limits(step)
            summary = variable.get_summary(step)
        except LostStepError:
            continue
        sizes = summary.section_sizes
        has_tile_groups = sizes.get("detail", 0) > sum(sizes.get(name, 0) for name in _UNTILED_SECTIONS)
        for start, stop in limits[np.count_nonzero(limits[:, 0], 1) <= 1]:
            for axis, index in enumerate(start.tolist()):
                boundaries[axis].add(index)
            if has_tile_groups:
                group_boundaries = get_group_boundaries(tuple((stop - start)[layout.spatial_axes].tolist()))
                for axis, offsets in zip(layout.spatial_axes, group_boundaries, strict=True):
                    if not np.delete(start, axis).any():
                        boundaries[axis].update((start[axis] + np.array(offsets)).tolist())
        break
    return tuple(tuple(sorted(indices)) if len(indices) > 1 else (0, 0) for indices in boundaries)
