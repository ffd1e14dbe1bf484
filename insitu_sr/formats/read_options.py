"""The options for reading an input, and the rules that find an array's time axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from insitu_sr.core.attributes import AXES, COMPONENT_AXES, STATIC, Attributes
from insitu_sr.core.geometry import Array, Box, Shape, format_shape
from insitu_sr.formats.component_axes import find_grid_axes
from insitu_sr.formats.dataset import Series

NO_TIME_AXIS = "none"
MAX_GRID_NDIM = 3


@dataclass(frozen=True)
class ReadOptions:
    """Selects an input's variables, and supplies what its format does not record."""

    names: Sequence[str] = ()  # of the variables; by default, all
    time_axis: str | None = None  # an axis's number or name, or NO_TIME_AXIS
    shape: Shape | None = None  # of raw binary
    dtype: str | None = None  # of raw binary
    step_shape: Shape | None = None  # if it is known from the file that this one is compared with
    is_sequence_member: bool = False  # a member of a numbered sequence is one step, unless it declares more
    is_time_first: bool = False  # resolves an ambiguous shape

    def is_requested(self, name: str) -> bool:
        """Return whether the variable `name` is selected."""
        return not self.names or name.lstrip("/") in (requested.lstrip("/") for requested in self.names)

    def find_time_axis(self, name: str, shape: Shape, time_count: int | None = None) -> int | None:
        """Return the time axis of the array `name` of `shape`, or None if it is one step.

        `time_count` is the number of times that its file lists, if it lists any.
        """
        if self.step_shape in (shape, shape[1:]):
            return None if self.step_shape == shape else 0
        if self.time_axis == NO_TIME_AXIS:
            return None
        if self.time_axis is not None:
            if self.time_axis not in map(str, range(-len(shape), len(shape))):
                raise ValueError(
                    f"--time-axis must be {NO_TIME_AXIS} or from 0 to {len(shape) - 1} for {name!r}, "
                    f"not {self.time_axis!r}"
                )
            return int(self.time_axis) % len(shape)
        if time_count in (None, 1) and len(find_grid_axes(shape)) > MAX_GRID_NDIM:
            if not self.is_sequence_member or self.is_time_first:
                return 0
            if time_count is None:  # The first axis holds either steps or mesh blocks.
                raise _make_ambiguity_error(name, shape, [0])
            return None
        if time_count is not None:
            matching_axes = [axis for axis, length in enumerate(shape) if length == time_count]
            if len(matching_axes) > 1 and matching_axes[0] != 0:
                raise _make_ambiguity_error(name, shape, matching_axes)
            return matching_axes[0] if matching_axes and (time_count > 1 or matching_axes[0] == 0) else None
        if self.is_sequence_member or len(shape) < 2:
            return None
        if not self.is_time_first and (len(shape) == 2 or shape == shape[:1] * 3):
            raise _make_ambiguity_error(name, shape, [0])
        return 0


def _make_ambiguity_error(name: str, shape: Shape, axes: Sequence[int]) -> ValueError:
    choices = [
        f"--time-axis {axis} for {shape[axis]} steps of {format_shape(shape[:axis] + shape[axis + 1 :])}"
        for axis in axes
    ]
    return ValueError(
        f"{name!r} is {format_shape(shape)}, and its file does not say which axis is time: "
        f"pass {', or '.join(choices)}, or --time-axis {NO_TIME_AXIS} for one step"
    )


def make_series(name: str, array: Any, time_axis: int | None, attrs: Attributes, is_static: bool = False) -> Series:
    """Return the series `name` along `time_axis` of `array`, which is any object with NumPy's indexing.

    If `time_axis` is None, the series has one step. `is_static` adds the static marker to `attrs`.
    """
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ValueError(f"{name!r} must hold real numbers, not {array.dtype}: select other variables with --var")
    if 0 in array.shape:
        raise ValueError(f"{name!r} has shape {array.shape}, so it is empty: select other variables with --var")
    dtype = np.dtype(np.float32) if array.dtype.char == "e" else array.dtype.newbyteorder("=")
    shape = tuple(length for axis, length in enumerate(array.shape) if axis != time_axis)

    def read_step(step_index: int, box: Box | None = None) -> Array:
        index: list[int | slice] = [*box.slices] if box else [slice(None)] * len(shape)
        if time_axis is not None:
            index.insert(time_axis, step_index)
        return np.asarray(array[tuple(index)], dtype)

    attrs = {key: value for key, value in attrs.items() if key != AXES or shape} | ({STATIC: 1} if is_static else {})
    if excess_axes := find_grid_axes(shape)[:-MAX_GRID_NDIM]:  # These count mesh blocks or ensemble members.
        attrs.setdefault(COMPONENT_AXES, tuple(excess_axes))
    steps = range(1 if time_axis is None else array.shape[time_axis])
    return Series(name, shape, dtype, steps, read_step, attrs, read_step)
