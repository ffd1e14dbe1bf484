"""Zarr stores. xarray reads those with named dimensions. The output is in format 2, the one that NetCDF tools read."""

import json
import math
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from insitu_sr.core.attributes import JSON_KEYS, Attributes, extract_attributes, flatten_attribute
from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.core.missing_values import FILL_ATTRIBUTE
from insitu_sr.formats.cf.output_layout import (
    MAX_CHUNK_BYTES,
    OutputArray,
    convert_cf_attributes,
    describe_arrays,
    split_group_attributes,
)
from insitu_sr.formats.dataset import Dataset, Series, make_dataset
from insitu_sr.formats.output_access import DatasetOutput, OutputAccess
from insitu_sr.formats.read_options import ReadOptions, make_series

_DIMENSIONS_KEY = "_ARRAY_DIMENSIONS"  # the attribute that names an array's dimensions in format 2
_TYPES_KEY = "_nczarr_attr"  # the attribute in which the NetCDF library records the types of the others
_MIN_ALIGNED_CHUNK_BYTES = 256 << 10
_MAX_STEP_CHUNK_COUNT = 512  # Beyond it, chunks grow, since each is a file.


@contextmanager
def read_dataset(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    """Open the variables of the Zarr store `path` that `options` selects."""
    from insitu_sr.formats.cf.reader import read_groups  # an output needs no xarray

    try:
        root = zarr.open(store=path.resolve(), mode="r")
        members = dict(root.members(max_depth=None)) if isinstance(root, zarr.Group) else {path.stem: root}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a readable Zarr store: {error}") from None
    arrays = {name: item for name, item in sorted(members.items()) if isinstance(item, zarr.Array)}
    if isinstance(root, zarr.Group) and all(map(_has_dimension_names, arrays.values())):
        typed_attrs = {f"/{name}": _read_typed_attributes(item) for name, item in {"": root, **members}.items()}
        with read_groups(path, options, "Zarr store", "zarr", typed_attrs) as dataset:
            yield dataset
    else:
        yield _read_plain_arrays(root, arrays, options)


def _read_typed_attributes(item: Any) -> Attributes:
    """Return the attributes of the group or array `item` that have a numeric type in NCZarr's convention."""
    attrs = item.attrs.asdict()
    types = attrs.get(_TYPES_KEY, {}).get("types", {})
    return extract_attributes(
        {
            key: np.asarray(attrs[key], name)
            for key, name in types.items()
            if key in attrs and name[1:2] in ("i", "u", "f")
        }
    )


def _has_dimension_names(array: Any) -> bool:
    return not array.ndim or bool(getattr(array.metadata, "dimension_names", None)) or _DIMENSIONS_KEY in array.attrs


def _read_plain_arrays(root: Any, arrays: dict[str, Any], options: ReadOptions) -> Dataset:
    """The largest selected array determines the steps. An array of another shape on the time axis is static."""
    from insitu_sr.formats.cf.variables import convert_attributes

    selected = {name: array for name, array in arrays.items() if options.is_requested(name)}
    if not selected:
        return make_dataset({}, None, {}, list(arrays))
    main_name = max(selected, key=lambda name: selected[name].size)
    main_shape = selected[main_name].shape
    axis = options.find_time_axis(main_name, main_shape)
    variables = {}
    for name, array in selected.items():
        is_one_step = axis is not None and array.shape == main_shape[:axis] + main_shape[axis + 1 :]
        has_steps = axis is not None and not is_one_step and array.shape[axis : axis + 1] == main_shape[axis : axis + 1]
        attrs = convert_attributes(array.attrs.asdict())
        variables[name] = make_series(
            name, array, axis if has_steps else None, attrs, axis is not None and not has_steps
        )
    attrs = convert_attributes(root.attrs.asdict()) if isinstance(root, zarr.Group) else {}
    return make_dataset(variables, None, attrs, list(arrays))


def _convert_json_attributes(attrs: Attributes, dtype: np.dtype[Any] | None = None) -> dict[str, Any]:
    json_keys = flatten_attribute(attrs.get(JSON_KEYS, ())).tolist()
    result: dict[str, Any] = {}
    types = {}
    for key, value in convert_cf_attributes(attrs, dtype).items():
        array = np.asarray(value)
        result[key] = json.loads(value) if key in json_keys else array.tolist()
        if array.dtype.kind in "iuf" and array.dtype.name not in ("int64", "float64") and key != FILL_ATTRIBUTE:
            types[key] = array.dtype.str
    return result | ({_TYPES_KEY: {"types": types}} if types else {})


def _select_chunk_shape(array: OutputArray, series: Series | None) -> Shape:
    """Return chunks that end where those of `series` do, so that ranks can share a step. None means a coordinate."""
    if series is None or series.axis_boundaries is None or series.step_bytes <= _MIN_ALIGNED_CHUNK_BYTES:
        return array.chunk_shape
    lengths = [_find_period(boundaries) for boundaries in series.axis_boundaries]
    while math.prod(lengths) * array.dtype.itemsize > MAX_CHUNK_BYTES:
        lengths[int(np.argmax(lengths))] = 1 << ((max(lengths) - 1).bit_length() - 1)
    min_bytes = min(max(_MIN_ALIGNED_CHUNK_BYTES, series.step_bytes // _MAX_STEP_CHUNK_COUNT), MAX_CHUNK_BYTES // 2)
    while math.prod(lengths) * array.dtype.itemsize < min_bytes:
        partial_axes = [axis for axis in reversed(range(len(lengths))) if lengths[axis] < series.shape[axis]]
        axis = min(partial_axes, key=lengths.__getitem__)
        lengths[axis] = min(2 * lengths[axis], series.shape[axis])
    if array.time_axis is not None:
        lengths.insert(array.time_axis, 1)
    return tuple(lengths)


def _find_period(boundaries: Sequence[int]) -> int:
    """Return the smallest length whose multiples are all among `boundaries`."""
    boundary_set = set(boundaries)
    return next(length for length in boundaries[1:] if boundary_set.issuperset(range(0, boundaries[-1], length)))


class Output(DatasetOutput):
    """A Zarr store, to which each rank writes its own chunks."""

    @classmethod
    def get_access(cls, dataset: Dataset) -> OutputAccess:
        chunk_shapes = {}
        serial_names = []
        for name, array in describe_arrays(dataset).items():
            if series := dataset.variables.get(name):
                lengths = list(_select_chunk_shape(array, series))
                if (array.time_axis is not None and lengths.pop(array.time_axis) > 1) or series.is_text:
                    serial_names.append(name)
                chunk_shapes[name] = tuple(lengths)
        return OutputAccess(is_parallel=True, chunk_shapes=chunk_shapes, serial_names=serial_names)

    def __init__(self, path: Path, dataset: Dataset, kept_step_count: int) -> None:
        self._arrays = describe_arrays(dataset)
        root = zarr.open_group(path.resolve(), mode="r+" if kept_step_count else "w", zarr_format=2)
        if not kept_step_count:
            for name, array in self._arrays.items():
                self._create_array(root, name, array, _select_chunk_shape(array, dataset.variables.get(name)))
            for group_name, attrs in split_group_attributes(dataset.attrs, list(self._arrays)).items():
                (root.require_group(group_name) if group_name else root).update_attributes(
                    _convert_json_attributes(attrs)
                )
            zarr.consolidate_metadata(root.store, zarr_format=2)
        # Without a fill value, other readers leave the values of an unwritten chunk undefined.
        self._stored: dict[str, Any] = {
            name: zarr.open_array(root.store, path=name, mode="r+", zarr_format=2).with_config(
                {"write_empty_chunks": True}
            )
            for name in self._arrays
        }
        for name, array in self._arrays.items():
            if array.values is not None and not kept_step_count:
                self._stored[name][...] = array.values

    def _create_array(self, root: zarr.Group, name: str, array: OutputArray, chunk_shape: Shape) -> None:
        attrs = _convert_json_attributes(array.attrs, array.dtype)
        fill_value = attrs.pop(FILL_ATTRIBUTE, None)
        try:
            if any(part.startswith(".") for part in name.split("/")):
                raise ValueError("names that start with a dot are reserved")
            root.create_array(
                name.strip("/"),
                shape=array.shape,
                dtype=str if array.dtype.kind == "O" else array.dtype,
                chunks=chunk_shape,
                fill_value=fill_value,
                attributes=attrs | {_DIMENSIONS_KEY: [posixpath.basename(name) for name in array.dimensions]},
            )
        except (ValueError, TypeError) as error:
            raise ValueError(f"Zarr cannot hold the variable {name!r}, but .bp can: {error}") from None

    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        if array := self._arrays.get(series.name):
            self._stored[series.name][array.get_index(step_index, box)] = array.convert_values(values)[()]
