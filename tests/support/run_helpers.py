"""Functions that write, read and corrupt runs."""

import json
from pathlib import Path

import numpy as np
from synthetic_data import compute_rms, split_into_blocks

import insitu_sr

REPOSITORY_ROOT = Path(__file__).parents[2]

# The Writer options that select plain downsampling. A test of coarse grids, samples, fits, named models or error
# sketches passes them in one of these forms. A test that holds in every mode uses the defaults.
DOWNSAMPLED = {"psnr": 0}
DOWNSAMPLED_JSON = json.dumps(DOWNSAMPLED)
DOWNSAMPLED_FLAGS = " ".join(f"--{name} {value}" for name, value in DOWNSAMPLED.items())
DOWNSAMPLED_STRINGS = {name: str(value) for name, value in DOWNSAMPLED.items()}


def write_run(path, series, splits=None, lossless_steps=(), **options):
    """Write `series` as the variable u, in the blocks that `splits` defines, and return `path`."""
    shape = series.shape[1:]
    with insitu_sr.Writer(path, mode="w", **options) as writer:
        for step, values in enumerate(series):
            with writer.step(lossless=step in lossless_steps):
                for box in split_into_blocks(shape, splits):
                    writer.put("u", values[box.slices], shape, box.start)
    return path


def write_downsampled(path, series, splits=None, **options):
    """Call `write_run` with plain downsampling."""
    return write_run(path, series, splits, **DOWNSAMPLED | options)


def read_run(path, model="spline", coarse=False, **options):
    """Return all steps of the variable u."""
    with insitu_sr.open(path, model, **options) as run:
        return (run["u"].coarse if coarse else run["u"])[...]


def read_output(path):
    """Return all steps of the only variable in a file that `reconstruct` wrote."""
    from insitu_sr.formats.registry import open_dataset  # MPI programs have only the writer's dependencies.

    with open_dataset(Path(path)) as dataset:
        (series,) = dataset.variables.values()
        return np.stack([series.read(step) for step in range(len(series))])


def record_reads(monkeypatch):
    """Return a list to which each later read of a variable appends its step and its box."""
    from insitu_sr.reader.variable import Variable

    reads, read_box = [], Variable.read_box
    monkeypatch.setattr(Variable, "read_box", lambda *args: reads.append(args[1:3]) or read_box(*args))
    return reads


def has_spline_accuracy(series, result):
    """Return whether `result` is within 1.5 dB of the spline through the unquantised coarse grid of `series`."""
    reference = read_run(write_downsampled("reference.bp", series, exact=True))
    return compute_rms(result - series) < 1.19 * compute_rms(reference - series)


def corrupt_file(path, fraction):
    """Invert the byte at `fraction` of the file's size."""
    content = bytearray(Path(path).read_bytes())
    content[int(len(content) * fraction)] ^= 0xFF
    Path(path).write_bytes(content)
