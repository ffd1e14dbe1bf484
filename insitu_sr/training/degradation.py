"""Downsampling by any factor, integer or not, to make training pairs."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from insitu_sr.core.geometry import Array
from insitu_sr.core.separable_filter import Taps, interpolate
from insitu_sr.models.interpolation import Linear

IMAGE_FILTER = "bicubic"


def compute_cell_centres(count: int, length: float) -> Array:
    """Return the centres of `count` equal cells that cover `length` unit cells, relative to the first unit cell's."""
    return (np.arange(count) + 0.5) * (length / count) - 0.5


def degrade_field(fine: Array, coarse_shape: Sequence[int], filter: str) -> Array:
    """Downsample `fine` to `coarse_shape` with `filter`.

    At an integer factor, the filters `mean` and `trilinear` agree with `downsample`.
    """
    if filter == IMAGE_FILTER:
        image = torch.from_numpy(np.array(fine, np.float32))[None, None]
        return torch.nn.functional.interpolate(image, tuple(coarse_shape), mode="bicubic", antialias=True)[0, 0].numpy()
    coarse = np.empty(coarse_shape, fine.dtype)
    taps = [_compute_taps(*counts, filter) for counts in zip(fine.shape, coarse_shape, strict=True)]
    interpolate(fine, taps).store(coarse)
    return coarse


def _compute_taps(point_count: int, cell_count: int, filter: str) -> Taps:
    if filter == "trilinear":
        return Linear().compute_taps(compute_cell_centres(cell_count, point_count), point_count, periodic=False)
    edges = np.arange(cell_count + 1)[:, None] * point_count / cell_count
    indices = np.floor(edges[:-1]).astype(np.int64) + np.arange(math.ceil(point_count / cell_count) + 1)
    overlaps = (np.minimum(indices + 1, edges[1:]) - np.maximum(indices, edges[:-1])).clip(0)
    return Taps(indices.clip(max=point_count - 1), (overlaps * cell_count / point_count).astype(np.float32))
