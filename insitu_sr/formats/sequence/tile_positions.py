"""Finds where a member lies on a larger grid, if it has no 1D coordinates."""

from collections.abc import Collection, Sequence

import numpy as np

from insitu_sr.core.attributes import Attributes, flatten_attribute, get_origin_and_spacing
from insitu_sr.core.geometry import Array
from insitu_sr.formats.dataset import Dataset, Series

_NEMO_START = "DOMAIN_position_first"  # for x and y
_NEMO_SIZE = "DOMAIN_size_local"
_NEMO_PREFIX = "DOMAIN_"
_XIOS_KEYS = ("ibegin", "ni", "jbegin", "nj")  # NEMO's output server repeats the position in these
_WRF_AXES = ("west_east", "south_north")
_MAX_INDEX_ERROR = 1e-3  # of an image's origin, in points


def _make_wrf_key(axis_name: str, limit: str) -> str:
    """Return WRF's attribute for the `limit`, START or END, of a patch on the axis `axis_name`."""
    base_name = axis_name.removesuffix("_stag")
    return f"{base_name.upper().replace('_', '-')}_PATCH_{limit}_{'UNSTAG' if base_name == axis_name else 'STAG'}"


def find_declared_indices(attrs: Attributes, variables: Collection[Series]) -> dict[str, range]:
    """Return, by axis of `variables`, the global indices that WRF or NEMO declare in a file's `attrs`."""
    indices = {}
    for series in variables:
        for axis_name, length in zip(series.axes or (), series.shape, strict=False):
            if (key := _make_wrf_key(axis_name, "START")) in attrs:
                start = int(flatten_attribute(attrs[key])[0])
                indices[axis_name] = range(start, start + length)
        if series.axes and _NEMO_START in attrs:
            starts, sizes = (flatten_attribute(attrs.get(key, ())).tolist()[1::-1] for key in (_NEMO_START, _NEMO_SIZE))
            if sizes == list(series.shape[-2:]) and len(starts) == len(sizes):
                for axis_name, start, size in zip(series.axes[-2:], starts, sizes, strict=False):
                    indices[axis_name] = range(start, start + size)
    return indices


def merge_declared_indices(tile_attrs: Sequence[Attributes]) -> dict[str, object]:
    """Return the attributes of the joined grid that replace those in `tile_attrs`. None removes one."""
    merged: dict[str, object] = {key: None for key in tile_attrs[0] if key.startswith(_NEMO_PREFIX)}
    merged |= dict.fromkeys(_XIOS_KEYS if merged else ())
    for axis_name in (*_WRF_AXES, *(f"{name}_stag" for name in _WRF_AXES)):
        for key, select in (_make_wrf_key(axis_name, "START"), np.min), (_make_wrf_key(axis_name, "END"), np.max):
            if values := [attrs[key] for attrs in tile_attrs if key in attrs]:
                merged[key] = select(np.asarray(values))
    return merged


def find_separable_coordinates(dataset: Dataset, axis_names: Collection[str]) -> dict[str, Array]:
    """Return a coordinate for each of `axis_names` along which alone a 2D coordinate of `dataset` varies."""
    coordinates: dict[str, Array] = {}
    for series in dataset.variables.values():
        axes = series.axes or ()
        if series.is_coordinate and not series.is_text and len(axes) == 2 and set(axes) <= set(axis_names):
            values = series.read(0).astype(np.float64)
            for axis_name, lines in zip(axes, (values.T, values), strict=True):
                if (lines == lines[0]).all() and abs(np.sign(np.diff(lines[0])).sum()) == len(lines[0]) - 1:
                    coordinates.setdefault(axis_name, lines[0])
    return coordinates


def get_image_axes(series: Series) -> tuple[str, ...] | None:
    """Return a name for each axis of `series`, if it has an origin instead of named axes."""
    if series.axes or "origin" not in series.attrs:
        return None
    return tuple(f"axis {axis} of {series.name}" for axis in range(len(series.shape)))


def find_image_indices(series: Series, first_attrs: Attributes) -> dict[str, range]:
    """Return, by axis, the indices of the image `series` on the grid of the one with `first_attrs`, if it is on it."""
    axes = get_image_axes(series)
    geometry = get_origin_and_spacing(series.attrs, len(series.shape))
    first_geometry = get_origin_and_spacing(first_attrs, len(series.shape))
    if not (axes and geometry and first_geometry):
        return {}
    if not geometry[1].all() or not np.allclose(geometry[1], first_geometry[1], atol=0):
        return {}
    starts = (geometry[0] - first_geometry[0]) / geometry[1]
    if not np.allclose(starts, np.rint(starts), rtol=0, atol=_MAX_INDEX_ERROR):
        return {}
    return {
        name: range(round(start), round(start) + length)
        for name, start, length in zip(axes, starts, series.shape, strict=True)
    }
