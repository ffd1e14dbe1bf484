"""Builds a Dataset from the groups that xarray has opened: finds the time axis, and the variables that others need."""

import posixpath
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from xarray.conventions import CF_RELATED_DATA

from insitu_sr.core.attributes import (
    AXES,
    COMPONENT_AXES,
    COORDINATE,
    NO_TIME_AXIS_MARKER,
    NO_TIME_VARIABLE,
    RESERVED_PREFIX,
    TIME_TYPE,
    UNLIMITED,
    Attributes,
)
from insitu_sr.core.geometry import Array
from insitu_sr.formats.cf.variables import convert_attributes, decode_variable, open_series
from insitu_sr.formats.dataset import TIME_PATTERN, Dataset, make_dataset, make_time_attributes
from insitu_sr.formats.empty_variables import EmptyVariable, record_empty_variables
from insitu_sr.formats.read_options import NO_TIME_AXIS, ReadOptions

_COORDINATE_KEYS = ("coordinates", *CF_RELATED_DATA)  # the attributes that name a variable's coordinates
_ENSEMBLE_NAMES = ("realization", "member", "member_id", "ensemble", "ens", "number")
# open_groups ignores decode_cf=False, so each decoder is disabled by name.
_DECODERS = ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "concat_characters")
_OPEN_ARGUMENTS: dict[str, Any] = dict.fromkeys((*_DECODERS, "cache", "create_default_indexes"), False)
_CACHE_BYTES = 256 << 20  # for the steps that are read ahead, of all variables


class _File:
    """The variables of all `groups`, by path. A dimension that a group defines for itself has its path too."""

    def __init__(self, groups: Mapping[str, xarray.Dataset]) -> None:
        self.variables: dict[str, xarray.Variable[Any, Any]] = {}
        self.attrs: Attributes = {}
        self.unlimited_names: set[str] = set()
        self.omissions: list[str] = []
        for group_path, group in groups.items():
            prefix = f"{group_path}/".lstrip("/")
            self.variables |= {f"{prefix}{name}": item.copy(deep=False) for name, item in group.variables.items()}
            attrs = {f"{prefix.replace('/', ':')}{key}": value for key, value in group.attrs.items()}
            self.attrs |= convert_attributes(attrs)
            self._note_omitted_attributes("the file", attrs)
            self.unlimited_names.update(group.encoding.get("unlimited_dims", ()))
        sizes: dict[str, int] = {}
        for name, variable in self.variables.items():
            variable.dims = tuple(
                self._qualify_dimension(name, str(dimension), size, sizes)
                for dimension, size in zip(variable.dims, variable.shape, strict=True)
            )
            if "least_significant_digit" in variable.encoding:  # xarray moves this attribute
                variable.attrs["least_significant_digit"] = variable.encoding["least_significant_digit"]
            self._note_omitted_attributes(repr(name), variable.attrs)

    def _note_omitted_attributes(self, owner: str, attrs: Mapping[Any, Any]) -> None:
        omitted_keys = attrs.keys() - convert_attributes(attrs).keys()
        self.omissions += (f"attribute {key!r} of {owner} is not stored" for key in sorted(omitted_keys))

    def _qualify_dimension(self, owner: str, name: str, size: int, sizes: dict[str, int]) -> str:
        coordinate_name = self.resolve_name(owner, name)
        if coordinate_name and self.variables[coordinate_name].shape[:1] == (size,):
            name = coordinate_name
        return name if sizes.setdefault(name, size) == size else posixpath.join(posixpath.dirname(owner), name)

    def resolve_name(self, owner: str, name: str) -> str | None:
        """Return the variable that `name` means in the group of the variable `owner`, or in its nearest ancestor."""
        parts = owner.split("/")
        paths = (posixpath.join("/", *parts[:depth], name) for depth in reversed(range(len(parts))))
        return next((key for path in paths if (key := posixpath.normpath(path)[1:]) in self.variables), None)

    def find_references(self, names: Iterable[str], keys: Iterable[str]) -> set[str]:
        """Return the variables that `names` need, transitively: by their dimensions and by their attributes `keys`."""
        references: set[str] = set()
        pending_names = list(names)
        while pending_names:
            owner = pending_names.pop()
            variable = self.variables[owner]
            # A word that ends in a colon is a role, except in grid_mapping.
            words = [
                word.rstrip(":") if key == "grid_mapping" else word
                for key in keys
                for word in str(variable.attrs.get(key, "")).split()
            ]
            linked_names = {self.resolve_name(owner, word) for word in words} | set(variable.dims)
            new_names = {str(name) for name in linked_names if name in self.variables} - references
            pending_names += new_names
            references |= new_names
        return references

    def get_attribute(self, name: str, key: str) -> str:
        """Return the attribute `key` of the variable `name` as text, which is empty if either is absent."""
        return str(self.variables[name].attrs.get(key, "")) if name in self.variables else ""

    def is_declared_time(self, name: str) -> bool:
        """Return whether the attributes of the variable `name` declare it to be the time."""
        return self.get_attribute(name, "standard_name") == "time" or self.get_attribute(name, "axis") == "T"

    def has_dates(self, name: str) -> bool:
        """Return whether the variable `name` holds dates."""
        is_native = name in self.variables and self.variables[name].dtype.kind == "M"
        return is_native or " since " in self.get_attribute(name, "units")

    def is_unlimited(self, dimension: str) -> bool:
        """Return whether `dimension` can grow."""
        return posixpath.basename(dimension) in self.unlimited_names

    def find_time_dimensions(self, name: str) -> list[str]:
        """Return the dimensions of the variable `name` that may be time."""
        return [
            dimension
            for dimension in map(str, self.variables[name].dims)
            if self.is_declared_time(dimension)
            or self.has_dates(dimension)
            or self.is_unlimited(dimension)
            or posixpath.basename(dimension).lower().split("_")[0] in ("time", "times", "t")
        ]

    def is_component_dimension(self, dimension: str) -> bool:
        """Return whether `dimension` counts ensemble members or labels, so that its neighbours are unrelated."""
        has_labels = dimension in self.variables and self.variables[dimension].dtype.kind in "OSUT"
        is_named = posixpath.basename(dimension).lower() in _ENSEMBLE_NAMES
        return has_labels or is_named or self.get_attribute(dimension, "standard_name") == "realization"


def _select_main_variable(file: _File, names: list[str]) -> str:
    """Return the largest of `names` that may have a time axis, or else the largest. A small table cannot decide."""
    by_size = sorted(names, key=lambda name: -file.variables[name].size)
    min_ndim = min(file.variables[by_size[0]].ndim, 3)
    timed_names = (
        name for name in by_size if file.variables[name].ndim >= min_ndim and file.find_time_dimensions(name)
    )
    return next(timed_names, by_size[0])


def _find_time_dimension(path: Path, file: _File, name: str, options: ReadOptions) -> str | None:
    """Return the time dimension of the main variable `name`, or None."""
    shape = file.variables[name].shape
    dimensions = list(map(str, file.variables[name].dims))
    if options.time_axis in dimensions:
        return options.time_axis
    candidates = [] if options.time_axis else file.find_time_dimensions(name)
    step_shape = tuple(size for size, dimension in zip(shape, dimensions, strict=True) if dimension not in candidates)
    is_settled_by_shape = options.step_shape in (shape, shape[1:]) and options.step_shape != step_shape
    if is_settled_by_shape or (options.time_axis or "").lstrip("-").isdecimal():
        axis = options.find_time_axis(name, shape)
        return None if axis is None else dimensions[axis]
    if len(candidates) > 1 or options.time_axis not in (None, NO_TIME_AXIS):
        raise ValueError(
            f"the time axis of {path} is ambiguous: "
            f"pass --time-axis with {', '.join(candidates or dimensions)} or {NO_TIME_AXIS}"
        )
    return candidates[0] if candidates else None


def _find_time_variable(file: _File, dimension: str | None, coordinate_names: set[str]) -> tuple[str, Array] | None:
    """Return the name and values of the variable with the times of `dimension`, or of the only step if that is None."""

    def get_evidence(name: str) -> tuple[bool, ...]:
        is_named = bool(TIME_PATTERN.fullmatch(posixpath.basename(name)))
        is_date_coordinate = bool(dimension) and name in coordinate_names and file.has_dates(name)
        return name == dimension, file.is_declared_time(name), is_named, is_date_coordinate

    candidates = [
        name
        for name, variable in file.variables.items()
        if (variable.dims == (dimension,) if dimension else variable.size == 1) and any(get_evidence(name))
    ]
    for name in sorted(candidates, key=get_evidence, reverse=True):
        values = decode_variable(file.variables[name]).values.ravel()
        if values.dtype.kind in "iuf" and np.isfinite(values).all():
            return name, values.astype(values.dtype.newbyteorder("="))
    return None


def _read_time_axis(file: _File, dimension: str | None, coordinate_names: set[str]) -> tuple[Array | None, Attributes]:
    """Return the times and the global attributes that describe them. Their variable is removed from `file`.

    Any other variable than the coordinate of `dimension`, or a scalar, gives the times and stays.
    """
    attrs: Attributes = {NO_TIME_AXIS_MARKER: 1} if dimension is None else {}
    name, times = _find_time_variable(file, dimension, coordinate_names) or ("", None)
    time_attrs = convert_attributes(decode_variable(file.variables[name]).attrs) if name else {}
    if times is not None and (name == dimension or not file.variables[name].ndim):
        del file.variables[name]
        attrs |= {TIME_TYPE: times.dtype.name} if dimension is None else {}
        return times, attrs | make_time_attributes(name, time_attrs)
    if dimension:
        attrs |= make_time_attributes(dimension, time_attrs) | {TIME_TYPE: NO_TIME_VARIABLE}
    elif name:  # a dimension of length 1 that the fields lack
        attrs |= make_time_attributes(f"{name}_step", time_attrs) | {TIME_TYPE: NO_TIME_VARIABLE}
    return times, attrs


def _build_dataset(path: Path, file: _File, options: ReadOptions) -> Dataset:
    all_names = [name for name, variable in file.variables.items() if variable.size]
    requested_names = [name for name in file.variables if options.is_requested(name)]
    if not requested_names:
        return make_dataset({}, None, file.attrs, all_names)
    metadata_names = [
        name
        for name, variable in file.variables.items()
        if variable.dtype.kind in "OSUT"
        or name.startswith(RESERVED_PREFIX)
        or name in str(file.attrs.get("coordinates", "")).split()
    ]
    ancillary_names = file.find_references(requested_names, ["ancillary_variables"])
    selected_names = {*requested_names, *ancillary_names, *metadata_names}
    coordinate_names = file.find_references(selected_names, _COORDINATE_KEYS) | set(metadata_names)
    main_name = _select_main_variable(
        file, [n for n in requested_names if n not in coordinate_names] or requested_names
    )
    time_dimension = _find_time_dimension(path, file, main_name, options)
    if time_dimension and not file.variables[main_name].sizes[time_dimension]:
        if not options.is_sequence_member:
            raise ValueError(f"{path} has no steps: its dimension {time_dimension!r} has length 0")
        return make_dataset({}, None, file.attrs, list(file.variables))
    # A variable that is selected from beside others with several steps applies to all of those.
    has_other_steps = bool(options.names and not options.time_axis) and any(
        variable.sizes[dimension] > 1
        for name, variable in file.variables.items()
        for dimension in file.find_time_dimensions(name)
    )
    dimensions = dict.fromkeys(str(name) for variable in file.variables.values() for name in variable.dims)
    unlimited_names = tuple(filter(file.is_unlimited, dimensions))
    times, time_attrs = _read_time_axis(file, time_dimension, coordinate_names)
    variables = {}
    empty_variables = []
    for name, variable in file.variables.items():
        if name not in selected_names and name not in coordinate_names:
            continue
        if not variable.size:
            empty_attrs = convert_attributes(variable.attrs) | {AXES: tuple(map(str, variable.dims))}
            empty_variables.append(EmptyVariable(name, variable.shape, variable.dtype, empty_attrs))
            continue
        time_axis = variable.dims.index(time_dimension) if time_dimension in variable.dims else None
        axis_names = [str(dimension) for dimension in variable.dims if dimension != time_dimension]
        attrs: Attributes = {COORDINATE: 1} if name in coordinate_names else {}
        if component_axes := tuple(i for i, axis in enumerate(axis_names) if file.is_component_dimension(axis)):
            attrs[COMPONENT_AXES] = component_axes
        is_static = time_axis is None and bool(time_dimension or has_other_steps or name in coordinate_names)
        variables[name] = open_series(name, variable, time_axis, is_static, attrs, _CACHE_BYTES // len(all_names))
    attrs = file.attrs | time_attrs | ({UNLIMITED: unlimited_names} if unlimited_names else {})
    attrs |= record_empty_variables(empty_variables)
    dataset = make_dataset(variables, times, attrs, [name for name in all_names if name in file.variables])
    return replace(dataset, omissions=file.omissions)


@contextmanager
def read_groups(
    path: Path, options: ReadOptions, format_name: str, engine: str, typed_attrs: Mapping[str, Attributes]
) -> Iterator[Dataset]:
    """Open the variables of `path` that `options` selects, with xarray's `engine`. `format_name` is for errors.

    `typed_attrs` replace the attributes of each group and variable, by its absolute path.
    """
    with ExitStack() as stack:
        with warnings.catch_warnings(action="ignore"):  # xarray's advice is for its own callers
            try:
                groups = xarray.open_groups(  # resolved, since the libraries parse some names as URLs
                    path.resolve(), engine=engine, **_OPEN_ARGUMENTS
                )
            except (OSError, ValueError, KeyError, TypeError) as error:
                cause = getattr(error, "strerror", None) or error
                raise ValueError(f"{path} is not a readable {format_name}: {cause}") from None
            for group_path, group in groups.items():
                stack.callback(group.close)
                group.attrs.update(typed_attrs.get(group_path, {}))
                for name, variable in group.variables.items():
                    variable.attrs.update(typed_attrs.get(posixpath.join(group_path, str(name)), {}))
            dataset = _build_dataset(path, _File(groups), options)
        yield dataset
