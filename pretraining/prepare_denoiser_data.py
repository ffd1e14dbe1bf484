"""Runs the simulations, codes clips of them at many qualities, and saves the decoded values with their errors."""

import argparse
import itertools
import math
import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from denoiser_clips import FRAME_COUNT, sample_clip
from denoiser_coding import encode_and_decode
from denoiser_simulations import SCHEDULE
from numpy.random import Generator
from safetensors.torch import save_file
from space import Space
from torch import Tensor

SIMULATION_EDGES = {"cuda": {2: 256, 3: 80}, "cpu": {2: 128, 3: 36}}
# The number of clips, by the simulation's and then the clip's number of axes.
CLIP_COUNTS = {2: {1: 24, 2: 48}, 3: {2: 8, 3: 24}}


def create_shard(fields: list[Tensor], ndim: int, clip_count: int, rng: Generator) -> dict[str, Tensor]:
    """Code `clip_count` clips with `ndim` axes from the series in `fields`, and return their steps as flat arrays.

    `decoded` is NaN where masked. `errors` is in units of the step's RMS error, and so is the next step's innovation in
    `innovations`. Each row of `layouts` holds a step's distances to its previous and next steps in `decoded`, and then
    its shape. The rows of `headers` are those that `compute_conditions` takes.
    """
    columns: dict[str, list[Tensor]] = defaultdict(list)
    for _ in range(clip_count):
        clip, is_masked = (tensor.cpu() for tensor in sample_clip(fields[rng.integers(len(fields))], ndim, rng))
        if not clip.isfinite().all() or is_masked.all():
            continue
        effort = "fast" if rng.random() < 0.1 else "best"
        keyframe_interval = 1 if rng.random() < 0.05 else 32
        coded = encode_and_decode(clip.numpy(), rng.triangular(30, 48, 86), effort, keyframe_interval)
        if coded is None:
            continue
        decoded, innovations, headers = (torch.from_numpy(array).float() for array in coded)
        errors = (clip - decoded).masked_fill(is_masked, 0).flatten(1)
        rms_errors = (errors.square().sum(1, keepdim=True) / (~is_masked).sum()).sqrt()
        if rms_errors.min() < 1e-6 or headers[:, 1].median() > 1:
            continue
        innovations = innovations.roll(-1, 0).flatten(1)  # That of the first step, a keyframe, is 0.
        size = clip[0].numel()
        layouts = [[size * (step > 0), size * (step < len(clip) - 1), *clip.shape[1:]] for step in range(len(clip))]
        columns["decoded"].append(decoded.masked_fill(is_masked, math.nan).flatten())
        columns["errors"].append((errors / rms_errors).half().flatten())
        columns["innovations"].append((innovations / rms_errors).clamp(-6e4, 6e4).half().flatten())
        columns["layouts"].append(torch.tensor(layouts, device="cpu"))
        columns["headers"].append(torch.cat([headers[:, :1], rms_errors, headers[:, 1:]], 1))
    return {name: torch.cat(parts) for name, parts in columns.items()}


def run_simulation(seed: int, output_directory: Path, device: str, deadline: float) -> None:
    """Run the simulation that `seed` selects on `device`, and save its shards, unless `deadline` has passed."""
    if time.time() > deadline:
        return
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.set_default_device(device)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    ndim = 2 + seed % 2
    simulation = SCHEDULE[seed // 2 * 7 % len(SCHEDULE)]  # The stride is coprime with the length.
    space = Space(ndim, SIMULATION_EDGES[device][ndim], seed, frame_rate=3)
    frames = list(itertools.islice(simulation(space), FRAME_COUNT))
    fields = [torch.stack([frame[name] for frame in frames]) for name in frames[0]]
    fields = [series for series in fields if series[-1].std() > 1e-3]  # This drops decayed and diverged fields.
    del frames
    for clip_ndim, clip_count in CLIP_COUNTS[ndim].items():
        if fields and (shard := create_shard(fields, clip_ndim, clip_count, rng)):
            temporary_path = output_directory / f"{clip_ndim}d-{seed}.partial"
            save_file(shard, temporary_path)
            temporary_path.rename(temporary_path.with_suffix(".safetensors"))
    print(f"seed {seed}: {simulation.__name__} in {ndim}D, {len(fields)} fields", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(144), help="one for each simulation")
    parser.add_argument("--timeout", type=float, default=math.inf, help="seconds after which no simulation starts")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--device", choices=SIMULATION_EDGES, default="cuda")
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    arguments = (options.output_directory, options.device, time.time() + options.timeout)
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(run_simulation, seed, *arguments) for seed in options.seeds]:
            job.result()


if __name__ == "__main__":
    main()
