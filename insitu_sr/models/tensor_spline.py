"""Evaluates the spline of `spline.py` into a tensor on any device."""

import torch
from torch import Tensor

from insitu_sr.core.geometry import Box, Grid
from insitu_sr.core.separable_filter import get_centre_and_radius
from insitu_sr.models.base import ScaledTensor
from insitu_sr.models.protocols import StepWindow
from insitu_sr.models.spline import Spline
from insitu_sr.models.volume_cache import VolumeCache


def normalise_tensor(values: Tensor) -> ScaledTensor:
    """Return `values` as float32 from -1 to 1, with the offset and unit that restore them."""
    offset, unit = get_centre_and_radius(*torch.stack(values.aminmax()).tolist())
    return ScaledTensor(((values - offset) / unit).float(), offset, unit)


def interpolate_spline(
    window: StepWindow, grid: Grid, points: Box, device: torch.device, cache: VolumeCache
) -> ScaledTensor:
    """Return the spline of the middle step of `window` at the fine `points` of `grid`, on `device`.

    A GPU reads the volume through `cache`, and applies the banded filters as dense matrices.
    """
    if device.type == "cpu":
        spline = Spline().restore_box(window, grid, points)
        return ScaledTensor(torch.from_numpy(spline.values), spline.offset, spline.unit)
    cell_indices, matrices = zip(*(taps.to_dense() for taps in Spline().compute_box_taps(grid, points)), strict=True)
    coarse = normalise_tensor(cache.gather_cells(window[1], cell_indices, device))
    values = coarse.values
    for matrix in matrices:  # Each product contracts the first axis and appends the upsampled one.
        values = torch.tensordot(values, torch.as_tensor(matrix, device=device), ([0], [1]))
    return ScaledTensor(values, coarse.offset, coarse.unit)
