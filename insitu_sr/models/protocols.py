"""The interfaces of every method that restores a field, and their input. This module does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from insitu_sr.core.geometry import Array, Box, Grid, Shape
from insitu_sr.core.separable_filter import Scaled, Taps, interpolate
from insitu_sr.core.step_ranges import get_window_steps

type StepWindow = tuple[Array, Array, Array]  # One field's coarse volumes at three consecutive steps.
type CoarseStep = tuple[Array, Array]  # One step's volumes [field, *cells] and value ranges [field, (min, max)].
type DenoiserSource = str | Path  # The name of shipped weights, or the path of an export.


class DecodedTile(NamedTuple):
    """The denoiser's input: one tile group of the quality codec, without its axes of length 1."""

    triple: tuple[Array, Array, Array]  # The previous, current and next steps, with NaN where a value is exact.
    innovation: Array  # What the next step's prediction missed, as float32 in `innovation_unit`.
    innovation_unit: float
    header: tuple[float, float, int, bool]  # The quantiser step, the RMS error, the reduction, and use of the DCT.
    value_range: tuple[float, float]
    fill_value: float  # No value may become it. It is NaN if there is none.


class Restored(Protocol):
    """Restored values that may still be normalised, or on a GPU."""

    def store(self, out: Array) -> None:
        """Write the values to `out`, in the field's units."""


class Upscaler(Protocol):
    """A method that computes fine points from coarse cells."""

    name: str

    @property
    def max_tile_cells(self) -> int | None:
        """The number of coarse cells in a tile, or None for the reader's default."""

    @property
    def supports_threads(self) -> bool:
        """Whether the reader should restore tiles in parallel threads."""

    @property
    def receptive_radius(self) -> int | None:
        """The number of cells on each side that a point depends on, or None if it may depend on all."""

    @property
    def scale(self) -> Shape | None:
        """The only supported scale, or None if any scale is supported."""

    @property
    def filter(self) -> str | None:
        """The only supported downsampling filter, or None if any filter is supported."""

    def get_incompatibility(self, grid: Grid) -> str | None:
        """Return the reason why `grid` cannot be restored, or None if it can."""

    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> Restored:
        """Return the fine `points` of `grid` at the middle step of `window`."""


@runtime_checkable
class BatchUpscaler(Protocol):
    """An upscaler that restores several step windows in one call."""

    def get_batch_size(self, grid: Grid) -> int:
        """Return the maximum number of windows of `grid` in one call."""

    def restore_batch(self, windows: Sequence[StepWindow], grid: Grid, points: Box) -> Sequence[Restored]:
        """Return the fine `points` of `grid` at the middle step of each of `windows`."""


@runtime_checkable
class ContinuousUpscaler(Protocol):
    """An upscaler that has values between the grid's points. Positions are fractional indices of the fine grid."""

    def evaluate_on_axes(self, volume: Array, grid: Grid, axis_positions: list[Array], spacing: Array) -> Scaled:
        """Evaluate the coarse `volume` of `grid` on the Cartesian product of `axis_positions`.

        `spacing` is the output's cell width on each axis, in fine points.
        """

    def evaluate_at_points(self, volume: Array, grid: Grid, points: Array) -> Scaled:
        """Evaluate the coarse `volume` of `grid` at `points` [count, axes]."""


class Interpolator(ABC):
    """A separable upscaler that needs no training."""

    name: str
    scale = None
    filter = None
    max_tile_cells = None
    supports_threads = True
    receptive_radius = 10  # That of the widest kernel, the cubic B-spline.

    @abstractmethod
    def compute_axis_taps(self, grid: Grid, axis: int, start: int, stop: int) -> Taps:
        """Return the taps of the fine points from `start` to `stop` along `axis` of `grid`."""

    def get_incompatibility(self, grid: Grid) -> str | None:
        """Return None, since every `grid` is supported."""
        return None

    def compute_box_taps(self, grid: Grid, points: Box) -> list[Taps]:
        """Return the taps of `points` along each axis of `grid`."""
        spans = enumerate(zip(points.start, points.stop, strict=True))
        return [self.compute_axis_taps(grid, axis, start, stop) for axis, (start, stop) in spans]

    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> Scaled:
        """Interpolate the middle step of `window` at the fine `points` of `grid`."""
        return interpolate(window[1], self.compute_box_taps(grid, points))


@runtime_checkable
class ModelFamily(Protocol):
    """One generator for each scale. In a run, it is used only for the fields on which it beats the spline."""

    denoiser: DenoiserSource | None  # The generator that steps with stored detail go through.

    def select_for_grid(self, grid: Grid) -> Upscaler:
        """Return the upscaler for `grid`."""


def select_for_grid(model: Upscaler, grid: Grid) -> Upscaler:
    """Return the member for `grid` if `model` is a `ModelFamily`, and else `model` itself."""
    return model.select_for_grid(grid) if isinstance(model, ModelFamily) else model


def attach_value_ranges(volumes: Array) -> CoarseStep:
    """Return `volumes` [field, *cells] with the minimum and maximum of each field."""
    return volumes, np.array([(volume.min(), volume.max()) for volume in volumes])


def read_step_windows(read_step: Callable[[int], CoarseStep | None], step: int, step_count: int) -> list[StepWindow]:
    """Return each field's window around `step`, in a series of `step_count` steps.

    `read_step` returns None for a lost step. The middle step replaces a neighbour that is lost, or whose minimum or
    maximum differs from the middle step's by more than the width of the middle step's range.
    """
    previous, current, following = map(read_step, get_window_steps(step, step_count))
    assert current is not None
    current_volumes, current_ranges = current

    def select_neighbour(neighbour: CoarseStep | None, field_index: int) -> Array:
        volumes, ranges = neighbour or current
        current_range = current_ranges[field_index]
        with np.errstate(over="ignore"):
            is_similar = np.abs(ranges[field_index] - current_range).max() <= np.ptp(current_range)
        return np.asarray((volumes if is_similar else current_volumes)[field_index])

    return [
        (select_neighbour(previous, field_index), volume, select_neighbour(following, field_index))
        for field_index, volume in enumerate(current_volumes)
    ]
