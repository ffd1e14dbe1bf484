"""Kernel interpolators. Each treats a coarse value as the field's value at the centre of its cell."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from insitu_sr.core.geometry import Array, Grid
from insitu_sr.core.separable_filter import Scaled, Taps, interpolate
from insitu_sr.models.protocols import Interpolator


class KernelInterpolator(Interpolator):
    """Convolution with a symmetric kernel along each axis."""

    kernel_radius: int  # In cells. The kernel is zero from this distance on.

    @abstractmethod
    def evaluate_kernel(self, distance: Array) -> Array:
        """Return the kernel at each `distance`, from 0 to `kernel_radius`."""

    def apply_boundary(self, indices: Array, cell_count: int) -> Array:
        """Map `indices` into a non-periodic axis of `cell_count` cells. By default, they are clamped."""
        return indices.clip(0, cell_count - 1)

    def compute_axis_taps(self, grid: Grid, axis: int, start: int, stop: int) -> Taps:
        """Return the taps of the fine points from `start` to `stop` along `axis` of `grid`."""
        positions = grid.to_cell_coordinates(axis, np.arange(start, stop))
        return self.compute_taps(positions, grid.coarse_shape[axis], grid.periodic[axis])

    def evaluate_on_axes(self, volume: Array, grid: Grid, axis_positions: list[Array], spacing: Array) -> Scaled:
        """Interpolate the coarse `volume` of `grid` on the product of `axis_positions`. `spacing` has no effect."""
        coordinates = [grid.to_cell_coordinates(axis, positions) for axis, positions in enumerate(axis_positions)]
        return interpolate(volume, list(map(self.compute_taps, coordinates, volume.shape, grid.periodic)))

    def evaluate_at_points(self, volume: Array, grid: Grid, points: Array) -> Scaled:
        """Interpolate the coarse `volume` of `grid` at `points` [count, axes], in fine indices."""
        positions = grid.points_to_cell_coordinates(points)
        return Scaled.from_array(self.interpolate_points(volume, positions, grid.periodic))

    def interpolate_points(self, volume: Array, positions: Array, periodic: Sequence[bool]) -> Array:
        """Interpolate `volume` at `positions` [count, axes], in cells. `periodic` has one flag for each axis."""
        *outer_taps, last_taps = map(self.compute_taps, positions.T, volume.shape, periodic)
        total = np.zeros(len(positions), volume.dtype)
        offset = volume.flat[0]  # Subtracting it keeps the rounding of float32 weights from scaling a large mean.
        for tap_indices in np.ndindex((2 * self.kernel_radius,) * len(outer_taps)):
            selection = list(zip(outer_taps, tap_indices, strict=True))
            rows = tuple(taps.source_indices[:, index, None] for taps, index in selection)
            weight = math.prod(taps.weights[:, index] for taps, index in selection)
            total += weight * np.vecdot(volume[(*rows, last_taps.source_indices)] - offset, last_taps.weights)
        return np.asarray(total + offset)

    def compute_taps(self, positions: Array, cell_count: int, periodic: bool) -> Taps:
        """Return the taps for `positions` on an axis of `cell_count` cells, which wraps if `periodic`.

        `positions` are in cells, from the centre of the first.
        """
        offsets = np.arange(1 - self.kernel_radius, 1 + self.kernel_radius)
        indices = np.floor(positions).astype(np.int64)[:, None] + offsets
        weights = self.evaluate_kernel(np.abs(indices - positions[:, None]))
        source_indices = indices % cell_count if periodic else self.apply_boundary(indices, cell_count)
        return Taps(source_indices, (weights / weights.sum(1, keepdims=True)).astype(np.float32))


def evaluate_keys_kernel(distance: Array, a: float) -> Array:
    """Return Keys's cubic convolution kernel with parameter `a`, at each `distance`."""
    inner: Array = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    outer: Array = a * (distance - 1) * (distance - 2) ** 2 * (distance < 2)
    return np.where(distance <= 1, inner, outer)


class Linear(KernelInterpolator):
    """Multilinear interpolation."""

    name = "linear"
    kernel_radius = 1

    def evaluate_kernel(self, distance: Array) -> Array:
        return 1 - distance


class Tricubic(KernelInterpolator):
    """Lekien and Marsden's interpolant, with the derivatives at the corners from central differences.

    Its 64 × 64 system is the Kronecker product of three cubic Hermite systems, so it is applied one
    axis at a time. On each, Hermite interpolation with those derivatives is Keys's kernel with a = -1/2.
    """

    name = "tricubic"
    kernel_radius = 2

    def evaluate_kernel(self, distance: Array) -> Array:
        return evaluate_keys_kernel(distance, -0.5)


class Bicubic(KernelInterpolator):
    """The bicubic mode of torch and OpenCV, on any number of axes."""

    name = "bicubic"
    kernel_radius = 2

    def evaluate_kernel(self, distance: Array) -> Array:
        return evaluate_keys_kernel(distance, -0.75)


class Cubic(KernelInterpolator):
    """The interpolating cubic B-spline, mirrored at non-periodic boundaries."""

    name = "cubic"
    kernel_radius = 10

    def evaluate_kernel(self, distance: Array) -> Array:
        shifts = np.arange(-1, 3) + np.floor(distance)[..., None]
        x = np.abs(distance[..., None] - shifts)
        b_spline = ((2 - x).clip(0) ** 3 - 4 * (1 - x).clip(0) ** 3) / 6
        # The inverse filter of the B-spline's samples (1, 4, 1) / 6 decays geometrically.
        return np.asarray((math.sqrt(3) * (math.sqrt(3) - 2) ** np.abs(shifts).astype(int) * b_spline).sum(-1))

    def apply_boundary(self, indices: Array, cell_count: int) -> Array:
        period = 2 * cell_count
        return np.minimum(indices % period, period - 1 - indices % period)
