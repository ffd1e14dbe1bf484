"""Converts one of xarray's undecoded variables to a Series.

Values keep their stored form, with `_FillValue` and `units` as attributes. Only packed ones are decoded, since
an error bound applies to their physical values.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from insitu_sr.core.attribute_tree import serialize_attributes
from insitu_sr.core.attributes import (
    AXES,
    CHARACTERS,
    COORDINATE,
    JSON_KEYS,
    PACKING,
    TEXT,
    TIME_AXIS,
    Attributes,
    extract_attributes,
)
from insitu_sr.core.filesystem import translate_errors
from insitu_sr.core.geometry import Array
from insitu_sr.formats.auxiliary import make_text_series
from insitu_sr.formats.cf.packing import DTYPE_KEY, PACKING_KEYS, RANGE_KEYS, SCALE_KEYS
from insitu_sr.formats.dataset import Series
from insitu_sr.formats.enumerations import describe_enumeration
from insitu_sr.formats.read_options import make_series


def convert_attributes(attrs: Mapping[Any, Any]) -> Attributes:
    """Return a file's `attrs`. Zarr's nested, mixed, empty and boolean values become JSON text."""

    def needs_json(value: object) -> bool:
        if isinstance(value, list):
            return {type(item) for item in value} not in ({str}, {int}, {float}, {int, float})
        return value is None or isinstance(value, bool | dict)

    json_attrs = {key: json.dumps(value) for key, value in attrs.items() if needs_json(value)}
    return extract_attributes({**attrs, **json_attrs, JSON_KEYS: list(json_attrs)})


def _apply_mask_and_scale(variable: xarray.Variable[Any, Any]) -> xarray.Variable[Any, Any]:
    dataset = xarray.Dataset({"packed values": variable})
    decoded = xarray.decode_cf(dataset, decode_times=False, decode_timedelta=False, decode_coords=False)
    return decoded.variables["packed values"]


def decode_variable(variable: xarray.Variable[Any, Any]) -> xarray.Variable[Any, Any]:
    """Return `variable`, lazily unpacked if it is packed, and with Zarr's native dates as CF numbers."""
    if variable.dtype.kind == "M":
        return xarray.coders.CFDatetimeCoder().encode(variable)
    if variable.dtype.kind == "m":
        return xarray.coders.CFTimedeltaCoder().encode(variable)
    if variable.dtype.kind not in "iuf" or not any(key in variable.attrs for key in SCALE_KEYS):
        return variable
    scale, offset = variable.attrs.get("scale_factor", 1), variable.attrs.get("add_offset", 0)
    if variable.dtype.kind == "f" and np.all(scale == 1) and np.all(offset == 0):
        return variable
    unpacked = _apply_mask_and_scale(variable)
    packing_attrs = {key: variable.attrs[key] for key in (*SCALE_KEYS, "_Unsigned") if key in variable.attrs}
    is_reversed = np.ravel(packing_attrs.get("scale_factor", 1))[0] < 0
    unpacked_limits = {}
    for key in RANGE_KEYS:
        limits = np.ravel(variable.attrs.get(key, ""))
        if limits.dtype.kind == variable.dtype.kind:  # otherwise they are in unpacked units already
            packed_limits = xarray.Variable("limit", limits.astype(variable.dtype), packing_attrs)
            new_key = {"valid_min": "valid_max", "valid_max": "valid_min"}.get(key, key) if is_reversed else key
            unpacked_limits[new_key] = np.sort(_apply_mask_and_scale(packed_limits).values).squeeze()
            del unpacked.attrs[key]
    unpacked.attrs.update(unpacked_limits)
    return unpacked


def _describe_packing(variable: xarray.Variable[Any, Any]) -> Attributes:
    if variable.dtype.kind not in "iu" or variable.dtype.itemsize > 4 or not variable.attrs.keys() & SCALE_KEYS:
        return {}
    attrs = extract_attributes({key: variable.attrs.get(key) for key in PACKING_KEYS})
    return {PACKING: serialize_attributes(attrs | {DTYPE_KEY: variable.dtype.name})}


class _StepArray:
    """Presents `variable` to `make_series`. Characters are uint8, with an axis for those of a fixed-width string.

    Steps that share a chunk are read together, up to `cache_bytes`, so that no chunk is decompressed for each step.
    """

    def __init__(self, name: str, variable: xarray.Variable[Any, Any], time_axis: int | None, cache_bytes: int) -> None:
        self._name = name
        self._variable = variable
        self._time_axis = time_axis
        self._cache_bytes = cache_bytes
        self._cached_key: list[slice] = []
        self._cached_values = np.empty(0)
        is_text = variable.dtype.kind == "S"
        self._string_shape = (variable.dtype.itemsize,) if is_text and variable.dtype.itemsize > 1 else ()
        self.shape = variable.shape + self._string_shape
        self.dtype = np.dtype(np.uint8) if is_text else variable.dtype

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        with translate_errors(f"read {self._name!r}"):
            values = self._read_values(index[: self._variable.ndim])
        if self._variable.dtype.kind != "S":
            return values
        return (
            np.ascontiguousarray(values, self._variable.dtype).view(np.uint8).reshape(values.shape + self._string_shape)
        )

    def _read_values(self, index: tuple[Any, ...]) -> Array:
        variable, axis = self._variable, self._time_axis
        if axis is None:
            return variable[index].values
        lengths = (
            len(range(size)[item]) for size, item in zip(variable.shape, index, strict=True) if isinstance(item, slice)
        )
        chunk_length = np.ravel(variable.encoding.get("preferred_chunks", {}).get(variable.dims[axis], 1))[0]
        step_count = min(int(chunk_length), self._cache_bytes // max(math.prod(lengths) * variable.dtype.itemsize, 1))
        if step_count < 2:
            return variable[index].values
        first_step = index[axis] - index[axis] % step_count
        key = [*index[:axis], slice(first_step, first_step + step_count), *index[axis + 1 :]]
        if key != self._cached_key:
            self._cached_values = variable[tuple(key)].values
            self._cached_key = key
        return np.asarray(self._cached_values.take(index[axis] - first_step, axis))


def open_series(
    name: str,
    variable: xarray.Variable[Any, Any],
    time_axis: int | None,
    is_static: bool,
    attrs: Attributes,
    cache_bytes: int,
) -> Series:
    """Return the series `name` along `time_axis` of `variable`, with its attributes and `attrs`.

    `is_static` goes to `make_series`. At most `cache_bytes` of its values are read ahead.
    """
    attrs = attrs | _describe_packing(variable) | describe_enumeration(variable.encoding.get("dtype"))
    variable = decode_variable(variable)
    axis_names = tuple(str(dimension) for axis, dimension in enumerate(variable.dims) if axis != time_axis)
    attrs = convert_attributes(variable.attrs) | attrs | {AXES: axis_names}
    attrs |= {TIME_AXIS: time_axis} if time_axis else {}
    if variable.dtype.kind in "OUT":
        with translate_errors(f"read {name!r}"):
            strings = variable.values.astype(object)
        if not all(isinstance(item, str | bytes) for item in strings.flat):
            raise ValueError(f"{name!r} must hold real numbers or text: select other variables with --var")
        return make_text_series(name, strings, time_axis, attrs, is_static)
    values = _StepArray(name, variable, time_axis, cache_bytes)
    if variable.dtype.kind != "S":
        return make_series(name, values, time_axis, attrs, is_static)
    string_axes = tuple(f"string{length}" for length in values.shape[variable.ndim :])
    attrs |= {TEXT: CHARACTERS, COORDINATE: 1, AXES: axis_names + string_axes}
    return replace(make_series(name, values, time_axis, attrs, is_static), read_box=None)
