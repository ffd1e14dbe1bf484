"""Reads VTKHDF images and rectilinear grids with VTK. h5py reads only the HDF5 attributes, which VTK ignores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from insitu_sr.core.attributes import COORDINATE, ON_CELLS, STATIC, Attributes, extract_attributes
from insitu_sr.core.geometry import Array, Shape
from insitu_sr.core.step_times import parse_times
from insitu_sr.formats import hdf5_reader
from insitu_sr.formats.auxiliary import GLOBAL_OWNER, add_step_attributes
from insitu_sr.formats.dataset import Dataset, Series, make_dataset
from insitu_sr.formats.read_options import ReadOptions, make_series
from insitu_sr.formats.vtk import reading
from insitu_sr.formats.vtk.hdf_writer import DATA_GROUPS, ORIGINAL_AXIS_ORDER, ORIGINAL_SHAPE, ORIGINAL_STEPS


def _create_reader(path: Path, step: int = 0) -> Any:
    """Return a VTK reader that has read the metadata of `step` of `path`."""
    reader = reading.import_vtk("vtkIOHDF").vtkHDFReader()
    with reading.translate_vtk_errors(path):
        reader.SetFileName(str(path))
        reader.SetStep(step)
        reader.UpdateInformation()
    return reader


@contextmanager
def read_dataset(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    """Open the variables of the VTKHDF file `path` that `options` selects."""
    with hdf5_reader.open_file(path) as file:
        if "VTKHDF" not in file:
            raise ValueError(f"{path} is not a VTKHDF file: it has no group /VTKHDF")
        root = file["VTKHDF"]
        reader = _create_reader(path)
        keys = reading.list_arrays(reader)
        step_count = max(reader.GetNumberOfSteps(), 1)
        grid = reading.read_arrays(reader, path, [])
        is_structured = grid.IsA("vtkImageData") or grid.IsA("vtkRectilinearGrid")
        attrs_by_name = {
            name: hdf5_reader.read_attributes(item)
            for name, key in keys.items()
            if (item := root.get(f"{DATA_GROUPS[key.on_cells]}/{key.name}")) is not None
        }
        is_own_output = any(ORIGINAL_SHAPE in attrs for attrs in attrs_by_name.values())
        if not (is_structured or is_own_output):
            raise ValueError(f"{path} holds a {grid.GetClassName()}, but must hold an image or a rectilinear grid")
        if grid.IsA("vtkRectilinearGrid"):
            _check_fixed_coordinates(path, step_count)
        is_flat_image = grid.IsA("vtkImageData") and grid.GetDimensions()[2] == 1
        layout = reading.GridLayout(grid, 2 if is_flat_image else 3, list(keys))
        variables = {
            name: _open_series(path, name, key, step_count, layout, attrs_by_name[name])
            for name, key in keys.items()
            if options.is_requested(name)
        }
        times = parse_times(root["Steps/Values"][:step_count], step_count) if "Steps/Values" in root else None
        attrs = hdf5_reader.read_attributes(file)
        if is_own_output:
            yield make_dataset(variables | _open_root_coordinates(file), times, attrs, list(keys))
        else:
            dataset = make_dataset(variables | layout.coordinates, times, attrs, list(keys))
            yield _add_field_data(dataset, path, step_count if len(root.get("FieldData", ())) else 1)


def _check_fixed_coordinates(path: Path, step_count: int) -> None:
    """Raise ValueError if the rectilinear grid of `path` has other coordinates at a later step than at the first."""

    def read_coordinates(step: int) -> list[bytes]:
        grid = reading.read_arrays(_create_reader(path, step), path, [])
        return [np.asarray(getattr(grid, f"Get{axis}Coordinates")()).tobytes() for axis in "XYZ"]

    first_coordinates = read_coordinates(0)
    for step in range(1, step_count):
        if read_coordinates(step) != first_coordinates:
            raise ValueError(f"the coordinates of {path} change at step {step}, but a run holds only one grid")


def _read_values(path: Path, key: reading.ArrayKey, step: int) -> Array:
    values = reading.get_values(reading.read_arrays(_create_reader(path, step), path, [key]), key)
    if values is None:
        raise ValueError(f"{key.name!r} of {path} does not hold numbers: select other variables with --var")
    return values


def _pop_integers(attrs: Attributes, key: str, default: Sequence[int]) -> list[int]:
    return list(map(int, np.asarray(attrs.pop(key, default)).ravel()))


def _open_series(
    path: Path, name: str, key: reading.ArrayKey, step_count: int, layout: reading.GridLayout, attrs: Attributes
) -> Series:
    steps = _pop_integers(attrs, ORIGINAL_STEPS, range(step_count))
    first_values = _read_values(path, key, steps[0])
    if ORIGINAL_SHAPE in attrs:
        shape: Shape = tuple(_pop_integers(attrs, ORIGINAL_SHAPE, ()))
    else:
        shape, grid_attrs = layout.describe_array(key, first_values)
        attrs |= grid_attrs
    axis_order = _pop_integers(attrs, ORIGINAL_AXIS_ORDER, range(len(shape)))

    def read_step(step_index: int) -> Array:
        values = _read_values(path, key, steps[step_index])
        return values.reshape([shape[axis] for axis in axis_order]).transpose(tuple(np.argsort(axis_order)))

    return Series(name, shape, first_values.dtype, steps, read_step, attrs | ({ON_CELLS: 1} if key.on_cells else {}))


def _open_root_coordinates(file: h5py.File) -> dict[str, Series]:
    """Return the static coordinates that `hdf_writer` stored outside the group VTKHDF."""
    return {
        name: make_series(name, item, None, hdf5_reader.read_attributes(item))
        for name, item in file.items()
        if COORDINATE in item.attrs and STATIC in item.attrs
    }


def _add_field_data(dataset: Dataset, path: Path, step_count: int) -> Dataset:
    """Return `dataset` with the orientation of `path`, and its field data at the first `step_count` steps."""
    by_step = []
    for step in range(step_count):
        attrs = reading.read_global_attributes(reading.read_arrays(_create_reader(path, step), path, []))
        attrs.pop("Time", None)  # vtkHDFReader adds it.
        by_step.append({GLOBAL_OWNER: extract_attributes(attrs)})
    return add_step_attributes(replace(dataset, attrs=dataset.attrs | by_step[0][GLOBAL_OWNER]), by_step)
