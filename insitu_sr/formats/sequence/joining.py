"""Builds one series from the parts of a variable that a sequence's members hold."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from insitu_sr.core.attributes import (
    COMPONENT_AXES,
    SHAPE_VARIABLE,
    STATIC,
    TEXT,
    Attributes,
    flatten_attribute,
)
from insitu_sr.core.geometry import Array, Box, Shape, format_shape
from insitu_sr.formats.auxiliary import get_padded_shape, pad_array, pad_series
from insitu_sr.formats.dataset import Dataset, Series, find_sorted_index
from insitu_sr.formats.sequence.catalog import Catalog, MemberSummary, SequenceMember
from insitu_sr.formats.sequence.encodings import ValueConverter
from insitu_sr.formats.sequence.ordering import StepOrder
from insitu_sr.formats.sequence.tiles import Tiling


class _Part(NamedTuple):
    summary: MemberSummary
    step_index: int


class VariableJoiner:
    """Joins the variable `name` of `summaries`, the members that hold it, in the given `order` of steps.

    `tiling` positions each part, `converter` converts its values, and `open_member` returns its dataset.
    """

    def __init__(
        self,
        name: str,
        summaries: Sequence[MemberSummary],
        order: StepOrder,
        tiling: Tiling,
        converter: ValueConverter,
        open_member: Callable[[SequenceMember], Dataset],
    ) -> None:
        self._name = name
        self._summaries = summaries
        self._order = order
        self._tiling = tiling
        self._converter = converter
        self._open_member = open_member
        self._is_tiled = tiling.is_tiled(summaries[0], name)

    def join_series(self, catalog: Catalog, attrs: Attributes) -> dict[str, Series]:
        """Return, by name, the joined series with `attrs`, and the variable with its shapes if they change.

        A variable without a time axis is static if all members in `catalog` agree on it.
        """
        name = self._name
        attrs = {key: value for key, value in attrs.items() if key not in (STATIC, SHAPE_VARIABLE)}
        steps = [step for step in range(len(self._order.sources)) if self._find_parts(step)]
        is_constant = catalog.is_constant(name, self._is_tiled) and not self._converter.is_needed
        is_static = all(summary.layouts[name].is_static for summary in self._summaries)
        if not is_static and is_constant and len(steps) > 1:
            is_static = len(steps) == len(self._order.sources) and self._is_repeated_grid(catalog)
        if not steps or (is_static and is_constant):
            by_key = {
                summary.get_coordinate_key(name) if self._is_tiled else (): summary for summary in self._summaries
            }
            parts = [_Part(summary, 0) for summary in by_key.values()]
            return self._make_series([0], lambda _: parts, attrs | {STATIC: 1})
        if is_static and len(self._order.sources) == 1:
            attrs[STATIC] = 1
        all_steps = range(len(self._order.sources))
        series_steps: Sequence[int] = all_steps if len(steps) == len(all_steps) else steps
        return self._make_series(series_steps, lambda index: self._find_parts(series_steps[index]), attrs)

    def _is_repeated_grid(self, catalog: Catalog) -> bool:
        """Return whether the members have no time axis, and another of their main variables changes."""
        varies = not all(catalog.is_constant(name, self._is_tiled) for name in self._summaries[0].main_names)
        return varies and not any(summary.has_time_axis for summary in self._summaries)

    def _find_parts(self, step: int) -> list[_Part]:
        return [
            _Part(summary, index)
            for summary, member_step in self._order.sources[step]
            if self._name in summary.layouts
            and (index := find_sorted_index(summary.layouts[self._name].steps, member_step)) is not None
        ]

    def _get_step_shape(self, part: _Part) -> Shape:
        step_shapes = part.summary.layouts[self._name].step_shapes
        return step_shapes[part.step_index] if step_shapes else self._tiling.locate_tile(part.summary, self._name)[1]

    def _check_layouts(self, attrs: Attributes) -> None:
        """A grid field may change only on the component axes in `attrs`, as its number of mesh blocks does."""
        component_axes = flatten_attribute(attrs.get(COMPONENT_AXES, ())).tolist()
        first = self._summaries[0].layouts[self._name]
        first_shape = self._tiling.locate_tile(self._summaries[0], self._name)[1]
        for summary in self._summaries:
            layout = summary.layouts[self._name]
            shape = self._tiling.locate_tile(summary, self._name)[1]
            changed_axes = {axis for axis, (old, new) in enumerate(zip(first_shape, shape, strict=False)) if old != new}
            has_grid_changed = first.is_grid_field and layout.is_grid_field and not changed_axes <= set(component_axes)
            is_type_allowed = layout.dtype.kind == first.dtype.kind or self._converter.converts_dates
            if not is_type_allowed or len(shape) != len(first_shape) or has_grid_changed:
                raise ValueError(
                    f"{self._name!r} changes from {format_shape(first_shape)} {first.dtype} to {format_shape(shape)} "
                    f"{layout.dtype} in {summary.member.name}: select other variables with --var"
                )

    def _make_series(
        self, steps: Sequence[int], get_parts: Callable[[int], list[_Part]], attrs: Attributes
    ) -> dict[str, Series]:
        self._check_layouts(attrs)
        shapes = [self._get_step_shape(get_parts(index)[0]) for index in range(len(steps))]

        def read_rows(index: int, rows: slice) -> Array:
            return self._read_parts(get_parts(index), rows, TEXT in attrs)

        series = Series(self._name, shapes[0], self._converter.dtype, steps, lambda i: read_rows(i, slice(None)), attrs)
        if TEXT in attrs:
            shape = get_padded_shape(shapes)
            return {self._name: replace(series, shape=shape, read=lambda index: pad_array(series.read(index), shape))}
        if len(set(shapes)) > 1 or 0 in shapes[0]:
            return pad_series(series, shapes)

        def read_box(index: int, box: Box) -> Array:
            return read_rows(index, box.slices[0])[:, *box.slices[1:]]

        return {self._name: replace(series, read_box=read_box)}

    def _read_part(self, part: _Part, rows: range | None) -> Array:
        series = self._open_member(part.summary.member).variables[self._name]
        values = series.read(part.step_index) if rows is None else series.read_slab(part.step_index, rows)
        if step_shapes := part.summary.layouts[self._name].step_shapes:
            values = values[(slice(None), *map(slice, step_shapes[part.step_index][1:]))]
        return self._converter.convert_values(part.summary, values)

    def _read_parts(self, parts: list[_Part], row_slice: slice, is_text: bool) -> Array:
        """Return `row_slice` of the first axis of one step. Where `parts` overlap, their numbers must be equal."""
        shape = self._get_step_shape(parts[0])
        if 0 in shape:
            return np.empty(shape, self._converter.dtype)
        rows = range(shape[0])[row_slice] if shape else None
        if not self._is_tiled and (len(parts) == 1 or is_text):
            return self._read_part(parts[0], rows)
        result = np.zeros((len(rows), *shape[1:]) if rows is not None else (), self._converter.dtype)
        is_filled = np.zeros(result.shape, bool)
        for part in parts:
            start, _ = self._tiling.locate_tile(part.summary, self._name)
            index: list[slice] = []
            part_rows = None
            if rows is not None:
                part_shape = part.summary.layouts[self._name].shape
                part_rows = range(max(rows.start - start[0], 0), min(rows.stop - start[0], part_shape[0]))
                if not part_rows:
                    continue
                first_row = start[0] + part_rows.start - rows.start
                index = [slice(first_row, first_row + len(part_rows))]
                index += (slice(offset, offset + size) for offset, size in zip(start[1:], part_shape[1:], strict=True))
            values = self._read_part(part, part_rows)
            selection: tuple[slice | EllipsisType, ...] = (*index, ...)
            region, is_overlap = result[selection], is_filled[selection]
            is_compatible = self._get_step_shape(part) == shape
            if not is_compatible or not np.array_equal(region[is_overlap], values[is_overlap], equal_nan=True):
                raise ValueError(
                    f"{parts[0].summary.member.name} and {part.summary.member.name} both hold {self._name!r} at one "
                    "step, with different values: select other variables with --var"
                )
            region[...] = values
            is_overlap[...] = True
        if not is_filled.all():
            raise ValueError(f"a tile of {self._name!r} is missing at the step of {parts[0].summary.member.name}")
        return result

    def has_conflicting_text(self) -> bool:
        """Return whether members that share a step differ in this text variable, of which the first is kept."""
        shared_parts = (parts for step in range(len(self._order.sources)) if len(parts := self._find_parts(step)) > 1)
        return not self._is_tiled and any(
            len({self._read_part(part, None).tobytes() for part in parts}) > 1 for parts in shared_parts
        )
