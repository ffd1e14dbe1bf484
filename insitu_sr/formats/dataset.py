"""Time series of arrays, which every file format reads and writes one step at a time.

A *step* counts in the dataset. A *step index* counts in one series, which may skip steps.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from insitu_sr.core.attributes import (
    AXES,
    COMPONENT_AXES,
    COORDINATE,
    EXACT_TIME,
    LOSSLESS,
    NO_TIME_AXIS_MARKER,
    NO_TIME_VARIABLE,
    RESERVED_PREFIX,
    SHAPE_VARIABLE,
    STATIC,
    TEXT,
    TIME_NAME,
    TIME_TYPE,
    Attributes,
    cast_exactly,
    extract_attributes,
    flatten_attribute,
)
from insitu_sr.core.geometry import Array, Box, Shape

TIME_PATTERN = re.compile(r"(?i:times?)|t")  # the names that hold times. T is a temperature.


@dataclass(frozen=True)
class Series:
    """One variable, whose steps are read on demand."""

    name: str
    shape: Shape  # of one step
    dtype: np.dtype[Any]
    steps: Sequence[int]  # the dataset's steps at which it has values, in order
    read: Callable[[int], Array]  # takes an index into `steps`
    attrs: Attributes = field(default_factory=dict)
    read_box: Callable[[int, Box], Array] | None = None  # set if a box costs less than a step
    # For each axis, the indices from 0 to its length at which `read_box` splits no chunk. By default, any index.
    axis_boundaries: Sequence[Sequence[int]] | None = None
    # The step indices at which reading may start without decoding many earlier steps. By default, all.
    restart_indices: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def step_bytes(self) -> int:
        """The uncompressed size of one step."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def full_bytes(self) -> int:
        """The uncompressed size of all steps."""
        return len(self) * self.step_bytes

    @property
    def is_static(self) -> bool:
        return STATIC in self.attrs

    @property
    def is_coordinate(self) -> bool:
        return COORDINATE in self.attrs

    @property
    def is_text(self) -> bool:
        return TEXT in self.attrs

    @property
    def is_auxiliary(self) -> bool:
        """Whether it holds metadata of the other variables: their exact times, changing attributes or shapes."""
        return self.name.startswith(RESERVED_PREFIX)

    @property
    def is_field(self) -> bool:
        """Whether it is reduced by default. A 1D array is not, since it may be a list of particles."""
        is_list = SHAPE_VARIABLE in self.attrs and COMPONENT_AXES not in self.attrs
        is_excluded = is_list or any(key in self.attrs for key in (STATIC, COORDINATE, LOSSLESS))
        return self.dtype.kind == "f" and len(self.shape) > 1 and not is_excluded

    @property
    def axes(self) -> tuple[str, ...] | None:
        """The names of the axes of one step, if the attributes give them."""
        names = tuple(map(str, flatten_attribute(self.attrs.get(AXES, ()))))
        return names if len(names) == len(self.shape) else None

    def find_step_index(self, step: int) -> int | None:
        """Return the index of the dataset's `step` in `steps`, or None if the series skips it."""
        return find_sorted_index(self.steps, step)

    def read_part(self, step_index: int, box: Box) -> Array:
        """Return `box` at `step_index`."""
        if box.shape == self.shape:
            return self.read(step_index)
        return self.read_box(step_index, box) if self.read_box else self.read(step_index)[box.slices]

    def read_slab(self, step_index: int, rows: range) -> Array:
        """Return `rows` of the first axis at `step_index`."""
        other_lengths = self.shape[1:]
        box = Box((rows.start, *[0] * len(other_lengths)), (rows.stop, *other_lengths))
        return self.read_box(step_index, box) if self.read_box else self.read(step_index)[rows.start : rows.stop]

    def select_steps(self, steps: range) -> Series:
        """Return the series at the dataset's `steps`, renumbered from `steps.start`."""
        if self.is_static:
            return replace(self, steps=[0])
        return self.select_indices([index for index, step in enumerate(self.steps) if step in steps], steps.start)

    def repeat_steps(self, step_count: int) -> Series:
        """Return this static series as one that has the same values at `step_count` steps."""
        attrs = {key: value for key, value in self.attrs.items() if key != STATIC}
        return replace(self.select_indices([0] * step_count, 0), steps=range(step_count), attrs=attrs)

    def drop_steps(self, step_indices: Sequence[int]) -> Series:
        """Return the series without the steps at `step_indices`."""
        return self.select_indices(sorted(set(range(len(self))) - set(step_indices)), 0)

    def fill_with_nan(self, step_indices: Sequence[int]) -> Series:
        """Return this floating-point series with NaN at `step_indices`, which are never read."""
        filled_indices = set(step_indices)

        def read_step(index: int) -> Array:
            return np.full(self.shape, np.nan, self.dtype) if index in filled_indices else self.read(index)

        def read_box(index: int, box: Box) -> Array:
            return np.full(box.shape, np.nan, self.dtype) if index in filled_indices else self.read_part(index, box)

        return replace(self, read=read_step, read_box=read_box if self.read_box else None)

    def select_indices(self, step_indices: Sequence[int], first_step: int = 0) -> Series:
        """Return the series at `step_indices`, with its steps renumbered from `first_step`."""
        read_box = self.read_box
        restart_indices = self.restart_indices
        return replace(
            self,
            steps=[self.steps[index] - first_step for index in step_indices],
            read=lambda index: self.read(step_indices[index]),
            read_box=(lambda index, box: read_box(step_indices[index], box)) if read_box else None,
            restart_indices=restart_indices and [bisect_left(step_indices, index) for index in restart_indices],
        )


@dataclass(frozen=True)
class Dataset:
    """Variables that share one time axis."""

    variables: dict[str, Series]
    times: Array
    attrs: Attributes = field(default_factory=dict)
    extras: Sequence[Mapping[str, Callable[[Any], None]]] = ()  # by step and name: copies a variable to a BpWriter
    unread_names: Sequence[str] = ()  # includes the file's variables that were not selected
    is_timed: bool = True  # if not, `times` holds the step numbers
    omissions: Sequence[str] = ()  # messages about the input's content that this dataset does not represent

    @property
    def time_attrs(self) -> Attributes:
        """The attributes of the variable that held the times."""
        return extract_attributes(self.attrs, f"{TIME_NAME}.")

    @property
    def has_time_axis(self) -> bool:
        """False if the dataset is one step that came from a file with no time axis."""
        return NO_TIME_AXIS_MARKER not in self.attrs or len(self.times) > 1

    @property
    def exact_times(self) -> Array:
        """The times in the type of the variable that held them, without rounding to float64."""
        if series := self.variables.get(EXACT_TIME):
            with np.errstate(invalid="ignore"):
                times = self.times.astype(series.dtype)
            times[list(series.steps)] = [series.read(step_index) for step_index in range(len(series))]
            return times
        type_name = str(self.attrs.get(TIME_TYPE, NO_TIME_VARIABLE))
        typed_times = None if type_name == NO_TIME_VARIABLE else cast_exactly(self.times, np.dtype(type_name))
        return self.times if typed_times is None else typed_times

    def select_steps(self, steps: slice) -> Dataset:
        """Return the dataset at `steps`, without the variables that have no values there."""
        step_range = range(len(self.times))[steps]
        selected = {name: series.select_steps(step_range) for name, series in self.variables.items()}
        variables = {name: series for name, series in selected.items() if len(series)}
        if not step_range or not variables:
            raise make_empty_selection_error(len(self.times))
        return Dataset(variables, self.times[steps], self.attrs, self.extras[steps])

    def drop_empty_steps(self) -> Dataset:
        """Return the dataset without the steps at which no variable has values."""
        used_steps = np.unique(np.concatenate([series.steps for series in self.variables.values()]))
        variables = {
            name: replace(series, steps=used_steps.searchsorted(series.steps).tolist())
            for name, series in self.variables.items()
        }
        extras = [self.extras[step] for step in used_steps if self.extras]
        return Dataset(variables, self.times[used_steps], self.attrs, extras)

    def group_by_step(self) -> list[list[tuple[Series, int]]]:
        """Return, for each step, the series that have values there, each with its step index."""
        groups: list[list[tuple[Series, int]]] = [[] for _ in self.times]
        for series in self.variables.values():
            for step_index, step in enumerate(series.steps):
                groups[step].append((series, step_index))
        return groups


def find_sorted_index(steps: Sequence[int], step: int) -> int | None:
    """Return the index of `step` in the sorted `steps`, or None if it is absent."""
    index = bisect_left(steps, step)
    return index if index < len(steps) and steps[index] == step else None


def make_empty_selection_error(step_count: int) -> ValueError:
    """Return the error for a --steps range that selects nothing out of `step_count` steps."""
    return ValueError(f"--steps selects no data: there are {step_count} steps, numbered from 0")


def select_variables[T](variables: Mapping[str, T], names: Sequence[str], path: Path) -> dict[str, T]:
    """Return the `variables` with `names`, or all if `names` is empty. Errors name the file `path`."""
    for name in names:
        if name not in variables:
            raise ValueError(f"{path} has no usable variable {name!r}: it has {', '.join(variables) or 'none'}")
    if not variables:
        raise ValueError(f"{path} has no usable variable")
    return {name: variables[name] for name in names or variables}


def select_single_variable[T](variables: Mapping[str, T], name: str | None, path: Path) -> T:
    """Return the variable `name`, which may be None if `variables` has one entry. Errors name the file `path`."""
    selected = select_variables(variables, [name] if name else [], path)
    if len(selected) > 1:
        raise ValueError(f"{path} has several variables: select one of {', '.join(selected)} with --var")
    return next(iter(selected.values()))


def select_main_variables(dataset: Dataset) -> dict[str, Series]:
    """Return the fields of `dataset`, or else its arrays other than coordinates, or else all variables."""
    variables = dataset.variables
    fields = {name: series for name, series in variables.items() if series.is_field}
    arrays = {name: series for name, series in variables.items() if series.shape and not series.is_coordinate}
    return fields or arrays or {name: series for name, series in variables.items() if not series.is_auxiliary}


def select_main_series(dataset: Dataset, name: str | None, path: Path) -> Series:
    """Return the variable `name` of `dataset`, or else its only main variable. Errors name the file `path`."""
    candidates = dataset.variables if name else select_main_variables(dataset)
    return select_single_variable(candidates, name and name.lstrip("/"), path)


def find_different_attributes(expected: Attributes, actual: Attributes) -> list[str]:
    """Return the keys of `expected` that `actual` lacks or maps to another value. NaN equals NaN."""

    def is_equal(first: Array, second: Array) -> bool:
        return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")

    return [
        key
        for key, value in expected.items()
        if key not in actual or not is_equal(flatten_attribute(value), flatten_attribute(actual[key]))
    ]


def make_time_attributes(name: str, attrs: Attributes) -> Attributes:
    """Return the global attributes that record the `name` and `attrs` of the variable that held the times."""
    return {TIME_NAME: name} | {f"{TIME_NAME}.{key}": value for key, value in attrs.items()}


def make_dataset(
    variables: dict[str, Series],
    times: Array | None,
    attrs: Attributes | None = None,
    unread_names: Sequence[str] = (),
) -> Dataset:
    """Return a Dataset of `variables`, `attrs` and `unread_names`.

    If `times` is None, step numbers replace them. A type other than float64 is kept for `Dataset.exact_times`.
    """
    is_timed = times is not None
    attrs = attrs or {}
    if times is not None and times.dtype.name != "float64" and attrs.get(TIME_TYPE) != NO_TIME_VARIABLE:
        attrs = attrs | {TIME_TYPE: times.dtype.name}
        if times.dtype.kind in "iu" and cast_exactly(times, np.dtype(np.float64)) is None:
            variables = variables | {EXACT_TIME: make_auxiliary_series(EXACT_TIME, times, range(len(times)))}
    if times is None:
        step_count = max((series.steps[-1] + 1 for series in variables.values()), default=0)
        times = np.arange(step_count, dtype=np.float64)
    return Dataset(variables, times.astype(np.float64), attrs, (), unread_names, is_timed)


def make_auxiliary_series(name: str, values: Array, steps: Sequence[int]) -> Series:
    """Return the auxiliary variable `name`, which has one row of `values` at each of `steps`."""
    dtype = values.dtype.newbyteorder("=")
    return Series(name, values.shape[1:], dtype, steps, lambda index: np.asarray(values[index], dtype), {COORDINATE: 1})
