"""Reads and writes openPMD in HDF5. The output has the group-based encoding."""

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from insitu_sr.core import openpmd
from insitu_sr.core.attribute_tree import NativeAttributes
from insitu_sr.core.geometry import Array, Box
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.hierarchical.hdf5_items import check_virtual_sources, read_native_attributes
from insitu_sr.formats.hierarchical.openpmd_layout import lay_out_iteration
from insitu_sr.formats.hierarchical.step_content import join_steps
from insitu_sr.formats.read_options import ReadOptions, make_series


def read_iterations(items: Mapping[str, h5py.HLObject], root: h5py.Group, path: Path, options: ReadOptions) -> Dataset:
    """Return the variables that `options` selects among `items`, the objects by path in `root` of the file `path`."""
    by_iteration = openpmd.group_by_iteration(items)
    outer_items = by_iteration.pop(None, {})
    outer_datasets = {name: item for name, item in outer_items.items() if isinstance(item, h5py.Dataset)}
    outer_attrs = _collect_attributes({"": root, **outer_items})
    if by_iteration:
        outer_attrs.pop(openpmd.SNAPSHOT, None)
    arrays: list[dict[str, Series]] = []
    by_step = []
    unread_names: dict[str, None] = {}
    for number, step_items in sorted(by_iteration.items()) or [(0, {})]:
        datasets = {name: item for name, item in step_items.items() if isinstance(item, h5py.Dataset)}
        datasets |= {} if arrays else outer_datasets
        selected = {name: item for name, item in datasets.items() if item.size and options.is_requested(name)}
        for item in selected.values():
            check_virtual_sources(item, path)
        shapes = {name: item.shape or () for name, item in datasets.items()}
        attrs = outer_attrs | _collect_attributes(step_items)
        by_step.append(openpmd.describe_iteration(attrs, shapes, number or 0, selected))
        arrays.append({name: make_series(name, item, None, {}) for name, item in selected.items()})
        unread_names |= dict.fromkeys(datasets)
    return join_steps(arrays, by_step, None, list(unread_names))


def _collect_attributes(items: Mapping[str, h5py.HLObject]) -> NativeAttributes:
    return {
        f"{name}/{key}".lstrip("/"): value
        for name, item in items.items()
        for key, value in read_native_attributes(item).items()
    }


def _write_attribute(item: h5py.HLObject, key: str, value: Array) -> None:
    """The standard requires strings of fixed length, and openPMD-api rejects the member order of h5py's booleans."""
    if value.dtype == bool and not value.ndim and key not in item.attrs:
        enumeration = h5py.h5t.enum_create(h5py.h5t.NATIVE_INT8)
        enumeration.enum_insert(b"TRUE", 1)
        enumeration.enum_insert(b"FALSE", 0)
        attribute = h5py.h5a.create(item.id, key.encode(), enumeration, h5py.h5s.create(h5py.h5s.SCALAR))
        attribute.write(value.astype(np.int8), mtype=enumeration)
    elif value.dtype != bool or value.ndim:
        item.attrs[key] = np.strings.encode(value) if value.dtype.kind == "U" else value


class IterationWriter:
    """Writes each step of `dataset` to `file` as the group of an iteration."""

    def __init__(self, file: h5py.File, dataset: Dataset) -> None:
        self._file = file
        self._dataset = dataset
        self._step: int | None = None
        self._paths: dict[str, str] = {}  # By variable name, at `_step`.

    def _begin_step(self, step: int) -> None:
        if step == self._step:
            return
        self._step = step
        iteration = lay_out_iteration(self._dataset, step)
        base_path = f"{openpmd.BASE_GROUP}/{iteration.number}"

        def locate(path: str) -> str:
            head, separator, tail = path.lstrip("/").partition("/")
            return base_path + separator + tail if head == openpmd.BASE_GROUP else path or "/"

        self._paths = {name: locate(name) for name in iteration.shapes}
        for group in sorted(iteration.groups):
            self._file.require_group(locate(group))
        for name, shape in iteration.shapes.items():
            self._file.require_dataset(self._paths[name], shape, self._dataset.variables[name].dtype)
        encoding = {"iterationEncoding": "groupBased", "iterationFormat": f"/{openpmd.BASE_GROUP}/%T/"}
        for path, value in (iteration.attrs | encoding).items():
            owner, _, key = path.rpartition("/")
            _write_attribute(self._file[locate(owner)], key, np.asarray(value))

    def put(self, series: Series, step: int, box: Box, values: Array) -> None:
        """Write `values`, without their padding, to `box` of `series` at `step`."""
        self._begin_step(step)
        if series.name not in self._paths:
            return
        stored = self._file[self._paths[series.name]]
        if not stored.shape:
            stored[()] = values
        elif (crop := box.select_axes(range(stored.ndim)) & Box.from_shape(stored.shape)).size:
            stored[crop.slices] = values[crop.get_slices_in(crop)]

    def end_step(self, step: int) -> None:
        """Complete `step`. A static variable is repeated, since each iteration must have its own records."""
        self._begin_step(step)
        for series in self._dataset.variables.values():
            if series.is_static and step not in series.steps:
                self.put(series, step, Box.from_shape(series.shape), series.read(0))
