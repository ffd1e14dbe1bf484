"""Times the default fit of `psnr=0` runs, and compares its PSNR with that of no fit and of a four times longer one.

python benchmarks/fit.py SERIES...
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from accuracy import CASES, write_case
from timing import load_series, read_run

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.core.geometry import Array


def measure_fit(series: Array) -> list[float]:
    """Return the fit's seconds, and the three PSNRs of `series`. The run is written to the working directory."""
    write_case("run.bp", series, CASES["downsampled"])
    with insitu_sr.open("run.bp") as run:
        start_time = time.perf_counter()
        run["u"].reconstructor.get_upscalers()
        seconds = time.perf_counter() - start_time
        fitted_psnr = compute_psnr(series, run["u"][:])
    subprocess.run(
        [sys.executable, "-m", "insitu_sr", "train", "run.bp", "-o", "long", "--arch", "compact"], check=True
    )
    unfitted_psnr, long_psnr = (compute_psnr(series, read_run("run.bp", model)) for model in ("pretrained", "long"))
    return [seconds, unfitted_psnr, fitted_psnr, long_psnr]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series", type=Path, nargs="+")
    args = parser.parse_args()
    os.environ["INSITU_SR_CACHE"] = "cache"
    print("series | seconds | PSNR with no fit | with the default fit | with the long fit")
    for path in args.series:
        series = load_series(path)
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            print(" | ".join([path.stem, *(f"{value:.2f}" for value in measure_fit(series))]), flush=True)


if __name__ == "__main__":
    main()
