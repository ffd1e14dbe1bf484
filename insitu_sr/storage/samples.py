"""A run's full-resolution samples, which are tiles aligned to coarse cells."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box, Grid, Shape
from insitu_sr.storage.block_decoding import WINDOW_LENGTH, DecodedSeries
from insitu_sr.storage.stored_run import LostStepError, Records, StoredVariable

MAX_SAMPLED_STEPS = 8 * _core.KEYFRAME_INTERVAL
MAX_DECODED_CELLS = 1 << 28  # The coarse cells decoded for one fit, unless a single keyframe interval has more.
MAX_SAMPLED_BLOCKS = 1024  # The records of one step that are searched for samples.
MAX_SAMPLED_POINTS = 1 << 27  # The blocks of one step that are decoded for their samples, unless one has more.

type Fragment = tuple[Box, Array]  # A box of points and its values.


@dataclass(frozen=True)
class Sample:
    """One tile of one field."""

    field: int
    cells: Box
    values: Array  # All points of `cells`, with NaN at those that the run does not store.


def select_sampled_steps(variable: StoredVariable, candidate_steps: range | None = None) -> list[int]:
    """Return the intact steps of `variable` that a fit reads, out of `candidate_steps` or else of all.

    A short run is read completely, and a long one in evenly spaced keyframe intervals.
    """
    if candidate_steps is None:
        candidate_steps = range(len(variable))
    interval = _core.KEYFRAME_INTERVAL
    max_steps = min(MAX_SAMPLED_STEPS, MAX_DECODED_CELLS // variable.coarse_cell_count)
    interval_count = -(-len(candidate_steps) // interval)
    sampled_count = min(max(max_steps // interval, 1), interval_count)
    starts = [(2 * index + 1) * interval_count // (2 * sampled_count) * interval for index in range(sampled_count)]
    steps = (step for start in starts for step in candidate_steps[start : start + interval])
    return [step for step in steps if not variable.is_known_lost(step)]


def draw_random_tiles(grid: Grid, tile_shape: Shape, count: int, rng: np.random.Generator) -> Iterator[Box]:
    """Yield the cells of at most `count` distinct tiles of `grid`, drawn by `rng` from the tiling by `tile_shape`."""
    tile_counts = tuple(-(-length // edge) for length, edge in zip(grid.coarse_shape, tile_shape, strict=True))
    total = math.prod(tile_counts)
    for tile_index in np.sort(rng.choice(total, min(count, total), replace=False)):
        start = np.array(np.unravel_index(tile_index, tile_counts)) * tile_shape
        yield Box.from_extent(start.tolist(), tile_shape)


def assemble_sample(grid: Grid, field: int, cells: Box, fragments: Iterable[Fragment]) -> Sample:
    """Return the sample of `field` at `cells` of `grid`, filled from the `fragments` that overlap it."""
    points = grid.get_point_box(cells)
    values = np.full(points.shape, np.nan)
    for box, fragment_values in fragments:
        overlap = box & points
        if overlap.size:
            values[overlap.get_slices_in(points)] = fragment_values[overlap.get_slices_in(box)]
    return Sample(field, cells, values)


def read_samples(series: DecodedSeries, step: int, tile_count: int) -> list[Sample]:
    """Return the samples of `series` at `step`, in an order that does not depend on the decomposition.

    Blocks with only a coarse grid store samples, of which a bounded, seeded selection is read. Blocks with full values
    contribute `tile_count` random tiles of each field, seeded by `step`. Lost blocks contribute nothing.
    """
    variable = series.variable
    grid = variable.grid
    tile_shape = tuple(variable.layout.sample_tile_cells)
    try:
        summary = variable.get_summary(step)
    except LostStepError:
        return []
    fragments: dict[tuple[int, Box], list[Fragment]] = {}  # By field and tile.
    if summary.has_coarse_fields:
        for field, start, values in _iter_stored_samples(series, step):
            axes = zip(start, grid.scale, tile_shape, strict=True)
            cells = Box.from_extent([point // factor // edge * edge for point, factor, edge in axes], tile_shape)
            fragments.setdefault((field, cells), []).append((Box.from_extent(start, values.shape), values))
    for field in range(variable.field_count) if summary.has_full_values else ():
        tiles = draw_random_tiles(grid, tile_shape, tile_count, np.random.default_rng([step, field]))
        for cells, fragment in _iter_decoded_fragments(series, step, field, tiles):
            fragments.setdefault((field, cells), []).append(fragment)
    keys = sorted(fragments, key=lambda key: (key[0], key[1].start))
    samples = (assemble_sample(grid, field, cells, fragments[field, cells]) for field, cells in keys)
    return [sample for sample in samples if not np.isnan(sample.values).all()]


def _select_sampled_records(series: DecodedSeries, step: int) -> Records:
    """Return records of `step` that store samples. Every step prefers the same blocks, so their decoders continue."""
    limits = series.variable.get_block_limits(step)
    order = np.random.default_rng(0).permutation(len(limits))[:MAX_SAMPLED_BLOCKS]
    records = {}
    point_count = 0
    for start, stop in limits[order].tolist():
        box = Box(tuple(start), tuple(stop))
        with contextlib.suppress(LostStepError):
            if (record := series.variable.read_record(step, box)).section_sizes["samples"]:
                records[box] = record
                point_count += box.size
        if point_count >= MAX_SAMPLED_POINTS:
            break
    return records


def _iter_stored_samples(series: DecodedSeries, step: int) -> Iterator[tuple[int, list[int], Array]]:
    """Yield the field, the start and the values of one block's part of each sample."""
    series.reserve_window(WINDOW_LENGTH)  # The caller reads the coarse grid of the neighbouring steps too.
    for box, record in _select_sampled_records(series, step).items():
        with contextlib.suppress(LostStepError):
            for _, block in series.iter_blocks(step, {box: record}):
                yield from block.decode_samples(record)


def _iter_decoded_fragments(
    series: DecodedSeries, step: int, field: int, tiles: Iterable[Box]
) -> Iterator[tuple[Box, Fragment]]:
    """Yield each of `tiles` with each block's full values of `field` in it, with NaN for all but the inliers."""
    variable = series.variable
    spatial_axes = variable.layout.spatial_axes

    @functools.cache
    def find_inlier_range(box: Box) -> tuple[float, float]:
        record = series.read_records(step, box)[box]
        if record.field_error_bounds[field] != 0:
            return record.read_inlier_ranges().get(field, (np.inf, -np.inf))
        values = series.read_field(step, field, box.select_axes(spatial_axes))  # A lossless field has no header.
        return _core.compute_inlier_range(values, variable.missing_rule)

    for cells in tiles:
        points = variable.grid.get_point_box(cells) & Box.from_shape(variable.grid.shape)
        with contextlib.suppress(LostStepError):
            for box, record in series.read_field_records(step, field, points).items():
                if not record.has_coarse_fields:
                    overlap = box.select_axes(spatial_axes) & points
                    values = series.read_field(step, field, overlap)
                    low, high = find_inlier_range(box)
                    values[variable.missing_rule.find_missing(values) | (values < low) | (values > high)] = np.nan
                    yield cells, (overlap, values)
