"""Shows that `reduce` streams a directory: its peak memory and CPU time for 100 and for 1,000 files.

    python benchmarks/directories.py [--size 256] [--counts 100 1000]

Each file is one step of two square fields and a static one, with its own time units and an attribute that changes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import netCDF4
import numpy as np

from insitu_sr.cli.terminal import print_table
from insitu_sr.core.geometry import Array


def write_netcdf(path: Path, step: int, fields: dict[str, Array]) -> None:
    """Write `fields` at `step` to `path`."""
    with netCDF4.Dataset(path, "w") as file:
        file.history = f"step {step}"
        for name, length in zip(("time", "y", "x"), (None, *fields["u"].shape), strict=True):
            file.createDimension(name, length)
        time = file.createVariable("time", "f8", ("time",))
        time.units = f"days since {np.datetime64('2000-01-01') + np.timedelta64(step, 'D')}"
        time[0] = 0
        for name, values in fields.items():
            file.createVariable(name, "f4", ("time", "y", "x"))[0] = values


def write_hdf5(path: Path, step: int, fields: dict[str, Array]) -> None:
    """Write `fields` at `step` to `path`."""
    with h5py.File(path, "w") as file:
        file.attrs.update(time=step / 4, history=f"step {step}")
        file.update(fields)


def measure_reduction(directory: Path) -> tuple[float, float]:
    """Return the peak memory in MB and the CPU seconds of reducing `directory`."""
    command = [sys.executable, "-m", "insitu_sr", "reduce", str(directory), f"{directory}.bp", "--force"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"reduce has failed on {directory}")
    return usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime


def main() -> None:
    """Print the measurements for each format and number of files."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--counts", type=int, nargs="+", default=[100, 1000])
    arguments = parser.parse_args()
    y, x = np.mgrid[: arguments.size, : arguments.size].astype(np.float32) / 20
    rows = []
    for suffix, write_file in (".nc", write_netcdf), (".h5", write_hdf5):
        with tempfile.TemporaryDirectory() as parent:
            directory = Path(parent, "input")
            directory.mkdir()
            for step in range(max(arguments.counts)):
                fields = {"u": np.sin(x + step / 9) * np.cos(y), "v": np.sin(y - step / 7), "terrain": np.sin(x * y)}
                write_file(directory / f"step_{step}{suffix}", step, fields)
                if step + 1 in arguments.counts:
                    megabytes, seconds = measure_reduction(directory)
                    rows.append([suffix, str(step + 1), f"{megabytes:.1f}", f"{seconds:.1f}"])
    print_table([["Format", "Files", "Peak memory (MB)", "CPU time (s)"], *rows])


if __name__ == "__main__":
    main()
