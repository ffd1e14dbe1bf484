"""Compares one step's reconstruction with the error sketches that its records store."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import astuple, fields
from typing import NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.missing_values import find_missing
from insitu_sr.reader.estimation.confidence_interval import ErrorSums
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.storage.stored_run import Records

SUM_NAMES = [field.name for field in fields(ErrorSums)]
SQUARED_ERROR = SUM_NAMES.index("squared_error")
POINT_COUNT = SUM_NAMES.index("point_count")
SEGMENT_LENGTH = 32  # CountSketch::kSegmentLength
# Per point, over the squared downsampling RMSE. See the quantisation of the sums in csrc/codec/error_sketch.cpp.
ROUNDING_VARIANCE = 1 / (16**2 * 12)
MAX_GROUP_POINTS = 1 << 22
MAX_COMPARED_POINTS = 1 << 21  # For each field of a step. The sketches of a larger grid are sampled.
TILE_POINTS = 1 << 15  # The points in a sketched tile. See make_sketch_tiling in csrc/codec/sampling/tile_sampling.hpp.


class _TileFragment(NamedTuple):
    """The part of a sketched tile that lies in one block."""

    box: Box
    sketch_index: int
    tile_index: int


class StepLimits(NamedTuple):
    """What the sketches of one step leave unknown. Squared errors are in the estimate's unit."""

    unexamined_limit: float = 0.0  # For the points outside the compared tiles.
    tile_limit: float = 0.0  # For one unexamined tile, divided by its sampling probability.
    point_count: int = 0  # In the blocks that have sketches.
    is_bounded: bool = False


class _BlockSketch(NamedTuple):
    """The sketch of one field of the block `points`."""

    record: _core.Record
    sketch: _core.ErrorSketch
    points: Box
    tiles: list[Box]


def get_point_limit(range_width: float, bound: float | None, error_unit: float) -> float:
    """Return the squared error, in `error_unit`, that an unexamined point is assumed not to exceed.

    That error is `bound`, or else half of the `range_width` around the point.
    """
    return (min(bound or range_width / 2, range_width) / error_unit) ** 2


def compare_step_sketches(
    reconstructor: Reconstructor, step: int, error_unit: float, records: Records | None = None
) -> Array:
    """Return the sums that `examine_step` returns for `reconstructor`, `step`, `error_unit` and `records`."""
    return examine_step(reconstructor, step, error_unit, 1.0, records)[0]


def examine_step(
    reconstructor: Reconstructor, step: int, error_unit: float, step_weight: float, records: Records | None = None
) -> tuple[Array, StepLimits]:
    """Return the `ErrorSums` of `reconstructor` at `step` as an array [field, sum], and the limits of the rest.

    Errors are in `error_unit`, and `step_weight` is the inverse of the probability with which the step was sampled.
    The heads of `records`, by default all, are read. Only a bounded sample of their blocks is decoded.
    """
    variable = reconstructor.variable
    totals = np.zeros((variable.field_count, len(SUM_NAMES)))
    sketches: list[_BlockSketch] = []
    uncounted_blocks: list[tuple[int, Box]] = []  # Lossless or masked fields without a sketch.
    for box, record in (records or variable.read_records(step)).items():
        points = box.select_axes(variable.layout.spatial_axes)
        record_sketches = record.read_error_sketches()
        outlier_counts = record.count_outliers(variable.missing_rule)
        for sketch in record_sketches:
            totals[sketch.field_index, POINT_COUNT] += outlier_counts.get(sketch.field_index, 0)  # They are exact.
            tiles = list(itertools.starmap(Box.from_extent, sketch.get_tiles(record.layout)))
            sketches.append(_BlockSketch(record, sketch, points, tiles))
        sketched_fields = {sketch.field_index for sketch in record_sketches}
        for field in record.find_valid_ranges(variable.missing_rule).keys() - sketched_fields:
            if record.field_error_bounds[field] == 0 or record.has_masked_values:
                uncounted_blocks.append((field, points))
            else:
                totals[field, POINT_COUNT] += points.size
    totals[:, POINT_COUNT] += _count_valid_points(reconstructor, step, uncounted_blocks)
    totals *= step_weight

    sampled_sketches, probability = _sample_sketches(sketches, step, variable.field_count)
    sampled_sketches.sort(key=lambda item: item.sketch.field_index)
    for field, group in itertools.groupby(sampled_sketches, lambda item: item.sketch.field_index):
        field_sketches = list(group)
        for index, tile_values in _reconstruct_tiles(
            reconstructor, step, field, [item.tiles for item in field_sketches]
        ):
            record, sketch, _, _ = field_sketches[index]
            weight = step_weight / (record.sketched_fraction * probability)
            totals[field] += astuple(_compare_tiles(record, sketch, tile_values, error_unit, weight))
    return totals, _find_step_limits(sketches, sampled_sketches, probability, error_unit)


def _sample_sketches(sketches: list[_BlockSketch], step: int, field_count: int) -> tuple[list[_BlockSketch], float]:
    """Return a sample of the `sketches` that have tiles, seeded by `step`, and the probability of each."""
    candidates = [item for item in sketches if item.tiles]
    point_count = sum(tile.size for item in candidates for tile in item.tiles)
    interval = math.ceil(point_count / (MAX_COMPARED_POINTS * field_count)) or 1
    order = np.random.default_rng(step).permutation(len(candidates))
    sample = [candidates[index] for index in np.sort(order[::interval])]
    return sample, len(sample) / len(candidates) if candidates else 1.0


def _find_step_limits(
    sketches: list[_BlockSketch], sampled_sketches: list[_BlockSketch], probability: float, error_unit: float
) -> StepLimits:
    sampled_ids = set(map(id, sampled_sketches))
    unexamined_limit = tile_limit = 0.0
    is_bounded = False
    for item in sketches:
        bound = item.record.field_error_bounds[item.sketch.field_index]
        point_limit = get_point_limit(item.sketch.range_width, bound, error_unit)
        tile_point_count = sum(tile.size for tile in item.tiles)
        if unexamined_count := item.points.size - tile_point_count * (id(item) in sampled_ids):
            unexamined_limit += unexamined_count * point_limit
            sample_point_count = TILE_POINTS if probability == 1 else max(TILE_POINTS, tile_point_count)
            sample_limit = point_limit * sample_point_count / (item.record.sketched_fraction * probability)
            tile_limit = max(tile_limit, sample_limit)
        is_bounded |= bool(bound)
    return StepLimits(unexamined_limit, tile_limit, sum(item.points.size for item in sketches), is_bounded)


def _count_valid_points(reconstructor: Reconstructor, step: int, blocks: list[tuple[int, Box]]) -> Array:
    """Return each field's number of valid points in `blocks`, which are constant or lossless, from a sample of them."""
    variable = reconstructor.variable
    counts = np.zeros(variable.field_count)
    for field, group in itertools.groupby(sorted(blocks, key=operator.itemgetter(0)), operator.itemgetter(0)):
        boxes = [points for _, points in group]
        point_count = sum(points.size for points in boxes)
        sample = boxes[:: math.ceil(point_count / MAX_COMPARED_POINTS)]
        sample_values = (reconstructor.series.read_field(step, field, points) for points in sample)
        missing_count = sum(np.count_nonzero(find_missing(values, variable.attrs)) for values in sample_values)
        counts[field] = point_count * (1 - missing_count / sum(points.size for points in sample))
    return counts


def _reconstruct_tiles(
    reconstructor: Reconstructor, step: int, field: int, boxes: list[list[Box]]
) -> Iterator[tuple[int, list[Array]]]:
    """Yield each sketch's index in `boxes` with its tiles, as soon as all of them are reconstructed."""
    fragments = [
        _TileFragment(box, sketch_index, tile_index)
        for sketch_index, sketch_boxes in enumerate(boxes)
        for tile_index, box in enumerate(sketch_boxes)
    ]
    if not fragments:
        return
    pending_tiles: dict[int, dict[int, Array]] = {}
    for bounding_box, group in _group_fragments(fragments):
        values = np.empty(bounding_box.shape, reconstructor.variable.layout.dtype)
        reconstructor.reconstruct_field(step, field, bounding_box, values)
        for fragment in group:
            tiles = pending_tiles.setdefault(fragment.sketch_index, {})
            tiles[fragment.tile_index] = np.ascontiguousarray(values[fragment.box.get_slices_in(bounding_box)])
            if len(tiles) == len(boxes[fragment.sketch_index]):
                del pending_tiles[fragment.sketch_index]
                yield fragment.sketch_index, [tiles[index] for index in range(len(tiles))]


def _group_fragments(fragments: list[_TileFragment]) -> Iterator[tuple[Box, list[_TileFragment]]]:
    """Yield groups that fill at least half of their bounding box, so that small blocks share one reconstruction."""
    bounding_box = functools.reduce(Box.__or__, (fragment.box for fragment in fragments))
    point_count = sum(fragment.box.size for fragment in fragments)
    if len(fragments) == 1 or bounding_box.size <= min(2 * point_count, MAX_GROUP_POINTS):
        yield bounding_box, fragments
        return
    axis = int(np.argmax(bounding_box.shape))
    ordered = sorted(fragments, key=lambda fragment: fragment.box.start[axis])
    yield from _group_fragments(ordered[: len(ordered) // 2])
    yield from _group_fragments(ordered[len(ordered) // 2 :])


def _compare_tiles(
    record: _core.Record, sketch: _core.ErrorSketch, tiles: list[Array], error_unit: float, weight: float
) -> ErrorSums:
    errors, point_count, true_gradient, restored_gradient = sketch.estimate_error(tiles)
    unit_ratio = (sketch.range_width / error_unit) ** 2
    squared_errors = np.multiply(errors, unit_ratio * weight)
    total = squared_errors.sum()
    roughness = np.zeros(0)
    if record.field_error_bounds[sketch.field_index] is None:  # A bounded error does not depend on the roughness.
        low, high = record.read_inlier_ranges()[sketch.field_index]
        roughness = unit_ratio * np.concatenate([_measure_roughness(tile, low, high) for tile in tiles])
    return ErrorSums(
        squared_error=total,
        squared_error_squares=np.square(squared_errors).sum(),
        examined_squared_error=total / weight,
        sampling_variance=total**2 * (1 - 1 / weight),  # The sums mix the tiles, so one tile may hold all the error.
        rounding_error=weight * point_count * ROUNDING_VARIANCE * (sketch.downsampling_rmse / error_unit) ** 2,
        roughness=roughness.sum(),
        roughness_squares=np.square(roughness).sum(),
        point_count=weight * point_count,
        true_gradient=weight * unit_ratio * true_gradient,
        restored_gradient=weight * unit_ratio * restored_gradient,
    )


def _measure_roughness(tile: Array, low: float, high: float) -> Array:
    """Return the squared second differences in each sketch segment, in units of `high - low`."""
    with np.errstate(all="ignore"):
        normalized = (tile - low) / (high - low)
        normalized[(tile < low) | (tile > high)] = np.nan
        squares = np.fmax(np.square(np.diff(normalized, 2)), 0)  # NaN becomes 0.
    starts = np.arange(0, squares.shape[-1], SEGMENT_LENGTH)
    segment_sums: Array = np.add.reduceat(squares, starts, -1)
    return segment_sums.astype(np.float64).ravel()
