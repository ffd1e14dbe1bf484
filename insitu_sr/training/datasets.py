"""Training data: a run's samples, or the first steps of a full-resolution series."""

import functools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from insitu_sr import _core
from insitu_sr.core.array_interop import as_readable_array
from insitu_sr.core.downsampling import downsample
from insitu_sr.core.geometry import Array, Box, Grid, Shape, format_shape
from insitu_sr.core.missing_values import find_masked, get_missing_rule, inpaint_masked
from insitu_sr.core.step_ranges import get_window_steps
from insitu_sr.formats.dataset import Series
from insitu_sr.models.coarse_windows import crop_to_cells, read_window
from insitu_sr.models.protocols import CoarseStep, Interpolator, StepWindow, attach_value_ranges, read_step_windows
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.samples import Sample, assemble_sample, draw_random_tiles, read_samples, select_sampled_steps
from insitu_sr.storage.stored_run import LostStepError, StoredVariable, iter_field_views, make_grid

MAX_SAMPLE_POINTS = 1 << 23  # In all the samples of one training.
MAX_DECODED_CELLS = 1 << 28  # For the samples of one training.
MIN_SAMPLED_STEPS = 4  # These two outrank the limit on decoded cells.
MIN_SAMPLE_COUNT = 16
MAX_UNCROPPED_CELLS = 1 << 16
MAX_CACHED_BYTES = 2 << 30  # Of a series, kept in memory between crops.
TRAINING_FRACTION = 0.7  # Of a series. The remaining steps are the test set.

type ValueRange = tuple[float, float]  # The minimum and maximum.
type Patch = tuple[Array, ValueRange]  # Full-resolution values, and the range of the volume that contains them.


class TooFewSamplesError(ValueError):
    """The data has too few usable samples to train on."""


@dataclass(frozen=True)
class Crop:
    """A training pair for a volume generator."""

    coarse: Array  # [3, *cells]
    fine: Array  # [3, *points], with NaN where the dataset has no value.
    coarse_range: ValueRange  # Of the full coarse volume at the middle step.


class SampleContext(NamedTuple):
    """A `sample` and its field's coarse step `window` on `grid`, which may be only a part of the variable's grid."""

    sample: Sample
    window: StepWindow
    grid: Grid
    value_range: ValueRange  # Of the whole field at the middle step.


class TrainingDataset(Protocol):
    """The data of one variable, in each form that a recipe may request."""

    name: str
    grid: Grid
    step_count: int

    @property
    def value_range(self) -> ValueRange:
        """The range of all the training data."""

    @property
    def max_patch_shape(self) -> Array:
        """The maximum number of points in a patch along each axis."""

    def draw_patch(self, shape: Array, rng: np.random.Generator) -> Patch:
        """Return a box of one field with the given `shape`, at a position drawn from `rng`."""

    def iterate_samples(self) -> Iterator[SampleContext]:
        """Yield tiles with at most about MAX_SAMPLE_POINTS in total, each with its field's coarse step window."""

    def draw_crop(self, max_cells: int, rng: np.random.Generator) -> Crop:
        """Return a crop drawn from `rng`, with at most `max_cells` on each axis. The shape is the same on each call."""


def _get_max_sample_count(layout: _core.Layout, max_points: int) -> int:
    return max(max_points // (math.prod(layout.sample_tile_cells) * math.prod(layout.scale)), 1)


def compute_value_range(values: Array) -> ValueRange:
    """Return the minimum and maximum of `values`, ignoring NaN."""
    return float(np.nanmin(values)), float(np.nanmax(values))


class RunDataset:
    """The `TrainingDataset` of the full-resolution samples that a run stores for `variable`.

    The samples have about `max_points` in total, and reading them decodes about `max_decoded_cells` coarse cells.
    """

    def __init__(
        self, variable: StoredVariable, max_points: int = MAX_SAMPLE_POINTS, max_decoded_cells: int = MAX_DECODED_CELLS
    ) -> None:
        self.name = variable.name
        self.grid = variable.grid
        self.steps = select_sampled_steps(variable)
        self._variable = variable
        self._max_sample_count = _get_max_sample_count(variable.layout, min(max_points, MAX_SAMPLE_POINTS))
        cell_count = variable.coarse_cell_count
        if cell_count * len(self.steps) > max_decoded_cells:
            self.steps = self.steps[: max(max_decoded_cells // cell_count, MIN_SAMPLED_STEPS)]
        self.step_count = len(self.steps)
        if cell_count * self.step_count > max_decoded_cells:  # Each sample may decode another block at every step.
            block_cost = cell_count * self.step_count / variable.get_summary(self.steps[0]).block_count
            affordable_count = max(math.floor(max_decoded_cells / block_cost), MIN_SAMPLE_COUNT)
            self._max_sample_count = min(self._max_sample_count, affordable_count)

    def iterate_samples(self) -> Iterator[SampleContext]:
        """Lossless or error-bounded steps supply up to half of the samples. The other steps share the rest equally."""
        variable = self._variable
        series = DecodedSeries(variable)
        bounded_steps = {step for step in self.steps if variable.get_summary(step).has_full_values}
        remaining_count = self._max_sample_count
        tiles_per_bounded_field = 0
        if bounded_steps:
            tiles_per_bounded_field = max(remaining_count // (2 * variable.field_count * len(bounded_steps)), 1)
            remaining_count //= 2
        for index, step in enumerate(self.steps):
            with suppress(LostStepError):
                samples = read_samples(series, step, tiles_per_bounded_field)
                if step not in bounded_steps:
                    quota = math.ceil(remaining_count / (self.step_count - index))
                    selected_indices = np.sort(np.random.default_rng(step).permutation(len(samples))[:quota])
                    samples = [samples[sample_index] for sample_index in selected_indices]
                    remaining_count -= len(samples)
                yield from self._attach_windows(series, step, samples)

    def _attach_windows(self, series: DecodedSeries, step: int, samples: list[Sample]) -> Iterator[SampleContext]:
        """Yield each of `samples` with the coarse cells around it at `step`. A small grid is read once, whole."""
        grid = self.grid
        radius = max(Interpolator.receptive_radius, *self._variable.layout.sample_tile_cells)
        is_small = math.prod(grid.coarse_shape) <= MAX_UNCROPPED_CELLS
        read_cached_window = functools.cache(functools.partial(read_window, series, step, upscaler=None))
        value_ranges = self._variable.get_summary(step).generator_ranges
        for sample in samples:
            crop = crop_to_cells(grid, Box.from_shape(grid.coarse_shape) if is_small else sample.cells.expand(radius))
            start = np.subtract(sample.cells.start, np.floor_divide(crop.origin, grid.scale))
            local_sample = replace(sample, cells=Box.from_extent(start.tolist(), sample.cells.shape))
            window = read_cached_window(sample.field, crop)
            value_range = value_ranges.get(sample.field) or compute_value_range(window[1])
            yield SampleContext(local_sample, window, crop.grid, value_range)

    @functools.cached_property
    def _sample_crops(self) -> list[tuple[Crop, Box]]:
        """Each sample with the coarse cells around it, and the sample's box relative to the points of those cells."""
        crop_shape = np.minimum(np.multiply(self._variable.layout.sample_tile_cells, 2), self.grid.coarse_shape)
        crops = []
        for sample, window, grid, value_range in self.iterate_samples():
            start = (np.add(sample.cells.start, sample.cells.stop) - crop_shape) // 2
            cells = Box.from_extent(start.clip(0, grid.coarse_shape - crop_shape).tolist(), crop_shape.tolist())
            tile_points = grid.get_point_box(sample.cells)
            crop_points = grid.get_point_box(cells)
            overlap = tile_points & crop_points
            coarse = np.stack([volume[cells.slices] for volume in window])
            crop = Crop(coarse, sample.values[overlap.get_slices_in(tile_points)], value_range)
            crops.append((crop, Box.from_extent(np.subtract(overlap.start, crop_points.start).tolist(), overlap.shape)))
        if not crops:
            raise TooFewSamplesError(f"{self.name!r} has no samples to train on")
        return crops

    @functools.cached_property
    def value_range(self) -> ValueRange:
        extremes = [(*crop.coarse_range, *compute_value_range(crop.fine)) for crop, _ in self._sample_crops]
        return compute_value_range(np.array(extremes))

    @functools.cached_property
    def max_patch_shape(self) -> Array:
        tile_shape = np.multiply(self._variable.layout.sample_tile_cells, self.grid.scale)
        return np.asarray(np.minimum(tile_shape, self.grid.shape))

    @functools.cached_property
    def _patches(self) -> list[Patch]:
        slices = Box.from_shape(self.max_patch_shape.tolist()).slices
        patches = [
            (values, crop.coarse_range)
            for crop, _ in self._sample_crops
            if (values := crop.fine[slices]).size == self.max_patch_shape.prod() and not np.isnan(values).any()
        ]
        if not patches:
            raise TooFewSamplesError(f"{self.name!r} has no complete samples to train on")
        return patches

    def draw_patch(self, shape: Array, rng: np.random.Generator) -> Patch:
        """Return a box of one complete sample with the given `shape`, at a position drawn from `rng`."""
        values, volume_range = self._patches[rng.integers(len(self._patches))]
        return values[draw_random_box(values.shape, shape, rng).slices], volume_range

    def draw_crop(self, max_cells: int, rng: np.random.Generator) -> Crop:
        """Return a crop around a sample drawn from `rng`, with fine values only at its middle step.

        `max_cells` is ignored: the crop is twice as wide as a sample.
        """
        crop, sample_box = self._sample_crops[rng.integers(len(self._sample_crops))]
        fine = np.full((3, *np.multiply(crop.coarse.shape[1:], self.grid.scale)), np.nan)
        fine[1][sample_box.slices] = crop.fine
        return Crop(crop.coarse, fine, crop.coarse_range)


def count_training_steps(step_count: int) -> int:
    """Return how many leading steps of a series of `step_count` steps are used for training."""
    return max(round(TRAINING_FRACTION * step_count), 1)


class SeriesDataset:
    """The `TrainingDataset` of `series`, downsampled as `layout` specifies. The test steps are never read."""

    def __init__(self, series: Series, layout: _core.Layout) -> None:
        self.name = series.name
        self.grid = make_grid(layout)
        self.step_count = count_training_steps(len(series))
        self.max_patch_shape = np.array(self.grid.shape)
        self._series = series
        self._layout = layout
        cached_step_count = max(MAX_CACHED_BYTES // (math.prod(series.shape) * series.dtype.itemsize), 3)
        self.read_fields = functools.lru_cache(cached_step_count)(self._read_fields)
        self._read_coarse = functools.lru_cache(cached_step_count)(self._downsample_step)

    def _read_fields(self, step: int) -> list[Array]:
        values = as_readable_array(self._series.read(step))
        rule = get_missing_rule(self._series.attrs)
        fields = [field for _, field in iter_field_views(self._layout, values, Box.from_shape(values.shape))]
        masks = [find_masked(field, rule) for field in fields]
        if any(mask.all() for mask in masks):
            raise ValueError(f"step {step} of {self.name!r} holds only missing values, so it cannot be trained on")
        return list(map(inpaint_masked, fields, masks))

    def _downsample_step(self, step: int) -> CoarseStep:
        volumes = [downsample(field, self.grid.scale, self.grid.filter) for field in self.read_fields(step)]
        return attach_value_ranges(np.stack(volumes, dtype=np.float64))

    def _get_coarse_range(self, step: int, field_index: int) -> ValueRange:
        _, ranges = self._read_coarse(step)
        return compute_value_range(ranges[field_index])

    @functools.cached_property
    def value_range(self) -> ValueRange:
        ranges = [compute_value_range(field) for step in range(self.step_count) for field in self.read_fields(step)]
        return compute_value_range(np.array(ranges))

    def iterate_samples(self) -> Iterator[SampleContext]:
        """Yield random tiles of evenly spaced steps, each with its field's coarse step window."""
        grid = self.grid
        grid_box = Box.from_shape(grid.shape)
        rng = np.random.default_rng(0)
        max_count = _get_max_sample_count(self._layout, MAX_SAMPLE_POINTS)
        steps = np.linspace(0, self.step_count - 1, min(self.step_count, max_count)).round().astype(int).tolist()
        for step in steps:
            windows = read_step_windows(self._read_coarse, step, self.step_count)
            tile_count = max(max_count // (len(steps) * len(windows)), 1)
            for field_index, (field, window) in enumerate(zip(self.read_fields(step), windows, strict=True)):
                for cells in draw_random_tiles(grid, tuple(self._layout.sample_tile_cells), tile_count, rng):
                    sample = assemble_sample(grid, field_index, cells, [(grid_box, field)])
                    yield SampleContext(sample, window, grid, self._get_coarse_range(step, field_index))

    def draw_patch(self, shape: Array, rng: np.random.Generator) -> Patch:
        """Return a box with the given `shape`, whose step, field and position are drawn from `rng`."""
        step = int(rng.integers(self.step_count))
        field_index = int(rng.integers(len(self.read_fields(step))))
        values = self.read_fields(step)[field_index][draw_random_box(self.grid.shape, shape, rng).slices]
        return values, self._get_coarse_range(step, field_index)

    def draw_crop(self, max_cells: int, rng: np.random.Generator) -> Crop:
        """Return a crop with at most `max_cells` on each axis, whose step, field and position are drawn from `rng`."""
        grid = self.grid
        step = int(rng.integers(self.step_count))
        shape = get_crop_cells(grid, max_cells) * grid.scale
        field_index = int(rng.integers(len(self.read_fields(step))))
        box = draw_random_box(grid.shape, shape, rng)
        window_steps = get_window_steps(step, self.step_count)
        fine = np.stack([self.read_fields(window_step)[field_index][box.slices] for window_step in window_steps])
        coarse = np.stack([downsample(volume, grid.scale, grid.filter) for volume in fine])
        return Crop(coarse, fine, self._get_coarse_range(step, field_index))


def compute_roughness(values: Array) -> float:
    """Return the sum of the absolute second differences of `values` along every axis."""
    return float(sum(np.nansum(np.abs(np.diff(values, 2, axis))) for axis in range(values.ndim)))


def get_crop_cells(grid: Grid, max_cells: int) -> Array:
    """Return the number of complete cells of `grid` along each axis, up to `max_cells`."""
    cell_counts: Array = np.minimum(max_cells, np.floor_divide(grid.shape, grid.scale))
    if not cell_counts.all():
        raise ValueError(
            f"the grid {format_shape(grid.shape)} is smaller than one coarse cell of {format_shape(grid.scale)}"
        )
    return cell_counts


def draw_random_box(grid_shape: Shape, box_shape: Array, rng: np.random.Generator) -> Box:
    """Return a box of `box_shape` inside `grid_shape`, at a position drawn from `rng`.

    Positions are drawn from beyond the boundary and then clamped. Uniform ones would rarely include a boundary layer.
    """
    max_start = np.subtract(grid_shape, box_shape)
    start = rng.integers(-(box_shape // 2), max_start + box_shape // 2 + 1).clip(0, max_start)
    return Box.from_extent(start.tolist(), box_shape.tolist())
