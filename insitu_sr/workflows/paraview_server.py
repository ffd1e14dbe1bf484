"""Serves a run to the ParaView plugin through a pair of pipes.

A request is one line of JSON. A response is one line of JSON whose "arrays" lists the type and shape of each array,
followed by the bytes of those arrays. The only client is cli/paraview_plugin.py.
"""

import json
import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from insitu_sr.core.geometry import Array, Shape
from insitu_sr.formats.dataset import Dataset
from insitu_sr.formats.vtk.grid import FieldGroup, Grid, GridField, find_fields, group_fields, make_step_grid
from insitu_sr.reader.dataset_view import as_dataset
from insitu_sr.reader.run import Run
from insitu_sr.reader.run import open as open_run

PROTOCOL_VERSION = 1

type Response = tuple[dict[str, Any], list[Array]]


@dataclass(frozen=True)
class _ViewGrid:
    """The fields of `group` that are shown with the downsampling `factors` along x, y and z."""

    group: FieldGroup
    factors: Shape
    has_cell_centres: bool  # The coarse form of cell data is point data at the centres of the coarse cells.
    fields: dict[str, GridField]

    def make_grid(self, dataset: Dataset, step: int) -> Grid:
        """Return the grid at `step` of `dataset`. A coarse point is the mean of the positions that it covers."""
        grid = make_step_grid(dataset, self.group, step)
        coordinates = []
        spacings = []
        for positions, spacing, factor in zip(grid.coordinates, grid.spacing, self.factors, strict=True):
            if self.has_cell_centres and len(positions) > 1:
                positions = (positions[1:] + positions[:-1]) / 2
            starts = np.arange(0, len(positions), factor)
            means = np.add.reduceat(positions, starts) / np.diff(starts, append=len(positions))
            coordinates.append(means)
            spacings.append(float(means[-1] - means[0]) / (len(means) - 1) if len(means) > 1 else spacing)
        return replace(grid, coordinates=tuple(coordinates), spacing=tuple(spacings))


class RunView:
    """The fields of `run` as VTK grids, at the coarse resolution if `is_coarse`."""

    def __init__(self, run: Run, is_coarse: bool) -> None:
        self._run = run
        self._is_coarse = is_coarse
        self._dataset = as_dataset(run)
        self._grids: list[_ViewGrid] = []
        for group in group_fields(self._dataset, find_fields(self._dataset)):
            grids: dict[tuple[Shape, bool], _ViewGrid] = {}
            for field in group.fields:
                scale = run[field.series.name].scale
                factors = (*(scale[axis] if is_coarse else 1 for axis in field.spatial_axes), 1, 1)[:3]
                key = factors, field.on_cells and max(factors) > 1
                grids.setdefault(key, _ViewGrid(group, *key, {})).fields[field.series.name] = field
            self._grids += sorted(grids.values(), key=lambda grid: -math.prod(grid.factors))
        if not self._grids:
            raise ValueError(f"{run.path} has no variable with two or three spatial axes")

    def describe_run(self) -> Response:
        """Return the times, and each grid's VTK class, point counts and variables. The main grid comes first."""
        times = self._dataset.times
        if (np.diff(times) <= 0).any():  # ParaView selects a step by its time.
            times = np.arange(len(times), dtype=np.float64)
        descriptions = []
        for view_grid in self._grids:
            grid = view_grid.make_grid(self._dataset, 0)
            stretched_class = "vtkStructuredGrid" if grid.is_rotated else "vtkRectilinearGrid"
            descriptions.append(
                {
                    "class": "vtkImageData" if grid.is_uniform else stretched_class,
                    "point_counts": grid.point_counts,
                    "names": list(view_grid.fields),
                }
            )
        return {"times": times.tolist(), "grids": descriptions}, []

    def read_geometry(self, grid_index: int, step: int, extent: list[int], has_points: bool) -> Response:
        """Return the geometry of grid `grid_index` at `step`.

        The arrays are the coordinates in VTK's `extent`, or with `has_points`, the position of each of its points.
        """
        grid = self._grids[grid_index].make_grid(self._dataset, step)
        header = {"origin": grid.origin.tolist(), "spacing": grid.spacing, "direction": grid.direction.ravel().tolist()}
        arrays = [
            positions[low : high + 1]
            for positions, low, high in zip(grid.coordinates, extent[::2], extent[1::2], strict=True)
        ]
        if has_points:
            arrays = [np.concatenate([points for _, points in replace(grid, coordinates=tuple(arrays)).iter_points()])]
        return header, arrays

    def read_field(self, grid_index: int, step: int, extent: list[int], name: str) -> Response:
        """Reconstruct the variable `name` in `extent` of grid `grid_index`. There is no array if it skips `step`."""
        view_grid = self._grids[grid_index]
        field = view_grid.fields[name]
        on_cells = field.on_cells and not view_grid.has_cell_centres
        step_index = 0 if field.series.is_static else field.series.find_step_index(step)
        if step_index is None:
            return {"on_cells": on_cells}, []
        variable = self._run[name].coarse if self._is_coarse else self._run[name]
        box = [slice(None)] * len(field.series.shape)
        for axis, low, high in zip(field.spatial_axes, extent[::2], extent[1::2], strict=False):
            start = min(low, variable.shape[axis + 1] - 1)  # A slice at the last point shows the last cell.
            box[axis] = slice(start, max(high + 1 - on_cells, start + 1))
        values = field.to_vtk_order(variable[step_index, *box])
        tuple_count = math.prod(values.shape[: len(field.spatial_axes)])
        return {"on_cells": on_cells}, [values.reshape(tuple_count, -1)]


def serve_requests(requests: IO[bytes], responses: IO[bytes]) -> None:
    """Answer each line of `requests` on `responses`, until `requests` ends. An expected error is a response too."""
    with ExitStack() as stack:
        view: RunView | None = None

        def handle_request(request: dict[str, Any]) -> Response:
            nonlocal view
            if request.pop("version", None) != PROTOCOL_VERSION:
                raise ValueError("the plugin is from another release: run `insitu-sr paraview --path`, and reload it")
            command = request.pop("command")
            if command == "open":
                view = None
                stack.close()
                run = stack.enter_context(open_run(request["path"], request["model"] or None))
                view = RunView(run, request["is_coarse"])
                return view.describe_run()
            if view is None:
                raise ValueError("no run is open")
            return view.read_geometry(**request) if command == "geometry" else view.read_field(**request)

        for line in requests:
            try:
                header, arrays = handle_request(json.loads(line))
            except (OSError, ValueError, MemoryError) as error:
                header, arrays = {"error": str(error) or type(error).__name__}, []
            header["arrays"] = [(array.dtype.str, array.shape) for array in arrays]
            responses.write(f"{json.dumps(header)}\n".encode())
            for array in arrays:
                responses.write(np.ascontiguousarray(array).data)
            responses.flush()
