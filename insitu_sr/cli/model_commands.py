"""The commands that train generators and run them."""

from pathlib import Path
from typing import Annotated

import typer

from insitu_sr.cli.formatting import exit_if_steps_lost, print_error_estimates
from insitu_sr.cli.options import (
    Device,
    Force,
    OneVariable,
    RawShape,
    RawType,
    Session,
    Steps,
    TimeAxis,
    Variables,
    parse_bytes,
    parse_factors,
    parse_integers,
    parse_range,
    parse_read_options,
    parse_scale,
    parse_steps,
)
from insitu_sr.cli.terminal import initialize_ranks, progress_display
from insitu_sr.core.step_ranges import format_steps


def train(
    source: Annotated[
        Path, typer.Argument(metavar="RUN_OR_SERIES", help="A run, a full-resolution series, or a directory of images.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    var: OneVariable = None,
    arch: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="compact, doubleunet or ow-slr, or a baseline: ssr-tvd, srresnet, liif, srcnn or edsr."
        ),
    ] = "compact",
    preset: Annotated[
        str | None, typer.Option(metavar="paper|cpu", help="The network size and training recipe. Default: paper.")
    ] = None,
    width: Annotated[int | None, typer.Option(min=1, max=512, help="The channel count. Default: the preset's.")] = None,
    ablation: Annotated[
        str | None, typer.Option(metavar="NAME", help="A variant of doubleunet, such as NoSAB.")
    ] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="4|4,5,6", help="The downsampling factor for a series. Default: 4.")
    ] = None,
    filter: Annotated[
        str | None, typer.Option(metavar="mean|trilinear", help="The downsampling filter for a series. Default: mean.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(min=0.001, help="Train for this long.")] = None,
    iterations: Annotated[int | None, typer.Option(min=1, help="Train for this many iterations.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the weights and the examples.")] = 0,
    time_axis: TimeAxis = None,
    shape: RawShape = None,
    dtype: RawType = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Train a generator on a run's samples, on the first 70% of a series, or on images.

    Losses go to MODEL.losses.csv. After an interruption, the same command resumes.

    Example: insitu-sr train series.h5 -o model.safetensors --arch doubleunet --preset cpu --minutes 10
    """
    communicator = initialize_ranks()
    from insitu_sr.core.filesystem import check_output
    from insitu_sr.storage.discovery import find_lost_steps
    from insitu_sr.training.loop import Schedule
    from insitu_sr.workflows.train import open_training_data, train_model

    check_output(output, force, source)
    options = {name: value for name, value in {"width": width, "ablation": ablation}.items() if value is not None}
    schedule = Schedule(iterations, minutes, seed)
    read_options = parse_read_options(var, time_axis, shape, dtype)
    factors = parse_scale(scale) if scale else None
    with open_training_data(source, read_options, factors, filter) as dataset, progress_display() as progress:
        notes = train_model(dataset, output, arch, preset, options, schedule, device, force, progress, communicator)
    print(f"Wrote {output} after {notes['iterations']:,} iterations")
    if notes.get("fields_won") == []:
        print("The network was no more accurate than spline interpolation on the validation samples.")
        print("This model therefore uses spline interpolation.")
    if not communicator.rank:
        exit_if_steps_lost(source, find_lost_steps(source))


def reconstruct(
    run: Annotated[Path, typer.Argument(help="A run, or with --model, a plain coarse series.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .bp, .h5, .nc, .zarr, .vtkhdf, .xdmf or .npy file. Default: RUN.sr.bp.",
        ),
    ] = None,
    var: Variables = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|NAME",
            help="A model, or pretrained, spline, linear, cubic, bicubic or tricubic. Default: fit the run's samples.",
        ),
    ] = None,
    no_fit: Annotated[
        bool,
        typer.Option(
            "--no-fit", help="Skip the fit. Use the pretrained weights where they beat the spline on the run's samples."
        ),
    ] = False,
    steps: Steps = ":",
    scale: Annotated[
        str | None, typer.Option(metavar="2.4|4,5,6", help="Output points for each coarse cell. Default: as written.")
    ] = None,
    shape: Annotated[str | None, typer.Option(metavar="N,N,N", help="The output's shape, instead of --scale.")] = None,
    region: Annotated[
        str | None, typer.Option(metavar="A:B,A:B,A:B", help="Reconstruct only this part of the original grid.")
    ] = None,
    memory: Annotated[str | None, typer.Option(metavar="2GB", help="A limit on each process's memory.")] = None,
    session: Session = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Reconstruct steps as they are written. It implies --no-fit.")
    ] = False,
    timeout: Annotated[float, typer.Option(min=0, help="With --follow, the seconds to wait for a step.")] = 600,
    interface: Annotated[
        str, typer.Option(metavar="NAME", help="With --follow, the network interface that reaches the writer's stream.")
    ] = "lo",
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Reconstruct a run on the full grid. After an interruption, the same command resumes.

    Example: insitu-sr reconstruct run.bp
    """
    communicator = initialize_ranks()
    from insitu_sr.workflows.memory_budget import keep_freed_memory
    from insitu_sr.workflows.reconstruct import ReconstructionRequest, get_default_output, reconstruct_file

    output = output or get_default_output(run)
    if scale and shape:
        raise ValueError("give either --scale or --shape, not both")
    if no_fit and model:
        raise ValueError("give either --model or --no-fit, not both")
    model = model or ("pretrained" if no_fit else None)
    output_shape = parse_integers("--shape", shape) if shape else None
    region_slices = [parse_range("--region", part) for part in region.split(",")] if region else None
    request = ReconstructionRequest(
        var or [],
        model,
        parse_steps(steps),
        parse_factors(scale),
        output_shape,
        region_slices,
        session,
        device,
        parse_bytes(memory),
    )
    if follow and (communicator.size > 1 or memory):
        raise ValueError("--follow runs in one process, and takes no --memory")
    if not memory:
        keep_freed_memory()
    if follow:
        from insitu_sr.workflows.follow import follow_run

        result = follow_run(
            run, output, request, interface, timeout, force, lambda step: print(f"Restored step {step}", flush=True)
        )
    else:
        with progress_display() as progress:
            result = reconstruct_file(run, output, request, force, progress, communicator)
    print(f"Wrote {output}")
    print_error_estimates(result.error_attrs)
    for name, masked_steps in result.masked_steps.items():
        print(f"{name!r} has NaN in its lost blocks at steps {format_steps(masked_steps)}")
    exit_if_steps_lost(run, result.lost_steps)


def export(
    model: Annotated[Path, typer.Argument(help="A trained model, or denoiser-1d, denoiser-2d or denoiser-3d.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="OUT", help="A .pt2 file for torch.export, or .pt for TorchScript."),
    ],
    force: Force = False,
) -> None:
    """Write a generator that runs without insitu-sr.

    Example: insitu-sr export model.safetensors -o generator.pt2
    """
    from insitu_sr.models.export.torch_export import export_model

    export_model(model, output, force)
    print(f"Wrote {output}")


def upscale(
    image: Annotated[Path, typer.Argument(help="A PNG, TIFF, BMP or JPEG, grey or colour.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The image to write.")],
    model: Annotated[str, typer.Option(metavar="FILE|NAME", help="A 2D model, or an interpolator such as bicubic.")],
    scale: Annotated[str | None, typer.Option(metavar="3.9", help="Default: the model's own, or 4.")] = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Upscale an image, keeping its bit depth.

    Example: insitu-sr upscale scan.png --model model.safetensors --scale 3.9 -o large.png
    """
    from insitu_sr.workflows.upscale_image import upscale_image

    with progress_display() as progress:
        rows, columns = upscale_image(image, output, model, parse_factors(scale), device, force, progress)
    print(f"Wrote {output}, {columns} × {rows} pixels")
