"""Seeded test data, decompositions into blocks, and error measures."""

import itertools

import numpy as np

from insitu_sr.core.geometry import Box


def generate_waves(step_count, shape, seed=0, dtype=np.float32, sharpness=0):
    """Return travelling waves that are periodic on every axis. With `sharpness`, they steepen into fronts."""
    rng = np.random.default_rng(seed)
    axes = np.ogrid[tuple(slice(n) for n in (step_count, *shape))]
    total = np.zeros((step_count, *shape))
    for _ in range(12):
        wavenumbers = [rng.integers(-(n // 12) - 1, n // 12 + 2) for n in shape]
        phase = sum(2 * np.pi * k * x / n for k, x, n in zip(wavenumbers, axes[1:], shape, strict=True))
        total += np.sin(phase + rng.normal(0, 0.15) * axes[0] + rng.uniform(0, 7)) / (1 + np.linalg.norm(wavenumbers))
    total /= total.std()
    return (np.tanh(sharpness * total) if sharpness else total).astype(dtype)


def generate_fronts(step_count=40, shape=(128, 160), **options):
    """Return sharp fronts around smooth blobs, which a network reconstructs better than a spline."""
    import torch  # MPI programs import this module, and must run without torch.

    smooth = torch.from_numpy(generate_waves(step_count, [n // 4 for n in shape], **options))
    mode = {2: "bicubic", 3: "trilinear"}[len(shape)]
    return np.tanh(8 * torch.nn.functional.interpolate(smooth[:, None], shape, mode=mode)[:, 0].numpy())


def generate_masked_field(step_count, shape):
    """Return 2D waves around a region of NaN, with a thin boundary layer along the edge of the mask."""
    y, x = (np.linspace(-1, 1, n) for n in shape)
    mask_distance = (np.hypot(y[:, None], x) - 0.55 - 0.1 * np.sin(5 * x)) * min(shape) / 2
    values = generate_waves(step_count, shape, sharpness=2) + 3 * np.exp(-mask_distance.clip(0) / 1.5)
    return np.where(mask_distance > 0, values, np.nan).astype(np.float32)


def split_into_blocks(shape, splits=None):
    """Return the boxes between the indices that `splits` lists for each axis, or one box without `splits`."""
    splits = splits or [()] * len(shape)
    edges = [itertools.pairwise([0, *axis_splits, n]) for axis_splits, n in zip(splits, shape, strict=True)]
    return [Box(*map(tuple, zip(*spans, strict=True))) for spans in itertools.product(*edges)]


def decompositions():
    """Return a Hypothesis strategy for a shape and its splits."""
    from hypothesis import strategies as st  # MPI programs run without Hypothesis.

    def add_splits(shape):
        axis_splits = (st.sets(st.integers(1, n - 1), max_size=3).map(sorted) for n in shape)
        return st.tuples(st.just(shape), st.tuples(*axis_splits))

    return st.lists(st.integers(2, 30), min_size=1, max_size=3).flatmap(add_splits)


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def compute_cell_sums(series, scale):
    """Return `series` with each value replaced by the sum over its cell."""
    sums = series.astype(np.float64)
    for axis, factor in enumerate(scale, 1):
        indices = np.arange(series.shape[axis])
        sums = np.add.reduceat(sums, indices[::factor], axis).take(indices // factor, axis)
    return sums


def compute_piecewise_constant_rmse(series, scale):
    """Return the RMS error of replacing each value by its cell's mean. NaN is ignored."""
    valid = ~np.isnan(series)
    means = compute_cell_sums(np.where(valid, series, 0), scale)[valid] / compute_cell_sums(valid, scale)[valid]
    return compute_rms(series[valid] - means)


def generate_layers(step_count, shape):
    """Return a series whose planes have the same sharp fronts, with weights that oscillate from plane to plane."""
    fronts = generate_waves(step_count, shape[1:], sharpness=8)[:, None]
    weights = np.cos(9 * np.pi * (np.arange(shape[0], dtype=np.float32) + 0.5) / shape[0])
    return fronts * weights[:, None, None]
