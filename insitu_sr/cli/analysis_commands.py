"""The commands that measure results and draw them."""

from pathlib import Path
from typing import Annotated

import typer

from insitu_sr.cli.formatting import exit_if_steps_lost, print_evaluations
from insitu_sr.cli.options import (
    Device,
    Force,
    Json,
    OneVariable,
    RawShape,
    RawType,
    Steps,
    TimeAxis,
    Variables,
    parse_number_pair,
    parse_read_options,
    parse_steps,
)
from insitu_sr.cli.terminal import progress_display


def evaluate(
    truth: Annotated[Path, typer.Argument(help="The full-resolution series.")],
    result: Annotated[Path, typer.Argument(help="A reconstruction, or a run to reconstruct.")],
    var: Variables = None,
    steps: Steps = ":",
    as_json: Json = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Also plot each metric by step.")] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write an HTML report with slices, spectra and errors."),
    ] = None,
    time_axis: TimeAxis = None,
    shape: RawShape = None,
    dtype: RawType = None,
    force: Force = False,
) -> None:
    """Print each variable's PSNR, SSIM and maximum error, at each step and overall.

    Example: insitu-sr evaluate series.h5 run.sr.bp --report report.html
    """
    from insitu_sr.analysis.alignment import open_inputs, pair_variables
    from insitu_sr.analysis.diagnostics import Diagnostics
    from insitu_sr.analysis.evaluation import evaluate_series, plot_evaluations
    from insitu_sr.core.filesystem import atomic_output, check_output

    for output in filter(None, (plot, report)):
        check_output(output, force, truth, result)
    options = parse_read_options(var, time_axis, shape, dtype)
    selected_steps = parse_steps(steps)
    with progress_display() as progress, open_inputs([truth, result], options, progress) as inputs:
        pairing = pair_variables(inputs[0], inputs[1], options, selected_steps)
        evaluations = []
        report_variables = []
        for expected, actual in pairing.main:
            diagnostics = Diagnostics(expected) if report else None
            evaluations.append(
                evaluate_series(expected, actual, progress, diagnostics.observe_step if diagnostics else None)
            )
            if diagnostics:
                from insitu_sr.analysis.report import describe_variable

                ratio = inputs[1].compute_ratio(actual.name)
                report_variables.append(describe_variable(evaluations[-1], diagnostics, expected, ratio))
        others = [evaluate_series(expected, actual, progress) for expected, actual in pairing.others]
        lost_steps = {source.path: source.get_lost_steps(selected_steps) for source in inputs}
    print_evaluations(evaluations, others, pairing.skipped, as_json)
    if plot:
        with atomic_output(plot, force) as temporary_path:
            plot_evaluations(evaluations, temporary_path)
    if report:
        from insitu_sr.analysis.report import render_report

        with atomic_output(report, force) as temporary_path:
            temporary_path.write_text(render_report(report_variables, truth, result), "utf-8")
    for path, path_lost_steps in lost_steps.items():
        exit_if_steps_lost(path, path_lost_steps)


def advise(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A full-resolution series.")],
    psnr: Annotated[float | None, typer.Option(min=1, max=200, metavar="DB", help="The minimum PSNR.")] = None,
    ratio: Annotated[float | None, typer.Option(min=1, metavar="R", help="The minimum compression ratio.")] = None,
    var: Variables = None,
    as_json: Json = False,
    time_axis: TimeAxis = None,
    shape: RawShape = None,
    dtype: RawType = None,
) -> None:
    """Try each quality mode on a sample of your data, and print the settings that meet a PSNR or a ratio.

    Example: insitu-sr advise series.h5 --psnr 45
    """
    from insitu_sr.cli.advice_formatting import print_advice, print_advice_json
    from insitu_sr.formats.registry import open_dataset
    from insitu_sr.workflows.advise import recommend_settings

    options = parse_read_options(var, time_axis, shape, dtype)
    with progress_display() as progress, open_dataset(source, options) as dataset:
        all_advice = recommend_settings(dataset, options, psnr, ratio, progress)
    input_options = [("--time-axis", time_axis), ("--shape", shape), ("--dtype", dtype)]
    input_options += [("--var", name) for name in var or ()]
    if as_json:
        print_advice_json(all_advice)
    else:
        print_advice(all_advice, [str(source), "run.bp", *(f"{key}={value}" for key, value in input_options if value)])
    if failed_names := [advice.variable for advice in all_advice if advice.chosen is None]:
        raise ValueError(f"none of these settings meets the target for {', '.join(failed_names)}")


def render(
    series: Annotated[list[Path], typer.Argument(help="Series or runs, which are drawn side by side.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="A .gif, or a .png with a row for each step.")
    ],
    truth: Annotated[
        Path | None, typer.Option(help="The original series. Each panel gets an inset of its error.")
    ] = None,
    label: Annotated[list[str] | None, typer.Option(help="A title; repeat for each series. Default: its file.")] = None,
    var: OneVariable = None,
    steps: Annotated[
        str | None, typer.Option(metavar="A:B", help="Default: all for a GIF, the last for a PNG.")
    ] = None,
    size: Annotated[int, typer.Option(min=32, max=4096, help="Pixels along a panel's side.")] = 512,
    colormap: Annotated[str, typer.Option(help="The name of a matplotlib colour map.")] = "jet",
    opacity: Annotated[
        str, typer.Option(metavar="V:A,...", help="Opacity A at value V, both 0 to 1.")
    ] = "0:0,0.05:0,1:0.9",
    limits: Annotated[
        str | None, typer.Option(metavar="LOW:HIGH", help="The colour scale. Default: the range of all that is drawn.")
    ] = None,
    azimuth: Annotated[float, typer.Option(help="Degrees around the up axis.")] = 35.0,
    elevation: Annotated[float, typer.Option(help="Degrees above the horizon.")] = 25.0,
    zoom: Annotated[float, typer.Option(help="At 1, the volume fits from any side.")] = 1.0,
    up: Annotated[int, typer.Option(help="The grid's axis that points up.")] = 0,
    fps: Annotated[float, typer.Option(min=0.1, max=50, help="Frames per second in a GIF.")] = 10.0,
    time_axis: TimeAxis = None,
    shape: RawShape = None,
    dtype: RawType = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Draw volumes by ray casting, and 2D fields as images.

    Example: insitu-sr render run.sr.bp --truth series.h5 -o movie.gif
    """
    from insitu_sr.analysis.alignment import align_series, open_inputs
    from insitu_sr.analysis.raycast import Camera, TransferFunction
    from insitu_sr.analysis.render import RenderStyle, render_series
    from insitu_sr.core.filesystem import atomic_output
    from insitu_sr.formats.dataset import select_main_series

    if label and len(label) != len(series):
        raise ValueError(f"there are {len(series)} series, so give {len(series)} labels or none")
    transfer = TransferFunction(colormap, [parse_number_pair("--opacity", point) for point in opacity.split(",")])
    style = RenderStyle(
        size,
        Camera(azimuth, elevation, zoom, up),
        transfer,
        parse_number_pair("--limits", limits) if limits else None,
        fps,
        device,
    )
    selected_steps = parse_steps(steps or ("-1" if output.suffix.lower() == ".png" else ":"))
    paths = [truth, *series] if truth else series
    options = parse_read_options(var, time_axis, shape, dtype)
    with (
        atomic_output(output, force, *paths) as temporary_path,
        progress_display() as progress,
        open_inputs(paths, options, progress) as inputs,
    ):
        aligned = align_series(
            inputs, [select_main_series(source.dataset, var, source.path) for source in inputs], selected_steps
        )
        lost_steps = {source.path: source.get_lost_steps(selected_steps) for source in inputs}
        panels = list(zip(label or [path.name for path in series], aligned[bool(truth) :], strict=True))
        render_series(panels, aligned[0] if truth else None, temporary_path, style, progress)
    print(f"Wrote {output}")
    for path, path_lost_steps in lost_steps.items():
        exit_if_steps_lost(path, path_lost_steps)
