"""Times downsampling on a GPU, the Writer on GPU arrays with its kernels, and reading to a GPU.

python benchmarks/gpu.py
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import measure_seconds, write_step
from torch import Tensor
from torch.nn import functional

import insitu_sr
from insitu_sr import Writer, _core, downsample
from insitu_sr.cli.terminal import print_table
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.core.geometry import format_shape

STEP_COUNT = 12
SOLVER_SECONDS = 0.15  # The pause between asynchronous steps, in which the last one is coded.
WRITER_CASES: list[tuple[int, dict[str, Any]]] = [
    (512, {}),
    (512, {"threads": "auto"}),
    (512, {"asynchronous": True}),
    (512, {"threads": "auto", "psnr": 60}),
    (512, {"threads": "auto", "max_error": 0.02}),
    (512, {"threads": "auto", "ratio": 500}),
    (512, {"threads": "auto", "psnr": 0}),
    (256, {}),
    (256, {"threads": "auto", "max_relative_error": 0.05}),
    (128, {}),
]


def measure_gpu_seconds(function: Callable[[], object], call_count: int = 20) -> float:
    """Return the median time of `function`, from rounds of `call_count` calls that each end in a synchronisation."""

    def run_round() -> None:
        for _ in range(call_count):
            function()
        torch.cuda.synchronize()

    return statistics.median(measure_seconds(run_round) for _ in range(5)) / call_count


def measure_kernels(label: str, array: Tensor, scale: int, copy_rate: float) -> list[str]:
    """Return the row for downsampling `array` by `scale`, with `label` after its name. `copy_rate` is in bytes/s."""
    pool = functional.avg_pool3d if array.ndim == 3 else functional.avg_pool2d
    mode = "trilinear" if array.ndim == 3 else "bilinear"
    functions = [
        partial(downsample, array, scale),
        partial(pool, array[None, None], scale),
        partial(downsample, array, scale, "trilinear"),
        partial(functional.interpolate, array[None, None], [length // scale for length in array.shape], mode=mode),
    ]
    times = list(map(measure_gpu_seconds, functions))
    name = f"{format_shape(array.shape)} {str(array.dtype).removeprefix('torch.')}{label}"
    bandwidth_fraction = array.nbytes * (1 + scale**-array.ndim) / times[0] / copy_rate
    return [name, str(scale), f"{bandwidth_fraction:.0%}", *(f"{1e3 * seconds:.3f}" for seconds in times)]


def print_kernel_table() -> None:
    """Print the times of our downsampling kernels and torch's."""
    draw_array = partial(torch.rand, device="cuda")
    source = draw_array(1024, 1024, 1024)
    copy_rate = 2 * source.nbytes / measure_gpu_seconds(partial(torch.empty_like(source).copy_, source))
    print(f"{torch.cuda.get_device_name()}: a copy moves {copy_rate / 1e9:,.0f} GB/s, read and written")
    sizes_and_scales = [(128, 4), (256, 4), (512, 4), (1024, 4), (768, 2), (750, 5), (768, 8)]
    rows = [
        *(measure_kernels("", draw_array(size, size, size), scale, copy_rate) for size, scale in sizes_and_scales),
        measure_kernels("", draw_array(512, 512, 512).double(), 4, copy_rate),
        measure_kernels(", ghost cells", draw_array(774, 774, 774)[3:-3, 3:-3, 3:-3], 4, copy_rate),
        measure_kernels("", draw_array(16384, 16384), 4, copy_rate),
    ]
    header = ["input", "scale", "of a copy's rate", "mean, ms", "avg_pool, ms", "trilinear, ms", "interpolate, ms"]
    print_table([header, *rows])


def make_field(size: int, step: int) -> Tensor:
    """Return `step` of a smooth, slowly changing field of `size`³ points on the GPU."""
    generator = torch.Generator("cuda").manual_seed(0)
    initial, rate = torch.randn(2, 1, 1, *[size // 8] * 3, device="cuda", generator=generator)
    field: Tensor = functional.interpolate(initial + rate * step / 16, [size] * 3, mode="trilinear")[0, 0]
    return field.tanh()


def time_steps(path: str, blocks: Sequence[Tensor], options: dict[str, Any], is_copied: bool = False) -> list[float]:
    """Write `blocks` to `path` with `options`, and return for how long each stalls the caller and its stream.

    With `is_copied`, each block is first copied to the host.
    """

    def write_block(block: Tensor) -> None:
        write_step(writer, block.cpu() if is_copied else block)
        torch.cuda.current_stream().synchronize()

    times = []
    torch.cuda.synchronize()
    with Writer(path, mode="w", **options) as writer:
        for block in blocks:
            times.append(measure_seconds(partial(write_block, block)))
            time.sleep(SOLVER_SECONDS * options.get("asynchronous", False))
    return times


def measure_writer(blocks: Sequence[Tensor], options: dict[str, Any], is_copied: bool = False) -> list[str]:
    """Return the table row for the arguments of `time_steps`."""
    before = _core.get_device_counters()
    first_time, *times = time_steps("run.bp", blocks, options, is_copied)
    counts = {name: count - before[name] for name, count in _core.get_device_counters().items()}
    with insitu_sr.open("run.bp", "spline") as run:
        error = run["u"].measure_error()
    return [
        f"{len(blocks[0])}³",
        " ".join([*(f"{name}={value}" for name, value in options.items()), "copied first" * is_copied]),
        *(f"{1e3 * seconds:.2f}" for seconds in (statistics.median(times), max(times), first_time)),
        f"{sum(block.nbytes for block in blocks) / get_disk_bytes(Path('run.bp')):.0f}",
        f"{error.psnr.min():.2f}" if error else "",
        f"{counts['rounds'] / max(counts['fields'], 1):.1f}",
        str(counts["fallbacks"]),
    ]


def print_writer_table(series: dict[int, list[Tensor]]) -> None:
    """Print the stall of a step in each of WRITER_CASES. `series` has the steps of each size."""
    rows = [measure_writer(series[size][:8], options) for size, options in WRITER_CASES]
    rows.append(measure_writer(series[512][:4], {"threads": "auto"}, is_copied=True))
    header = ["grid", "options", "median, ms", "worst, ms", "first, ms", "ratio", "PSNR", "rounds", "fallbacks"]
    print_table([header, *rows])


def print_profile(blocks: Sequence[Tensor]) -> None:
    """Print the kernels, copies and CUDA calls that take the most time in a later step of `blocks`."""
    with Writer("run.bp", mode="w") as writer:
        for block in blocks[:3]:
            write_step(writer, block)
        with torch.profiler.profile() as profile:
            for block in blocks[3:]:
                write_step(writer, block)
    step_count = len(blocks) - 3
    events = [
        (event.device_time_total or event.cpu_time_total, event.count, event.key) for event in profile.key_averages()
    ]
    rows = [
        [
            f"{microseconds / 1e3 / step_count:.3f}",
            f"{count / step_count:.1f}",
            name.replace("(anonymous namespace)::", "")[:60],
        ]
        for microseconds, count, name in sorted(events, reverse=True)[:10]
    ]
    print_table([["ms a step", "calls", "at the default quality"], *rows])


def measure_reader(path: str, model: str | None) -> tuple[float, float]:
    """Return the points a second of reading `path` to the GPU with `model`, and the time of its first two steps."""

    def read_steps(steps: range) -> None:
        for step in steps:
            variable.read(step, out=out)
        torch.cuda.synchronize()

    with insitu_sr.open(path, model) as run:
        variable = run["u"]
        out = torch.empty(variable.shape[1:], device="cuda")
        start_seconds = measure_seconds(partial(read_steps, range(2)))
        step_seconds = measure_seconds(partial(read_steps, range(2, len(variable)))) / (len(variable) - 2)
    return out.numel() / step_seconds, start_seconds


def print_reader_table(blocks: Sequence[Tensor]) -> None:
    """Print the rates of `Variable.read` into a GPU tensor, for runs of `blocks`."""
    cases: list[tuple[int, list[str | None]]] = [
        (40, ["spline"]),
        (60, ["spline"]),
        (0, ["spline", "pretrained"]),
        (40, [None]),
    ]
    print("grid  written with  model       Gvoxel/s  first two steps, s")
    for psnr, models in cases:
        time_steps("run.bp", blocks, {"psnr": psnr, "threads": "auto"})
        for model in models:
            rate, start_seconds = measure_reader("run.bp", model)
            print(
                f"{len(blocks[0])}³  psnr={psnr:<7}  {model or 'default':<10}  {rate / 1e9:<8.2f}  {start_seconds:.2f}"
            )


def main() -> None:
    series = {size: [make_field(size, step) for step in range(STEP_COUNT)] for size in (128, 256, 512)}
    print_kernel_table()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        print_writer_table(series)
        print_profile(series[512])
        print_reader_table(series[512])


if __name__ == "__main__":
    main()
