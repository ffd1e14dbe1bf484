"""Classifies an array's axes by length, as the writer does: long axes are spatial, and short ones hold components."""

import math

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Shape

type ComponentIndex = tuple[int | slice, ...]

MAX_COMPONENT_COUNT = 128  # an array with more is treated as one field


def find_grid_axes(shape: Shape) -> list[int]:
    """Return the axes of `shape` that are long enough to be downsampled."""
    return [axis for axis, length in enumerate(shape) if length >= _core.MIN_SPATIAL_AXIS_LENGTH]


def find_component_axes(shape: Shape) -> list[int]:
    """Return the axes of `shape` that may hold components: all but the grid axes and those of length 1."""
    grid_axes = find_grid_axes(shape)
    return [axis for axis, length in enumerate(shape) if length > 1 and axis not in grid_axes]


def index_components(shape: Shape) -> dict[str, ComponentIndex]:
    """Map each component's label, such as "[0, 2]", to its index into an array of `shape`.

    An array without components has one entry, whose label is empty.
    """
    component_axes = find_component_axes(shape)
    lengths = [shape[axis] for axis in component_axes]
    if not component_axes or not find_grid_axes(shape) or math.prod(lengths) > MAX_COMPONENT_COUNT:
        return {"": ()}
    indices = {}
    for position in np.ndindex(*lengths):
        index_by_axis = dict(zip(component_axes, position, strict=True))
        indices[str(list(position))] = tuple(index_by_axis.get(axis, slice(None)) for axis in range(len(shape)))
    return indices
