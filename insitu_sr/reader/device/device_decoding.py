"""Turns the decoded cell means of tile groups into values on a torch device, in batches of equal shape.

The host only decodes and packs the means. The device repeats the last stages of the C++ decoder, to rounding.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.models.base import inference_context
from insitu_sr.parallel.thread_pool import parallel_map
from insitu_sr.storage.block_decoding import DecodedSeries

BATCH_POINTS = 1 << 24  # A batch needs about 30 bytes of device memory for each point.
MAX_MATRIX_LENGTH = 1024  # A longer axis, as in 1D data, is not worth upsampling with a dense matrix.


class _Batch(NamedTuple):
    """Tile groups of one `shape` and `cell_edges`. Each tensor is on the host, and has the groups on its first axis."""

    shape: Shape
    cell_edges: Shape
    means: Tensor
    parameters: Tensor  # The float64 columns of `_get_parameters`.
    first_indices: Tensor  # Of each group's first point, in the flattened bounding box of all groups.
    exact_values: tuple[Tensor, Tensor] | None  # A mask of points, and their values.
    has_fill_value: bool


class PackedGroups(NamedTuple):
    """The tile groups around some points of one field at one step."""

    batches: list[_Batch]
    bounding_box: Box | None  # Of the groups in `batches`.
    constant_blocks: list[tuple[Box, float]]


def allocate_host_tensor(shape: Sequence[int], dtype: np.dtype[np.generic], device: torch.device) -> Tensor:
    """Return an uninitialised host tensor of `shape` and `dtype`, from which `device` can copy asynchronously."""
    torch_dtype = torch.from_numpy(np.empty(0, dtype)).dtype
    return torch.empty(shape, dtype=torch_dtype, device="cpu", pin_memory=device.type == "cuda")


def stack_for_upload(arrays: Sequence[Array], device: torch.device) -> Tensor:
    """Return `arrays` stacked in a host tensor from which `device` can copy asynchronously."""
    tensor = allocate_host_tensor((len(arrays), *arrays[0].shape), arrays[0].dtype, device)
    np.stack(arrays, out=tensor.numpy())
    return tensor


def _get_parameters(group: _core.TileGroup) -> tuple[float, ...]:
    fraction = group.sum_correction
    low, high = group.clip_range
    attractor = low if fraction < 0 else high
    return low, high, attractor, abs(fraction), group.offset, group.unit, *group.value_range, group.fill_value


def pack_tile_groups(
    series: DecodedSeries, step: int, field: int, points: Box, device: torch.device
) -> PackedGroups | None:
    """Decode the tile groups of `series` around `points` of `field` at `step`, and pack them for `device`.

    Return None if only the host can compute those points. A pointwise bound needs the host's exact arithmetic.
    """
    if any(record.field_error_bounds.get(field) for record in series.read_field_records(step, field, points).values()):
        return None
    groups = series.read_tile_groups(step, field, points)
    if groups is None:
        return None
    constant_blocks = []
    members: dict[tuple[Shape, Shape, bool], list[tuple[_core.TileGroup, Array, tuple[Array, Array] | None]]] = {}
    limits = []
    for group in groups:
        box = Box.from_extent(group.start, group.shape)
        means = group.means
        exact_values = group.read_exact_values()
        if means is None and exact_values is None:
            constant_blocks.append((box & points, group.value_range[0]))
            continue
        if means is None or max(box.shape) > MAX_MATRIX_LENGTH:
            return None
        key = box.shape, tuple(group.cell_edges), exact_values is not None
        members.setdefault(key, []).append((group, means, exact_values))
        limits.append((box.start, box.stop))
    if not limits:
        return PackedGroups([], None, constant_blocks)
    starts, stops = np.swapaxes(limits, 0, 1)
    bounding_box = Box(tuple(starts.min(0).tolist()), tuple(stops.max(0).tolist()))

    def pack_batch(batch: Sequence[tuple[_core.TileGroup, Array, tuple[Array, Array] | None]]) -> _Batch:
        batch_groups, means, exact_values = zip(*batch, strict=True)
        first = batch_groups[0]
        local_starts = np.subtract([group.start for group in batch_groups], bounding_box.start)
        parameters = np.array(list(map(_get_parameters, batch_groups)))
        exact_tensors = None
        if exact_values[0]:
            masks, values = zip(*exact_values, strict=True)
            exact_tensors = stack_for_upload(masks, device), stack_for_upload(values, device)
        return _Batch(
            tuple(first.shape),
            tuple(first.cell_edges),
            stack_for_upload(means, device),
            stack_for_upload([parameters], device)[0],
            stack_for_upload([np.ravel_multi_index(tuple(local_starts.T), bounding_box.shape)], device)[0],
            exact_tensors,
            not np.isnan(parameters[:, -1]).all(),
        )

    batches = [
        batch
        for (shape, _, _), equal_groups in members.items()
        for batch in itertools.batched(equal_groups, max(BATCH_POINTS // math.prod(shape), 1))
    ]
    return PackedGroups(parallel_map(pack_batch, batches), bounding_box, constant_blocks)


@functools.lru_cache(maxsize=256)
def _get_upsampling_matrix(length: int, cell_edge: int, device: torch.device) -> Tensor:
    return torch.from_numpy(_core.compute_upsampling_matrix(length, cell_edge)).to(device)


def _upsample_means(means: Tensor, shape: Shape, cell_edges: Shape) -> Tensor:
    """Map `means` [group, *cells] to [group, point]. The last axis goes first, while the tensor is small."""
    values = means
    for axis in reversed(range(len(shape))):
        if cell_edges[axis] > 1:
            matrix = _get_upsampling_matrix(shape[axis], cell_edges[axis], means.device)
            cells = values.reshape(-1, matrix.shape[1], math.prod(shape[axis + 1 :]))
            is_last = axis == len(shape) - 1
            values = cells[..., 0] @ matrix.T if is_last else torch.bmm(matrix.expand(len(cells), -1, -1), cells)
    return values.reshape(len(means), -1)


def _compute_values(batch: _Batch, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the final values [group, point] of `batch`, as OutputMap and denormalize do in csrc/codec/quality."""
    parameters = batch.parameters.to(device, non_blocking=True).T[..., None]
    clip_low, clip_high, attractor, fraction = parameters[:4].float()
    offset, unit = parameters[4:6]
    low, high, fill_value = parameters[6:].to(dtype)
    normalized = _upsample_means(batch.means.to(device, non_blocking=True), batch.shape, batch.cell_edges)
    normalized = normalized.clamp(clip_low, clip_high).lerp_(attractor, fraction)
    values = torch.addcmul(offset, unit, normalized).to(dtype).clamp_(low, high)
    if batch.has_fill_value:
        values = values.where(values != fill_value, fill_value.nextafter(high))
    if batch.exact_values:
        mask, exact_values = (tensor.to(device, non_blocking=True).flatten(1) for tensor in batch.exact_values)
        values = exact_values.where(mask, values)
    return values


@functools.lru_cache(maxsize=16)
def _get_point_offsets(shape: Shape, outer_shape: Shape, device: torch.device) -> Tensor:
    """Return the flat index, in an array of `outer_shape`, of each point of a box of `shape` at its origin."""
    return torch.from_numpy(np.ravel_multi_index(np.indices(shape, sparse=True), outer_shape).ravel()).to(device)


@inference_context()
def store_tile_groups(packed: PackedGroups, points: Box, out: Tensor) -> None:
    """Compute `packed` on the device of `out`, and write its `points` to `out`."""
    if box := packed.bounding_box:
        is_direct = box == points and out.is_contiguous()
        target = out if is_direct else out.new_empty(box.shape)
        for batch in packed.batches:
            first_indices = batch.first_indices.to(out.device, non_blocking=True)
            indices = first_indices[:, None] + _get_point_offsets(batch.shape, box.shape, out.device)
            target.view(-1).index_put_((indices,), _compute_values(batch, out.dtype, out.device))
        if not is_direct:
            overlap = box & points
            out[overlap.get_slices_in(points)] = target[overlap.get_slices_in(box)]
    for block_points, value in packed.constant_blocks:
        out[block_points.get_slices_in(points)].fill_(value)
