"""Upscales coarse series and images that insitu-sr did not write, and so have no samples or value ranges."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from insitu_sr import _core
from insitu_sr.core.attributes import Attributes
from insitu_sr.core.geometry import Array, Box, Grid, Shape, format_shape
from insitu_sr.core.missing_values import find_missing
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.models.protocols import (
    CoarseStep,
    ContinuousUpscaler,
    StepWindow,
    Upscaler,
    attach_value_ranges,
    read_step_windows,
)
from insitu_sr.reader.coordinates import resample_coordinates
from insitu_sr.reader.resampling import Factors, TargetGrid, resample_field
from insitu_sr.reader.tiling import upscale_field

NO_ESTIMATE: Attributes = {"error_estimate": "none: enlarged from a coarse series that has no full-resolution samples"}


def make_upscale_function(upscaler: Upscaler, target: TargetGrid, name: str) -> Callable[[StepWindow, Array], None]:
    """Return a function that applies `upscaler` to a three-step window, and fills an array on the grid `target`.

    Raise ValueError if the upscaler is incompatible with the grid. The message calls the input `name`.
    """
    coarse_shape = target.box.shape
    ndim = len(coarse_shape)
    is_continuous = isinstance(upscaler, ContinuousUpscaler)
    factors, remainders = np.divmod(target.shape, coarse_shape)
    scale = (1,) * ndim if is_continuous else tuple(factors.tolist())
    grid = Grid(tuple(np.multiply(coarse_shape, scale).tolist()), scale, upscaler.filter or "mean", (False,) * ndim)
    is_fractional = remainders.any() and not is_continuous
    reason = "it upscales only by integer factors" if is_fractional else upscaler.get_incompatibility(grid)
    if reason:
        raise ValueError(f"the model does not fit {name}: {reason}")
    if isinstance(upscaler, ContinuousUpscaler):
        return lambda window, out: resample_field(upscaler, window[1], grid, target, out)
    return lambda window, out: upscale_field(upscaler, window, grid, Box.from_shape(grid.shape), out)


def upscale_dataset(dataset: Dataset, upscaler: Upscaler, scale: Factors | None, shape: Shape | None) -> Dataset:
    """Return `dataset`, lazily upscaled by `upscaler` to `shape` or by `scale`, which defaults to the model's, or 4.

    Scalars and axes of length 1 are unchanged.
    """
    coordinates = [series for series in dataset.variables.values() if series.is_coordinate]
    variables = {name: series for name, series in dataset.variables.items() if not series.is_coordinate}
    targets = [(s, _make_target_grid(s, upscaler, scale, shape)) for s in variables.values() if s.shape]
    variables |= {series.name: _upscale_series(series, upscaler, target) for series, target in targets}
    variables |= resample_coordinates(coordinates, targets)
    return replace(dataset, variables=variables, attrs=dataset.attrs | NO_ESTIMATE)


def _find_upscaled_axes(series: Series) -> list[int]:
    return [axis for axis, length in enumerate(series.shape) if length > 1]


def _make_target_grid(series: Series, upscaler: Upscaler, scale: Factors | None, shape: Shape | None) -> TargetGrid:
    axes = _find_upscaled_axes(series)
    box = Box.from_shape(series.shape)
    if series.dtype.kind != "f" or not 1 <= len(axes) <= 3:
        raise ValueError(
            f"{series.name!r} is {format_shape(series.shape)} {series.dtype}, not a float field: "
            "select other variables with --var"
        )
    if scale is None and upscaler.scale and len(upscaler.scale) == len(axes):
        scale = upscaler.scale
    if shape is None:
        lengths = TargetGrid.from_factors(box.select_axes(axes), _core.DEFAULT_SCALE if scale is None else scale).shape
        shape = tuple(lengths[axes.index(axis)] if axis in axes else 1 for axis in range(len(series.shape)))
    target = TargetGrid(box, shape)
    target.check_axes_unchanged(set(range(len(shape))) - set(axes), series.name)
    return target


def _upscale_series(series: Series, upscaler: Upscaler, target: TargetGrid) -> Series:
    squeezed_target = target.select_axes(_find_upscaled_axes(series))
    upscale_window = make_upscale_function(upscaler, squeezed_target, repr(series.name))

    @functools.lru_cache(3)  # one window
    def read_coarse(step_index: int) -> CoarseStep:
        values = np.asarray(series.read(step_index), np.result_type(series.dtype, np.float32)).squeeze()
        if find_missing(values, series.attrs).any():
            raise ValueError(
                f"step {step_index} of {series.name!r} holds NaN or other missing values, which cannot be upscaled"
            )
        return attach_value_ranges(values[None].astype(np.float64))

    def read_upscaled(step_index: int) -> Array:
        out = np.empty(squeezed_target.shape, series.dtype)
        upscale_window(read_step_windows(read_coarse, step_index, len(series))[0], out)
        return out.reshape(target.shape)

    attrs = target.transform_attributes(series.attrs) | NO_ESTIMATE
    return replace(series, shape=target.shape, read=read_upscaled, read_box=None, attrs=attrs)
