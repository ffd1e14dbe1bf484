"""The golden run that pins format 2. `python tests/support/golden_format_2.py` writes it and its digests.

Do that only while format 2 is unreleased: a released format's fixtures never change.
"""

import hashlib
import json

import numpy as np
from run_helpers import REPOSITORY_ROOT
from synthetic_data import generate_layers, generate_masked_field, generate_waves, split_into_blocks

import insitu_sr

RUN_PATH = REPOSITORY_ROOT / "tests/data/format-2.bp"
DIGESTS_PATH = RUN_PATH.with_suffix(".json")
STEP_COUNT = 6


def generate_variables():
    """Return the input series, splits and options of each variable of the run."""
    waves = generate_waves(STEP_COUNT, (24, 30), seed=1, sharpness=1)
    time, y, x = np.ogrid[:STEP_COUNT, :64, :80]
    radius = np.hypot(y - 30 - 0.6 * time, x - 25 - 1.3 * time + 0.02 * time * y)
    moving_ring = np.tanh(6 - np.abs(radius - 14)).astype(np.float32)
    time, z, y, x = np.ogrid[:STEP_COUNT, :40, :84, :90]
    smooth = (np.sin(x / 25 + time / 9) * np.cos(y / 30) + np.sin(z / 20)).astype(np.float32)
    smooth[:, 20:26, 60:66, 70:76] += np.cos(x[..., :6] + y[:, :, :6] + time) / 4
    terrain = generate_waves(STEP_COUNT, (40, 48), seed=2) + 5
    terrain[:, np.arange(40)[:, None] > 25 + 6 * np.sin(np.arange(48) / 5)] = 0
    ocean = waves.clip(-0.3)
    ocean[:, :6, 20:], ocean[2:, 20, 3:6] = 1e20, np.nan
    vector = np.stack([waves, waves**2 / 1e9, 1 + waves / 1e3], -1).astype(np.float64)
    return {
        "waves": (generate_waves(STEP_COUNT, (16, 20, 24)), None, {"psnr": 45}),
        "fast profile": (generate_waves(STEP_COUNT, (12, 18, 20), seed=3), None, {"effort": "fast"}),
        "fast coder": (generate_waves(STEP_COUNT, (12, 18, 36), sharpness=4), None, {"psnr": 50, "effort": "fast"}),
        "layers": (generate_layers(STEP_COUNT, (12, 24, 28)), None, {}),
        "moving ring": (moving_ring, None, {"psnr": 50}),
        "tile groups": (smooth, None, {"psnr": 50}),
        "terrain": (terrain, None, {}),
        "coast": (generate_masked_field(STEP_COUNT, (24, 36)), [[11], [17]], {"keyframe_interval": 4}),
        "ocean": (ocean, None, {"fill_value": 1e20, "psnr": 50, "value_range": 2}),
        "line": (generate_waves(STEP_COUNT, (200,), dtype=np.float64), None, {"psnr": 70}),
        "ratio": (waves, None, {"ratio": 3}),
        "bounded": (vector, None, {"max_error": 0.02}),
        "predictive": (waves, None, {"max_error": 0.05, "effort": "fast"}),
        "lossless": (np.stack([waves, waves + 1e6], 1)[..., :12, :12], None, {"max_error": 0.01}),
        "relative": (waves * (waves > -0.5), None, {"max_relative_error": 0.1}),
        "relative predictive": (np.exp(9 * vector[..., 0]), None, {"max_relative_error": 0.3, "effort": "fast"}),
        "relative signs": (np.sign(waves), None, {"max_relative_error": 0.1}),
        "density": (np.exp(6 * waves), None, {}),
        "labels": (np.round(3 * generate_waves(STEP_COUNT, (12, 13, 14), sharpness=1)), None, {}),
        "coarse": (generate_masked_field(STEP_COUNT, (40, 48)), None, {"psnr": 0}),
        "exact": (waves, None, {"exact": True}),
        "counts": (np.arange(STEP_COUNT * 6, dtype=np.int16).reshape(STEP_COUNT, 6), None, {}),
    }


def compute_digests():
    """Hash the decoded values of each variable, or its coarse grid if it stores no more than that."""
    digests = {}
    with insitu_sr.open(RUN_PATH, "spline") as run:
        for name in run:
            values = (run[name].coarse if name in ("coarse", "exact") else run[name])[:]
            digests[name] = hashlib.sha256(np.nan_to_num(values, nan=-1).tobytes()).hexdigest()
    return digests


def write_golden_run():
    variables = generate_variables()
    with insitu_sr.Writer(RUN_PATH, mode="w", attrs={"code": "tests"}) as writer:
        for step in range(STEP_COUNT):
            with writer.step(time=step / 10):
                for name, (series, splits, options) in variables.items():
                    for box in split_into_blocks(series.shape[1:], splits):
                        writer.put(name, series[step][box.slices], series.shape[1:], box.start, **options)
    DIGESTS_PATH.write_text(json.dumps(compute_digests(), indent=2) + "\n")


if __name__ == "__main__":
    write_golden_run()
