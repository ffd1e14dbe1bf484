"""Decides how `reduce` treats each variable of a dataset."""

import numpy as np

from insitu_sr import _core
from insitu_sr.core.attributes import COMPONENT_AXES, flatten_attribute
from insitu_sr.core.downsampling import Scale
from insitu_sr.core.missing_values import find_missing
from insitu_sr.formats.component_axes import find_grid_axes
from insitu_sr.formats.dataset import Series

_MAX_SPREAD_FRACTION = 0.1  # of an ensemble's spread, which its RMS error may reach
_PSNR_LIMITS = (40, 80)  # in dB: the writer's default, and the most that a small spread may require


def is_grid_field(series: Series) -> bool:
    """Return whether `series` is a field with two or more grid axes, unlike a table of particles."""
    return series.is_field and len(find_grid_axes(series.shape)) > 1


def must_be_lossless(series: Series, is_named: bool) -> bool:
    """Return whether `series` is stored losslessly. `is_named` says that the user selected it by name."""
    return series.dtype.kind != "f" or not (is_named or is_grid_field(series))


def get_axis_scales(series: Series, scale: Scale | None) -> Scale | None:
    """Return `scale` for `series`. A single factor skips the axes that its file declares as components."""
    if COMPONENT_AXES not in series.attrs or np.asarray(scale).size > 1:
        return scale
    factor = _core.DEFAULT_SCALE if scale is None else int(np.ravel(scale)[0])
    grid_axes = set(find_grid_axes(series.shape)) - set(flatten_attribute(series.attrs[COMPONENT_AXES]).tolist())
    return tuple(factor if axis in grid_axes else 1 for axis in range(len(series.shape)))


def compute_ensemble_psnr(series: Series) -> float | None:
    """Return the PSNR that keeps the differences between the members of `series`, or None if the default does.

    The spread is measured at the last step, since an ensemble may start from equal states.
    """
    if COMPONENT_AXES not in series.attrs:
        return None
    values = series.read(len(series) - 1)
    valid_values = np.ma.masked_array(values, find_missing(values, series.attrs), np.float64)
    if not valid_values.count():
        return None
    spread = np.sqrt(valid_values.var(tuple(flatten_attribute(series.attrs[COMPONENT_AXES]).tolist())).mean())
    if not spread > 0:
        return None
    psnr = 20 * np.log10((valid_values.max() - valid_values.min()) / (_MAX_SPREAD_FRACTION * spread))
    return float(min(np.ceil(psnr), _PSNR_LIMITS[1])) if psnr > _PSNR_LIMITS[0] else None
