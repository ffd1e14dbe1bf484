"""Cuts simulated series into short clips, as other codes on other grids might have written them."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

CLIP_STEP_COUNT = 12
# Stride 0 selects random steps, which are too far apart to predict each other.
TIME_STRIDES = (0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 6, 8)
FRAME_COUNT = CLIP_STEP_COUNT * max(TIME_STRIDES)
EDGE_RANGES = {1: (1024, 2048), 2: (88, 200), 3: (36, 61)}


def sample_shape(ndim: int, rng: Generator) -> list[int]:
    """Return a random shape with `ndim` axes, whose first axis is sometimes thin."""
    shape: list[int] = rng.integers(*EDGE_RANGES[ndim], ndim).tolist()
    if ndim > 1 and rng.random() < (0.25 if ndim == 3 else 0.1):
        shape = [round(2 ** rng.uniform(1, 5 if ndim == 3 else 6)), *[length * 3 // 2 for length in shape[1:]]]
    return shape


def compute_resampling_matrix(length: int, positions: Tensor, kernel: str) -> Tensor:
    """Return the weights [*positions.shape, length] that evaluate a periodic line at `positions` with `kernel`."""
    distance = (positions[..., None] - torch.arange(length) + length / 2) % length - length / 2
    if kernel == "linear":
        weights = (1 - distance.abs()).relu()
    elif kernel == "gaussian":
        weights = torch.exp(-distance.square() / 1.5)
    else:
        weights = torch.sinc(distance) / torch.sinc(distance / length) * torch.cos(math.pi * distance / length)
    return (weights / weights.sum(-1, keepdim=True)).float()


def resample_clip(clip: Tensor, shape: list[int], rng: Generator) -> Tensor:
    """Resample the periodic `clip` onto a grid of `shape`, which may be anisotropic, stretched or moving."""
    kernel = str(rng.choice(["native", "fourier", "gaussian", "linear"], p=[0.35, 0.4, 0.13, 0.12]))
    spacing = float(rng.choice([1, 1, 1, 2])) if kernel == "native" else 2 ** rng.uniform(-1.5, 0.9)
    is_moving = kernel == "fourier" and rng.random() < 0.3
    for length, new_length in zip(clip.shape[1:], shape, strict=True):
        is_anisotropic = rng.random() < (0.6 if new_length < 32 else 0.1)
        indices = torch.arange(new_length, dtype=torch.float64)
        if kernel == "native":
            positions = indices * int(spacing * (rng.integers(2, 5) if is_anisotropic else 1))
        elif is_anisotropic:
            positions = indices * spacing * 2 ** rng.uniform(-1, 1.5) * (1 + rng.random() * indices / new_length)
        else:
            positions = indices * spacing
        shifts = torch.arange(len(clip), dtype=torch.float64)[:, None] * (rng.normal(0, 0.6) * is_moving)
        matrix = compute_resampling_matrix(length, positions + shifts + int(rng.integers(length)), kernel)
        clip = torch.einsum("ti...,toi->t...o", clip, matrix)
    return clip


def sample_smooth_field(shape: torch.Size, wavelength: float) -> Tensor:
    """Return a random field of `shape` with mean 0, variance 1 and no detail much finer than `wavelength` points."""
    frequencies = torch.meshgrid([torch.fft.fftfreq(length) for length in shape], indexing="ij")
    response = (1 + torch.stack(frequencies).square().sum(0) * wavelength**2) ** -3
    field: Tensor = torch.fft.ifftn(torch.fft.fftn(torch.randn(shape)) * response).real
    return (field - field.mean()) / field.std()


def transform_values(clip: Tensor, rng: Generator) -> Tensor:
    """Standardise `clip`, and sometimes apply a nonlinear map, an envelope, a mean profile or noise."""
    clip = (clip - clip.mean()) / clip.std()
    match rng.integers(20):
        case 0:
            clip = torch.tanh(2 * clip)
        case 1:
            clip = torch.exp(clip.clamp(max=8) / 2)
        case 2:
            clip = (clip - rng.uniform(-0.5, 1)).relu()
        case 3:
            clip = torch.nn.functional.softplus(4 * clip - 3)
        case 4 | 5:
            clip = clip * torch.sigmoid(4 * sample_smooth_field(clip.shape[1:], 80) - 2)
    if rng.random() < (0.5 if clip.shape[1] < 32 else 0.05):
        profile = torch.randn(clip.shape[1]).cumsum(0).cumsum(0).view(-1, *[1] * (clip.ndim - 2))
        clip = clip + profile / profile.std() * rng.uniform(0, 4)
    if rng.random() < 0.12:
        clip = clip + torch.randn(clip.shape[rng.integers(2) :]) * 10 ** rng.uniform(-3, -1)
    return clip


def add_solids(clip: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
    """Sometimes add a wall, terrain or obstacles to `clip`. Return it, and the points that the reader would mask."""
    grid = clip.shape[1:]
    kind = rng.integers(14)
    is_masked = torch.zeros(grid, dtype=torch.bool)
    if kind > 3:
        return clip, is_masked
    height = torch.arange(grid[0]).view(-1, *[1] * (len(grid) - 1))
    thickness = 2 ** rng.uniform(-2, 2)
    if kind == 0:
        return clip + (rng.normal(0, 4) - rng.random() * clip) * torch.exp(-height / thickness), is_masked
    bumps = sample_smooth_field(grid, rng.uniform(10, 80))
    distance = height - bumps[:1] * 2 ** rng.uniform(-1, 3) if kind == 1 else 5 * (bumps + rng.uniform(0.5, 2))
    if kind == 3:  # The encoder fills a mask smoothly, as the simulated values do here.
        return clip, distance <= 0
    clip = (clip + rng.uniform(0, 4)) * torch.tanh(distance.relu() / thickness**2 * 4)
    return clip, distance <= 0 if rng.random() < 0.6 else is_masked


def sample_clip(series: Tensor, ndim: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Return a random clip [step, *grid] with `ndim` spatial axes from the periodic `series`, and its mask [*grid]."""
    stride = int(rng.choice(TIME_STRIDES))
    steps = rng.integers(len(series) - (CLIP_STEP_COUNT - 1) * stride) + stride * np.arange(CLIP_STEP_COUNT)
    clip = series[(steps if stride else rng.permutation(len(series))[:CLIP_STEP_COUNT]).tolist()]
    clip = clip.permute(0, *(1 + rng.permutation(clip.ndim - 1)).tolist())
    while clip.ndim > 1 + ndim:
        clip = clip[:, int(rng.integers(clip.shape[1]))]
    clip = transform_values(resample_clip(clip, sample_shape(ndim, rng), rng), rng)
    clip, is_masked = add_solids(clip, rng)
    mirrored_axes = [axis for axis in range(-ndim, 0) if rng.random() < 0.5]
    return clip.flip(mirrored_axes), is_masked.flip(mirrored_axes)
