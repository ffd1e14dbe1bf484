"""Writes HDF5: a dataset for each variable, or the groups that the steps had in their file."""

import posixpath
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from insitu_sr.core.attribute_tree import expand_group_keys
from insitu_sr.core.attributes import EMPTY_VARIABLES, EXACT_TIME, TIME_AXIS, TIME_NAME
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.step_times import TIME
from insitu_sr.formats.auxiliary import GLOBAL_OWNER, read_step_attributes
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.dimensions import has_step_axis
from insitu_sr.formats.empty_variables import list_empty_variables
from insitu_sr.formats.hierarchical.hdf5_definitions import (
    define_compound,
    define_empty_variable,
    define_variable,
    write_attribute_tree,
    write_box,
    write_member,
)
from insitu_sr.formats.hierarchical.hdf5_items import MEMBER_INDEX, ORIGINAL_NAME, STEP_TIMES, restore_dimensions
from insitu_sr.formats.hierarchical.openpmd_hdf5 import IterationWriter
from insitu_sr.formats.hierarchical.openpmd_layout import is_openpmd_dataset
from insitu_sr.formats.hierarchical.step_groups import StepGroupWriter, find_step_groups
from insitu_sr.formats.output_access import DatasetOutput, OutputAccess
from insitu_sr.formats.output_file import DeferredErrorFile
from insitu_sr.formats.read_options import make_series


def _assign_paths(names: list[str]) -> dict[str, str]:
    """Return a distinct path for each of `names`. One that is taken, by a group too, gets a trailing underscore."""
    parts = {name: ["_" if part == "." else part for part in name.split("/") if part] or ["_"] for name in names}
    taken_paths = {"/".join(path[:depth]) for path in parts.values() for depth in range(1, len(path))}
    paths = {}
    for name in sorted(names, key=lambda name: "/".join(parts[name]) != name):
        path = "/".join(parts[name])
        while path in taken_paths:
            path += "_"
        taken_paths.add(path)
        paths[name] = path
    return paths


class Output(DatasetOutput):
    """An HDF5 file. Each dataset has its times in the attribute `time`."""

    @classmethod
    def get_access(cls, dataset: Dataset) -> OutputAccess:
        is_vtk = cls is not Output  # Those subclasses flatten the grid.
        return OutputAccess(is_step_ordered=is_vtk or is_openpmd_dataset(dataset), needs_slabs=is_vtk)

    def __init__(self, path: Path, dataset: Dataset, kept_step_count: int) -> None:
        self._stream = DeferredErrorFile(path, "r+" if kept_step_count else "w+")
        # The 1.8 format allows attributes larger than 64 kB.
        self._file = h5py.File(self._stream, "r+" if kept_step_count else "w", libver=("v108", "v110"))
        self._stored_paths = _assign_paths(list(dataset.variables))
        self._time_axes = {name: _get_time_axis(dataset, series) for name, series in dataset.variables.items()}
        self._compounds = _group_members(dataset) if type(self) is Output else {}
        is_openpmd = type(self) is Output and is_openpmd_dataset(dataset)  # A subclass has a layout of its own.
        self._step_writer: IterationWriter | StepGroupWriter | None = None
        try:
            if is_openpmd:
                self._step_writer = IterationWriter(self._file, dataset)
            elif type(self) is Output and (groups := find_step_groups(dataset)):
                self._step_writer = StepGroupWriter(self._file, dataset, groups)
                if not kept_step_count:
                    self._step_writer.define_variables()
            elif not kept_step_count:
                self._define_variables(dataset)
        except BaseException:
            self.close()
            raise

    def _define_variables(self, dataset: Dataset) -> None:
        times = dataset.exact_times
        overrides = read_step_attributes(dataset, 0)
        stored_items = [
            self._define_variable(replace(series, attrs=series.attrs | overrides.get(name, {})), times)
            for name, series in dataset.variables.items()
            if name != EXACT_TIME and posixpath.dirname(name) not in self._compounds
        ]
        for path, members in self._compounds.items():
            define_compound(self._file, path, members)
        time_name = str(dataset.attrs.get(TIME_NAME, ""))
        if time_name and time_name not in self._file:
            values = times if dataset.has_time_axis else times[:1].reshape(())
            time_series = make_series(time_name, values, None, dataset.time_attrs)
            stored_times = define_variable(self._file, time_name, time_series, None)
            stored_times[...] = values
            stored_items.append(stored_times)
        for stored in stored_items:
            restore_dimensions(stored)
        global_attrs = dataset.attrs | overrides.get(GLOBAL_OWNER, {})
        for variable in list_empty_variables(global_attrs):
            define_empty_variable(self._file, variable)
        global_attrs.pop(EMPTY_VARIABLES, None)
        write_attribute_tree(self._file, expand_group_keys(global_attrs))

    def _define_variable(self, series: Series, times: Array) -> h5py.Dataset:
        path = self._stored_paths[series.name]
        time_axis = self._time_axes[series.name]
        attrs = series.attrs | ({} if path == series.name.lstrip("/") else {ORIGINAL_NAME: series.name})
        stored = define_variable(self._file, path, replace(series, attrs=attrs), time_axis)
        if not series.is_static and (time_axis is not None or times.any()):
            stored.attrs[STEP_TIMES if TIME in attrs else TIME] = times[list(series.steps)]
        return stored

    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        if self._step_writer:
            self._step_writer.put(series, series.steps[step_index], box, values)
        elif (path := posixpath.dirname(series.name)) in self._compounds:
            write_member(self._file[path], posixpath.basename(series.name), box, values)
        elif series.name != EXACT_TIME:
            stored = self._file[self._stored_paths[series.name]]
            write_box(stored, box, values, self._time_axes[series.name], step_index)

    def end_step(self, step: int) -> None:
        if self._step_writer:
            self._step_writer.end_step(step)
        self.flush()

    def flush(self) -> None:
        self._file.flush()
        self._stream.raise_write_error()

    def close(self) -> None:
        with self._stream:
            self._file.close()
        self._stream.raise_write_error()


def _group_members(dataset: Dataset) -> dict[str, list[Series]]:
    """Return the variables that were members of each compound dataset, if `dataset` is still the file's one step."""
    members: dict[str, list[Series]] = defaultdict(list)
    for name, series in dataset.variables.items():
        if MEMBER_INDEX in series.attrs and not dataset.has_time_axis:
            members[posixpath.dirname(name)].append(series)
    return members


def _get_time_axis(dataset: Dataset, series: Series) -> int | None:
    return int(np.asarray(series.attrs.get(TIME_AXIS, 0)).item()) if has_step_axis(dataset, series) else None
