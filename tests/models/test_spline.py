import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from insitu_sr import downsample
from insitu_sr.core.geometry import Box, Grid
from insitu_sr.models.spline import Spline

filters = st.sampled_from(["mean", "trilinear"])


def upsample_spline(coarse, grid):
    out = np.empty(grid.shape)
    Spline().restore_box((coarse,) * 3, grid, Box.from_shape(grid.shape)).store(out)
    return out


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 7), st.booleans()), min_size=1, max_size=3), filters)
def test_downsampled_spline_equals_coarse_grid(axes, filter_name):
    shape, scale, periodic = zip(*axes, strict=True)
    grid = Grid(shape, scale, filter_name, periodic)
    coarse = np.random.default_rng(0).normal(size=grid.coarse_shape)
    np.testing.assert_allclose(downsample(upsample_spline(coarse, grid), scale, filter_name), coarse, atol=2e-5)


@given(st.integers(8, 70), st.integers(8, 70), st.integers(2, 7), filters)
def test_plane_is_exact_up_to_boundaries(rows, columns, scale, filter_name):
    plane = np.add.outer(2.0 * np.arange(rows), -3.0 * np.arange(columns))
    grid = Grid(plane.shape, (scale, scale), filter_name, (False, False))
    np.testing.assert_allclose(upsample_spline(downsample(plane, scale, filter_name), grid), plane, atol=1e-3)


def test_spline_commutes_with_periodic_shift():
    grid, coarse = Grid((48,), (4,), "mean", (True,)), np.random.default_rng(0).normal(size=12)
    np.testing.assert_allclose(
        upsample_spline(np.roll(coarse, 5), grid), np.roll(upsample_spline(coarse, grid), 20), atol=1e-6
    )
