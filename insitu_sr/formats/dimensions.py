"""Gives a dataset the named dimensions and coordinates that NetCDF, Zarr and xarray require."""

import itertools
from dataclasses import dataclass

import numpy as np

from insitu_sr.core.attributes import (
    AXIS_POSITIONS,
    DEFAULT_GRID_GEOMETRY,
    EXACT_TIME,
    NO_TIME_VARIABLE,
    STRINGS,
    TEXT,
    TIME_NAME,
    TIME_TYPE,
    Attributes,
    flatten_attribute,
    get_origin_and_spacing,
)
from insitu_sr.core.geometry import Array
from insitu_sr.core.step_times import TIME
from insitu_sr.formats.component_axes import find_component_axes
from insitu_sr.formats.dataset import Dataset, Series

_SPATIAL_NAMES = "xyz"

# Two axes share a dimension only if their identities agree. An identity is the steps of a time axis,
# the bytes of a spatial one's positions, or one of these:
_NAMED_BY_INPUT = None  # its coordinate, if any, is the dataset's variable of that name
_ANY_POSITIONS = ()  # it agrees with every identity


@dataclass
class Dimensions:
    """The dimensions of a dataset. One whose name has a slash belongs to that group."""

    by_variable: dict[str, tuple[str, ...]]  # with time first if it has a step axis, and without a string's bytes
    sizes: dict[str, int]
    coordinates: dict[str, tuple[Array, Attributes]]  # those that are not variables of the dataset


def get_declared_geometry(series: Series, axis: int) -> tuple[float, float] | None:
    """Return the origin and spacing of `axis`, if the attributes of `series` declare them."""
    if not series.attrs.keys() & DEFAULT_GRID_GEOMETRY:
        return None
    geometry = get_origin_and_spacing(series.attrs, len(series.shape))
    if geometry is None or not series.shape:
        return None
    return float(geometry[0][axis]), float(geometry[1][axis])


def find_axis_coordinate(dataset: Dataset, series: Series, axis: int) -> Series | None:
    """Return the numeric variable of `dataset` that has the name and the length of `axis` of `series`, if any."""
    coordinate = dataset.variables.get(series.axes[axis]) if series.axes else None
    return coordinate if coordinate and coordinate.shape == (series.shape[axis],) and not coordinate.is_text else None


def get_axis_positions(dataset: Dataset, series: Series, axis: int) -> Array | None:
    """Return the float64 coordinates of the points on `axis` of `series`, or None if nothing declares them.

    They come from a coordinate variable of `dataset`, or the writer's `coords`, or `origin` and `spacing`.
    """
    if coordinate := find_axis_coordinate(dataset, series, axis):
        return coordinate.read(0).astype(np.float64)
    positions = flatten_attribute(series.attrs.get(f"{AXIS_POSITIONS}{axis}", ()))
    if len(positions) == series.shape[axis] and positions.dtype.kind in "iuf":
        return positions.astype(np.float64)
    geometry = get_declared_geometry(series, axis)
    return None if geometry is None else geometry[0] + geometry[1] * np.arange(series.shape[axis])


def has_step_axis(dataset: Dataset, series: Series) -> bool:
    """Return whether `series`, a variable of `dataset`, has a time dimension."""
    return dataset.has_time_axis and not series.is_static


def assign_dimensions(dataset: Dataset) -> Dimensions:
    """Name the axes of each variable of `dataset`.

    Axes share a name unless their lengths or positions differ. A variable that skips steps has its own time dimension.
    """
    result = Dimensions({}, {}, {})
    identities: dict[str, object] = {}
    variables = [series for name, series in dataset.variables.items() if name != EXACT_TIME]

    def try_reserve_name(name: str, size: int, identity: object) -> bool:
        if name in dataset.variables and identity is not _NAMED_BY_INPUT:
            return False
        if result.sizes.setdefault(name, size) != size:
            return False
        return identity in (identities.setdefault(name, identity), _ANY_POSITIONS)

    def add_dimension(base_name: str, size: int, identity: object, values: Array | None, attrs: Attributes) -> str:
        candidates = itertools.chain([base_name], (f"{base_name}_{number}" for number in itertools.count(2)))
        name = next(candidate for candidate in candidates if try_reserve_name(candidate, size, identity))
        if values is not None:
            result.coordinates[name] = values, attrs
        return name

    times = dataset.exact_times
    time_name = str(dataset.attrs.get(TIME_NAME, TIME))
    if not _is_in_scope(time_name, [series for series in variables if not series.is_static]):
        time_name = time_name.rpartition("/")[2]
    if not dataset.has_time_axis and TIME_TYPE in dataset.attrs and dataset.attrs[TIME_TYPE] != NO_TIME_VARIABLE:
        result.coordinates[time_name] = times.reshape(()), dataset.time_attrs

    def add_time_dimension(series: Series) -> str:
        if dataset.attrs.get(TIME_TYPE) == NO_TIME_VARIABLE and len(series) == len(times):
            return add_dimension(time_name, len(series), _NAMED_BY_INPUT, None, {})
        return add_dimension(time_name, len(series), tuple(series.steps), times[list(series.steps)], dataset.time_attrs)

    def add_spatial_dimension(series: Series, axis: int, name: str) -> str:
        size = series.shape[axis]
        if "/" in name and not _is_in_scope(name, [other for other in variables if name in (other.axes or ())]):
            name = name.replace("/", "_")
        elif find_axis_coordinate(dataset, series, axis) or (series.axes and not _declares_positions(series, axis)):
            return add_dimension(name, size, _NAMED_BY_INPUT, None, {})
        positions = None if name.startswith("component") else get_axis_positions(dataset, series, axis)
        return add_dimension(name, size, _ANY_POSITIONS if positions is None else positions.tobytes(), positions, {})

    def get_priority(series: Series) -> tuple[int, bool]:
        return -len(series), not any(_declares_positions(series, axis) for axis in range(len(series.shape)))

    for series in sorted(variables, key=get_priority):
        names = [add_time_dimension(series)] if has_step_axis(dataset, series) else []
        ndim = len(series.shape) - (series.attrs.get(TEXT) == STRINGS)
        axis_names = (series.axes or _make_default_names(series, ndim))[:ndim]
        names += (add_spatial_dimension(series, axis, name) for axis, name in enumerate(axis_names))
        result.by_variable[series.name] = tuple(names)
    return result


def _declares_positions(series: Series, axis: int) -> bool:
    return f"{AXIS_POSITIONS}{axis}" in series.attrs or get_declared_geometry(series, axis) is not None


def _is_in_scope(dimension_name: str, variables: list[Series]) -> bool:
    """Return whether all `variables` are in the group of `dimension_name`, or in its subgroups."""
    group_name, separator, _ = dimension_name.rpartition("/")
    return all(series.name.startswith(group_name + separator) for series in variables)


def _make_default_names(series: Series, ndim: int) -> list[str]:
    """Name the last of `ndim` axes x, as VTK does. Axes in excess of three hold components, short ones first."""
    if ndim == 1 or series.is_text:
        return [f"{series.name.replace('/', '_')}_index{axis or ''}" for axis in range(ndim)]
    excess_count = max(ndim - len(_SPATIAL_NAMES), 0)
    component_axes = find_component_axes(series.shape)[::-1][:excess_count]
    spatial_names = list(_SPATIAL_NAMES)
    component_numbers = itertools.count()
    names = []
    for axis in reversed(range(ndim)):
        if axis in component_axes or not spatial_names:
            names.append(f"component{next(component_numbers) or ''}")
        else:
            names.append(spatial_names.pop(0))
    return names[::-1]
