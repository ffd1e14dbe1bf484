"""Times reading a 256³ series beside the decoders of SPERR and SZ3, which use one core.

    python benchmarks/reading.py SERIES [--size 256] [--steps 16] [--cases default psnr=60 ...] [--doubleunet]

Each step of the 3D series is tiled to size³. For the case "smooth" it is enlarged instead, so that a coarse grid meets
the default target. SPERR is tuned to our RMS error, and both peers to our bound if there is one. The time of
`reconstruct` is that of each further step, without start-up, and with the fit cached.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peers import compress_sperr, compress_sperr_bounded, compress_sz3
from timing import load_series, measure_seconds, run_command, write_run
from writer import tile_series

import insitu_sr
from insitu_sr.cli.terminal import print_table
from insitu_sr.core.geometry import Array
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.serialization import build_generator, save_model

CASES: dict[str, dict[str, Any]] = {
    "default": {},
    "psnr=60": {"psnr": 60},
    "smooth": {},
    "psnr=0": {"psnr": 0},
    "max_error": {"max_error": "0.1%"},
}
SMOOTH_FACTOR = 8  # The points of the case "smooth" for each point of the series, along each axis.
SZ3_BOUND_OVER_RMSE = 3  # It gives about our RMS error, and SZ3's speed depends little on it.
DOUBLEUNET_SIZE = 64
HEADER = [
    *("case", "SPERR", "SZ3", "spline, 1 core", "× SPERR", "× SZ3"),
    *("default, 2 cores", "× SPERR", "reconstruct", "× SPERR", "first read, s", "method"),
]


def enlarge_series(series: Array, size: int) -> Iterator[Array]:
    """Yield the middle of each step of `series`, interpolated to `size`³ points."""
    edge = size // SMOOTH_FACTOR
    for values in series:
        middle = values[*(slice(max(length - edge, 0) // 2, (length + edge) // 2) for length in values.shape)]
        tensor = torch.tensor(middle, dtype=torch.float32)[None, None]
        yield torch.nn.functional.interpolate(tensor, [size] * 3, mode="trilinear")[0, 0].numpy()


def time_reader(model: str | None, core_count: int) -> tuple[float, float, str]:
    """Return the mean seconds a step with `model` on `core_count` cores, the first read's seconds, and the method."""
    torch.set_num_threads(core_count)  # The reader uses as many threads as torch does.
    with insitu_sr.open("run.bp", model) as run:
        first_seconds = measure_seconds(partial(run["u"].read, 0))
    with insitu_sr.open("run.bp", model) as run:
        variable = run["u"]
        variable.reconstructor.get_fit()
        seconds = statistics.mean(measure_seconds(partial(variable.read, step)) for step in range(len(variable)))
        return seconds, first_seconds, variable.reconstructor.method or "decoded"


def time_command(step_count: int) -> float:
    """Return the seconds that `reconstruct` takes on two cores for each step after the first of `step_count`."""
    times = []
    for count in 1, step_count:
        arguments = "reconstruct", "run.bp", "--steps", f":{count}", "-o", "out.npy"
        times.append(measure_seconds(partial(run_command, *arguments, OMP_NUM_THREADS="2")))
        Path("out.npy").unlink()
    return (times[1] - times[0]) / (step_count - 1)


def time_peers(block: Array, step: int) -> list[float]:
    """Return the seconds in which SPERR and SZ3 decode `block`, at the error that the run has at `step`."""
    with insitu_sr.open("run.bp", "spline") as run:
        bound = run["u"].max_error(step)
        rmse = float((run["u"][step] - block).std())
    sperr = compress_sperr_bounded(block, bound) if bound else compress_sperr(block, rmse)
    sz3 = compress_sz3(block, bound or SZ3_BOUND_OVER_RMSE * rmse)
    return [min(measure_seconds(decompress) for _ in range(2)) for _, decompress in (sperr, sz3)]


def measure_case(name: str, series: Array, size: int) -> list[str]:
    """Return the row of the case `name`, for `series` at `size`³. Times are in ms a step."""
    make_steps = enlarge_series if name == "smooth" else tile_series
    write_run("run.bp", make_steps(series, size), **CASES[name])
    middle_step = len(series) // 2
    sperr, sz3 = time_peers(next(make_steps(series[middle_step:], size)), middle_step)
    spline, _, _ = time_reader("spline", 1)
    default, first_seconds, method = time_reader(None, 2)
    command = time_command(len(series))
    return [
        *(name, f"{1e3 * sperr:.0f}", f"{1e3 * sz3:.0f}"),
        *(f"{1e3 * spline:.0f}", f"{sperr / spline:.1f}", f"{sz3 / spline:.1f}"),
        *(f"{1e3 * default:.0f}", f"{sperr / default:.1f}", f"{1e3 * command:.0f}", f"{sperr / command:.1f}"),
        *(f"{first_seconds:.1f}", method),
    ]


def print_doubleunet_time(series: Array) -> None:
    """Print the time that full-width `doubleunet` takes for a small part of `series`."""
    model_path = Path("doubleunet.safetensors")
    save_model(build_generator(ModelConfig("doubleunet", (4, 4, 4), "mean")), {}, model_path)
    write_run("run.bp", tile_series(series[:3], DOUBLEUNET_SIZE), psnr=0)
    with insitu_sr.open("run.bp", model_path) as run:
        print(f"doubleunet: {measure_seconds(partial(run['u'].read, 1)):.1f} s for {DOUBLEUNET_SIZE}³")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series", type=Path)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--doubleunet", action="store_true", help="also time that architecture at its full width")
    args = parser.parse_args()
    series = load_series(args.series)[-args.steps :]
    with tempfile.TemporaryDirectory(dir=".") as directory, chdir(directory):
        os.environ["INSITU_SR_CACHE"] = "cache"  # `run_command` uses the same.
        print("Times are in ms a step. A factor above 1 means that ours is faster.")
        print_table([HEADER, *(measure_case(name, series, args.size) for name in args.cases)])
        if args.doubleunet:
            print_doubleunet_time(series)


if __name__ == "__main__":
    main()
