"""Creates the datasets and attributes of an HDF5 output."""

import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from insitu_sr.core.attribute_tree import NativeAttributes, restore_attributes
from insitu_sr.core.attributes import AXES, ENUMERATION, RESERVED_PREFIX, STRINGS, TEXT, Attributes, flatten_attribute
from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.formats.dataset import Series
from insitu_sr.formats.empty_variables import EmptyVariable
from insitu_sr.formats.enumerations import find_enumeration
from insitu_sr.formats.hierarchical.hdf5_items import MEMBER_INDEX, SCALE_NAME, UNLIMITED_FLAGS

_CHUNK_BYTES = range(4 << 10, 1 << 20)  # HDF5 caches 1 MiB of chunks.


def remove_reserved(attrs: Mapping[str, object]) -> NativeAttributes:
    """Return `attrs` without those that only record a file's structure."""
    return {key: value for key, value in attrs.items() if not key.startswith(RESERVED_PREFIX) or key == SCALE_NAME}


def write_attributes(item: h5py.HLObject, attrs: NativeAttributes) -> None:
    """Write `attrs` to `item`."""
    for key, value in attrs.items():
        if key == SCALE_NAME:
            item.make_scale(value)
        else:
            is_text_array = isinstance(value, np.ndarray) and value.dtype.kind == "U"
            item.attrs[key] = value.tolist() if is_text_array else value


def write_attribute_tree(file: h5py.File, by_path: NativeAttributes) -> None:
    """Write the attributes `by_path` to their groups in `file`. One whose path is taken goes to the root."""
    for key, value in by_path.items():
        group_name, _, attribute_name = (key if "/" in key else key.replace(":", "/")).rpartition("/")
        try:
            owner = file.get(group_name or "/")
            if owner is None and "/" in key:
                owner = file.create_group(group_name)
        except ValueError:  # A dataset is on the group's path.
            owner = None
        if owner is not None and attribute_name and attribute_name not in owner.attrs:
            write_attributes(owner, {attribute_name: value})
        else:
            write_attributes(file, {key: value})


def allocate_dataset(group: h5py.Group, name: str, shape: Shape, series: Series, **options: Any) -> h5py.Dataset:
    """Create the dataset `name` of `shape` in `group`, with the type and attributes of `series` and h5py's `options`.

    Its space is allocated at once, so no later write changes the file's structure, and a kill cannot corrupt it.
    """
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    stored = group.create_dataset(name, shape, series.dtype, dcpl=properties, fill_time="never", **options)
    write_attributes(stored, restore_attributes(series.attrs))
    return stored


def define_variable(file: h5py.File, path: str, series: Series, time_axis: int | None) -> h5py.Dataset:
    """Create the dataset `path` in `file` for the steps of `series` along `time_axis`, or for one step with None."""
    shape = list(series.shape)
    attrs = {key: value for key, value in series.attrs.items() if key not in (ENUMERATION, UNLIMITED_FLAGS)}
    dtype = _restore_enumeration(series.dtype, series.attrs)
    if series.attrs.get(TEXT) == STRINGS:
        attrs = {key: value for key, value in attrs.items() if key not in (TEXT, AXES)}
        attrs |= {AXES: series.axes[:-1]} if series.axes and series.axes[:-1] else {}
        dtype = h5py.string_dtype("utf-8", shape.pop())
    chunk_shape = [max(length, 1) for length in shape]
    if time_axis is not None:
        shape.insert(time_axis, len(series))
        chunk_shape.insert(time_axis, 1)
    options: dict[str, Any] = {}
    if max_shape := _restore_max_shape(tuple(shape), series.attrs):
        options = {"maxshape": max_shape, "chunks": _limit_chunk_shape(chunk_shape, dtype.itemsize)}
    return allocate_dataset(file, path, tuple(shape), replace(series, dtype=dtype, attrs=attrs), **options)


def define_compound(file: h5py.File, path: str, members: Sequence[Series]) -> None:
    """Create the dataset `path` in `file` for one step of `members`, whose names end with those of its members."""
    members = sorted(members, key=lambda series: int(flatten_attribute(series.attrs[MEMBER_INDEX])[0]))
    shapes = [series.shape[:-1] if series.is_text else series.shape for series in members]
    shape = min(shapes, key=len)
    fields = [
        (posixpath.basename(s.name), f"S{s.shape[-1]}" if s.is_text else s.dtype, member_shape[len(shape) :])
        for s, member_shape in zip(members, shapes, strict=True)
    ]
    stored = file.create_dataset(path, data=np.zeros(shape, fields))
    write_attributes(stored, remove_reserved(restore_attributes(members[0].attrs)))


def write_member(stored: h5py.Dataset, name: str, box: Box, values: Array) -> None:
    """Write `values` to `box` of the member `name` of the compound dataset `stored`."""
    records = stored[...]
    if records[name].dtype.kind == "S":
        values = np.ascontiguousarray(values).view(records[name].dtype)[..., 0]
    records[name][box.slices[: values.ndim]] = values
    stored[...] = records


def define_empty_variable(file: h5py.File, variable: EmptyVariable) -> None:
    """Create `variable` in `file`, unless its name is taken."""
    if variable.name not in file:
        dtype = h5py.string_dtype() if variable.dtype.kind in "OU" else variable.dtype
        max_shape = _restore_max_shape(variable.shape, variable.attrs)
        stored = file.create_dataset(variable.name, variable.shape or None, dtype, maxshape=max_shape)
        write_attributes(stored, remove_reserved(restore_attributes(variable.attrs)))


def write_box(stored: h5py.Dataset, box: Box, values: Array, time_axis: int | None = None, step_index: int = 0) -> None:
    """Write `values` to `box` of `stored`, at `step_index` of its `time_axis`. Padding beyond its shape is left out."""
    if stored.dtype.kind == "S":
        values = np.ascontiguousarray(values).view(stored.dtype)[..., 0]
    shape = [length for axis, length in enumerate(stored.shape) if axis != time_axis]
    index: list[int | slice] = [
        slice(start, min(stop, length)) for start, stop, length in zip(box.start, box.stop, shape, strict=False)
    ]
    crop = tuple(slice(max(length - start, 0)) for start, length in zip(box.start, shape, strict=False))
    values = values[crop] if crop else values
    if time_axis is not None:
        index.insert(time_axis, step_index)
    if values.size:
        stored[tuple(index)] = values


def _restore_enumeration(dtype: np.dtype[Any], attrs: Attributes) -> np.dtype[Any]:
    enumeration = find_enumeration(attrs)
    return h5py.enum_dtype(enumeration.values, dtype) if enumeration and dtype.kind in "iu" else dtype


def _restore_max_shape(shape: Shape, attrs: Attributes) -> tuple[int | None, ...] | None:
    """A dataset that joins the steps of several files has one more axis in front than their flags in `attrs`."""
    flags = flatten_attribute(attrs.get(UNLIMITED_FLAGS, ())).tolist()
    if not flags or len(shape) - len(flags) not in (0, 1):
        return None
    flags = [False] * (len(shape) - len(flags)) + flags
    return tuple(None if is_unlimited else length for is_unlimited, length in zip(flags, shape, strict=True))


def _limit_chunk_shape(lengths: list[int], item_bytes: int) -> Shape | bool:
    """Return `lengths` if that chunk's size is efficient, or else True, with which h5py selects a shape."""
    return tuple(lengths) if math.prod(lengths) * item_bytes in _CHUNK_BYTES else True
