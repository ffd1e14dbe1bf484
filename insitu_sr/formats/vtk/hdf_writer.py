"""Writes VTKHDF: a uniform grid as an image, and a stretched or moving one as explicit cells.

Variables that are not fields on that grid are stored outside the group VTKHDF, as in any HDF5 output.
"""

import math
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from insitu_sr.core.attributes import RESERVED_PREFIX
from insitu_sr.core.geometry import Array, Box
from insitu_sr.formats import hdf5_writer
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.hierarchical.hdf5_definitions import allocate_dataset
from insitu_sr.formats.vtk import storage
from insitu_sr.formats.vtk.grid import Grid, GridField, find_step_grids, select_single_group

# These attributes record the form that an array had before it became VTK's.
ORIGINAL_SHAPE = f"{RESERVED_PREFIX}shape"
ORIGINAL_STEPS = f"{RESERVED_PREFIX}steps"
ORIGINAL_AXIS_ORDER = f"{RESERVED_PREFIX}axis_order"
DATA_GROUPS = ("PointData", "CellData")

_CELL_TYPES = {1: 1, 2: 3, 4: 9, 8: 12}  # by corner count: VTK_VERTEX, VTK_LINE, VTK_QUAD and VTK_HEXAHEDRON


class Output(hdf5_writer.Output):
    """The `DatasetOutput` for VTKHDF."""

    def __init__(self, path: Path, dataset: Dataset, kept_step_count: int) -> None:
        self._group = select_single_group(dataset, "VTKHDF")
        self._fields = {field.series.name: field for field in self._group.fields}
        self._paths = _assign_dataset_paths(self._group.fields)
        super().__init__(path, dataset, kept_step_count)

    def _define_variables(self, dataset: Dataset) -> None:
        grids, grid_indices = find_step_grids(dataset, self._group)
        step_count = len(dataset.times)
        root = self._file.create_group("VTKHDF")
        root.attrs["Version"] = (2, 0)
        steps = root.create_group("Steps")
        steps.attrs["NSteps"] = step_count
        steps["Values"] = dataset.times
        is_image = len(grids) == 1 and grids[0].is_uniform
        if is_image:
            _define_image(root, grids[0])
        else:
            _define_explicit_cells(root, grids, grid_indices)
        for name, field in self._fields.items():
            series = field.series
            if is_image:
                step_shape = (len(series),) if step_count > 1 else ()  # VTK expects no step axis for one step.
                shape = (*step_shape, *(field.sizes[axis] for axis in _find_image_axes(grids[0])[::-1]))
            else:
                shape = (len(series) * math.prod(field.sizes),)
            stored_series = replace(series, dtype=np.dtype(np.uint8)) if series.dtype == bool else series
            stored = allocate_dataset(root, self._paths[name], (*shape, *field.component_shape), stored_series)
            stored.attrs[ORIGINAL_SHAPE] = series.shape
            stored.attrs[ORIGINAL_STEPS] = list(series.steps)
            stored.attrs[ORIGINAL_AXIS_ORDER] = field.axis_order
            # At a step that it skips, a variable repeats its previous values.
            step_indices = (np.searchsorted(series.steps, np.arange(step_count), "right") - 1).clip(0)
            offsets = step_indices * (1 if is_image else math.prod(field.sizes))
            steps[self._paths[name].replace("/", "Offsets/")] = offsets
        others = {name: series for name, series in dataset.variables.items() if name not in self._fields}
        super()._define_variables(replace(dataset, variables=others))

    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        if field := self._fields.get(series.name):
            storage.write_slab([self._file["VTKHDF"][self._paths[series.name]]], step_index, field, box, values)
        else:
            super().put(series, step_index, box, values)


def _assign_dataset_paths(fields: list[GridField]) -> dict[str, str]:
    """Return a distinct path for each of `fields`. A cell array that the reader renamed gets its name back."""
    point_names = {field.series.name for field in fields if not field.on_cells}
    paths: dict[str, str] = {}
    for field in sorted(fields, key=lambda field: "/" in field.series.name):
        name = field.series.name
        base_name = name.removesuffix("_cells")
        array_name = base_name if field.on_cells and base_name in point_names else name
        path = f"{DATA_GROUPS[field.on_cells]}/{array_name.replace('/', '_')}"
        while path in paths.values():
            path += "_"
        paths[name] = path
    return paths


def _find_image_axes(grid: Grid) -> list[int]:
    """Return the axes of `grid` that have several points, which are the only ones that VTKHDF stores."""
    return [axis for axis, count in enumerate(grid.point_counts) if count > 1] or [0]


def _define_image(root: h5py.Group, grid: Grid) -> None:
    # VTK reads a plane only if it is flat along the last axis, so the direction matrix rotates any other into place.
    axes = _find_image_axes(grid)
    axes += [axis for axis in range(3) if axis not in axes]
    permutation = np.eye(3)[:, axes]
    permutation[:, 2] *= round(np.linalg.det(permutation))
    root.attrs.update(
        Type=np.bytes_("ImageData"),
        WholeExtent=np.ravel([(0, grid.point_counts[axis] - 1) for axis in axes]),
        Origin=grid.origin,
        Spacing=np.take(grid.spacing, axes),
        Direction=(grid.direction @ permutation).ravel(),
    )


def _define_explicit_cells(root: h5py.Group, grids: list[Grid], grid_indices: list[int]) -> None:
    """Write an UnstructuredGrid, since readers before VTK 9.7 have no RectilinearGrid. The steps share its cells."""
    point_count = math.prod(grids[0].point_counts)
    cell_count = math.prod(grids[0].cell_counts)
    corner_count = len(storage.find_cell_corners(grids[0]))
    root.attrs["Type"] = np.bytes_("UnstructuredGrid")
    root["NumberOfPoints"] = [point_count]
    root["NumberOfCells"] = [cell_count]
    root["NumberOfConnectivityIds"] = [cell_count * corner_count]
    storage.write_points(root, "Points", grids)
    connectivity = storage.allocate_geometry(root, "Connectivity", (cell_count * corner_count,), np.int64)
    offsets = storage.allocate_geometry(root, "Offsets", (cell_count + 1,), np.int64)
    types = storage.allocate_geometry(root, "Types", (cell_count,), np.uint8)
    for chunk, point_indices in storage.iter_connectivity(grids[0]):
        connectivity[chunk.start * corner_count : chunk.stop * corner_count] = point_indices.ravel()
        offsets[chunk.start : chunk.stop + 1] = np.arange(chunk.start, chunk.stop + 1) * corner_count
        types[chunk] = np.full(len(point_indices), _CELL_TYPES[corner_count], np.uint8)
    steps = root["Steps"]
    steps["PointOffsets"] = np.multiply(grid_indices, point_count)
    steps["NumberOfParts"] = np.ones(len(grid_indices), np.int64)
    steps["PartOffsets"] = np.zeros(len(grid_indices), np.int64)
    for name in "CellOffsets", "ConnectivityIdOffsets":
        steps[name] = np.zeros((len(grid_indices), 1), np.int64)
