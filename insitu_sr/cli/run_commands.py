"""The commands that make runs and describe them."""

from pathlib import Path
from typing import Annotated

import typer

from insitu_sr.cli.formatting import exit_if_steps_lost, print_reduction, print_summary
from insitu_sr.cli.options import (
    Force,
    Json,
    RawShape,
    RawType,
    Session,
    TimeAxis,
    Variables,
    parse_read_options,
)
from insitu_sr.cli.terminal import initialize_ranks, print_json, print_table, progress_display
from insitu_sr.cli.writer_options import (
    Effort,
    KeyframeInterval,
    MaxRelativeError,
    PeriodicAxes,
    Psnr,
    Ratio,
    Rules,
    ScaleFactors,
    Threads,
    ValueRange,
    parse_settings,
)


def demo(
    directory: Annotated[Path, typer.Argument(help="Where to write the run, its reconstruction and an image.")] = Path(
        "demo"
    ),
    size: Annotated[int, typer.Option(min=16, max=512, help="Cells along the grid's longest axis.")] = 96,
    steps: Annotated[int, typer.Option(min=1, help="Steps to write.")] = 48,
    force: Force = False,
) -> None:
    """Run a simulation on two MPI ranks, reconstruct it, and compare with the truth.

    Example: insitu-sr demo
    """
    from insitu_sr.workflows.demo import run_demo

    with progress_display() as progress:
        result = run_demo(directory, size, steps, force, progress)
    print(
        f"{result.full_bytes:,} bytes of simulation output were stored in {result.stored_bytes:,} bytes, "
        f"a compression ratio of {result.ratio:.0f}:1"
    )
    print("No quality was stated, so the writer used the default PSNR of 40 dB.")
    rows = [(method, f"{psnr:.2f} dB") for method, psnr in result.psnr_by_method.items()]
    print_table([("values", "PSNR against the original"), *rows])
    print(f"For a visual comparison, open {result.image_path}")


def reduce(
    context: typer.Context,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A BP, HDF5, NetCDF, .npy, VTK or raw file, or a directory of them.")
    ],
    run: Annotated[Path, typer.Argument(help="The run to write.")],
    var: Variables = None,
    psnr: Psnr = None,
    ratio: Ratio = None,
    max_error: Annotated[
        str | None,
        typer.Option(
            metavar="E|P%", help="A bound on every value's error: absolute, or a percentage of each step's range."
        ),
    ] = None,
    max_relative_error: MaxRelativeError = None,
    rules: Rules = None,
    value_range: ValueRange = None,
    keyframe_interval: KeyframeInterval = None,
    effort: Effort = None,
    scale: ScaleFactors = "4",
    filter: Annotated[str, typer.Option(metavar="mean|trilinear", help="How a coarse cell is computed.")] = "mean",
    exact: Annotated[bool, typer.Option("--exact", help="Store only the coarse grid, without quantisation.")] = False,
    periodic: PeriodicAxes = None,
    fill_value: Annotated[
        float | None, typer.Option(help="The number that marks missing values. Default: the _FillValue attribute.")
    ] = None,
    time_axis: TimeAxis = None,
    shape: RawShape = None,
    dtype: RawType = None,
    threads: Threads = "auto",
    force: Force = False,
) -> None:
    """Make a run from output that you already have.

    Example: insitu-sr reduce series.h5 run.bp --psnr 60 --set 'rho:max_relative_error=0.05'
    """
    communicator = initialize_ranks()
    from insitu_sr import _core
    from insitu_sr.parallel.thread_pool import get_core_count
    from insitu_sr.workflows.reduce import reduce_file

    thread_count = get_core_count() if threads == "auto" else _core.parse_thread_count(threads)
    settings = parse_settings(context.params)
    read_options = parse_read_options(var, time_axis, shape, dtype)
    with progress_display() as progress:
        dataset = reduce_file(source, run, read_options, settings, force, thread_count, progress, communicator)
    if not communicator.rank:
        print_reduction(run, dataset)


def info(run: Annotated[Path, typer.Argument(help="The run.")], session: Session = None, as_json: Json = False) -> None:
    """Show what a run holds, and its estimated error. This never starts a fit.

    Example: insitu-sr info run.bp --json
    """
    from insitu_sr.core.progress import ignore_progress
    from insitu_sr.workflows.info import summarize_run

    summary = summarize_run(run, session, ignore_progress)
    if as_json:
        print_json(summary)
    else:
        print_summary(run, summary)
    exit_if_steps_lost(run, summary["lost_steps"])


def plugin(
    context: typer.Context,
    io: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name that the program passes to DeclareIO.")
    ] = None,
    var: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A variable to reduce; repeat for more.")
    ] = None,
    order: Annotated[str | None, typer.Option(metavar="c|fortran", help="The order of the program's arrays.")] = None,
    psnr: Psnr = None,
    ratio: Ratio = None,
    max_error: Annotated[
        str | None, typer.Option(metavar="E", help="An absolute bound on every value's error.")
    ] = None,
    max_relative_error: MaxRelativeError = None,
    rules: Rules = None,
    value_range: ValueRange = None,
    keyframe_interval: KeyframeInterval = None,
    effort: Effort = None,
    scale: ScaleFactors = "4",
    periodic: PeriodicAxes = None,
    fill_value: Annotated[float | None, typer.Option(help="The number that marks missing values.")] = None,
    format: Annotated[
        str, typer.Option(metavar="xml|yaml|json", help="json is for openPMD, and applies to all datasets.")
    ] = "xml",
    path: Annotated[bool, typer.Option("--path", help="Print the directory for ADIOS2_PLUGIN_PATH instead.")] = False,
) -> None:
    """Print the ADIOS2 config that makes a program reduce its output, with no change to its source.

    Example: insitu-sr plugin --io output --var temperature --order c --psnr 60 > adios2.xml
    """
    from insitu_sr import _core
    from insitu_sr.adios import operator_config

    if path:
        print(operator_config.PLUGIN_DIRECTORY)
        return
    if format not in ("xml", "yaml", "json"):
        raise ValueError(f"--format must be xml, yaml or json, not {format!r}")
    if order is None or (format != "json" and not (io and var)):
        raise ValueError("a config needs --order c or --order fortran, and unless it is json, --io and --var")
    if format == "json" and rules:
        raise ValueError("--set needs --format xml or yaml, since a json config applies to all datasets")
    _core.check_options({"order": order})
    settings = parse_settings(context.params)
    if format == "json":
        print(
            operator_config.format_openpmd_config({"order": order} | operator_config.make_option_map(settings.defaults))
        )
        return
    options_by_name = settings.resolve_options(var or [])
    option_maps = {name: operator_config.make_option_map(options) for name, options in options_by_name.items()}
    format_config = operator_config.format_xml_config if format == "xml" else operator_config.format_yaml_config
    print(format_config(io or "", var or [], {"order": order}, option_maps))
