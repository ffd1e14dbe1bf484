"""Volume ray casting with torch, on any device and with no display."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from insitu_sr.core.geometry import Array

COLOR_COUNT = 256
MIN_RAY_SAMPLES = 96  # along a ray that crosses the volume
REFERENCE_LAYER_COUNT = 8  # an opacity is that of a layer whose thickness is the volume's diagonal divided by this


@dataclass(frozen=True)
class Camera:
    """An orthographic view of the volume's centre. Angles are in degrees, around and above the `up` axis."""

    azimuth: float = 35.0
    elevation: float = 25.0
    zoom: float = 1.0
    up: int = 0

    def __post_init__(self) -> None:
        if (
            self.up not in (0, 1, 2)
            or not self.zoom > 0
            or not math.isfinite(self.azimuth + self.elevation + self.zoom)
        ):
            raise ValueError(
                f"the camera needs finite angles, a zoom above 0, and 0, 1 or 2 as its up axis, not {self}"
            )

    def compute_basis(self) -> Array:
        """Return the image's right and down, and the rays' direction, as rows in the array's axes."""
        azimuth = math.radians(self.azimuth)
        elevation = math.radians(self.elevation)
        right = np.array([0, -math.sin(azimuth), math.cos(azimuth)])
        forward = -np.array(
            [math.sin(elevation), math.cos(elevation) * math.cos(azimuth), math.cos(elevation) * math.sin(azimuth)]
        )
        return np.roll([right, np.cross(forward, right), forward], self.up, axis=1)


@dataclass(frozen=True)
class TransferFunction:
    """A colour map, and an opacity that is linear between (value, opacity) points. Values run from 0 to 1."""

    colormap: str = "jet"
    opacity: Sequence[tuple[float, float]] = ((0.0, 0.0), (0.05, 0.0), (1.0, 0.9))

    def __post_init__(self) -> None:
        if self.colormap not in colormaps:
            raise ValueError(f"{self.colormap!r} is not one of matplotlib's colour maps, such as jet or viridis")
        points = np.array(self.opacity)
        if points.shape[1:] != (2,) or not ((points >= 0) & (points <= 1)).all() or (np.diff(points[:, 0]) < 0).any():
            raise ValueError(
                f"the opacity needs value:opacity points from 0 to 1, in order of value, not {self.opacity}"
            )

    def get_colors(self) -> Array:
        """Return the colour map as COLOR_COUNT rows of RGB."""
        return np.asarray(colormaps[self.colormap](np.linspace(0, 1, COLOR_COUNT))[:, :3])

    def make_lookup_table(self, thickness: float) -> Array:
        """Return premultiplied RGBA for a layer of `thickness`, as a fraction of the diagonal. Row 0 is empty space."""
        opacity = np.interp(np.linspace(0, 1, COLOR_COUNT), *np.transpose(self.opacity))
        alpha = 1 - (1 - opacity[:, None]) ** (REFERENCE_LAYER_COUNT * thickness)
        return np.vstack([np.zeros(4), np.hstack([self.get_colors() * alpha, alpha])])


@torch.inference_mode()
def cast_rays(
    volume: Tensor, spacing: Sequence[float], camera: Camera, transfer: TransferFunction, size: int
) -> Tensor:
    """Return an RGB image of `size` × `size` pixels on white, seen by `camera` and coloured by `transfer`.

    `volume` has values from 0 to 1, with NaN for empty space, and `spacing` between its points on each axis.
    Each pixel's ray is sampled where it crosses planes along the axis that it follows most closely,
    so that all rays advance together, through one plane at a time, from front to back.
    """
    basis = camera.compute_basis()
    half_extent = np.multiply(volume.shape, spacing) / 2
    ray_axis = int(np.abs(basis[2] / spacing).argmax())
    plane_axes = [axis for axis in range(3) if axis != ray_axis]
    radius = float(np.linalg.norm(half_extent))
    pixel_size = 2 * radius / (size * camera.zoom)

    table_indices = (volume.clamp(0, 1) * (COLOR_COUNT - 1) + 1.5).movedim(ray_axis, 0).contiguous()
    plane_count = max(len(table_indices), MIN_RAY_SAMPLES)
    thickness = half_extent[ray_axis] / (plane_count * abs(basis[2, ray_axis]) * radius)
    table = torch.from_numpy(transfer.make_lookup_table(thickness)).to(table_indices)

    # Where each ray meets the middle plane, and how far that moves from plane to plane; the volume spans -1 to 1.
    slope = basis[2] / basis[2, ray_axis]
    per_pixel = ((basis[:2] - np.outer(basis[:2, ray_axis], slope)) * pixel_size / half_extent)[:, plane_axes[::-1]]
    shift_per_depth = (slope * half_extent[ray_axis] / half_extent)[plane_axes[::-1]]
    offsets = np.arange(size) - (size - 1) / 2
    intersections = torch.from_numpy(
        per_pixel[0, :, None, None] * offsets + per_pixel[1, :, None, None] * offsets[:, None]
    ).to(table_indices)
    to_pixels = np.linalg.inv(per_pixel)
    pixel_radius = np.abs(to_pixels).sum(0)

    image = table_indices.new_zeros(size, size, 4)
    depths = (np.arange(plane_count) + 0.5) * 2 / plane_count - 1
    for depth in depths if basis[2, ray_axis] > 0 else depths[::-1]:
        centre = (size - 1) / 2 - depth * shift_per_depth @ to_pixels
        (left, top), (right, bottom) = np.ceil([centre - pixel_radius, centre + pixel_radius]).clip(0, size).astype(int)
        if left == right or top == bottom:
            continue
        position = min(max((depth + 1) / 2 * len(table_indices) - 0.5, 0), len(table_indices) - 1)
        plane = table_indices[math.floor(position)].lerp(table_indices[math.ceil(position)], position % 1)
        points = (
            intersections[:, top:bottom, left:right] + table_indices.new_tensor(depth * shift_per_depth)[:, None, None]
        )
        sampled = torch.nn.functional.grid_sample(
            plane[None, None], points.permute(1, 2, 0)[None], padding_mode="border", align_corners=False
        )[0, 0]
        is_inside = torch.maximum(*points.abs_()) <= 1
        rgba = torch.nn.functional.embedding(sampled.nan_to_num_(0).mul_(is_inside).int(), table)
        pixels = image[top:bottom, left:right]
        pixels.addcmul_(rgba, 1 - pixels[..., 3:])
    return image[..., :3] + (1 - image[..., 3:])
