"""The command that checks a run before its original is deleted."""

import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from insitu_sr.cli.options import Json, RawShape, RawType, TimeAxis, parse_read_options
from insitu_sr.cli.terminal import initialize_ranks, print_json, print_table, progress_display

if TYPE_CHECKING:
    from insitu_sr.workflows.verify import Verification


def verify(
    run: Annotated[Path, typer.Argument(help="The run to check.")],
    against: Annotated[
        Path | None, typer.Option(metavar="ORIGINAL", help="The original series, all of which the run must hold.")
    ] = None,
    psnr: Annotated[
        float | None, typer.Option(metavar="DB", help="The minimum PSNR of each step and component.")
    ] = None,
    as_json: Json = False,
    time_axis: TimeAxis = None,
    shape: RawShape = None,
    dtype: RawType = None,
) -> None:
    """Check every checksum of a run, and compare it with its original. Exit with status 0 only if all checks pass.

    Example: insitu-sr verify run.bp --against series.h5 --psnr 40
    """
    communicator = initialize_ranks()
    from insitu_sr.workflows.verify import verify_run

    if against is None and (psnr, time_axis, shape, dtype) != (None, None, None, None):
        raise ValueError("--psnr, --time-axis, --shape and --dtype need --against ORIGINAL")
    if psnr is not None and math.isnan(psnr):
        raise ValueError("--psnr must be a number of decibels, not nan")
    with progress_display() as progress:
        result = verify_run(
            run, against, parse_read_options(None, time_axis, shape, dtype), psnr, progress, communicator
        )
    if communicator.rank:
        return
    if as_json:
        print_json({"ok": not result.problems} | asdict(result))
    else:
        _print_variables(result, against is not None)
    if result.problems:
        sys.exit("\n  ".join([f"insitu-sr: {run} failed verification:", *result.problems]))
    if not as_json:
        print(f"{run} is intact" + (f", and holds all of {against}." if against else ". No original was compared."))


def _print_variables(result: "Verification", is_compared: bool) -> None:
    rows: list[tuple[object, ...]] = [
        ("variable", "steps", "lost steps", "worst step", "component", "PSNR, dB", "max error")
    ]
    for name, variable in result.variables.items():
        worst = variable.worst_step
        scores = (worst.step, worst.component, f"{worst.psnr:.2f}", f"{worst.max_error:.4g}") if worst else [""] * 4
        rows.append((name, variable.step_count, len(variable.lost_steps), *scores))
    print_table(rows if is_compared else [row[:3] for row in rows])
