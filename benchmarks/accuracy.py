"""Writes series a step at a time, reads them back with an empty cache, and compares with the peer compressors.

    python benchmarks/accuracy.py SERIES... [--cases default 50 60 80]

The gain is the best peer's bytes divided by ours at equal PSNR, with both in a BP5 file. The peers always get whole
grids. `fourth` writes only every fourth step, and `cubes` and `pencils` write each step in blocks.
"""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peers import RateDistortionCurves
from timing import load_series, read_run

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import Array, Box, Shape


@dataclass(frozen=True)
class Case:
    """How a series is written."""

    options: dict[str, Any] = field(default_factory=dict)
    step_stride: int = 1
    block_shape: Shape | None = None


CASES = {
    "default": Case(),
    "50": Case({"psnr": 50}),
    "60": Case({"psnr": 60}),
    "80": Case({"psnr": 80}),
    "fast": Case({"psnr": 50, "effort": "fast"}),
    "fourth": Case({"psnr": 50}, step_stride=4),
    "cubes": Case({"psnr": 50}, block_shape=(32, 32, 32)),
    "pencils": Case({"psnr": 50}, block_shape=(24, 24, 96)),
    "downsampled": Case({"psnr": 0}),
}
COLUMNS = "series | case | bytes | ratio | decoded PSNR | PSNR | estimated PSNR | best peer | gain"


def write_case(path: str, truth: Array, case: Case) -> None:
    """Write the series `truth` to `path`, with the options and blocks of `case`."""
    shape = truth.shape[1:]
    blocks = list(Box.from_shape(shape).iter_tiles(case.block_shape or shape))
    with insitu_sr.Writer(path, **case.options) as writer:
        for values in truth:
            with writer.step():
                for block in blocks:
                    writer.put("u", values[block.slices], shape, block.start)


def measure_case(series: Array, case: Case) -> tuple[list[str], float]:
    """Return the table row and the gain of `case` on `series`. The run is written to the working directory."""
    truth = series[:: case.step_stride]
    write_case("run.bp", truth, case)
    stored_bytes = get_disk_bytes(Path("run.bp"))
    decoded_psnr = compute_psnr(truth, read_run("run.bp", "spline"))
    with insitu_sr.open("run.bp") as run:
        psnr = compute_psnr(truth, run["u"][:])
        estimate = run["u"].estimate()
    peer_name, peer_bytes = RateDistortionCurves(truth).find_best_peer(psnr)
    psnr_columns = [f"{value:.2f}" for value in (decoded_psnr, psnr, estimate.psnr)]
    row = [f"{stored_bytes:,}", f"{truth.nbytes / stored_bytes:.0f}", *psnr_columns, peer_name]
    return row, peer_bytes / stored_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series", type=Path, nargs="+")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=["default", "50", "60", "80"])
    args = parser.parse_args()
    os.environ["INSITU_SR_CACHE"] = "cache"
    gains = defaultdict(list)
    print(COLUMNS)
    for path in args.series:
        series = load_series(path)
        for name in args.cases:
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                row, gain = measure_case(series, CASES[name])
            gains[name].append(gain)
            print(" | ".join([path.stem, name, *row, f"{gain:.2f}"]), flush=True)
    for name, values in gains.items():
        print(f"{name}: geometric mean {statistics.geometric_mean(values):.2f}, least {min(values):.2f}")


if __name__ == "__main__":
    main()
