"""Writes XDMF: an XML description of a grid at each step, and an HDF5 file with the arrays.

Variables that are not fields on that grid are stored in the HDF5 file as in any HDF5 output.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import h5py
import numpy as np

from insitu_sr.core.filesystem import get_heavy_data_path
from insitu_sr.core.geometry import Array, Box
from insitu_sr.formats import hdf5_writer
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.hierarchical.hdf5_definitions import allocate_dataset
from insitu_sr.formats.vtk import storage
from insitu_sr.formats.vtk.grid import Grid, GridField, find_step_grids, select_single_group

_ROOT_GROUP = "XDMF"
_ATTRIBUTE_TYPES = {(): "Scalar", (1,): "Scalar", (2,): "Vector", (3,): "Vector", (9,): "Tensor"}
_NUMBER_TYPES = {"f": "Float", "i": "Int", "u": "UInt"}
_BYTE_TYPES = {"i": "Char", "u": "UChar"}


class Output(hdf5_writer.Output):
    """The `DatasetOutput` for XDMF."""

    def __init__(self, path: Path, dataset: Dataset, kept_step_count: int) -> None:
        if ":" in path.name or path.name != path.name.strip():
            raise ValueError(f"cannot write {path.name!r}: XDMF cannot refer to a name with a colon or outer spaces")
        self._xml_path = path
        self._group = select_single_group(dataset, "XDMF")
        self._fields = {field.series.name: field for field in self._group.fields}
        # VTK reads no cell data from a flat structured grid.
        is_plane = len(storage.find_cell_corners(self._group.grid)) == 4
        self._uses_quads = is_plane and any(field.on_cells for field in self._group.fields)
        # Numbers keep the variables' names out of the references, which have no escapes.
        self._group_paths = {name: f"{_ROOT_GROUP}/field_{index}" for index, name in enumerate(self._fields)}
        super().__init__(get_heavy_data_path(path), dataset, kept_step_count)

    def _define_variables(self, dataset: Dataset) -> None:
        for field in self._fields.values():
            self._allocate_field(field)
        grids, grid_indices = find_step_grids(dataset, self._group)
        grid_elements = [self._define_grid(grid, index) for index, grid in enumerate(grids)]
        document = Element("Xdmf", Version="2.0")
        collection = SubElement(
            SubElement(document, "Domain"), "Grid", Name="steps", GridType="Collection", CollectionType="Temporal"
        )
        for step, (time, grid_index) in enumerate(zip(dataset.times.tolist(), grid_indices, strict=True)):
            step_element = SubElement(collection, "Grid", Name="grid", GridType="Uniform")
            SubElement(step_element, "Time", Value=repr(time))
            step_element.extend(grid_elements[grid_index])
            for field in self._fields.values():
                step_index = 0 if field.series.is_static else field.series.find_step_index(step)
                if step_index is not None:
                    step_element.extend(self._describe_field(field, step_index))
        indent(document)
        ElementTree(document).write(self._xml_path, "utf-8", xml_declaration=True)
        others = {name: series for name, series in dataset.variables.items() if name not in self._fields}
        super()._define_variables(replace(dataset, variables=others))

    def _allocate_field(self, field: GridField) -> None:
        series = field.series
        group = self._file.create_group(self._group_paths[series.name])
        group.attrs.update(series.attrs | {"name": series.name})
        dtype = np.dtype(np.uint8) if series.dtype == bool else series.dtype
        shape = (math.prod(field.sizes),) if self._uses_quads else field.sizes[::-1]
        shape += field.component_shape if field.component_shape in _ATTRIBUTE_TYPES else ()
        for step_index in range(len(series)):
            for name in _list_dataset_names(field, step_index):
                allocate_dataset(group, name, shape, replace(series, dtype=dtype, attrs={}))

    def _define_grid(self, grid: Grid, grid_index: int) -> list[Element]:
        """Store the geometry of `grid`, and return its elements. A plane stays 3D, or VTK would put it in y and z."""
        group = self._file.create_group(f"{_ROOT_GROUP}/grid_{grid_index}")
        if grid.is_rotated or self._uses_quads:
            topology_type, geometry_type = "3DSMesh", "XYZ"
            items = [storage.write_points(group, "points", [grid])]
        elif grid.is_uniform:
            topology_type, geometry_type = "3DCoRectMesh", "ORIGIN_DXDYDZ"
            items = [
                group.create_dataset("origin", data=grid.origin[::-1]),
                group.create_dataset("spacing", data=grid.spacing[::-1]),
            ]
        else:
            topology_type, geometry_type = "3DRectMesh", "VXVYVZ"
            items = [group.create_dataset(name, data=data) for name, data in zip("xyz", grid.coordinates, strict=True)]
        geometry = Element("Geometry", GeometryType=geometry_type)
        geometry.extend(map(self._make_data_item, items))
        if self._uses_quads:
            return [self._define_quads(group, grid), geometry]
        dimensions = " ".join(map(str, grid.point_counts[::-1]))
        return [Element("Topology", TopologyType=topology_type, Dimensions=dimensions), geometry]

    def _define_quads(self, group: h5py.Group, grid: Grid) -> Element:
        stored = storage.allocate_geometry(group, "quads", (math.prod(grid.cell_counts), 4), np.int64)
        for chunk, point_indices in storage.iter_connectivity(grid):
            stored[chunk] = point_indices
        topology = Element("Topology", TopologyType="Quadrilateral", NumberOfElements=str(len(stored)))
        topology.append(self._make_data_item(stored))
        return topology

    def _describe_field(self, field: GridField, step_index: int) -> Iterator[Element]:
        datasets = self._get_datasets(field, step_index)
        for component, stored in enumerate(datasets):
            element = Element(
                "Attribute",
                Name=field.series.name if len(datasets) == 1 else f"{field.series.name}_{component}",
                AttributeType=_ATTRIBUTE_TYPES.get(field.component_shape, "Scalar"),
                Center="Cell" if field.on_cells else "Node",
            )
            element.append(self._make_data_item(stored))
            yield element

    def _make_data_item(self, stored: h5py.Dataset) -> Element:
        dtype = stored.dtype
        element = Element(
            "DataItem",
            Dimensions=" ".join(map(str, stored.shape)),
            NumberType=(_BYTE_TYPES if dtype.itemsize == 1 else _NUMBER_TYPES)[dtype.kind],
            Precision=str(dtype.itemsize),
            Format="HDF",
        )
        element.text = f"{get_heavy_data_path(self._xml_path).name}:{stored.name}"
        return element

    def _get_datasets(self, field: GridField, step_index: int) -> list[h5py.Dataset]:
        group = self._file[self._group_paths[field.series.name]]
        return [group[name] for name in _list_dataset_names(field, step_index)]

    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        if field := self._fields.get(series.name):
            storage.write_slab(self._get_datasets(field, step_index), 0, field, box, values)
        else:
            super().put(series, step_index, box, values)


def _list_dataset_names(field: GridField, step_index: int) -> list[str]:
    """Name the datasets of a step. Components that XDMF has no type for are stored as separate scalars."""
    if field.component_shape in _ATTRIBUTE_TYPES:
        return [str(step_index)]
    return [f"{step_index}_{component}" for component in range(math.prod(field.component_shape))]
