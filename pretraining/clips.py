"""Turns simulated series into training samples, through the real writer and reader."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import insitu_sr
from insitu_sr.core.geometry import Array, Box, Grid
from insitu_sr.models.protocols import attach_value_ranges, read_step_windows
from insitu_sr.storage.samples import assemble_sample
from insitu_sr.training.datasets import SampleContext, compute_value_range, draw_random_box

STEPS_PER_CLIP = 6
SAMPLES_PER_CLIP = 4
EXACT_FRACTION = 0.15  # Of the clips, which are written without quantisation.


def get_tile_cells(ndim: int, scale: int) -> int:
    """Return the edge, in cells, of a sample with `ndim` axes at `scale`."""
    return {1: 128, 2: 32, 3: min(48 // scale, 12)}[ndim]


def compute_resampling_matrix(length: int, positions: Array) -> Array:
    """Return the matrix that evaluates the Fourier series of `length` periodic values at `positions`."""
    phases = np.exp(2j * np.pi * np.outer(positions, np.fft.fftfreq(length)))
    return np.asarray(np.fft.fft(phases).real / length, np.float32)


def draw_random_clip(series: Array, ndim: int, size: int, scale: int, rng: np.random.Generator) -> Array:
    """Return a few steps of `series` on a box with `ndim` axes of `size` points, for training at `scale`.

    `rng` draws the augmentation: a time stride, a permutation, mirroring and stretching of axes, and a nonlinearity.
    """
    stride = rng.choice([0, 1, 1, 1, 1, 2, 2, 3, 5])  # 0 selects random steps, which are uncorrelated.
    steps = rng.integers(len(series) - STEPS_PER_CLIP * stride) + stride * np.arange(STEPS_PER_CLIP)
    if not stride:
        steps = rng.permutation(len(series))[:STEPS_PER_CLIP]
    clip = np.stack([series[step] for step in steps])
    clip = clip.transpose(0, *(1 + rng.permutation(clip.ndim - 1)))
    while clip.ndim > 1 + ndim:
        clip = clip[:, rng.integers(clip.shape[1])]
    spacing = 1 if rng.random() < 0.3 else 2 ** rng.uniform(-1.3, 0.4) * (4 / scale) ** 0.6
    for length in clip.shape[1:]:
        axis_spacing = spacing * rng.choice([-1, 1]) * (2 ** rng.uniform(-0.7, 1.2) if rng.random() < 0.15 else 1)
        positions = rng.integers(length) + axis_spacing * np.arange(size)
        clip = np.tensordot(clip, compute_resampling_matrix(length, positions), ([1], [1]))
    clip = (clip - clip.mean()) / (clip.std() or 1)
    nonlinearities = [lambda x: np.tanh(2 * x), lambda x: np.exp(x.clip(max=8) / 2), lambda x: x.clip(0)]
    transforms = [lambda x: x] * 12 + nonlinearities
    clip = transforms[rng.integers(len(transforms))](clip)
    return np.asarray(clip * (1 if rng.random() < 0.7 else -1), np.float32)


def add_solid_regions(clip: Array, rng: np.random.Generator) -> Array:
    """Return `clip` unchanged or, if `rng` selects it, with a boundary layer, terrain, or obstacles of value zero."""
    kind = ("boundary layer", "terrain", "obstacles", *[None] * 6)[rng.integers(9)]
    axis = rng.integers(1, clip.ndim)
    if kind is None:
        return clip
    height = np.expand_dims(np.arange(clip.shape[1])[:: rng.choice([-1, 1])], tuple({*range(clip.ndim)} - {axis}))
    noise = gaussian_filter(rng.normal(size=(1, *clip.shape[1:])), rng.uniform(1, 8), mode="wrap")
    noise = (noise - noise.mean()) / noise.std()
    thickness = 2 ** rng.uniform(-2, 2)
    if kind == "boundary layer":
        clip = clip + (rng.normal(0, 4) - rng.random() * clip) * np.exp(-height / thickness)
    else:
        elevation = noise.take([0], axis) * 2 ** rng.uniform(-1, 3)
        distance = height - elevation if kind == "terrain" else 5 * (noise + rng.uniform(0.5, 2))
        clip = (clip + rng.uniform(0, 4)) * np.tanh(distance.clip(0) / thickness**2 * 4)
    return np.asarray(clip, np.float32)


def extract_clip_samples(clip: Array, grid: Grid, exact: bool, rng: np.random.Generator) -> Iterator[SampleContext]:
    """Write `clip` as a run on `grid` with the option `exact`, and yield samples at positions drawn from `rng`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "run.bp")
        with insitu_sr.Writer(path, scale=grid.scale, exact=exact) as writer:
            for values in clip:
                with writer.step():
                    writer.put("u", values)
        with insitu_sr.open(path, "spline") as run:
            coarse = run["u"].coarse[:].astype(np.float64)
    if np.isnan(coarse).any():  # A spike was masked as an outlier.
        return
    tile_shape = np.full(grid.ndim, get_tile_cells(grid.ndim, grid.scale[0]))
    for step in rng.choice(len(clip), SAMPLES_PER_CLIP, replace=False).tolist():
        cells = draw_random_box(grid.coarse_shape, tile_shape, rng)
        sample = assemble_sample(grid, 0, cells, [(Box.from_shape(grid.shape), clip[step])])
        (window,) = read_step_windows(lambda index: attach_value_ranges(coarse[index : index + 1]), step, len(clip))
        yield SampleContext(sample, window, grid, compute_value_range(window[1]))


def draw_samples(paths: Sequence[Path], ndim: int, scale: int, seed: int, has_solids: bool) -> list[SampleContext]:
    """Return the samples of one clip, with `ndim` axes at `scale`, from one of the series at `paths`.

    `seed` selects the clip. With `has_solids`, it may contain solid regions.
    """
    rng = np.random.default_rng([ndim, scale, seed, *[1] * has_solids])
    size = 3 * get_tile_cells(ndim, scale) // 2 * scale
    series = np.load(paths[int(rng.integers(len(paths)))], mmap_mode="r")
    clip = draw_random_clip(series, ndim, size, scale, rng)
    if has_solids:
        clip = add_solid_regions(clip, rng)
    grid = Grid(clip.shape[1:], (scale,) * ndim, "mean", (False,) * ndim)
    return list(extract_clip_samples(clip, grid, rng.random() < EXACT_FRACTION, rng))
