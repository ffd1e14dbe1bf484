"""Maps coordinate variables to the grid on which their fields are reconstructed."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.interpolation import interpolate_coordinate
from insitu_sr.formats.dataset import Series
from insitu_sr.reader.resampling import TargetGrid

_MAX_LATITUDE = 90


def resample_coordinates(
    coordinates: Sequence[Series], targets: Sequence[tuple[Series, TargetGrid]]
) -> dict[str, Series]:
    """Return `coordinates` on the grids in `targets`, each of which is paired with a resampled variable.

    Any coordinate can be cropped, and a 1D one can be interpolated. The others would be wrong, and are omitted.
    """
    targets_by_axis = {
        name: target.select_axes([axis]) for series, target in targets for axis, name in enumerate(series.axes or ())
    }
    has_unnamed_axes = any(series.axes is None for series, _ in targets)
    resampled = {}
    for series in coordinates:
        axis_names = series.axes or ()
        axis_targets = [
            targets_by_axis.get(name, TargetGrid(Box.from_shape([length]), (length,)))
            for name, length in zip(axis_names, series.shape, strict=False)
        ]
        has_target_axis = any(name in targets_by_axis for name in axis_names)
        if series.shape and has_unnamed_axes and not (has_target_axis or series.is_text or series.is_auxiliary):
            continue
        if all(target.shape == target.box.shape for target in axis_targets):
            resampled[series.name] = _crop_series(series, axis_targets) if has_target_axis else series
        elif len(axis_targets) == 1 and series.shape[0] > 1 and not series.is_text:
            resampled[series.name] = _interpolate_series(series, axis_targets[0])
    return resampled


def _crop_series(series: Series, axis_targets: Sequence[TargetGrid]) -> Series:
    slices = tuple(target.box.slices[0] for target in axis_targets)
    shape = tuple(target.shape[0] for target in axis_targets)
    return replace(series, shape=shape, read=lambda step_index: series.read(step_index)[slices], read_box=None)


def _interpolate_series(series: Series, target: TargetGrid) -> Series:
    units = str(series.attrs.get("units", "")).lower()
    is_latitude = series.attrs.get("standard_name") == "latitude" or bool(re.fullmatch("degrees?_?n(orth)?", units))
    is_longitude = series.attrs.get("standard_name") == "longitude" or bool(re.fullmatch("degrees?_?e(ast)?", units))

    def read_step(step_index: int) -> Array:
        values = series.read(step_index).astype(np.float64)
        values = np.unwrap(values, period=360) if is_longitude else values
        return interpolate_coordinate(values, target.positions[0], _MAX_LATITUDE if is_latitude else np.inf)

    attrs = {name: value for name, value in series.attrs.items() if name != "bounds"}
    return replace(series, shape=target.shape, dtype=np.dtype(np.float64), read=read_step, read_box=None, attrs=attrs)
