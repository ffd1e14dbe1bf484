"""Runs a denoising network on tile groups, and constrains its correction. All of it runs on one device."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from insitu_sr.core.geometry import Array
from insitu_sr.models.base import inference_context
from insitu_sr.models.denoising.denoiser import ALIGNMENT, compute_conditions
from insitu_sr.models.protocols import DecodedTile

QUIET_RANGE = 0.25  # A tile whose values vary by less than this many quantiser steps is not corrected.
MAX_MAGNITUDE = 1e8  # of a value in quantiser steps, so that float32 cannot overflow

type Network = Callable[[Tensor, Tensor], Tensor]  # A `Denoiser`, or an export of one.


class Corrections(NamedTuple):
    """The `decoded` values [batch, *grid] of tile groups, and their float32 correction `values` in `units`."""

    decoded: Tensor
    values: Tensor  # A tile group's sum is 0, and adding any fraction keeps `decoded` within its range.
    units: Tensor  # [batch, 1, ...], in float64.


def upload_arrays(arrays: Sequence[Array], device: torch.device) -> Tensor:
    """Return `arrays`, which have one shape, stacked on `device`."""
    if len(arrays) == 1:
        return torch.from_numpy(arrays[0]).to(device)[None]
    return torch.stack([torch.from_numpy(array).to(device) for array in arrays])


def balance_correction(correction: Tensor) -> Tensor:
    """Shrink the positive or the negative values of each row of `correction` [batch, *grid], so that its sum is 0."""
    axes = list(range(1, correction.ndim))
    parts = correction.clamp(min=0), correction.clamp(max=0)
    positive_sum, negative_sum = (part.sum(axes, keepdim=True).abs() for part in parts)
    common_sum = torch.minimum(positive_sum, negative_sum)
    positive_factor, negative_factor = ((common_sum / total).nan_to_num(0) for total in (positive_sum, negative_sum))
    return parts[0].mul_(positive_factor).addcmul_(parts[1], negative_factor)


def predict_with_two_views(network: Network, steps: Tensor, conditions: Tensor) -> Tensor:
    """Average `network` on `steps` and `conditions` with its result on the negated, transposed `steps`."""
    other_view = network(-steps.transpose(2, -1).contiguous(), conditions).transpose(1, -1)
    return (network(steps, conditions) - other_view) / 2


@inference_context()
def predict_corrections(network: Network, tiles: Sequence[DecodedTile], device: torch.device) -> Corrections:
    """Return the constrained correction that `network`, on `device`, predicts for `tiles` of one shape."""
    shape = tiles[0].triple[1].shape
    rows = [(*tile.header, *tile.value_range, tile.innovation_unit) for tile in tiles]
    scalars = torch.tensor(rows, dtype=torch.float64, device=device)
    units, conditions = compute_conditions(scalars[:, :4])
    units, lows, highs, innovation_units = (column.view(-1, *[1] * len(shape)) for column in (units, *scalars.T[4:]))
    offsets = lows / 2 + highs / 2

    padded_shape = [length + -length % ALIGNMENT for length in shape]
    padded_steps = torch.full((len(tiles), 4, *padded_shape), math.nan, dtype=torch.float32, device=device)
    padded_steps[:, 3] = 0
    points = tuple(map(slice, shape))
    steps = padded_steps[:, :, *points]
    triple = [upload_arrays([tile.triple[index] for tile in tiles], device) for index in range(3)]
    for index, values in enumerate(triple):
        steps[:, index] = (values - offsets).div_(units).clamp_(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    innovations = upload_arrays([tile.innovation for tile in tiles], device)
    torch.mul(innovations, (innovation_units / units).clamp(max=MAX_MAGNITUDE).float(), out=steps[:, 3])
    current = steps[:, 1]
    steps[:, 3].masked_fill_(current.isnan(), 0)

    axes = list(range(1, current.ndim))
    widths = current.nan_to_num(-math.inf).amax(axes, True) - current.nan_to_num(math.inf).amin(axes, True)
    is_active = widths >= QUIET_RANGE
    if current.is_cpu and not is_active.any():
        return Corrections(triple[1], torch.zeros_like(current), units)
    predicted = network(padded_steps, conditions.float())[:, *points]
    lower_limits, upper_limits = (((end - offsets) / units).float() - current for end in (lows, highs))
    correction = predicted.clamp(lower_limits, upper_limits).nan_to_num_(0).mul_(is_active)
    return Corrections(triple[1], balance_correction(correction), units)


@inference_context()
def apply_corrections(corrections: Corrections, factor: float, tiles: Sequence[DecodedTile]) -> Tensor:
    """Return the values of `tiles` after adding `factor` times their `corrections`, with NaN where they must stay."""
    decoded = corrections.decoded
    rows = [(*tile.value_range, tile.fill_value) for tile in tiles]
    limits = torch.tensor(rows, dtype=torch.float64, device=decoded.device)
    lows, highs, fill_values = (column.view(corrections.units.shape).to(decoded.dtype) for column in limits.T)
    denoised = (corrections.values * (factor * corrections.units)).add_(decoded).to(decoded.dtype).clamp_(lows, highs)
    return denoised.masked_fill_(denoised == fill_values, math.nan)


@inference_context()
def store_denoised(denoised: Tensor, out: Array | Tensor) -> None:
    """Copy the values of `denoised` that are not NaN to `out`, an array or a tensor on any device."""
    if isinstance(out, Tensor):
        denoised = denoised.to(out.device)
        out.copy_(out.where(denoised.isnan(), denoised))
    else:
        values = denoised.cpu().numpy()
        np.copyto(out, values, where=~np.isnan(values))
