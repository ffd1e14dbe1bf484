"""The protocol of the SSR-DoubleUNetGAN paper: trilinear, unquantised, 70% to train and 30% to test.

    python benchmarks/doubleunet.py methods DIRECTORY fingers.h5:4 isabel.h5:5 --minutes 10
    python benchmarks/doubleunet.py ablations DIRECTORY isabel.h5:5 --minutes 2
    python benchmarks/doubleunet.py across DIRECTORY velocity.npy:4 vorticity.npy:4 --minutes 4
    python benchmarks/doubleunet.py seams DIRECTORY fingers.h5:4 --minutes 3

Each series is followed by its scale. Every network trains for the same time with --preset cpu, on one
core, and on the GPU if there is one. `methods` also renders the comparison, and `across` trains on the first series and
tests on the others.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from protocol import evaluate_model, make_output, print_row, run_in_parallel
from timing import load_series

import insitu_sr
from insitu_sr.models.doubleunet import ABLATIONS
from insitu_sr.reader import tiling

NETWORKS = ("doubleunet", "ssr-tvd", "srresnet", "compact")
INTERPOLATORS = ("tricubic", "cubic", "linear")
SEEDS = (0, 1)


@dataclass(frozen=True)
class Case:
    """One series at one scale. Its outputs are in `directory`, and each network trains for `minutes`."""

    series_path: Path
    scale: str
    directory: Path
    minutes: float

    def get_path(self, name: str) -> Path:
        """Return the path of this case's output called `name`."""
        return self.directory / f"{self.series_path.stem}-x{self.scale}-{name}"

    def get_result_path(self, model: Path | str) -> Path:
        """Return the path of the test steps as restored by `model`."""
        return self.get_path(f"by-{Path(model).stem}.npy")

    @property
    def input_arguments(self) -> list[object]:
        return [self.series_path, "--scale", self.scale, "--filter", "trilinear"]

    def make_run(self) -> Path:
        """Reduce the series, and return the run's path."""
        return make_output(self.get_path("run.bp"), "reduce", *self.input_arguments, "--exact")

    def make_model(self, method: str, *options: object) -> Path | str:
        """Train `method` with the extra `options`, and return its path. For an interpolator, return its name."""
        if method in INTERPOLATORS:
            return method
        training_options = ["--arch", method, "--preset", "cpu", "--minutes", self.minutes, *options]
        name = "-".join(str(argument).lstrip("-") for argument in (method, self.minutes, *options))
        return make_output(self.get_path(f"{name}.safetensors"), "train", *self.input_arguments, *training_options)

    def evaluate_method(self, method: str, *options: object) -> dict[str, Any]:
        """Return the scores of `method`, trained with the extra `options`."""
        model = self.make_model(method, *options)
        return evaluate_model(self.series_path, self.make_run(), model, self.get_result_path(model))


def format_scores(scores: dict[str, Any]) -> list[str]:
    """Return the PSNR, SSIM, maximum error and iteration count in `scores`, as table cells."""
    return [f"{scores['psnr']:.2f}", f"{scores['ssim']:.4f}", f"{scores['max_error']:.3g}", f"{scores['iterations']:,}"]


def compare_methods(cases: list[Case]) -> None:
    """Print every method's scores on `cases`, and render the last step of each."""
    print_row("series", "method", "PSNR", "SSIM", "largest error", "iterations")
    methods = (*NETWORKS, *INTERPOLATORS)
    for case in cases:
        results = run_in_parallel([partial(case.evaluate_method, method) for method in methods])
        for method, scores in zip(methods, results, strict=True):
            print_row(case.series_path.stem, method, *format_scores(scores))
        render_arguments: list[object] = ["--steps", "-1"]
        for method in *NETWORKS, "tricubic":
            arguments = [case.make_run(), "--model", case.make_model(method), "--steps", "-1"]
            last_step_path = make_output(case.get_path(f"last-{method}.npy"), "reconstruct", *arguments)
            render_arguments += [last_step_path, "--label", method]
        render_arguments += ["--truth", case.series_path, "--size", 300, "--elevation", 35]
        make_output(case.get_path("comparison.png"), "render", *render_arguments)


def compare_ablations(cases: list[Case]) -> None:
    """Print the scores of every ablation on `cases`, for each seed."""
    metric_columns = {"PSNR": 0, "SSIM": 1, "iterations": 3}
    print_row("series", "variant", *(f"{metric}, seed {seed}" for seed in SEEDS for metric in metric_columns))
    variants = {"full": list[str]()} | {name: ["--ablation", name] for name in ABLATIONS}
    for case in cases:
        jobs = [
            partial(case.evaluate_method, "doubleunet", *options, "--seed", seed)
            for options in variants.values()
            for seed in SEEDS
        ]
        for variant, results in zip(variants, batched(run_in_parallel(jobs), len(SEEDS)), strict=True):
            cells = (format_scores(scores)[column] for scores in results for column in metric_columns.values())
            print_row(case.series_path.stem, variant, *cells)


def compare_transfer(cases: list[Case]) -> None:
    """Train on each of `cases`, and print every model's scores on all but the first."""
    print_row("tested on", "method", "trained on", "PSNR", "SSIM", "largest error", "iterations")
    models = [*run_in_parallel([partial(case.make_model, "doubleunet") for case in cases]), "tricubic"]
    labels = [("doubleunet", case.series_path.stem) for case in cases] + [("tricubic", "")]
    for case in cases[1:]:
        jobs = [
            partial(evaluate_model, case.series_path, case.make_run(), model, case.get_result_path(model))
            for model in models
        ]
        for label, scores in zip(labels, run_in_parallel(jobs), strict=True):
            print_row(case.series_path.stem, *label, *format_scores(scores))


def measure_seams(cases: list[Case]) -> None:
    """Print the effect on `cases` of tiles 8 cells wide, a quarter of the default. Attention does not cross tiles."""
    print_row("series", "RMS error, untiled", "RMS change by tiling")
    for case in cases:
        truth = load_series(case.series_path)[-1]
        results = []
        for tile_cells in 1 << 30, 8**truth.ndim:
            tiling.TILE_CELLS = tile_cells
            with insitu_sr.open(case.make_run(), case.make_model("doubleunet")) as run:
                results.append(next(iter(run.values()))[-1])
        untiled, tiled = results
        cells = (f"{np.sqrt(np.square(untiled - other).mean()):.3g}" for other in (truth, tiled))
        print_row(case.series_path.stem, *cells)


def main() -> None:
    tables = {
        "methods": compare_methods,
        "ablations": compare_ablations,
        "across": compare_transfer,
        "seams": measure_seams,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("directory", type=Path)
    parser.add_argument("series", nargs="+", metavar="SERIES:SCALE")
    parser.add_argument("--minutes", type=float, required=True)
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    specifications = (argument.rpartition(":") for argument in args.series)
    cases = [Case(Path(path), scale, args.directory, args.minutes) for path, _, scale in specifications]
    for case in cases:
        case.make_run()
    tables[args.table](cases)


if __name__ == "__main__":
    main()
