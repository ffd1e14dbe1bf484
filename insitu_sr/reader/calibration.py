"""Estimates, without the original values, by which factor the denoising generator's correction should be scaled.

A record stores the signs s of a count sketch of the coding error e in one of its tile groups. With t the same sketch of
a correction c, the correlation between e and c is about sum(s t) / sum(|t|). The norms of both are known, and so their
inner product. Tile groups are sampled in proportion to their squared error, so the cost does not grow with the run.
"""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.progress import Progress, track_progress
from insitu_sr.models.protocols import DecodedTile
from insitu_sr.parallel.thread_pool import get_worker_count, parallel_map
from insitu_sr.reader.block_sampling import read_sampled_records
from insitu_sr.reader.correction import MIN_GROUP_POINTS, Corrector, TileReader, find_denoisable_errors
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.result_cache import get_cache_path, hash_file, write_cache_file
from insitu_sr.storage.stored_run import LostStepError, StoredVariable

MAX_CANDIDATE_STEPS = 128
MAX_CANDIDATE_BLOCKS = 512  # Over all of those steps.
MIN_SAMPLE_COUNT = 8  # This and the next two are for each field.
MAX_SAMPLE_POINTS = 1 << 22
TARGET_SIGN_COUNT = 4096  # It gives the correlation a standard error of 0.02.
MIN_SIGN_COUNT = 128  # With fewer, not even a correlation of 0.3 is significant.
SIGNIFICANCE = 3  # The error must not grow even if the inner product is this many standard errors lower.
MIN_GAIN = 0.02  # The least fraction of the squared error whose removal is worth the generator's time.


@dataclass(frozen=True)
class Calibration:
    """One field's `factor`, which removes the fraction `gain` of its squared error, with a standard error."""

    factor: float = 0.0
    gain: float = 0.0
    gain_standard_error: float = 0.0


class _Sketch(NamedTuple):
    """The tile group at `box` whose error a block has sketched. It stands for `weight` of the field's squared error."""

    step: int
    box: Box
    field: int
    error: _core.BlockError
    weight: float


def calibrate_fields(variable: StoredVariable, corrector: Corrector, progress: Progress) -> Sequence[Calibration]:
    """Return the calibration of `corrector` for each field of `variable`, from the cache or reporting to `progress`.

    If nothing can be gained, the generator is not even loaded.
    """
    calibrations = [Calibration()] * variable.field_count
    if math.prod(variable.grid.shape) < MIN_GROUP_POINTS or not (steps := _select_candidate_steps(variable)):
        return calibrations
    source = corrector.source
    path = get_cache_path(variable, steps, hash_file(source) if isinstance(source, Path) else source, ".json")
    with suppress(OSError, TypeError, ValueError):
        return [Calibration(**item) for item in json.loads(path.read_text())]

    samples = {field: _sample_sketches(sketches) for field, sketches in _find_sketches(variable, steps).items()}
    sketches = sorted((sketch for sample in samples.values() for sketch in sample), key=lambda sketch: sketch.step)
    task = f"Calibrating the generator for {variable.name}"
    comparisons = _compare_sketches(TileReader(DecodedSeries(variable)), corrector, sketches, task, progress)
    if not comparisons.any():
        return calibrations
    fields = np.array([sketch.field for sketch in sketches])
    for field in np.unique(fields).tolist():
        sample = [sketch for sketch in sketches if sketch.field == field]
        sampled_fraction = sum(sketch.box.size for sketch in sample) / math.prod(variable.grid.shape) / len(variable)
        weights = np.array([sketch.weight for sketch in sample])
        calibrations[field] = _calibrate_field(comparisons[fields == field], weights, 1 - sampled_fraction)
    with suppress(OSError):
        text = json.dumps(list(map(asdict, calibrations)))
        write_cache_file(path, lambda temporary_path: temporary_path.write_text(text))
    return calibrations


def _select_candidate_steps(variable: StoredVariable) -> list[int]:
    """The steps are random, since a fixed stride could always meet keyframes or one phase of a periodic flow."""
    steps = []
    for step in sorted(np.random.default_rng(0).choice(len(variable), min(len(variable), MAX_CANDIDATE_STEPS), False)):
        with suppress(LostStepError):
            if variable.get_summary(int(step)).is_denoisable:
                steps.append(int(step))
    return steps


def _get_sketched_box(points: Box, error: _core.BlockError) -> Box:
    """Return the tile group that `error` sketches, in the block that holds `points`."""
    boundaries = _core.get_tile_group_boundaries(points.shape)
    counts = [len(cuts) - 1 for cuts in boundaries]
    indices = np.unravel_index(error.sketched_group % math.prod(counts), counts)
    spans = [cuts[index : index + 2] for cuts, index in zip(boundaries, indices, strict=True)]
    start, stop = np.add(np.transpose(spans), points.start).tolist()
    return Box(tuple(start), tuple(stop))


def _find_sketches(variable: StoredVariable, steps: list[int]) -> dict[int, list[_Sketch]]:
    """Return each field's sketches in a sample of the blocks at `steps`. Their weights add up to 1."""
    candidates = defaultdict(list)
    max_block_count = MAX_CANDIDATE_BLOCKS // len(steps)
    for step in steps:
        block_weight = max(variable.get_summary(step).block_count / max_block_count, 1)
        for block_box, record in read_sampled_records(variable, step, max_block_count).items():
            points = block_box.select_axes(variable.layout.spatial_axes)
            for field, error in find_denoisable_errors(record).items():
                if error.sketched_share:
                    weight = block_weight * error.valid_count
                    candidates[field].append(_Sketch(step, _get_sketched_box(points, error), field, error, weight))
    return {field: _weight_by_squared_error(sketches) for field, sketches in candidates.items()}


def _weight_by_squared_error(sketches: list[_Sketch]) -> list[_Sketch]:
    rms_errors, point_counts = np.array([(sketch.error.error_rms, sketch.weight) for sketch in sketches]).T
    squared_errors = point_counts * np.square(rms_errors / rms_errors.max())
    weights = (squared_errors / squared_errors.sum()).tolist()
    return [sketch._replace(weight=weight) for sketch, weight in zip(sketches, weights, strict=True)]


def _sample_sketches(sketches: list[_Sketch]) -> list[_Sketch]:
    """Return enough of `sketches` for TARGET_SIGN_COUNT signs, drawn in proportion to their weights."""
    sign_counts = [sketch.error.sign_count for sketch in sketches]
    if sum(sign_counts) < MIN_SIGN_COUNT:
        return []
    affordable_count = MAX_SAMPLE_POINTS // max(sketch.box.size for sketch in sketches)
    count = min(max(math.ceil(TARGET_SIGN_COUNT / np.median(sign_counts)), MIN_SAMPLE_COUNT), affordable_count)
    if count >= len(sketches):
        return sketches
    draws = np.cumsum([sketch.weight for sketch in sketches]).searchsorted((np.arange(count) + 0.5) / count)
    indices, draw_counts = np.unique(draws, return_counts=True)
    weights = (draw_counts / count).tolist()
    return [sketches[index]._replace(weight=weight) for index, weight in zip(indices, weights, strict=True)]


def _compare_sketches(
    reader: TileReader, corrector: Corrector, sketches: list[_Sketch], task: str, progress: Progress
) -> Array:
    """Return [sketch, (<e, c>, |c|², the variance of <e, c>)] for |e| = 1, or zeros where nothing is corrected."""
    comparisons = np.zeros((len(sketches), 3))

    def compare_tile(index_and_tile: tuple[int, DecodedTile]) -> None:
        index, tile = index_and_tile
        if corrections := corrector.predict_corrections([tile]):
            correction = corrections.values.cpu().numpy().reshape(sketches[index].box.shape)
            comparisons[index] = _compare_correction(sketches[index].error, correction, corrections.units.item())

    batch_size = get_worker_count()
    for first in track_progress(range(0, len(sketches), batch_size), task, progress) if sketches else ():
        batch = enumerate(sketches[first : first + batch_size], first)
        tiles = [(index, tile) for index, sketch in batch if (tile := _read_sketched_tile(reader, sketch))]
        if tiles:
            corrector.resolve_device()  # The pool's threads must start after torch is imported.
            parallel_map(compare_tile, tiles)
    return comparisons


def _read_sketched_tile(reader: TileReader, sketch: _Sketch) -> DecodedTile | None:
    with suppress(LostStepError):
        reader.decode_previous_step(sketch.step, sketch.field, sketch.box)
        for lossy in reader.find_lossy_groups(sketch.step, sketch.field, sketch.box):
            return reader.read_tile(sketch.step, sketch.field, lossy)
    return None


def _compare_correction(error: _core.BlockError, correction: Array, unit: float) -> tuple[float, float, float]:
    """Return <e, c>, |c|² and the variance of <e, c> for |e| = 1, given `correction` in `unit`."""
    squared_error = error.sketched_share * error.valid_count * (error.error_rms / unit) ** 2
    squared_norm = float(np.square(correction).sum(dtype=np.float64)) / squared_error
    signed_sums = np.array(error.compare_sketch(correction))
    if not (total := np.abs(signed_sums).sum()):
        return 0.0, squared_norm, squared_norm
    correlation = signed_sums.sum() / total
    return correlation * math.sqrt(squared_norm), squared_norm, np.square(signed_sums / total).sum() * squared_norm


def _calibrate_field(comparisons: Array, weights: Array, unsampled_fraction: float) -> Calibration:
    """`comparisons` has a row of `_compare_sketches` for each of one field's `weights`, which add up to 1."""
    inner_products, squared_norms, variances = comparisons.T * weights
    inner_product, squared_norm, variance = inner_products.sum(), squared_norms.sum(), variances @ weights
    if not squared_norm:
        return Calibration()
    if (count := len(weights)) > 1:  # The tile groups may differ by more than the sketches' noise explains.
        residuals = inner_products - inner_product / squared_norm * squared_norms
        variance = max(variance, np.square(residuals).sum() * count / (count - 1) * unsampled_fraction)
    standard_error = math.sqrt(variance)
    # The error falls for any factor up to twice the best one.
    factor = float(min(inner_product, 2 * (inner_product - SIGNIFICANCE * standard_error), squared_norm) / squared_norm)
    gain = float(factor * (2 * inner_product - factor * squared_norm))
    if factor <= 0 or gain < MIN_GAIN:
        return Calibration()
    return Calibration(factor, gain, 2 * factor * standard_error)
