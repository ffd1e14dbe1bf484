"""Generators with their pre- and postprocessing, as plain torch modules that work at any grid size.

Each maps a step window [3, *cells] in the field's units to its middle step [*points]. No code here calls a
tensor factory or branches on a size in `forward`, so a trace is valid for any device and grid.
"""

# The argument of `forward` is named `triple` because a program that calls an export can pass it by keyword.

import numpy as np
import torch
from torch import Tensor, nn

from insitu_sr.core.separable_filter import get_centre_and_radius
from insitu_sr.models.base import Generator
from insitu_sr.models.compact import HALO, Compact
from insitu_sr.models.spline import SPLINE_RADIUS, SPLINE_WINDOW_SIZE, compute_window_matrix
from insitu_sr.models.volume_base import VolumeGenerator


class TraceableVolumeGenerator(nn.Module):
    """A `VolumeGenerator` with its normalisation."""

    def __init__(self, generator: VolumeGenerator) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, triple: Tensor) -> Tensor:
        values = triple.double()
        offset, unit = self.generator.compute_normalisation_tensors(values[1].min(), values[1].max())
        fine = self.generator.predict_middle_step(((values - offset) / unit).float()[None])[0]
        return (fine.double() * unit + offset).type_as(triple)


class AxisSpline(nn.Module):
    """The spline along the first axis, which is not periodic. The upsampled axis is the output's last."""

    weights: Tensor
    taps: Tensor

    def __init__(self, scale: int, filter: str) -> None:
        super().__init__()
        weights = np.zeros((*[SPLINE_WINDOW_SIZE] * 3, scale), np.float32)  # [window size - 1, cell, tap, point]
        for size in range(1, SPLINE_WINDOW_SIZE + 1):
            matrix = compute_window_matrix((scale,) * size, filter)
            weights[size - 1, :size, :size] = matrix.reshape(size, scale, size).mT
        self.register_buffer("weights", torch.from_numpy(weights).flatten(0, 1))
        self.register_buffer("taps", torch.arange(SPLINE_WINDOW_SIZE))

    def forward(self, x: Tensor) -> Tensor:
        cell_indices = (x.reshape(x.shape[0], -1)[:, 0].long() * 0 + 1).cumsum(0) - 1  # A traceable arange.
        last_index = cell_indices.max()
        window_starts = (cell_indices - SPLINE_RADIUS).minimum(last_index - 2 * SPLINE_RADIUS).clamp(min=0)
        first_row = last_index.clamp(max=SPLINE_WINDOW_SIZE - 1) * SPLINE_WINDOW_SIZE
        weights = self.weights[first_row + cell_indices - window_starts]
        windows = x.movedim(0, -1)[..., (window_starts[:, None] + self.taps).minimum(last_index)]
        return (windows[..., None] * weights).sum(-2).flatten(-2)


class TraceableCompact(nn.Module):
    """`Compact` with its normalisation, padding and spline."""

    def __init__(self, generator: Compact) -> None:
        super().__init__()
        self.generator = generator
        self.splines = nn.ModuleList(AxisSpline(scale, generator.config.filter) for scale in generator.config.scale)

    def forward(self, triple: Tensor) -> Tensor:
        values = triple.double()
        ndim = len(self.splines)
        offset, unit = get_centre_and_radius(values.min(), values.max())
        coarse = ((values - offset) / unit).float()
        spline = coarse[1]
        outside_fractions = []
        for axis, axis_spline in enumerate(self.splines):
            spline = axis_spline(spline)
            line = coarse[(0, *(slice(None) if other == axis else 0 for other in range(ndim)))]
            outside_fractions.append(nn.functional.pad(line[None] * 0, [HALO, HALO], value=1))
        padded = nn.functional.pad(coarse[None], [HALO] * 2 * ndim, mode="replicate")
        detail = self.generator(padded, outside_fractions)[0]
        fine: Tensor = ((spline + detail).double() * unit + offset).type_as(triple)
        return fine


def create_traceable_module(generator: Generator) -> nn.Module:
    """Wrap `generator` for export. Raise ValueError if it is a continuous generator."""
    if isinstance(generator, Compact):
        return TraceableCompact(generator).eval()
    if isinstance(generator, VolumeGenerator):
        return TraceableVolumeGenerator(generator).eval()
    raise ValueError(f"{generator.name} evaluates point queries instead of upscaling a grid, so it cannot be exported")
