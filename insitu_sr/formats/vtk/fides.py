"""The attributes and the block layout with which ParaView's Fides reader shows a BP file.

Fides makes a partition of each ADIOS2 block, and requires the same blocks of all variables. Its uniform data model
takes a block's three point counts from a variable's shape, so any other grid uses the rectilinear model.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from insitu_sr.adios.bp_writer import BpWriter
from insitu_sr.core.attributes import AXIS_POSITIONS, DEFAULT_GRID_GEOMETRY, ON_CELLS, Attributes
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.step_times import TIME
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.vtk.grid import GridField, find_fields, group_fields, make_step_grid

FIDES_PREFIX = "Fides_"
_DIMENSIONS_VARIABLE = f"{FIDES_PREFIX}block_dimensions"
_COORDINATE_VARIABLES = {f"Fides_{axis}_Variable": f"{FIDES_PREFIX}block_{axis.lower()}" for axis in "XYZ"}


def add_declared_geometry(variables: Mapping[str, Series], file_attrs: Mapping[str, Any]) -> dict[str, Series]:
    """Return `variables` with the geometry that the Fides attributes among `file_attrs` declare for them.

    A variable that has a geometry of its own keeps it.
    """

    def get_strings(key: str) -> list[str]:
        return list(map(str, np.ravel(file_attrs.get(key, ()))))

    result = dict(variables)
    associations = dict(
        zip(get_strings("Fides_Variable_List"), get_strings("Fides_Variable_Associations"), strict=False)
    )
    origin, spacing = (np.ravel(file_attrs.get(key, ())) for key in ("Fides_Origin", "Fides_Spacing"))
    is_uniform = all(values.shape == (3,) and values.dtype.kind in "iuf" for values in (origin, spacing))
    has_index_positions = is_uniform and not origin.any() and (spacing == 1).all()
    coordinates = [variables.get([*get_strings(f"Fides_{axis}_Variable"), axis.lower()][0]) for axis in "XYZ"]
    for field in find_fields(Dataset(result, np.zeros(1))):
        series = field.series
        has_geometry = series.axes or any(
            key in DEFAULT_GRID_GEOMETRY or key.startswith(AXIS_POSITIONS) for key in series.attrs
        )
        if has_geometry or has_index_positions or (associations and series.name not in associations):
            continue
        on_cells = associations.get(series.name) == "cell_set"
        attrs: Attributes = {ON_CELLS: 1} if on_cells else {}
        if is_uniform:
            attrs["origin"] = _order_by_array_axes(field, origin + on_cells / 2 * spacing, 0.0)
            attrs["spacing"] = _order_by_array_axes(field, spacing, 1.0)
        elif get_strings("Fides_Data_Model") == ["rectilinear"]:
            for axis, coordinate in zip(field.spatial_axes, coordinates, strict=False):
                if coordinate and coordinate.shape == (series.shape[axis] + on_cells,):
                    positions = coordinate.read(0).astype(np.float64)
                    positions = (positions[1:] + positions[:-1]) / 2 if on_cells else positions
                    attrs[f"{AXIS_POSITIONS}{axis}"] = tuple(positions.tolist())
        result[series.name] = replace(series, attrs=series.attrs | attrs)
    return result


def _order_by_array_axes(field: GridField, values: Array, default: float) -> tuple[float, ...]:
    """Return `values`, which are for x, y and z, for each axis of `field`. A component axis gets `default`."""
    by_axis = dict(zip(field.spatial_axes, map(float, values), strict=False))
    return tuple(by_axis.get(axis, default) for axis in range(len(field.series.shape)))


class FidesLayout:
    """Describes the main grid of `dataset` to Fides. `has_times` says that the file has the scalar `time`.

    Attributes:
        attrs: The global attributes to write.
        names: The variables that Fides shows. Their blocks must overlap, or it draws no cells between them.
        ndim: The number of their spatial axes, which come first.
    """

    def __init__(self, dataset: Dataset, has_times: bool) -> None:
        self._dataset = dataset
        # Cell data is shown at the cell centres, since its blocks would differ from those of the points.
        fields = [
            replace(field, series=replace(field.series, attrs=_without_cell_marker(field.series.attrs)))
            for field in find_fields(dataset)
            if _is_readable(field)
        ]
        self._group = next(iter(group_fields(dataset, fields)), None)
        self.names = tuple(field.series.name for field in self._group.fields) if self._group else ()
        self.ndim = len(self._group.fields[0].spatial_axes) if self._group else 0
        self._blocks: dict[Box, None] = {}  # of the current step, in order
        self._is_rectilinear = False
        self.attrs = self._make_attributes() | ({"Fides_Time_Variable": TIME} if has_times and self._group else {})

    def _make_attributes(self) -> Attributes:
        if self._group is None:
            return {}
        grid = self._group.grid
        fields = self._group.fields
        attrs: Attributes = {
            "Fides_Variable_List": self.names,
            "Fides_Variable_Associations": ("points",) * len(fields),
            "Fides_Variable_Vectors": tuple("true" if field.component_axes else "false" for field in fields),
        }
        if grid.is_uniform:
            attrs["Fides_Origin"] = tuple(float(positions[0]) for positions in grid.coordinates)
            attrs["Fides_Spacing"] = grid.spacing
        volumes = [field.series for field in fields if len(field.spatial_axes) == 3 and not field.component_axes]
        if grid.is_uniform and volumes:
            return attrs | {"Fides_Data_Model": "uniform", "Fides_Dimension_Variable": max(volumes, key=len).name}
        self._is_rectilinear = True
        attrs |= {"Fides_Data_Model": "rectilinear", "Fides_Dimensions": _DIMENSIONS_VARIABLE}
        return attrs | _COORDINATE_VARIABLES

    def add_block(self, series: Series, box: Box) -> None:
        """Note that this rank has written `box` of `series` in the current step."""
        if series.name in self.names:
            self._blocks[box.select_axes(range(self.ndim))] = None

    def put_coordinates(self, step: int, writer: BpWriter) -> None:
        """Write to `writer` the point counts and the coordinates of each block of `step`, if the model needs them."""
        if self._group and self._is_rectilinear:
            grid = make_step_grid(self._dataset, self._group, step)
            for box in self._blocks:
                spans = [*box.slices[::-1], slice(None)]
                coordinates = [positions[span] for positions, span in zip(grid.coordinates, spans, strict=False)]
                writer.put(_DIMENSIONS_VARIABLE, np.array(list(map(len, coordinates)), np.uint64), is_local=True)
                for name, positions in zip(_COORDINATE_VARIABLES.values(), coordinates, strict=True):
                    writer.put(name, positions, is_local=True)
        self._blocks.clear()


def _without_cell_marker(attrs: Attributes) -> Attributes:
    return {key: value for key, value in attrs.items() if key != ON_CELLS}


def _is_readable(field: GridField) -> bool:
    """Return whether `field` is a scalar, or has up to three components on its last axis."""
    shape = field.series.shape
    is_vector = field.component_axes == (len(shape) - 1,) and shape[-1] <= 3
    return len(field.spatial_axes) > 1 and (is_vector or not field.component_axes)
