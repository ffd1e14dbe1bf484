from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from model_helpers import build_tiny_model
from run_helpers import write_downsampled, write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.models.serialization import save_model
from insitu_sr.reader import tiling

ORIGIN, SPACING, SHAPE = np.array([10.0, -3.0, 0.5]), np.array([0.5, 2.0, 0.25]), (40, 30, 44)


def generate_linear_field(origin, spacing, shape):
    """Return a linear function of the physical position."""
    x, y, z = (o + s * i for o, s, i in zip(origin, spacing, np.ogrid[tuple(map(slice, shape))], strict=True))
    return 3 * x - y + 7 * z


@pytest.fixture
def linear_run(cache_directory):
    with insitu_sr.Writer("run.bp", exact=True) as writer:
        for lossless in (False, True):
            with writer.step(lossless=lossless):
                writer.put(
                    "u",
                    generate_linear_field(ORIGIN, SPACING, SHAPE),
                    attrs={"origin": ORIGIN, "spacing": SPACING, "units": "K"},
                )
                writer.put("energy", 2.0)


@pytest.mark.usefixtures("linear_run")
@pytest.mark.parametrize("model", ["", "--model tricubic"])
@pytest.mark.parametrize(
    ("options", "shape", "margin"),
    [
        ("--scale 2.4", (24, 18, 26), 5),
        ("--shape 50,31,23", (50, 31, 23), 9),
        ("--region 8:20,9:20,-16:-8", (12, 11, 8), 0),
        ("--region 8:20,9:21,10:30 --scale 10,4,3", (30, 12, 15), 0),
        ("--region 8:20,15,10:30 --shape 100,1,7", (100, 1, 7), 0),
    ],
)
def test_output_origin_and_spacing_match_values(run_cli, model, options, shape, margin):
    run_cli(f"reconstruct run.bp -o out.h5 {options} {model}")
    with h5py.File("out.h5") as file:
        values, attrs = file["u"][:], dict(file["u"].attrs)
        assert (values.shape[1:], attrs["units"], file["energy"][:].tolist()) == (shape, "K", [2, 2])
    inner = (slice(margin, -margin or None),) * 3
    for step in values:
        np.testing.assert_allclose(
            step[inner], generate_linear_field(attrs["origin"], attrs["spacing"], shape)[inner], atol=1e-3
        )
    if "region" not in options:
        np.testing.assert_allclose(attrs["spacing"] * shape, SPACING * SHAPE)
        np.testing.assert_allclose(attrs["origin"] - attrs["spacing"] / 2, ORIGIN - SPACING / 2)


@pytest.mark.usefixtures("linear_run")
@pytest.mark.parametrize("model", [None, "linear"])
def test_point_queries_match_linear_field(model, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_CELLS", 64)
    points = np.random.default_rng(0).uniform(2, 27, (5, 40, 3))
    with insitu_sr.open("run.bp", model) as run:
        for step in (0, -1):
            np.testing.assert_allclose(run["u"].at(step, points), (ORIGIN + SPACING * points) @ [3, -1, 7], atol=1e-3)
        assert (run["u"].at(0, (3, 4, 5)).shape, run["u"].at(0, np.empty((0, 3))).shape) == ((), (0,))
        with pytest.raises(ValueError, match=r"\(1.0, 30.0, 1.0\) lies outside"):
            run["u"].at(0, [[1, 1, 1], [1, 30, 1]])
        with pytest.raises(ValueError, match="needs 3 coordinates"):
            run["u"].at(0, [1, 1])


def test_continuous_generator_is_consistent_across_grids_regions_and_points():
    model = build_tiny_model("ow-slr", 2)
    model.config = replace(model.config, filter="trilinear")  # the mean filter would correct the cell means
    save_model(model, {}, Path("model"))
    write_downsampled(
        "run.bp",
        np.stack([generate_waves(2, (50, 64), seed) for seed in range(3)], -1),
        periodic=[1],
        filter="trilinear",
    )
    with insitu_sr.open("run.bp", "model") as run:
        u, index = run["u"], np.random.default_rng(0).integers(50, size=(100, 2))
        np.testing.assert_allclose(u.at(1, index), u[1][*index.T].T, atol=1e-5)
        np.testing.assert_allclose(u.at(1, index + np.array([0, 128])), u.at(1, index), atol=1e-5)
        region = u.regrid(scale=6, region=np.s_[10:30, 40:, 1:])
        assert region.shape == (2, 30, 36, 2)
        np.testing.assert_allclose(region[1], u.regrid(scale=6)[1, 15:45, 60:, 1:], atol=1e-5)


@pytest.mark.usefixtures("linear_run")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scale 2,4", "one for each of 3 axes"),
        ("--scale 0", "one positive number"),
        ("--scale nan", "one positive number"),
        ("--scale 1e6", "exceeds the limit"),
        ("--scale 2 --shape 4,4,4", "not both"),
        ("--shape 4,0,4", "positive size"),
        ("--region 0:50,:,:", "reaches outside"),
        ("--region 5:5,:,:", "is empty"),
        ("--region :,:", "for each axis"),
    ],
)
def test_invalid_options_are_rejected(run_cli, options, message):
    assert message in run_cli(f"reconstruct run.bp {options}", expect_failure=True)


def test_component_axis_cannot_be_resampled():
    write_run("run.bp", generate_waves(1, (3, 20, 20)))
    with insitu_sr.open("run.bp") as run, pytest.raises(ValueError, match="axis 0 of 'u' was not downsampled"):
        run["u"].regrid(shape=(6, 40, 40))


def test_fractional_scale_requires_continuous_model(run_cli):
    np.save("coarse.npy", generate_waves(2, (10, 1, 15)))
    run_cli("reconstruct coarse.npy --model bicubic --scale 2.4 -o out.npy")
    assert np.load("out.npy").shape == (2, 24, 1, 36)
    assert "only by integer factors" in run_cli(
        "reconstruct coarse.npy --model spline --scale 2.4", expect_failure=True
    )
