"""Interpolation as one banded linear map for each axis."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from insitu_sr import _core
from insitu_sr.core.geometry import Array

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Taps:
    """Output point p is the dot product of `weights[p]`, which sum to 1, with the cells `source_indices[p]`."""

    source_indices: NDArray[np.int64]
    weights: NDArray[np.float32]

    @cached_property
    def unique_sources(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The distinct cells that are read, and `source_indices` as indices into them."""
        return np.unique(self.source_indices, return_inverse=True)

    def to_dense(self) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Return the distinct cells that are read, and the map as a matrix [points, cells]."""
        cells, columns = self.unique_sources
        matrix = np.zeros((len(columns), len(cells)), np.float32)
        np.add.at(matrix, (np.arange(len(columns))[:, None], columns), self.weights)
        return cells, matrix


@dataclass(frozen=True)
class Scaled:
    """Represents `offset + unit * values`, so that float32 arithmetic suits data of any magnitude and offset."""

    values: NDArray[np.float32]
    offset: float
    unit: float

    @classmethod
    def from_array(cls, data: Array) -> Scaled:
        """Return `data` normalised to [-1, 1]."""
        offset, unit = get_centre_and_radius(float(data.min()), float(data.max()))
        return cls(normalise(data, offset, unit), offset, unit)

    def store(self, out: Array) -> None:
        """Write the denormalised values to `out`."""
        with np.errstate(over="ignore"):  # An overshoot beyond the dtype's range is clipped afterwards.
            np.multiply(self.values, self.unit, out=out, dtype=out.dtype)
            out += self.offset


def get_centre_and_radius[T: (float, Tensor)](low: T, high: T) -> tuple[T, T]:
    """Return the midpoint and the positive half-width of [`low`, `high`], without overflow."""
    return low / 2 + high / 2, high / 2 - low / 2 + sys.float_info.min


def normalise(data: Array, offset: float, unit: float) -> NDArray[np.float32]:
    """Return (`data` - `offset`) / `unit`, computed in float64."""
    return np.asarray(np.subtract(data, offset, dtype=np.float64) / unit, np.float32)


def select_indices(volume: Array, indices: Sequence[Array]) -> Array:
    """Return `volume` at the outer product of each axis's ascending `indices`. Consecutive ones need no copy."""
    result = volume[tuple(slice(axis_indices[0], axis_indices[-1] + 1) for axis_indices in indices)]
    for axis, axis_indices in enumerate(indices):
        if len(axis_indices) != result.shape[axis]:
            result = result.take(axis_indices - axis_indices[0], axis)
    return result


def interpolate(coarse: Array, taps: Sequence[Taps]) -> Scaled:
    """Apply each axis's `taps` to `coarse`, of which only their source cells are read."""
    cells, columns = zip(*(axis_taps.unique_sources for axis_taps in taps), strict=True)
    scaled = Scaled.from_array(select_indices(coarse, cells))
    # The last axis goes first, while the array is small, and is transposed so that the loop vectorises.
    values = _core.apply_taps(scaled.values.T, 0, columns[-1], taps[-1].weights).T
    for axis in reversed(range(len(taps) - 1)):
        values = _core.apply_taps(values, axis, columns[axis], taps[axis].weights)
    return Scaled(values, scaled.offset, scaled.unit)
