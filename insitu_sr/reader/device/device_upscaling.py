"""Upscales a coarse grid into a tensor, and constrains it on that tensor's device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from insitu_sr import _core
from insitu_sr.core.attributes import flatten_attribute
from insitu_sr.core.geometry import Array, Box, Grid
from insitu_sr.models.base import inference_context
from insitu_sr.models.protocols import StepWindow, Upscaler
from insitu_sr.models.spline import Spline
from insitu_sr.models.tensor_spline import interpolate_spline
from insitu_sr.models.volume_cache import VolumeCache
from insitu_sr.reader.device.device_decoding import stack_for_upload
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.storage.coarse_assembly import read_coarse

MAX_MAGNITUDE = 1e30  # The sum over a cell of larger values could overflow float32.


class _DeviceSpline(Spline):
    """The spline, evaluated on `device` in large tiles."""

    max_tile_cells: Any = 1 << 21
    supports_threads = False

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._cache = VolumeCache()

    @inference_context()
    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> Any:
        return interpolate_spline(window, grid, points, self._device, self._cache)


@inference_context()
def _store_in_tensor(restored: Any, out: Tensor) -> None:
    """`restored` is a Scaled or a ScaledTensor."""
    torch.mul(torch.as_tensor(restored.values).to(out.device, out.dtype), restored.unit, out=out).add_(restored.offset)


def _read_cell_ranges(reconstructor: Reconstructor, step: int, field: int, points: Box) -> Array | None:
    """Return [low or high, *cells], the range of each cell's block, or None if the blocks need the host's constraints.

    Only the host handles masks, constant regions, a fill value in range, and cells that are partial or shared.
    """
    variable = reconstructor.variable
    grid = variable.grid
    cells = grid.get_cell_box(points)
    records = reconstructor.series.read_field_records(step, field, points)
    ranges = np.empty((2, *(cells.shape if len(records) > 1 else [1] * grid.ndim)), variable.layout.dtype)
    marker_names = _core.FILL_VALUE_ATTRIBUTE, _core.MISSING_VALUE_ATTRIBUTE
    attributes = [flatten_attribute(variable.attrs.get(name, ())) for name in marker_names]
    markers = [marker for array in attributes if array.dtype.kind in "iuf" for marker in array.tolist()]
    for box, record in records.items():
        overlap = box.select_axes(variable.layout.spatial_axes) & points
        overlap_cells = grid.get_cell_box(overlap)
        if record.section_sizes.get("masks") or record.fill_value is not None or record.error_bound == 0:
            return None
        low, high = record.read_inlier_ranges()[field]
        is_upscaled = record.has_coarse_fields and set(record.field_error_bounds.values()) == {None}
        is_aligned = grid.get_point_box(overlap_cells) == overlap
        has_safe_range = max(-low, high) < MAX_MAGNITUDE and not any(low <= marker <= high for marker in markers)
        if not (is_aligned and (is_upscaled or low == high) and has_safe_range):
            return None
        ranges[0][overlap_cells.get_slices_in(cells)] = low
        ranges[1][overlap_cells.get_slices_in(cells)] = high
    return ranges


def _constrain_cells(values: Tensor, means: Tensor, low: Tensor, high: Tensor) -> None:
    """Give the cells of `values` [cell, point, cell, point, ...] their `means`, between `low` and `high`.

    As adjust_to_sum in csrc/codec/coarse/constraints.cpp does, it shifts a cell, and then distributes what clipping
    removed in proportion to each value's distance from the limit.
    """
    point_axes = tuple(range(1, values.ndim, 2))
    shift = means - values.clamp_(low, high).mean(point_axes, keepdim=True)
    clipped_means = values.add_(shift).clamp_(low, high).mean(point_axes, keepdim=True)
    limit = high.where(shift > 0, low)
    fraction = ((means - clipped_means) / (limit - clipped_means)).nan_to_num_(0, 0, 0).clamp_(0, 1)
    values.lerp_(limit, fraction).clamp_(low, high)


def upscale_on_device(reconstructor: Reconstructor, step: int, field: int, points: Box, out: Tensor) -> bool:
    """Write `points` of `field` at `step` to `out` with `reconstructor`, or return False if only the host can."""
    variable = reconstructor.variable
    grid = variable.grid
    aligned_points = grid.align_to_cells(points)
    ranges = _read_cell_ranges(reconstructor, step, field, aligned_points)
    if ranges is None or grid.filter != "mean":
        return False
    cells = grid.get_cell_box(points)
    coarse = read_coarse(reconstructor.series, step, cells, field)
    if not (coarse and coarse.is_complete):
        return False
    upscaler: Upscaler = reconstructor.get_upscalers()[field]
    values = out if aligned_points == points and out.is_contiguous() else out.new_empty(aligned_points.shape)
    upscaler = _DeviceSpline(out.device) if isinstance(upscaler, Spline) else upscaler
    reconstructor.upscale_points(upscaler, step, field, aligned_points, values, _store_in_tensor)
    with inference_context():
        cell_index = (slice(None), None) * grid.ndim
        means = stack_for_upload(list(coarse.values), out.device).to(out.device, non_blocking=True)[0].to(out.dtype)
        low, high = torch.from_numpy(ranges).to(out.device).expand(2, *cells.shape)
        split_values = values.view([length for pair in zip(cells.shape, grid.scale, strict=True) for length in pair])
        _constrain_cells(split_values, means[cell_index], low[cell_index], high[cell_index])
        if values is not out:
            out.copy_(values[points.get_slices_in(aligned_points)])
    return True
