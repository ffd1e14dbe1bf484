"""The golden run in tests/data, which pins the released format 1.

`python tests/support/golden_runs.py DIRECTORY` writes the records of all golden runs as the fuzzer's seed corpus.
"""

import hashlib
import struct
import sys
from pathlib import Path

import numpy as np
from run_helpers import REPOSITORY_ROOT
from synthetic_data import generate_masked_field, generate_waves

from insitu_sr.core.geometry import Box
from insitu_sr.storage import frames
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.coarse_assembly import read_coarse
from insitu_sr.storage.samples import read_samples
from insitu_sr.storage.step_index import read_step_index
from insitu_sr.storage.stored_run import StoredRun

DATA_DIRECTORY = REPOSITORY_ROOT / "tests/data"
RUN_PATH = DATA_DIRECTORY / "format-1.bp"
STEP_COUNT = 6


def generate_variables():
    """Return the input series, splits and options of each variable of the run."""
    masked = generate_waves(STEP_COUNT, (26, 70), seed=1, sharpness=1).clip(0)
    masked[:, :9, 40:] = 1e20
    masked[2:, 20, 3:6] = np.nan
    vector = np.stack([generate_waves(STEP_COUNT, (17, 20), seed, np.float64) for seed in (2, 3)], -1)
    return {
        "plain": (
            generate_waves(STEP_COUNT, (20, 22, 70), sharpness=1),
            [[], [9], []],
            {"periodic": [2], "attrs": {"units": "K"}},
        ),
        "ocean": (masked, [[], []], {"fill_value": 1e20}),
        "coast": (generate_masked_field(STEP_COUNT, (40, 72)), [[], []], {}),
        "exact": (vector, [[7], [], []], {"exact": True, "filter": "trilinear", "scale": (4, 5, 1)}),
        "bounded": (generate_waves(STEP_COUNT, (12, 18, 20), seed=4), [[], [], []], {"max_error": 0.3}),
        "bounded ocean": (masked.astype(np.float64), [[13], []], {"max_error": "2%"}),
        "pencils": (generate_waves(STEP_COUNT, (20, 22, 70), seed=5), [[9], [5, 14], []], {}),
        "labels": (np.arange(STEP_COUNT * 12, dtype=np.int16).reshape(STEP_COUNT, 3, 4), [[], []], {}),
    }


def compute_digests():
    """Hash everything that the format fixes bit for bit: coarse grids, samples, and values that need no generator."""
    digests = {}
    for name, variable in StoredRun.open(RUN_PATH).variables.items():
        digest, series = hashlib.sha256(), DecodedSeries(variable)
        for step in range(len(variable)):
            if not variable.layout.is_downsampled:
                arrays = [series.read_box(step, box) for box in series.read_records(step)]
            else:
                arrays = [sample.values for sample in read_samples(series, step, 99)]
                if not variable.get_bound(step):
                    arrays.append(read_coarse(series, step, Box.from_shape(variable.grid.coarse_shape)).values)
                if name == "coast":
                    arrays += [
                        series.read_box(step, box, np.zeros(box.shape, np.float32)) for box in series.read_records(step)
                    ]
            for array in arrays:
                digest.update(np.nan_to_num(array, nan=-1).tobytes())
        digests[name] = digest.hexdigest()
    return digests


def write_fuzz_seeds(run_path, directory):
    """Write one seed for each block of the run, with its records at all steps, and one with the first packets."""
    for name, entries in read_step_index(run_path).entries.items():
        steps = []
        for path, packet in (entry.packets[0] for entry in entries):
            source = frames.DataSource(path)
            locations = [location for location, _ in frames.RecordReader().scan_records(source, packet, [])]
            steps.append([frames.RecordReader().read_bytes(source, location) for location in locations])
        for record_index, records in enumerate(zip(*steps, strict=True)):
            bodies = (struct.pack("<H", len(record) - 4) + bytes(record[:-4]) for record in records)
            Path(directory, f"{run_path.stem}-{name}-{record_index}").write_bytes(b"".join(bodies))
    Path(directory, f"{run_path.stem}-packets").write_bytes((run_path / "data.0").read_bytes()[:4096])


if __name__ == "__main__":
    for golden_path in sorted(DATA_DIRECTORY.glob("format-*.bp")):
        write_fuzz_seeds(golden_path, sys.argv[1])
