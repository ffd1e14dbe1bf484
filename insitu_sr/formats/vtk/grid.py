"""Maps variables to VTK's structured grids, whose x is an array's last spatial axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from insitu_sr.core.attributes import (
    COMPONENT_AXES,
    ON_CELLS,
    RESERVED_PREFIX,
    SHAPE_VARIABLE,
    STEP_ATTRIBUTES,
    Attributes,
)
from insitu_sr.core.geometry import Array, Shape, format_shape
from insitu_sr.formats.auxiliary import GLOBAL_OWNER, read_step_attributes
from insitu_sr.formats.component_axes import find_component_axes, find_grid_axes
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.dimensions import find_axis_coordinate, get_axis_positions, get_declared_geometry

# Global attributes, in the order x, y, z.
DIRECTION = "direction"  # An image's 3 × 3 direction matrix, by rows.
IMAGE_ORIGIN = f"{RESERVED_PREFIX}image_origin"  # The fixed point of DIRECTION. It also locates a 2D image on z.

_SPACING_TOLERANCES = (1e-4, 1e-2)  # In cells: the limits of the rounding error that a uniform axis may have.
_MAX_STAGGER = 0.51  # In cells: variables that are offset by at most this share a grid.
_CHUNK_POINTS = 1 << 18


@dataclass(frozen=True)
class GridField:
    """A variable as point data or cell data."""

    series: Series
    component_axes: tuple[int, ...]

    @property
    def on_cells(self) -> bool:
        return ON_CELLS in self.series.attrs

    @property
    def spatial_axes(self) -> list[int]:
        """The array's axes that are x, y and z, as far as it has them."""
        return [axis for axis in reversed(range(len(self.series.shape))) if axis not in self.component_axes]

    @property
    def sizes(self) -> Shape:
        """The number of values along x, y and z."""
        return (*(self.series.shape[axis] for axis in self.spatial_axes), 1, 1)[:3]

    @property
    def component_shape(self) -> Shape:
        """The length of VTK's one component axis, or () for a scalar."""
        return (math.prod(self.series.shape[axis] for axis in self.component_axes),) if self.component_axes else ()

    @property
    def axis_order(self) -> list[int]:
        """The array's axes in VTK's memory order: z, y, x and then the components."""
        return [*self.spatial_axes[::-1], *self.component_axes]

    def to_vtk_order(self, values: Array) -> Array:
        """Return `values`, a box of one step, in `axis_order`. Booleans become bytes."""
        return np.transpose(values.view(np.uint8) if values.dtype == bool else values, self.axis_order)


@dataclass(frozen=True)
class Grid:
    """The points `pivot + direction @ (p - pivot)`, for each p in the Cartesian product of `coordinates`."""

    coordinates: tuple[Array, ...]  # of the points along x, y and z
    spacing: tuple[float, ...]  # the mean on each axis
    direction: Array
    pivot: Array

    @property
    def point_counts(self) -> Shape:
        return tuple(map(len, self.coordinates))

    @property
    def cell_counts(self) -> Shape:
        return tuple(max(count - 1, 1) for count in self.point_counts)

    @property
    def is_rotated(self) -> bool:
        return not np.array_equal(self.direction, np.eye(3))

    @property
    def origin(self) -> Array:
        """The position of the first point."""
        return self.transform_points(np.array([positions[0] for positions in self.coordinates]))

    @cached_property
    def is_uniform(self) -> bool:
        """Whether each axis is evenly spaced, up to the rounding error of float32 coordinates."""
        for positions, spacing in zip(self.coordinates, self.spacing, strict=True):
            rounding_error = 2 * np.finfo(np.float32).eps * np.abs(positions).max()
            tolerance = np.clip(rounding_error, *np.multiply(_SPACING_TOLERANCES, abs(spacing)))
            if np.abs(positions - positions[0] - spacing * np.arange(len(positions))).max() > tolerance:
                return False
        return True

    def transform_points(self, points: Array) -> Array:
        """Apply `direction` to `points`, whose last axis is x, y, z."""
        return np.asarray(self.pivot + (points - self.pivot) @ self.direction.T) if self.is_rotated else points

    def iter_points(self) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive ranges of point indices, each with the positions of those points."""
        for chunk, indices in iter_index_chunks(self.point_counts):
            points = np.stack([positions[index] for positions, index in zip(self.coordinates, indices, strict=True)], 1)
            yield chunk, self.transform_points(points)

    def has_same_points(self, other: Grid) -> bool:
        """Return whether `other`, a grid of the same dataset, has the same coordinates."""
        return all(map(np.array_equal, self.coordinates, other.coordinates))


@dataclass
class FieldGroup:
    """The fields on one grid, whose geometry is that of the first."""

    grid: Grid
    fields: list[GridField]


def iter_index_chunks(sizes: Shape) -> Iterator[tuple[slice, tuple[Array, ...]]]:
    """Yield consecutive ranges of the flat indices of a grid of `sizes`, each with its x, y and z indices."""
    total = math.prod(sizes)
    for start in range(0, total, _CHUNK_POINTS):
        stop = min(start + _CHUNK_POINTS, total)
        yield slice(start, stop), np.unravel_index(np.arange(start, stop), sizes, order="F")


def find_fields(dataset: Dataset) -> list[GridField]:
    """Return the variables of `dataset` that are arrays of two or more axes, of which up to three are spatial."""
    arrays = [
        series
        for series in dataset.variables.values()
        if len(series.shape) > 1 and not series.is_coordinate and SHAPE_VARIABLE not in series.attrs
    ]
    shapes = {series.shape for series in arrays}
    fields = [GridField(series, _find_vector_axes(series, shapes)) for series in arrays]
    return [field for field in fields if 1 <= len(field.spatial_axes) <= 3]


def _find_vector_axes(series: Series, shapes: set[Shape]) -> tuple[int, ...]:
    """Return the component axes of `series`. `shapes` are those of all arrays in its dataset."""
    shape = series.shape
    declared_axes = np.asarray(series.attrs.get(COMPONENT_AXES, ())).ravel().tolist()
    if declared_axes and set(declared_axes) <= set(range(len(shape))):
        return tuple(sorted(declared_axes))
    short_axes = find_component_axes(shape)
    if len(shape) == 3:  # A thin volume and a plane of vectors have the same shapes.
        if 2 in short_axes and shape[2] <= 3:
            return (2,)
        return (0,) if 0 in short_axes and shape[0] <= 3 and shape[1:] in shapes else ()
    candidates = [*short_axes, *(axis for axis in reversed(range(len(shape))) if shape[axis] == 1)]
    excess_count = max(len(shape) - 3, 0)
    for axes in range(3, len(shape)), range(excess_count):
        if set(axes) <= set(short_axes):
            return tuple(axes)
    return tuple(sorted(candidates[:excess_count]))


def _find_cell_faces(dataset: Dataset, series: Series, axis: int, centres: Array) -> Array:
    """Return the faces of the cells at `centres`: from CF's `bounds`, or else the midpoints, extrapolated."""
    coordinate = find_axis_coordinate(dataset, series, axis)
    bounds = dataset.variables.get(str(coordinate.attrs.get("bounds"))) if coordinate else None
    if bounds and bounds.shape == (len(centres), 2):
        values = bounds.read(0).astype(np.float64)
        return np.append(values[:, 0], values[-1, 1])
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    return np.asarray((padded[1:] + padded[:-1]) / 2)


def _find_positions(dataset: Dataset, series: Series, axis: int) -> Array | None:
    """Return the declared positions on `axis`, unless they are unusable labels: not finite, or not monotonic."""
    positions = get_axis_positions(dataset, series, axis)
    if positions is None or not np.isfinite(positions).all():
        return None
    return positions if (np.diff(positions) > 0).all() or (np.diff(positions) < 0).all() else None


def _has_geometry(dataset: Dataset, field: GridField) -> bool:
    return any(_find_positions(dataset, field.series, axis) is not None for axis in field.spatial_axes)


def _get_numbers(attrs: Attributes, key: str, count: int) -> Array | None:
    values = np.asarray(attrs.get(key, ())).ravel()
    return values.astype(np.float64) if len(values) == count and values.dtype.kind in "iuf" else None


def make_grid(dataset: Dataset, field: GridField, step: int | None = None) -> Grid:
    """Return the grid of `field`, a variable of `dataset`. With `step`, a grid that moves is where it is then."""
    series = field.series
    attrs = dataset.attrs
    if step is not None:
        step_attrs = read_step_attributes(dataset, step)
        attrs = attrs | step_attrs.get(GLOBAL_OWNER, {})
        series = replace(series, attrs=series.attrs | step_attrs.get(series.name, {}))
    image_origin = _get_numbers(attrs, IMAGE_ORIGIN, 3)
    coordinates = [np.array([position]) for position in (np.zeros(3) if image_origin is None else image_origin)]
    spacings = [1.0] * 3
    for index, axis in enumerate(field.spatial_axes):
        positions = _find_positions(dataset, series, axis)
        if positions is None:
            positions = np.arange(series.shape[axis], dtype=np.float64)
        if len(positions) > 1:
            positions = _find_cell_faces(dataset, series, axis, positions) if field.on_cells else positions
            spacings[index] = float(positions[-1] - positions[0]) / (len(positions) - 1)
        elif geometry := get_declared_geometry(series, axis):
            spacings[index] = geometry[1] or 1.0
        coordinates[index] = positions
    direction = _get_numbers(attrs, DIRECTION, 9)
    pivot = np.array([positions[0] for positions in coordinates]) if image_origin is None else image_origin
    return Grid(tuple(coordinates), tuple(spacings), np.eye(3) if direction is None else direction.reshape(3, 3), pivot)


def find_step_grids(dataset: Dataset, group: FieldGroup) -> tuple[list[Grid], list[int]]:
    """Return the successive grids of `group`, which has several if it moves, and each step's index into them."""
    if STEP_ATTRIBUTES not in dataset.variables and _has_static_coordinates(dataset, group.fields[0]):
        return [group.grid], [0] * len(dataset.times)
    grids: list[Grid] = []
    grid_indices = []
    for step in range(len(dataset.times)):
        grid = make_step_grid(dataset, group, step)
        if not grids or not grid.has_same_points(grids[-1]):
            grids.append(grid)
        grid_indices.append(len(grids) - 1)
    return grids, grid_indices


def _has_static_coordinates(dataset: Dataset, field: GridField) -> bool:
    coordinates = [find_axis_coordinate(dataset, field.series, axis) for axis in field.spatial_axes]
    return all(len(coordinate) == 1 for coordinate in coordinates if coordinate)


def make_step_grid(dataset: Dataset, group: FieldGroup, step: int) -> Grid:
    """Return the grid of `group` at `step` of `dataset`, where its attributes or its coordinates may have changed."""
    step_coordinates = {
        name: series.select_steps(range(step, step + 1))
        for name, series in dataset.variables.items()
        if series.is_coordinate and not series.is_auxiliary and series.find_step_index(step) is not None
    }
    return make_grid(replace(dataset, variables=dataset.variables | step_coordinates), group.fields[0], step)


def _is_on_grid(field: GridField, own_grid: Grid | None, grid: Grid) -> bool:
    """Return whether `field` lies on `grid`. `own_grid` is the one that it declares, if any."""
    if field.sizes != (grid.cell_counts if field.on_cells else grid.point_counts):
        return False
    if own_grid is None:
        return True
    return all(
        len(own) == 1 or np.abs(own - shared).max() <= _MAX_STAGGER * np.abs(np.diff(shared)).max()
        for own, shared in zip(own_grid.coordinates, grid.coordinates, strict=True)
    )


def group_fields(dataset: Dataset, fields: Sequence[GridField]) -> list[FieldGroup]:
    """Group `fields`, which are variables of `dataset`, by their grids. The main grid comes first."""
    groups: list[FieldGroup] = []
    has_geometry = {field.series.name: _has_geometry(dataset, field) for field in fields}
    for field in sorted(fields, key=lambda field: (field.on_cells, not has_geometry[field.series.name])):
        own_grid = make_grid(dataset, field)
        declared_grid = own_grid if has_geometry[field.series.name] else None
        if group := next((group for group in groups if _is_on_grid(field, declared_grid, group.grid)), None):
            group.fields.append(field)
        else:
            groups.append(FieldGroup(own_grid, [field]))

    def get_priority(group: FieldGroup) -> tuple[bool, int]:
        return any(_is_dynamic_field(field) for field in group.fields), math.prod(group.grid.point_counts)

    return sorted(groups, key=get_priority, reverse=True)


def _is_dynamic_field(field: GridField) -> bool:
    """Return whether `field` changes with time and is more than a table or a list of particles."""
    return not field.series.is_static and len(find_grid_axes(field.series.shape)) > 1


def select_single_group(dataset: Dataset, format_name: str) -> FieldGroup:
    """Return the fields of `dataset` for a file that holds one grid. Errors name the format `format_name`."""
    fields = find_fields(dataset)
    field_names = {field.series.name for field in fields}
    for series in dataset.variables.values():
        if series.is_field and series.name not in field_names and len(find_grid_axes(series.shape)) > 3:
            raise ValueError(
                f"{series.name!r} is {format_shape(series.shape)}, but {format_name} has at most 3 spatial axes: "
                "select other variables with --var"
            )
    if not fields:
        raise ValueError(f"{format_name} holds fields of two or three axes, but no selected variable is one")
    main_group, *other_groups = group_fields(dataset, fields)
    for field in (field for group in other_groups for field in group.fields if _is_dynamic_field(field)):
        first, second = (f"{s.name} ({format_shape(s.shape)})" for s in (main_group.fields[0].series, field.series))
        raise ValueError(
            f"{format_name} holds one grid, but {first} and {second} lie on different ones: select some with --var"
        )
    return main_group
