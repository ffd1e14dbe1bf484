"""Runs VTK's readers, and converts their images and rectilinear grids to variables."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from insitu_sr.core.attributes import AXES, COMPONENT_AXES, COORDINATE, ON_CELLS, Attributes
from insitu_sr.core.geometry import Array, Shape
from insitu_sr.formats.dataset import Series
from insitu_sr.formats.read_options import make_series
from insitu_sr.formats.vtk.grid import DIRECTION, IMAGE_ORIGIN

_AXIS_NAMES = "xyz"


class ArrayKey(NamedTuple):
    """Identifies an array of a VTK dataset."""

    on_cells: bool
    name: str


def import_vtk(module_name: str) -> ModuleType:
    """Return the module `module_name` of the package vtkmodules. Raise ValueError if VTK is not installed."""
    try:
        return import_module(f"vtkmodules.{module_name}")
    except ModuleNotFoundError:
        raise ValueError("reading VTK's formats needs VTK: pip install vtk") from None


@contextmanager
def translate_vtk_errors(path: Path) -> Iterator[None]:
    """Raise ValueError if VTK logs an error while the block reads `path`. VTK itself raises none."""
    core = import_vtk("vtkCommonCore")
    messages = core.vtkStringOutputWindow()
    previous_window = core.vtkOutputWindow.GetInstance()
    core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
    core.vtkOutputWindow.SetInstance(messages)
    try:
        yield
    finally:
        core.vtkOutputWindow.SetInstance(previous_window)
    if error := messages.GetOutput().partition("ERROR")[2]:
        cause = error.splitlines()[1].split("): ", 1)[-1]
        raise ValueError(f"{path} is not a readable VTK file: {cause}")


def _get_selections(reader: Any) -> dict[bool, Any]:
    return {False: reader.GetPointDataArraySelection(), True: reader.GetCellDataArraySelection()}


def list_arrays(reader: Any) -> dict[str, ArrayKey]:
    """Return the arrays of `reader` by variable name. A cell array named as a point array gets the suffix _cells."""
    keys: dict[str, ArrayKey] = {}
    for on_cells, selection in _get_selections(reader).items():
        for array_name in map(selection.GetArrayName, range(selection.GetNumberOfArrays())):
            name = array_name
            while name in keys:
                name += "_cells"
            keys[name] = ArrayKey(on_cells, array_name)
    return keys


def read_arrays(reader: Any, path: Path, keys: Sequence[ArrayKey]) -> Any:
    """Return the output of `reader`, which has read the metadata of `path`, with only the arrays `keys`."""
    selections = _get_selections(reader)
    for selection in selections.values():
        selection.DisableAllArrays()
    for key in keys:
        selections[key.on_cells].EnableArray(key.name)
    with translate_vtk_errors(path):
        reader.Update()
    return reader.GetOutputDataObject(0)


def get_values(grid: Any, key: ArrayKey) -> Array | None:
    """Return the flat array `key` of the VTK dataset `grid`, or None if it does not hold numbers."""
    array = (grid.GetCellData() if key.on_cells else grid.GetPointData()).GetArray(key.name)
    return None if array is None else _to_numpy(array)


def _to_numpy(array: Any) -> Array:
    convert: Callable[[Any], Array] = import_vtk("util.numpy_support").vtk_to_numpy
    return convert(array)


def read_global_attributes(grid: Any) -> dict[str, Any]:
    """Return the field data of the VTK dataset `grid`, and the orientation of an image."""
    field_data = grid.GetFieldData()
    attrs: dict[str, Any] = {}
    for array in map(field_data.GetAbstractArray, range(field_data.GetNumberOfArrays())):
        if array.IsNumeric():
            attrs[array.GetName()] = _to_numpy(array).ravel()
        elif array.IsA("vtkStringArray"):
            attrs[array.GetName()] = [array.GetValue(index) for index in range(array.GetNumberOfValues())]
    if grid.IsA("vtkImageData"):
        is_rotated = not grid.GetDirectionMatrix().IsIdentity()
        if is_rotated:
            attrs[DIRECTION] = grid.GetDirectionMatrix().GetData()
        if is_rotated or grid.GetDimensions()[2] == 1:
            attrs[IMAGE_ORIGIN] = _get_image_origin(grid)
    return attrs


def _get_image_origin(image: Any) -> Array:
    """Return VTK's origin, moved along z to the plane of a 2D image."""
    offset = image.GetExtent()[4] * image.GetSpacing()[2] if image.GetDimensions()[2] == 1 else 0
    return np.asarray(image.GetOrigin() + offset * np.array(image.GetDirectionMatrix().GetData()[2::3]))


class GridLayout:
    """Describes the arrays of the VTK image or rectilinear grid `grid` as variables.

    Their axes are the last `axis_count` of z, y and x, and then any components. Coordinates avoid `used_names`.
    """

    def __init__(self, grid: Any, axis_count: int, used_names: Sequence[str]) -> None:
        self._grid = grid
        self._axes = range(axis_count)[::-1]
        self._used_names = used_names
        self.coordinates: dict[str, Series] = {}  # of the arrays described so far

    def describe_array(self, key: ArrayKey, values: Array) -> tuple[Shape, Attributes]:
        """Return the shape and the attributes of the array `key`, whose flat form is `values`."""
        point_counts = np.diff(np.reshape(self._grid.GetExtent(), (3, 2))).ravel() + 1
        shape = (*(max(int(point_counts[axis]) - key.on_cells, 1) for axis in self._axes), *values.shape[1:])
        attrs: Attributes = {ON_CELLS: 1} if key.on_cells else {}
        if values.ndim > 1:
            attrs[COMPONENT_AXES] = (len(self._axes),)
        if self._grid.IsA("vtkImageData"):
            return shape, attrs | self._describe_image(key.on_cells, len(shape))
        axis_names = [self._add_coordinate(axis, key.on_cells) for axis in self._axes]
        return shape, attrs | {AXES: (*axis_names, *(f"components_{count}" for count in values.shape[1:]))}

    def _describe_image(self, on_cells: bool, ndim: int) -> Attributes:
        low, high = np.reshape(self._grid.GetExtent(), (3, 2)).T
        spacing = np.array(self._grid.GetSpacing())
        first = self._grid.GetOrigin() + (low + on_cells / 2 * (low < high)) * spacing
        if low[2] == high[2]:
            first = _get_image_origin(self._grid) + (first - self._grid.GetOrigin()) * (1, 1, 0)
        return {
            "origin": (*first[self._axes].tolist(), 0.0)[:ndim],
            "spacing": (*spacing[self._axes].tolist(), 1.0)[:ndim],
        }

    def _add_coordinate(self, axis: int, on_cells: bool) -> str:
        """Add the coordinate of the points or the cell centres on `axis`, and return its name."""
        positions = _to_numpy(getattr(self._grid, f"Get{_AXIS_NAMES[axis].upper()}Coordinates")())
        on_cells = on_cells and len(positions) > 1
        name = _AXIS_NAMES[axis] + "_cells" * on_cells
        while name in self._used_names:
            name += "_"
        attrs: Attributes = {COORDINATE: 1, AXES: (name,)}
        if on_cells:
            faces = np.stack([positions[:-1], positions[1:]], 1)
            positions = faces.mean(1)
            attrs["bounds"] = bounds_name = f"{name}_bounds"
            bounds_attrs: Attributes = {COORDINATE: 1, AXES: (name, "faces")}
            self.coordinates[bounds_name] = make_series(bounds_name, faces, None, bounds_attrs, is_static=True)
        self.coordinates[name] = make_series(name, positions, None, attrs, is_static=True)
        return name
