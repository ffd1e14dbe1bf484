"""Describes a dataset as the arrays of a NetCDF file or a Zarr store."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from insitu_sr.core.attributes import (
    AXES,
    CHARACTERS,
    RESERVED_PREFIX,
    SHAPE_VARIABLE,
    STRINGS,
    TEXT,
    TIME_AXIS,
    Attributes,
    cast_exactly,
    flatten_attribute,
)
from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.core.missing_values import FILL_ATTRIBUTE
from insitu_sr.formats.auxiliary import decode_text
from insitu_sr.formats.cf.packing import PACKING_KEYS, RANGE_KEYS, SCALE_KEYS, Packing
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.dimensions import assign_dimensions, has_step_axis
from insitu_sr.formats.empty_variables import list_empty_variables

# The CF conventions require these attributes to have their variable's type.
_TYPED_KEYS = (FILL_ATTRIBUTE, "missing_value", "valid_min", "valid_max", "valid_range", "flag_values", "flag_masks")
_MIN_CHUNK_BYTES = 4 << 10  # smaller steps share a chunk
MAX_CHUNK_BYTES = 16 << 20


def get_cf_dtype(series: Series) -> np.dtype[Any]:
    """Return the type of `series` in NetCDF, Zarr and xarray. Strings are objects."""
    text_types: dict[object, Any] = {STRINGS: object, CHARACTERS: "S1"}
    dtype: np.dtype[Any] = np.dtype(text_types.get(series.attrs.get(TEXT), series.dtype))
    return dtype


def convert_cf_values(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return the `values` of a series as `dtype`, which is its result of `get_cf_dtype`."""
    return decode_text(values) if dtype.kind == "O" else np.asarray(values).view(dtype)


def convert_cf_attributes(attrs: Attributes, dtype: np.dtype[Any] | None = None) -> dict[str, Any]:
    """Return `attrs` without the reserved ones. Those that CF ties to the variable's type are cast to `dtype`."""
    result: dict[str, Any] = {}
    for key, value in attrs.items():
        if key.startswith(RESERVED_PREFIX) and key != SHAPE_VARIABLE:
            continue
        array = np.asarray(value)
        is_unpacked_limit = key in RANGE_KEYS and array.dtype.kind == "f" and attrs.keys() & SCALE_KEYS
        if dtype is not None and key in _TYPED_KEYS and array.dtype.kind in "iuf" and not is_unpacked_limit:
            with np.errstate(over="ignore"):
                typed = (
                    array.astype(dtype)
                    if dtype.kind == "f"
                    else cast_exactly(array, dtype)
                    if dtype.kind in "iu"
                    else None
                )
            if typed is None and key == FILL_ATTRIBUTE:
                continue  # no value equals it, and the libraries reject it
            array = array if typed is None else typed
        is_character_fill = key == FILL_ATTRIBUTE and dtype is not None and dtype.kind == "S"
        result[key] = str(value).encode() if is_character_fill else value if isinstance(value, str) else array[()]
    return result


@dataclass(frozen=True)
class OutputArray:
    """One array of the output: a variable, or a coordinate whose `values` are known."""

    dimensions: tuple[str, ...]
    shape: Shape
    dtype: np.dtype[Any]
    attrs: Attributes
    time_axis: int | None = None
    values: Array | None = None
    packing: Packing | None = None

    def convert_values(self, values: Array) -> Array:
        """Return the `values` of its series as the file stores them."""
        return self.packing.pack_values(values) if self.packing else convert_cf_values(values, self.dtype)

    @property
    def chunk_shape(self) -> Shape:
        """The shape of a chunk: one step, or several small ones, or a part of a large one."""
        lengths = [1 if axis == self.time_axis else max(length, 1) for axis, length in enumerate(self.shape)]
        for axis, length in enumerate(lengths):
            slice_bytes = math.prod(lengths) // length * self.dtype.itemsize
            lengths[axis] = math.ceil(length / math.ceil(length / max(MAX_CHUNK_BYTES // slice_bytes, 1)))
        if self.time_axis is not None:
            step_count = _MIN_CHUNK_BYTES // (math.prod(lengths) * self.dtype.itemsize)
            lengths[self.time_axis] = max(min(step_count, self.shape[self.time_axis]), 1)
        return tuple(lengths)

    @property
    def step_shape(self) -> Shape:
        """The shape without the time axis."""
        return tuple(length for axis, length in enumerate(self.shape) if axis != self.time_axis)

    def get_index(self, step_index: int, box: Box | None) -> tuple[int | slice, ...]:
        """Return the index of `box` at `step_index`. None means the whole step, and a string's bytes are no axis."""
        index: list[int | slice] = list((box or Box.from_shape(self.step_shape)).slices[: len(self.step_shape)])
        if self.time_axis is not None:
            index.insert(self.time_axis, step_index)
        return tuple(index)


def describe_arrays(dataset: Dataset) -> dict[str, OutputArray]:
    """Return the arrays that hold `dataset`, by name. A time axis returns to its index in the original file."""
    dimensions = assign_dimensions(dataset)
    arrays = {
        name: OutputArray((name,) * values.ndim, values.shape, values.dtype, attrs, values=values)
        for name, (values, attrs) in dimensions.coordinates.items()
    }
    for name, series in dataset.variables.items():
        if name not in dimensions.by_variable:
            continue
        names = list(dimensions.by_variable[name])
        time_axis = None
        if has_step_axis(dataset, series):
            declared_axis = series.attrs.get(TIME_AXIS)
            time_axis = declared_axis if isinstance(declared_axis, int) and 0 < declared_axis < len(names) else 0
            names.insert(time_axis, names.pop(0))
        shape = tuple(dimensions.sizes[dimension] for dimension in names)
        arrays[name] = OutputArray(tuple(names), shape, get_cf_dtype(series), series.attrs, time_axis)
        if packing := Packing.find(series):
            attrs = {key: value for key, value in series.attrs.items() if key not in PACKING_KEYS} | packing.attrs
            arrays[name] = replace(arrays[name], dtype=packing.dtype, attrs=attrs, packing=packing)
    for name, shape, dtype, attrs in list_empty_variables(dataset.attrs):
        axis_names = tuple(map(str, flatten_attribute(attrs.get(AXES, ()))))
        shape = tuple(dimensions.sizes.get(axis, length) for axis, length in zip(axis_names, shape, strict=False))
        if 0 in shape and name not in arrays:
            arrays[name] = OutputArray(axis_names, shape, np.dtype(object) if dtype.kind == "U" else dtype, attrs)
    return arrays


def split_group_attributes(attrs: Attributes, variable_names: list[str]) -> dict[str, Attributes]:
    """Return the global `attrs` by group. One named GROUP:KEY belongs to that group, if it has `variable_names`."""
    by_group: dict[str, Attributes] = {"": {}}
    for key, value in attrs.items():
        group_name, _, local_key = key.replace(":", "/").rpartition("/")
        if group_name and local_key and any(name.lstrip("/").startswith(f"{group_name}/") for name in variable_names):
            by_group.setdefault(group_name, {})[local_key] = value
        else:
            by_group[""][key] = value
    return by_group
