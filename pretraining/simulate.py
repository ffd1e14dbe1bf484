"""Runs every simulation in 2D and 3D, and saves each field's series.

python pretraining/simulate.py DIRECTORY
"""

import itertools
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from simulations import SIMULATIONS
from space import Space

SIZES = {3: 64, 2: 256}  # Points along each axis, by the number of axes.
FRAME_COUNT = 32


def save_simulation(directory: Path, simulation_name: str, ndim: int, run_index: int) -> str:
    """Save run `run_index` of `simulation_name`, with `ndim` axes, in `directory`. Return the run's name."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    run_name = f"{ndim}d-{simulation_name}-{run_index}"
    space = Space(ndim, SIZES[ndim], seed=zlib.crc32(run_name.encode()))
    frames = list(itertools.islice(SIMULATIONS[simulation_name].simulate(space), FRAME_COUNT))
    for field_name in frames[0]:
        series = torch.stack([frame[field_name] for frame in frames])
        if series[-1].std() > 1e-3:  # The field has neither decayed nor diverged to NaN.
            np.save(directory / f"{run_name}-{field_name}.npy", series.numpy())
    return run_name


def main() -> None:
    directory = Path(sys.argv[1])
    directory.mkdir(exist_ok=True)
    with ProcessPoolExecutor() as pool:
        futures = [
            pool.submit(save_simulation, directory, name, ndim, run_index)
            for ndim in SIZES
            for name, simulation in SIMULATIONS.items()
            for run_index in range(simulation.run_count)
        ]
        for future in futures:
            print(future.result(), flush=True)


if __name__ == "__main__":
    main()
