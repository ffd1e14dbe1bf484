"""Divides the input of `reduce` among ranks: by keyframe intervals, which costs no compression, and then by blocks."""

import itertools
import math

import numpy as np

from insitu_sr import _core
from insitu_sr.core.downsampling import Scale
from insitu_sr.core.geometry import Box
from insitu_sr.core.options import Options
from insitu_sr.formats.component_axes import find_grid_axes
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.parallel.communicator import Communicator
from insitu_sr.parallel.decomposition import Decomposition, decompose_grid, make_regular_boundaries

MIN_SESSION_BYTES = 8 << 20  # of input, since each session has its own metadata
_MAX_RANK_STEP_BYTES = 256 << 20  # Larger steps are shared by several ranks, to bound each one's memory.
_MIN_GAP_FRACTION = 0.01  # of the longest time step. A session that starts sooner might count as repeating a step.
# Smaller blocks compress worse. By the number of grid axes: a 3D block is a whole tile group of the quality codec.
_MIN_BLOCK_POINTS = {0: 1 << 16, 1: 1 << 16, 2: 1 << 16, 3: 1 << 18}
_MIN_CUT_SPACING = 16  # in points
_MAX_AXIS_CUT_COUNT = 256


def split_into_sessions(dataset: Dataset, keyframe_interval: int | None, rank_count: int) -> list[range]:
    """Return ranges of the steps of `dataset` that separate groups of `rank_count` ranks can write as sessions.

    Each starts at a multiple of `keyframe_interval`.
    """
    interval = keyframe_interval or _core.KEYFRAME_INTERVAL
    step_count = len(dataset.times)
    interval_count = (step_count + interval // 2) // interval
    all_series = dataset.variables.values()
    session_count = min(
        rank_count,
        interval_count,
        sum(series.full_bytes for series in all_series) // MIN_SESSION_BYTES,
        rank_count * _MAX_RANK_STEP_BYTES // sum(series.step_bytes for series in all_series),
    )
    starts = [interval * (interval_count * index // session_count) for index in range(1, session_count)]
    gaps = np.diff(dataset.times)
    if starts and not (gaps.min() > 0 and gaps[np.subtract(starts, 1)].min() > _MIN_GAP_FRACTION * gaps.max()):
        starts = []
    return list(itertools.starmap(range, itertools.pairwise([0, *starts, step_count])))


def _decompose_series(series: Series, scale: Scale | None, rank_count: int) -> Decomposition:
    """Return at most `rank_count` blocks of `series`, which split no coarse cell of `scale`."""
    grid_axes = find_grid_axes(series.shape)
    factors = np.resize(scale or 1, len(series.shape)).tolist()
    spacings = list(series.shape)
    for axis in grid_axes:
        min_spacing = max(_MIN_CUT_SPACING, series.shape[axis] // _MAX_AXIS_CUT_COUNT)
        spacings[axis] = -(-min_spacing // factors[axis]) * factors[axis]
    point_count = math.prod(series.shape[axis] for axis in grid_axes)
    if grid_axes and grid_axes[0] and factors[0] == 1:  # Ensemble members or mesh blocks are coded separately anyway.
        spacings[0] = 1
        point_count *= series.shape[0]
    max_count = max(point_count // _MIN_BLOCK_POINTS[min(len(grid_axes), 3)], 1)
    return decompose_grid(make_regular_boundaries(series.shape, spacings), min(rank_count, max_count))


def assign_blocks(dataset: Dataset, options_by_name: dict[str, Options], communicator: Communicator) -> dict[str, Box]:
    """Return this rank's block of each variable that it has one of. Small variables go to different ranks."""
    local_blocks = {}
    first_rank = 0
    for name, series in dataset.variables.items():
        blocks = _decompose_series(series, options_by_name[name].scale, communicator.size)
        if (index := (communicator.rank - first_rank) % communicator.size) < len(blocks):
            local_blocks[name] = blocks.get_box(index)
        first_rank += len(blocks)
    return local_blocks
