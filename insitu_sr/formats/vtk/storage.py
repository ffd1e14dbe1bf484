"""Stores fields in HDF5 in VTK's memory order, for the VTKHDF and XDMF outputs."""

import itertools
import math
from collections.abc import Iterator, Sequence

import h5py
import numpy as np

from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.formats.vtk.grid import Grid, GridField, iter_index_chunks

# Points and connectivity are regular, so they compress well.
_GEOMETRY_FILTERS = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
_CHUNK_ROWS = 1 << 15
_CORNER_ORDER = [0, 1, 3, 2, 4, 5, 7, 6]  # VTK's, as indices into the corners with x varying fastest


def allocate_geometry(group: h5py.Group, name: str, shape: Shape, dtype: type[np.generic]) -> h5py.Dataset:
    """Create the compressed dataset `name` of `shape` and `dtype` in `group`."""
    chunk_shape = (min(shape[0], _CHUNK_ROWS), *[1] * len(shape[1:]))
    return group.create_dataset(name, shape, dtype, chunks=chunk_shape, **_GEOMETRY_FILTERS)


def write_points(group: h5py.Group, name: str, grids: list[Grid]) -> h5py.Dataset:
    """Write the points of each of `grids` in turn to the new dataset `name` of `group`."""
    point_count = math.prod(grids[0].point_counts)
    stored = allocate_geometry(group, name, (point_count * len(grids), 3), np.float64)
    for offset, grid in zip(itertools.count(0, point_count), grids):
        for chunk, points in grid.iter_points():
            stored[offset + chunk.start : offset + chunk.stop] = points
    return stored


def find_cell_corners(grid: Grid) -> Array:
    """Return the point indices of the first cell of `grid`, in the order of VTK's line, quad or hexahedron."""
    axes = zip(grid.point_counts[::-1], grid.spacing[::-1], strict=True)
    # The corners start at the low end of each axis, so that no cell is inverted.
    corner_ranges = [range(min(count, 2))[:: 1 if spacing > 0 else -1] for count, spacing in axes]
    corners = [np.ravel_multi_index(corner, grid.point_counts[::-1]) for corner in itertools.product(*corner_ranges)]
    return np.take(corners, _CORNER_ORDER[: len(corners)])


def iter_connectivity(grid: Grid) -> Iterator[tuple[slice, Array]]:
    """Yield consecutive ranges of the cell indices of `grid`, each with a row of point indices for each cell."""
    corners = find_cell_corners(grid)
    for chunk, indices in iter_index_chunks(grid.cell_counts):
        yield chunk, np.add.outer(np.ravel_multi_index(indices, grid.point_counts, order="F"), corners)


def write_slab(stored: Sequence[h5py.Dataset], step_index: int, field: GridField, slab: Box, values: Array) -> None:
    """Write `values`, which are a `slab` of the first axis of `field`, to step `step_index` of `stored`.

    `stored` is one dataset with any components on its last axis, or one for each component. Its other axes hold the
    steps consecutively, in any shape.
    """
    row_count = field.series.shape[0]
    rows = range(slab.start[0], slab.stop[0])
    tuple_count = math.prod(field.sizes)
    tuples = range(step_index * tuple_count, (step_index + 1) * tuple_count)
    components = range(math.prod(field.component_shape))
    if 0 in field.component_axes:
        components = components[rows.start * len(components) // row_count : rows.stop * len(components) // row_count]
    else:
        tuples = tuples[rows.start * tuple_count // row_count : rows.stop * tuple_count // row_count]
    has_component_axis = len(stored) == 1 and bool(field.component_axes)
    tuple_shape = stored[0].shape[: stored[0].ndim - has_component_axis]
    first, last = (np.unravel_index(index, tuple_shape) for index in (tuples[0], tuples[-1]))
    box = [slice(start, end + 1) for start, end in zip(first, last, strict=True)]
    block = field.to_vtk_order(values).reshape(*(item.stop - item.start for item in box), len(components))
    if has_component_axis:
        stored[0][*box, components.start : components.stop] = block
    else:
        for index, component in enumerate(components):
            stored[component][*box] = block[..., index]
