"""Reads HDF5 files of block-structured meshes, as FLASH and Athena++ write them: one step, with an axis of blocks."""

from collections.abc import Mapping
from dataclasses import replace

import h5py
import numpy as np

from insitu_sr.core.attribute_tree import convert_attributes
from insitu_sr.core.attributes import COMPONENT_AXES, NO_TIME_AXIS_MARKER, Attributes
from insitu_sr.core.step_times import parse_times
from insitu_sr.formats.auxiliary import make_text_series
from insitu_sr.formats.dataset import TIME_PATTERN, Dataset, make_dataset
from insitu_sr.formats.hierarchical.hdf5_items import MEMBER_INDEX, read_native_attributes
from insitu_sr.formats.read_options import ReadOptions, make_series

_BLOCK_TABLES = ("refine level", "node type", "bounding box", "block size", "gid", "Levels", "LogicalLocations")
_FLASH_SCALARS = "real scalars"  # A table of names and values, one of which is the time.
_BLOCK_NDIM = 3


def has_mesh_blocks(arrays: Mapping[str, h5py.Dataset]) -> bool:
    """Return whether `arrays`, by name, include a table with a row for each block of another array."""
    counts = {arrays[name].shape[:1] for name in _BLOCK_TABLES if name in arrays}
    return any(item.shape[-_BLOCK_NDIM - 1 : -_BLOCK_NDIM] in counts - {()} for item in arrays.values())


def read_mesh_blocks(arrays: Mapping[str, h5py.Dataset], attrs: Attributes, options: ReadOptions) -> Dataset:
    """Return the step that has the global `attrs`, with those of `arrays` that `options` selects.

    Each member of a compound dataset becomes the variable `DATASET/MEMBER`.
    """
    variables = {}
    for name, item in arrays.items():
        if not item.size or not options.is_requested(name):
            continue
        item_attrs = convert_attributes(read_native_attributes(item))
        members = {f"{name}/{member}": item[member] for member in item.dtype.names or ()}
        for variable_name, array in (members or {name: item}).items():
            if array.dtype.kind in "SO":
                series = make_text_series(variable_name, array[...], None, item_attrs)
            else:
                series = make_series(variable_name, array, None, item_attrs)
            if members:
                series = replace(series, attrs=series.attrs | {MEMBER_INDEX: list(members).index(variable_name)})
            if len(series.shape) > _BLOCK_NDIM:
                block_axes = tuple(range(len(series.shape) - _BLOCK_NDIM))
                series = replace(series, attrs=series.attrs | {COMPONENT_AXES: block_axes})
            variables[variable_name] = series
    time = next((value for key, value in attrs.items() if TIME_PATTERN.fullmatch(key)), None)
    if _FLASH_SCALARS in arrays and arrays[_FLASH_SCALARS].dtype.names == ("name", "value"):
        scalars = arrays[_FLASH_SCALARS][...]
        time = scalars["value"][np.strings.strip(scalars["name"]) == b"time"]
    return make_dataset(variables, parse_times(time, 1), attrs | {NO_TIME_AXIS_MARKER: 1}, list(arrays))
