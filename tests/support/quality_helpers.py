"""Inputs and assertions for the tests of the quality options."""

from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from synthetic_data import decompositions, generate_waves

from insitu_sr.storage.stored_run import StoredRun

WINDOW_EDGE = 32


@st.composite
def extreme_series(draw):
    """Return a series whose last axis holds two components of unlike magnitudes, its splits and its scale."""
    shape, splits = draw(decompositions())
    limits = np.finfo(draw(st.sampled_from([np.float32, np.float64])))
    magnitudes = st.sampled_from([limits.smallest_subnormal * 99, limits.tiny, 1e-20, 1, 1e20, limits.max / 4])
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    components = []
    for seed in range(2):
        unit = generate_waves(3, shape, seed, np.float64, sharpness=2) / 2
        unit += rng.uniform(-1, 1, unit.shape) * draw(st.sampled_from([0, 1e-3, 0.5]))
        unit = draw(st.sampled_from([unit, unit.clip(0), 0.999 + unit / 1000, unit**9]))
        components.append(unit * float(draw(magnitudes)))
    series = np.stack(components, -1).astype(limits.dtype)
    series[rng.random(series.shape) < draw(st.sampled_from([0, 0, 0.2]))] = np.nan
    return series, [*splits, []], (*[4] * len(shape), 1)


def iter_fields(series, result):
    """Yield the true and the decoded series of each component on the last axis."""
    return zip(np.moveaxis(series, -1, 0), np.moveaxis(result, -1, 0), strict=True)


def compute_step_psnr(series, result):
    """Return the PSNR of each step against its own range."""
    true, decoded = (values.reshape(len(values), -1).astype(np.float64) for values in (series, result))
    widths = np.nanmax(true, 1) - np.nanmin(true, 1)
    return 20 * np.log10(widths / np.sqrt(np.nanmean((decoded - true) ** 2, 1)))


def assert_psnr(series, result, psnr, uses_previous_range=False):
    """Check each step's range, its RMS error, and the RMS error of each neighbourhood of WINDOW_EDGE points."""
    previous_width = 0
    for true, decoded in zip(series, result, strict=True):
        valid = ~np.isnan(true)
        if not valid.any():
            continue
        low, high = true[valid].min(), true[valid].max()
        assert low <= decoded[valid].min() <= decoded[valid].max() <= high
        width = float(high) - float(low)
        tolerance = max(
            max(width, previous_width) * 10 ** (-psnr / 20),
            4 * max(float(np.finfo(true.dtype).eps) * float(max(-low, high)), float(np.finfo(true.dtype).tiny) * 2e-7),
            5e-324,
        )
        squares = np.where(valid, (decoded.astype(np.float64) - true) / tolerance, 0) ** 2
        assert squares[valid].mean() <= 1
        for axis, length in enumerate(squares.shape):
            squares = sliding_window_view(squares, min(length, WINDOW_EDGE), axis).mean(-1)
        assert squares.max() <= 4**2
        previous_width = width * uses_previous_range


def read_records(path, name="u"):
    """Return the records of the variable `name`, step after step."""
    variable = StoredRun.open(Path(path)).variables[name]
    return [record for step in range(len(variable)) for record in variable.read_records(step).values()]
