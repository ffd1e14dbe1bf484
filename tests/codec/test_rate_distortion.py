"""Pins the encoder's bytes and PSNR on seeded series, so that a change in either is deliberate."""

import json
from pathlib import Path

import numpy as np
import pytest
from run_helpers import write_run
from synthetic_data import generate_waves

import insitu_sr

EXPECTED_PATH = Path(__file__).with_name("rate_distortion.json")

# The shape of a step, the sharpness of the waves, the cuts between blocks, and the writer's options.
CASES = {
    "smooth_3d": ((32, 40, 48), 0, None, {"psnr": 0}),
    "fronts_2d": ((96, 128), 4, None, {"psnr": 0}),
    "blocks_2d": ((96, 128), 0, [[37], [64]], {"psnr": 0, "scale": 2}),
    "line": ((4000,), 0, None, {"psnr": 0}),
    "bounded_3d": ((32, 40, 48), 2, None, {"max_error": 0.01}),
    "bounded_2d": ((96, 128), 0, None, {"max_error": "0.01%"}),
    "psnr_3d": ((32, 40, 48), 1, None, {"psnr": 50}),
    "psnr_fronts_2d": ((96, 128), 4, None, {"psnr": 40}),
    "psnr_blocks_2d": ((96, 128), 0, [[37], [64]], {"psnr": 80}),
    "relative_2d": ((96, 128), 1, None, {"max_relative_error": 0.01}),
}


def measure_case(name):
    shape, sharpness, splits, options = CASES[name]
    series = generate_waves(10, shape, seed=7, sharpness=sharpness)
    write_run("run.bp", series, splits, **options)
    with insitu_sr.open("run.bp", "spline") as run:
        errors = run["u"][:] - series.astype(np.float64)
    byte_count = Path("run.bp/data.0").stat().st_size  # ADIOS2's metadata depends on its version.
    return {"bytes": byte_count, "psnr": float(20 * np.log10(np.ptp(series) / np.sqrt(np.mean(errors**2))))}


@pytest.mark.parametrize("name", CASES)
def test_bytes_and_psnr_are_unchanged(name):
    """The tolerances allow for another NumPy's rounding of the input."""
    expected, actual = json.loads(EXPECTED_PATH.read_text())[name], measure_case(name)
    assert actual["bytes"] == pytest.approx(expected["bytes"], rel=0.01), actual
    assert actual["psnr"] == pytest.approx(expected["psnr"], abs=0.05), actual
