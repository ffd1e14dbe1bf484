"""The text that the commands print about runs and results."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from insitu_sr.cli.terminal import print_json, print_table
from insitu_sr.core.step_ranges import format_steps
from insitu_sr.parallel.communicator import get_communicator

if TYPE_CHECKING:
    from insitu_sr.analysis.evaluation import Evaluation, Score
    from insitu_sr.formats.dataset import Dataset

# Labels for the values of `restored_by` and the keys of `bytes_by_part`. Others are printed as they are.
_METHOD_LABELS = {
    "compact": "neural network (compact)",
    "spline": "spline interpolation",
    "decoded": "decoded values",
    "bounded": "decoded values",
    "pretrained-2": "neural network (pretrained-2)",
}
_SECTION_LABELS = {
    "coarse": "coarse grid",
    "samples": "training samples",
    "audit": "error sketches",
    "bounded": "error-bounded values",
    "detail": "transform coefficients",
    "lossless": "lossless values",
}


def format_run_size(run_path: Path, step_count: int, stored_bytes: int, full_bytes: int) -> str:
    """Return one line about the run `run_path`, which holds `step_count` steps of `full_bytes` in `stored_bytes`."""
    ratio = full_bytes / stored_bytes
    return f"{run_path}: {step_count:,} steps in {stored_bytes:,} bytes, a compression ratio of {ratio:.1f}:1"


def print_reduction(run_path: Path, dataset: Dataset) -> None:
    """Print the size of the run `run_path`, which was written from `dataset`, and its measured errors."""
    from insitu_sr.core.filesystem import get_disk_bytes
    from insitu_sr.core.geometry import format_shape
    from insitu_sr.storage.measured_error import summarize_measured_error
    from insitu_sr.storage.stored_run import StoredRun

    full_bytes = sum(series.full_bytes for series in dataset.variables.values())
    print(format_run_size(run_path, len(dataset.times), get_disk_bytes(run_path), full_bytes))
    stored = StoredRun.open(run_path).variables
    variables = {name: stored[name] for name, series in dataset.variables.items() if not series.is_auxiliary}
    rows = [(name, format_shape(v.layout.shape), len(v), f"{v.get_stored_bytes():,}") for name, v in variables.items()]
    print()
    print_table([("variable", "shape", "steps", "bytes"), *rows])
    _print_measured_errors({name: summarize_measured_error(variable) for name, variable in variables.items()})
    if names := [name for name, variable in variables.items() if variable.needs_upscaling(0)]:
        print(f"\nOnly a coarse grid of {', '.join(names)} is stored. `insitu-sr info` estimates its error.")


def _print_measured_errors(errors_by_name: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [
        (
            name,
            f"{errors['worst_step_psnr']:.1f} (step {errors['worst_step']})",
            f"{errors['relative_l2_error']:.2e}",
            f"{errors['relative_gradient_error']:.2e}",
        )
        for name, errors in errors_by_name.items()
        if errors.get("worst_step_psnr") is not None
    ]
    if rows:
        print("\nErrors of the decoded values, as the writer measured them:")
        print_table([("variable", "worst PSNR, dB", "relative L2 error", "relative gradient error"), *rows])


def print_error_estimates(attrs_by_name: Mapping[str, Mapping[str, Any]]) -> None:
    """Print each variable's reconstruction method and estimated error, from its attributes in `attrs_by_name`."""
    header = "variable", "reconstruction method", "PSNR, dB", "RMSE", "gradient energy", "error bound"
    rows = [(name, _format_method(attrs), *_format_estimate(attrs)) for name, attrs in attrs_by_name.items()]
    print_table([header, *rows])
    if any(attrs.get("estimated_rmse") for attrs in attrs_by_name.values()):
        print("\nPSNR and RMSE are estimates against the original data, with 95% confidence intervals in parentheses.")
        print("Gradient energy is the sum of squared gradients relative to the original's. Below 100%, detail is lost.")
    for name, attrs in attrs_by_name.items():
        if component_psnrs := attrs.get("estimated_component_psnr"):
            values = ", ".join(f"{psnr:.1f}" for psnr in component_psnrs)
            print(f"PSNR of each component of {name}, relative to its own value range: {values} dB")


def _format_method(attrs: Mapping[str, Any]) -> str:
    methods: list[str] = attrs.get("restored_by", "lossless").split(", ")
    return ", ".join(_METHOD_LABELS.get(method, method) for method in methods)


def _format_estimate(attrs: Mapping[str, Any]) -> tuple[str, str, str, str]:
    if not attrs.get("estimated_rmse"):
        return "", "", "", ""
    return (
        "{:.1f} ({:.1f} to {:.1f})".format(attrs["estimated_psnr"], *attrs["estimated_psnr_interval"]),
        "{:.3g} ({:.3g} to {:.3g})".format(attrs["estimated_rmse"], *attrs["estimated_rmse_interval"]),
        f"{attrs['gradient_share']:.0%}",
        "none" if attrs.get("max_error") is None else f"{attrs['max_error']:.6g}",
    )


def exit_if_steps_lost(run_path: Path, lost_steps: Sequence[int]) -> None:
    """Exit with status 1 if the run `run_path` has `lost_steps`. Only rank 0 does, since it finishes last."""
    if lost_steps and not get_communicator().rank:
        sys.exit(f"insitu-sr: {run_path} is corrupt. Lost steps: {format_steps(lost_steps)}")


def print_summary(run_path: Path, summary: dict[str, Any]) -> None:
    """Print `summary`, which comes from `summarize_run`, for the run `run_path`."""
    from insitu_sr.core.attributes import RESERVED_PREFIX
    from insitu_sr.core.geometry import format_shape

    variables = {name: item for name, item in summary["variables"].items() if not name.startswith(RESERVED_PREFIX)}
    print(format_run_size(run_path, summary["steps"], summary["bytes"], summary["full_bytes"]))
    if not summary["is_verified"]:
        command = shlex.join(["insitu-sr", "verify", str(run_path)])
        print(f"This report comes from the run's index. To check the stored bytes, run `{command}`.")
    if summary["sessions"] > 1:
        print(
            f"It was written in {summary['sessions']} sessions. {summary['hidden_steps']:,} steps are hidden, "
            "because a later session restarted from an earlier time."
        )
        print("Pass --session N to see the run as it was at the end of session N, counted from 0.")
    rows = [
        (name, format_shape(item["shape"]), item["dtype"], item["steps"], _format_storage(item), f"{item['bytes']:,}")
        for name, item in variables.items()
    ]
    print()
    print_table([("variable", "shape", "type", "steps", "storage", "bytes"), *rows])
    print()
    for name, variable in variables.items():
        sizes = [f"{_SECTION_LABELS.get(key, key)} {size:,}" for key, size in variable["bytes_by_part"].items()]
        print(f"Bytes of {name}: {', '.join(sizes)}")
    _print_measured_errors(variables)
    print()
    print_error_estimates(variables)
    for name, variable in variables.items():
        if steps := [f"{item['step']} (RMSE {item['downsampling_rmse']:.2g})" for item in variable["worst_steps"]]:
            print(f"Steps of {name} with the largest downsampling error: {', '.join(steps)}")
    if any(variable["restored_by"] == "spline" for variable in variables.values()):
        command = shlex.join(["insitu-sr", "reconstruct", str(run_path)])
        print(f"\nTo try for a smaller error than spline interpolation gives, run `{command}`.")
        print("It fits a neural network to the run's samples. Where that is more accurate, `info` then reports it.")


def _format_storage(variable: dict[str, Any]) -> str:
    if variable["max_error"] is not None:
        return "error-bounded" if variable["max_error"] else "lossless"
    if not variable["has_coarse_fields"]:
        templates = {"psnr": "PSNR of {:g} dB", "max_relative_error": "relative error of {:.3g}"}
        targets = [template.format(variable[key]) for key, template in templates.items() if variable[key] is not None]
        return ", ".join(targets) or "lossy"
    return f"downsampled by {' × '.join(map(str, variable['scale']))}, {variable['filter']} filter"


def print_evaluations(
    main: Sequence[Evaluation], others: Sequence[Evaluation], skipped: Mapping[str, str], as_json: bool
) -> None:
    """Print the `main` variables step by step, the `others` overall, and why the `skipped` ones have no score.

    `as_json` selects JSON instead of tables.
    """
    if as_json:
        variables = {evaluation.variable: _serialize_variable(evaluation) for evaluation in (*main, *others)}
        only_variable = variables[main[0].variable] if len(main) == 1 else {}
        print_json(only_variable | {"variables": variables, "skipped": skipped})
        return
    has_several_variables = len(main) + len(others) > 1
    for evaluation in main:
        if len(main) > 1:
            print(f"{evaluation.variable}:")
        _print_scores("step", [*evaluation.steps.items(), ("all", evaluation.overall)])
        if evaluation.components:
            print("\nEach component, relative to its own value range:")
            _print_scores("component", [(component.variable, component.overall) for component in evaluation.components])
        if has_several_variables:
            print()
    if has_several_variables:
        _print_scores("variable", [(evaluation.variable, evaluation.overall) for evaluation in (*main, *others)])
    for name, reason in skipped.items():
        print(f"{name} is not scored: {reason}")


def _serialize_variable(evaluation: Evaluation) -> dict[str, Any]:
    return _serialize_scores(evaluation) | {"components": list(map(_serialize_scores, evaluation.components))}


def _serialize_scores(evaluation: Evaluation) -> dict[str, Any]:
    steps = [{"step": step} | asdict(score) for step, score in evaluation.steps.items()]
    return {"variable": evaluation.variable, "range": evaluation.range} | asdict(evaluation.overall) | {"steps": steps}


def _print_scores(heading: str, scores: Sequence[tuple[object, Score]]) -> None:
    rows = [(label, f"{score.psnr:.2f}", f"{score.ssim:.4f}", f"{score.max_error:.4g}") for label, score in scores]
    print_table([(heading, "PSNR, dB", "SSIM", "max error"), *rows])
