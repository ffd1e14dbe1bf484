"""Scans the members of a sequence once, and keeps only what distinguishes each from the first."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from insitu_sr.core.attributes import EXACT_TIME, SHAPE_VARIABLE, STEP_ATTRIBUTES, Attribute, Attributes
from insitu_sr.core.geometry import Array, Shape
from insitu_sr.formats.auxiliary import GLOBAL_OWNER, StepAttributes, read_step_attributes, read_step_shape
from insitu_sr.formats.dataset import Dataset, Series, select_main_variables
from insitu_sr.formats.reduction_rules import is_grid_field
from insitu_sr.formats.repeated_arrays import compute_digest
from insitu_sr.formats.sequence import tile_positions

type Coordinate = bytes | range  # float64 positions, or indices on a larger grid
type CoordinateKey = tuple[Coordinate | None, ...]  # for each axis


class SequenceMember(NamedTuple):
    """One file or group of a sequence."""

    name: str
    number: float
    open: Callable[[], AbstractContextManager[Dataset]]


class VariableLayout(NamedTuple):
    """What a member holds of one variable."""

    shape: Shape
    dtype: np.dtype[Any]
    steps: Sequence[int]
    axes: tuple[str, ...] | None
    is_static: bool
    is_grid_field: bool
    step_shapes: tuple[Shape, ...] | None  # if the member pads it


@dataclass(slots=True, eq=False)
class MemberSummary:
    """What the scan keeps of `member`. Equal parts are shared between summaries."""

    member: SequenceMember
    times: Array
    is_timed: bool
    has_time_axis: bool
    layouts: dict[str, VariableLayout]
    main_names: frozenset[str]
    coordinates: dict[str, Coordinate]  # for each axis of a main variable on which its position is known
    changed_attrs: dict[str, dict[str, Attribute | None]]  # by owner: differences from the first. None is absent.
    step_attrs: list[StepAttributes]  # the member's own attributes that change, if it has any

    def get_coordinate_key(self, name: str) -> CoordinateKey:
        """Return a key that is equal in members that hold the variable `name` at the same positions."""
        return tuple(self.coordinates.get(axis) for axis in self.layouts[name].axes or ())


class Catalog:
    """The summaries of a sequence's members, in the order in which they were added.

    With `numbers_are_times`, each member is one step, whose time is the member's number.
    """

    def __init__(self, numbers_are_times: bool) -> None:
        self._numbers_are_times = numbers_are_times
        self.summaries: list[MemberSummary] = []
        self.unread_names: dict[str, None] = {}
        self.omissions: dict[str, None] = {}
        self._first_attrs: dict[str, Attributes] = {}
        self._shared_values: dict[object, object] = {}
        self._digests: dict[str, dict[CoordinateKey, bytes]] = defaultdict(dict)
        self._varying_names: set[str] = set()

    def add_member(self, member: SequenceMember, dataset: Dataset) -> None:
        """Scan `dataset`, which is the open `member`."""
        self.unread_names |= dict.fromkeys(dataset.unread_names)
        self.omissions |= dict.fromkeys(dataset.omissions)
        rebuilt_names = {
            EXACT_TIME,
            STEP_ATTRIBUTES,
            *(s.attrs.get(SHAPE_VARIABLE) for s in dataset.variables.values()),
        }
        variables = {name: series for name, series in dataset.variables.items() if name not in rebuilt_names}
        if not len(dataset.times):
            return
        if self._numbers_are_times:
            dataset = replace(dataset, times=np.array([member.number], np.float64), is_timed=True)
        layouts = {name: self._describe_series(dataset, series) for name, series in variables.items()}
        main_variables = select_main_variables(dataset)
        coordinates = self._find_coordinates(dataset, main_variables)
        all_attrs = {GLOBAL_OWNER: dataset.attrs} | {name: series.attrs for name, series in variables.items()}
        steps = range(len(dataset.times) if STEP_ATTRIBUTES in dataset.variables else 0)
        summary = MemberSummary(
            member,
            dataset.times if self._numbers_are_times else dataset.exact_times,
            dataset.is_timed,
            dataset.has_time_axis,
            self._share(layouts, tuple(layouts.items())),
            self._share(frozenset(main_variables)),
            self._share(coordinates, tuple(coordinates.items())),
            {owner: changes for owner, attrs in all_attrs.items() if (changes := self._find_changes(owner, attrs))},
            [read_step_attributes(dataset, step) for step in steps],
        )
        self.summaries.append(summary)
        for name, series in variables.items():
            if series.is_static or (layouts[name].is_grid_field and not dataset.has_time_axis):
                self._compare_values(series, summary.get_coordinate_key(name))
            else:
                self._varying_names.add(name)

    def get_attributes(self, summary: MemberSummary, owner: str) -> Attributes:
        """Return the attributes of `owner` in the member of `summary`."""
        if owner not in summary.changed_attrs:
            return self._first_attrs[owner]
        attrs = self._first_attrs[owner] | summary.changed_attrs[owner]
        return {key: value for key, value in attrs.items() if value is not None}

    def is_constant(self, name: str, is_tiled: bool) -> bool:
        """Return whether the variable `name` has no time axis, and has equal values in all members.

        With `is_tiled`, only members with equal coordinates are compared.
        """
        return name not in self._varying_names and (is_tiled or len(set(self._digests[name].values())) == 1)

    def _find_coordinates(self, dataset: Dataset, main_variables: dict[str, Series]) -> dict[str, Coordinate]:
        axis_names = {axis for series in main_variables.values() for axis in series.axes or ()}
        positions = {
            name: series.read(0)
            for name, series in dataset.variables.items()
            if name in axis_names and series.axes == (name,) and not series.is_text
        }
        indices = tile_positions.find_declared_indices(dataset.attrs, dataset.variables.values())
        positions |= tile_positions.find_separable_coordinates(dataset, axis_names - {*positions, *indices})
        if dataset.is_timed:  # Otherwise an image may be a moving window.
            for name, series in dataset.variables.items():
                indices |= tile_positions.find_image_indices(series, self._first_attrs.get(name, series.attrs))
        return {
            **indices,
            **{name: self._share(array.astype(np.float64).tobytes()) for name, array in positions.items()},
        }

    def _share[T](self, value: T, key: object = None) -> T:
        return cast(T, self._shared_values.setdefault(value if key is None else key, value))

    def _describe_series(self, dataset: Dataset, series: Series) -> VariableLayout:
        step_shapes = None
        if SHAPE_VARIABLE in series.attrs:
            step_shapes = tuple(read_step_shape(dataset, series, index) for index in range(len(series)))
        steps = series.steps if isinstance(series.steps, range) else tuple(series.steps)
        is_field = is_grid_field(series)
        axes = series.axes or tile_positions.get_image_axes(series)
        return self._share(
            VariableLayout(series.shape, series.dtype, steps, axes, series.is_static, is_field, step_shapes)
        )

    def _find_changes(self, owner: str, attrs: Attributes) -> dict[str, Attribute | None]:
        first = self._first_attrs.setdefault(owner, attrs)
        # repr tells types apart, and makes NaN equal to itself.
        return {key: attrs.get(key) for key in first | attrs if repr(first.get(key)) != repr(attrs.get(key))}

    def _compare_values(self, series: Series, key: CoordinateKey) -> None:
        """Reading stops at the first step that differs, so a field that changes costs two steps."""
        for step_index in range(len(series)):
            if series.name in self._varying_names:
                return
            digest = compute_digest(series, step_index)
            if self._digests[series.name].setdefault(key, digest) != digest:
                self._varying_names.add(series.name)
