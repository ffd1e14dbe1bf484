"""Reads HDF5: datasets with a time axis, or a numbered group or dataset for each step."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from insitu_sr.core import openpmd
from insitu_sr.core.attribute_tree import NativeAttributes, convert_attributes, serialize_attributes, split_by_owner
from insitu_sr.core.attributes import (
    AXES,
    COORDINATE,
    NO_TIME_AXIS_MARKER,
    STATIC,
    TIME_AXIS,
    TIME_NAME,
    Attributes,
    as_attribute,
    extract_attributes,
)
from insitu_sr.core.geometry import Array
from insitu_sr.core.step_times import TIME, parse_times
from insitu_sr.formats.auxiliary import GLOBAL_OWNER, make_text_series
from insitu_sr.formats.dataset import TIME_PATTERN, Dataset, Series, make_dataset, make_time_attributes
from insitu_sr.formats.empty_variables import EmptyVariable, record_empty_variables
from insitu_sr.formats.enumerations import describe_enumeration
from insitu_sr.formats.file_sequence import SequenceMember, open_sequence
from insitu_sr.formats.hierarchical.hdf5_items import (
    ORIGINAL_NAME,
    STEP_TIMES,
    check_virtual_sources,
    describe_dimensions,
    read_native_attributes,
)
from insitu_sr.formats.hierarchical.hdf5_items import open_file as open_file
from insitu_sr.formats.hierarchical.mesh_blocks import has_mesh_blocks, read_mesh_blocks
from insitu_sr.formats.hierarchical.openpmd_hdf5 import read_iterations
from insitu_sr.formats.hierarchical.step_groups import (
    OUTER_GROUPS,
    STEP_GROUPS,
    STEP_PATH,
    StepLink,
    describe_step,
    find_step_links,
)
from insitu_sr.formats.read_options import NO_TIME_AXIS, ReadOptions, make_series


@dataclass
class _Group:
    """The objects of one step, or those outside all steps. A variable's name is the key of its dataset."""

    arrays: dict[str, h5py.Dataset] = field(default_factory=dict)
    links: dict[str, StepLink] = field(default_factory=dict)
    attrs: NativeAttributes = field(default_factory=dict)  # of its groups, by path
    time_attrs: Attributes = field(default_factory=dict)  # of its groups, by name: one may give a step's time
    step_count: int = 0  # of the selected variables, once they have been opened
    time: float | None = None  # its own


@contextmanager
def read_dataset(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    """Open the variables of the HDF5 file `path` that `options` selects."""
    with open_file(path) as file, _read_root(file, path, options) as dataset:
        yield dataset


@contextmanager
def _read_root(root: h5py.Group, path: Path, options: ReadOptions) -> Iterator[Dataset]:
    links: list[str] = []
    root.visit_links(links.append)
    items = {name: root.get(name) for name in links}
    omissions = [f"the link {name!r} has no target" for name, item in items.items() if item is None]
    items = {name: item for name, item in items.items() if item is not None}
    if openpmd.is_openpmd(root.attrs) and TIME_NAME not in root.attrs:
        yield replace(read_iterations(items, root, path, options), omissions=omissions)
        return
    step_links = find_step_links(links) if options.time_axis is None and TIME_NAME not in root.attrs else {}
    outer = _Group()
    steps: dict[float, _Group] = defaultdict(_Group)
    listed_attrs: dict[str, dict[float, Any]] = defaultdict(dict)  # by the path without the step, and by its number
    for name, item in items.items():
        link = step_links.get(name)
        group = steps[link.number] if link else outer
        if isinstance(item, h5py.Group):
            for key, value in read_native_attributes(item).items():
                group.attrs[f"{name}/{key}"] = value
                listed_path = f"{link.variable_name if link else name}/{key}".lstrip("/")
                listed_attrs[listed_path][link.number if link else 0] = value
            group.time_attrs |= read_attributes(item)
        elif isinstance(item, h5py.Dataset):
            variable_name = str(item.attrs.get(ORIGINAL_NAME, (link.variable_name if link else name) or path.stem))
            if _is_needed(variable_name, item, options):
                check_virtual_sources(item, path)
            if group.arrays.setdefault(variable_name, item) is not item:
                raise ValueError(f"{path} has two datasets for one step, one of them {name}: pass --time-axis none")
            group.links |= {variable_name: link} if link else {}
    outer.attrs |= read_native_attributes(root)
    by_path = {key: _join_step_values(by_step) for key, by_step in listed_attrs.items()} | read_native_attributes(root)
    attrs = split_by_owner(by_path, ())[GLOBAL_OWNER] | _record_empty_arrays(outer, options)
    arrays = {name: item for name, item in outer.arrays.items() if item.size}
    step_options = replace(options, is_sequence_member=True)
    members = [
        SequenceMember(f"step {number:g}", number, partial(_open_step, step, step_options))
        for number, step in steps.items()
        if step.arrays
    ]
    if not members:
        is_blocks = options.time_axis in (None, NO_TIME_AXIS) and TIME_NAME not in attrs and has_mesh_blocks(arrays)
        yield replace((read_mesh_blocks if is_blocks else _read_arrays)(arrays, attrs, options), omissions=omissions)
        return
    with open_sequence(members) as dataset:
        result = _add_outer_arrays(replace(dataset, attrs=dataset.attrs | attrs), arrays, options)
        attrs = result.attrs | _record_groups(steps, outer, result.times, options)
        yield replace(result, attrs=attrs, omissions=[*omissions, *dataset.omissions])


def _join_step_values(by_step: dict[float, Any]) -> Any:
    """Return a group's attribute, or the list of its values if it changes between steps."""
    values = [by_step[number] for number in sorted(by_step)]
    is_constant = len({as_attribute(value) for value in values}) == 1
    return values[0] if is_constant or len({np.shape(value) for value in values}) > 1 else values


def _record_groups(steps: Mapping[float, _Group], outer: _Group, times: Array, options: ReadOptions) -> Attributes:
    """Return the attributes that record `outer`, and `steps` in the order of `open_sequence` with their `times`."""

    def describe_group(group: _Group) -> Attributes:
        return split_by_owner(group.attrs, ())[GLOBAL_OWNER] | _record_empty_arrays(group, options)

    groups = [step for _, step in sorted(steps.items()) if step.step_count]
    if all(step.time is not None for step in groups):
        groups.sort(key=lambda step: step.time or 0)
    if len(groups) != len(times) or not groups:
        return {}
    entries = tuple(
        describe_step(next(iter(step.links.values())).label, time, describe_group(step))
        for step, time in zip(groups, times.tolist(), strict=True)
    )
    return {STEP_GROUPS: entries, OUTER_GROUPS: serialize_attributes(describe_group(outer))}


def _add_outer_arrays(dataset: Dataset, arrays: dict[str, h5py.Dataset], options: ReadOptions) -> Dataset:
    """Return the steps `dataset` with the `arrays` outside them. One may list their times, and the rest are static."""
    attrs = {key: value for key, value in dataset.attrs.items() if key != NO_TIME_AXIS_MARKER}
    times = dataset.times
    for name, item in arrays.items():
        is_candidate = _is_time_name(name) and item.shape == times.shape and TIME_NAME not in attrs
        if is_candidate and (listed_times := parse_times(item, len(times))) is not None:
            times = listed_times
            attrs |= make_time_attributes(name, _read_variable_attributes(item))
    static_variables = {
        name: _open_series(name, item, None, _read_variable_attributes(item), is_static=True)
        for name, item in arrays.items()
        if name != attrs.get(TIME_NAME) and _is_needed(name, item, options)
    }
    main = max(dataset.variables.values(), key=lambda series: np.prod(series.shape), default=None)
    variables = _select_with_coordinates(static_variables | dataset.variables, main, options)
    return make_dataset(variables, times, attrs, [*dataset.unread_names, *arrays])


def _open_step(step: _Group, options: ReadOptions) -> nullcontext[Dataset]:
    """Return the dataset of `step`, whose variables record their paths, and note its times in `step`."""
    dataset = _read_arrays(step.arrays, step.time_attrs, options)
    step.step_count = len(dataset.times)
    step.time = float(dataset.times[0]) if dataset.is_timed and step.step_count else None
    variables = dict(dataset.variables)
    for name in variables.keys() & step.links.keys():
        variables[name] = replace(variables[name], attrs=variables[name].attrs | {STEP_PATH: step.links[name].template})
        if TIME in step.arrays[name].attrs and TIME not in variables[name].attrs:
            step.attrs[f"{step.links[name].path}/{TIME}"] = step.arrays[name].attrs[TIME]
    attrs = {key: value for key, value in dataset.attrs.items() if key not in step.time_attrs}
    if time_link := step.links.get(str(attrs.get(TIME_NAME))):
        attrs[f"{TIME_NAME}.{STEP_PATH}"] = time_link.template
    return nullcontext(replace(dataset, variables=variables, attrs=attrs))


def _record_empty_arrays(group: _Group, options: ReadOptions) -> Attributes:
    variables = []
    for name, item in group.arrays.items():
        if not item.size and options.is_requested(name) and item.dtype.kind != "V":
            path = group.links[name].path if name in group.links else name
            variables.append(EmptyVariable(path, item.shape or (), item.dtype, _read_variable_attributes(item)))
    return record_empty_variables(variables)


def read_attributes(item: h5py.HLObject) -> Attributes:
    """Return the attributes of `item`, without those that HDF5 and NetCDF use internally."""
    return extract_attributes(read_native_attributes(item))


def _read_variable_attributes(item: h5py.Dataset) -> Attributes:
    native_attrs = {key: value for key, value in read_native_attributes(item).items() if key != ORIGINAL_NAME}
    return convert_attributes(native_attrs) | describe_dimensions(item) | describe_enumeration(item.dtype)


def _is_text(item: h5py.Dataset) -> bool:
    return h5py.check_string_dtype(item.dtype) is not None


def _open_series(name: str, item: h5py.Dataset, time_axis: int | None, attrs: Attributes, is_static: bool) -> Series:
    if _is_text(item):
        return make_text_series(name, item[...], time_axis, attrs, is_static)
    return make_series(name, item, time_axis, attrs | ({TIME_AXIS: time_axis} if time_axis else {}), is_static)


def _is_time_name(name: str) -> bool:
    return bool(TIME_PATTERN.fullmatch(name.rpartition("/")[2]))


def _read_arrays(arrays: Mapping[str, h5py.Dataset], attrs: Attributes, options: ReadOptions) -> Dataset:
    """The largest selected array determines the steps. An array without an axis of that length is static."""
    numeric_names = [name for name, item in arrays.items() if item.size and not _is_text(item)]
    time_name = next((name for name in numeric_names if _is_time_name(name) and arrays[name].ndim < 2), None)
    if not (requested_names := [name for name in numeric_names if name != time_name and options.is_requested(name)]):
        return make_dataset({}, None, attrs, [name for name in numeric_names if name != time_name])
    largest = max(requested_names, key=lambda name: (STATIC not in arrays[name].attrs, arrays[name].size))
    main = arrays[largest]
    time_scales = [dim[0].name.lstrip("/") for dim in main.dims if len(dim) and _is_time_name(dim.label)]
    time_name = next((name for name in time_scales if name in numeric_names), time_name)
    data_arrays = {name: item for name, item in arrays.items() if name != time_name and item.size}
    time_attributes = [value for key, value in attrs.items() if _is_time_name(key)]
    candidates = (_get_listed_times(main), arrays.get(time_name or ""), *time_attributes)
    listed_times = next((np.asarray(times) for times in candidates if times is not None), None)
    is_single_step = NO_TIME_AXIS_MARKER in attrs and options.time_axis is None
    axis = None if is_single_step else _find_main_time_axis(largest, main, listed_times, data_arrays, options)
    step_count = 1 if axis is None else main.shape[axis]
    variables = {}
    times_by_name = {}
    for name, item in data_arrays.items():
        if not _is_needed(name, item, options):
            continue
        variable_attrs = _read_variable_attributes(item)
        declared_axis = _get_declared_time_axis(item)
        has_own_axis = item.ndim > declared_axis and options.time_axis is None and not is_single_step
        variable_times = parse_times(_get_listed_times(item), item.shape[declared_axis]) if has_own_axis else None
        variable_axis = declared_axis if variable_times is not None else _find_other_time_axis(name, item, main, axis)
        if variable_times is not None or parse_times(_get_listed_times(item), 1) is not None:
            del variable_attrs[STEP_TIMES if STEP_TIMES in variable_attrs else TIME]
        if (labels := [_get_axis_name(dim) for a, dim in enumerate(item.dims) if a != variable_axis]) and all(labels):
            variable_attrs.setdefault(AXES, tuple(labels))
        is_static = variable_axis is None and axis is not None
        variables[name] = _open_series(name, item, variable_axis, variable_attrs, is_static)
        if variable_times is not None:
            times_by_name[name] = variable_times
    times = parse_times(listed_times, step_count)
    if len(set(map(tuple, times_by_name.values()))) > 1:  # some variables skip steps
        times = np.unique(np.concatenate(list(times_by_name.values())))
        for name, variable_times in times_by_name.items():
            variables[name] = replace(variables[name], steps=times.searchsorted(variable_times).tolist())
    if time_name and times is not None and np.array_equal(np.ravel(arrays[time_name]), times):
        attrs = attrs | make_time_attributes(time_name, _read_variable_attributes(arrays[time_name]))
    elif time_name and arrays[time_name].size:
        variables[time_name] = make_series(
            time_name, arrays[time_name], None, read_attributes(arrays[time_name]), is_static=True
        )
    if axis is None and len(times_by_name) == 0:
        attrs = attrs | {NO_TIME_AXIS_MARKER: 1}
    return make_dataset(_select_with_coordinates(variables, variables[largest], options), times, attrs, [*data_arrays])


def _get_listed_times(item: h5py.Dataset) -> Any:
    """Return the attribute of `item` that may hold its times, or None."""
    times = item.attrs.get(STEP_TIMES, item.attrs.get(TIME))
    return times if np.asarray(times).dtype.kind in "iuf" else None


def _get_declared_time_axis(item: h5py.Dataset) -> int:
    return int(item.attrs.get(TIME_AXIS, 0))


def _is_needed(name: str, item: h5py.Dataset, options: ReadOptions) -> bool:
    """Return whether the dataset `item` is selected, is text, or may be a coordinate."""
    may_be_coordinate = (item.ndim == 1 or COORDINATE in item.attrs) and item.dtype.kind in "iuf"
    return bool(item.size and (options.is_requested(name) or may_be_coordinate or _is_text(item)))


def _get_axis_name(dim: h5py._hl.dims.DimensionProxy) -> str:
    return str(dim[0].name.lstrip("/") if len(dim) else dim.label)


def _find_main_time_axis(
    name: str, main: h5py.Dataset, times: Array | None, others: Mapping[str, h5py.Dataset], options: ReadOptions
) -> int | None:
    if STATIC in main.attrs and options.time_axis is None:
        return None
    labelled = [axis for axis, dim in enumerate(main.dims) if any(map(_is_time_name, (_get_axis_name(dim), dim.label)))]
    labelled += [_get_declared_time_axis(main)] if TIME_AXIS in main.attrs else []
    if labelled and options.time_axis is None:
        return labelled[0]
    time_count = times.size if times is not None and times.dtype.kind in "iuf" else None
    has_excess_axis = any(item.ndim > 3 and item.shape[:1] == main.shape[:1] for item in others.values())
    if time_count is None and has_excess_axis and not options.is_sequence_member:
        time_count = len(main)
    lengths = [item.size for key, item in others.items() if item.ndim == 1 and key[-1:].lower() in "xyz"]
    axis = options.find_time_axis(
        name, main.shape, 1 if time_count is None and Counter(main.shape) == Counter(lengths) else time_count
    )
    if axis is None and options.time_axis is None and time_count not in (None, 1) and not options.is_sequence_member:
        raise ValueError(f"{name!r} is {main.shape}, but its file lists {time_count} times: pass --time-axis N or none")
    return axis


def _find_other_time_axis(name: str, item: h5py.Dataset, main: h5py.Dataset, axis: int | None) -> int | None:
    if axis is not None and item.is_scale and item.shape == (main.shape[axis],) and item in main.dims[axis].values():
        return 0
    if (
        axis is None
        or item.is_scale
        or STATIC in item.attrs
        or item.shape == main.shape[:axis] + main.shape[axis + 1 :]
    ):
        return None
    candidate_axis = axis if item.ndim == main.ndim else 0 if axis == 0 else item.ndim - 1
    if item.ndim and item.shape[candidate_axis] == main.shape[axis]:
        return candidate_axis
    if item.ndim == main.ndim and not _is_text(item):
        shapes = f"{main.name.lstrip('/')} {main.shape} and {name} {item.shape}"
        raise ValueError(f"the datasets {shapes} differ in their number of steps: select some with --var")
    return None


def _select_with_coordinates(
    variables: dict[str, Series], main: Series | None, options: ReadOptions
) -> dict[str, Series]:
    """Return the selected `variables` and the coordinates: 1D arrays of one step that match an axis of `main`."""
    shape = main.shape if main and len(main.shape) > 1 else ()
    coordinate_lengths = {
        name: series.shape[0]
        for name, series in variables.items()
        if len(series.shape) == 1 and series.shape[0] in shape and len(series) == 1 and not series.is_text
    }
    candidates_by_axis = [[name for name, length in coordinate_lengths.items() if length == n] for n in shape]
    axes_attrs: Attributes = (
        {AXES: tuple(names[0] for names in candidates_by_axis)}
        if all(len(names) == 1 for names in candidates_by_axis)
        else {}
    )
    for name, series in variables.items():
        if name in coordinate_lengths:
            variables[name] = replace(series, attrs=series.attrs | {COORDINATE: 1, STATIC: 1, AXES: (name,)})
        elif shape and series.shape == shape and len(set(shape)) == len(shape):
            variables[name] = replace(series, attrs=axes_attrs | series.attrs)
    return {name: series for name, series in variables.items() if options.is_requested(name) or series.is_coordinate}
