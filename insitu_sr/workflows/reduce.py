"""`reduce`: feeds a series on disk to the public Writer, a step at a time, as a simulation would."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from insitu_sr import _core
from insitu_sr.core.attributes import record_attribute_types
from insitu_sr.core.filesystem import atomic_output
from insitu_sr.core.geometry import Box
from insitu_sr.core.options import Options
from insitu_sr.core.progress import Progress, track_progress
from insitu_sr.formats.cf.packing import plan_packing
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.formats.reduction_rules import compute_ensemble_psnr, get_axis_scales, must_be_lossless
from insitu_sr.formats.registry import open_dataset
from insitu_sr.formats.repeated_arrays import find_repeated_arrays
from insitu_sr.parallel.communicator import Communicator
from insitu_sr.workflows.reduction_schedule import assign_blocks, split_into_sessions
from insitu_sr.workflows.settings import Settings, get_keywords, has_default_quality
from insitu_sr.writer.writer import Writer

_LOSSLESS_OPTIONS = Options(scale=1)  # with no fill value, since a coordinate may equal it


def _select_options(dataset: Dataset, read_options: ReadOptions, settings: Settings) -> dict[str, Options]:
    """Return the options of each variable of `dataset`."""
    options_by_name = settings.resolve_options(name for name, s in dataset.variables.items() if not s.is_auxiliary)
    default_fields = []
    for name, series in dataset.variables.items():
        is_named = settings.is_named(name) or (bool(read_options.names) and read_options.is_requested(name))
        if must_be_lossless(series, is_named):
            options_by_name[name] = _LOSSLESS_OPTIONS
            continue
        options = options_by_name[name]
        options_by_name[name] = replace(options, scale=get_axis_scales(series, options.scale))
        if has_default_quality(options):
            default_fields.append(name)
            options_by_name[name] = replace(options_by_name[name], psnr=compute_ensemble_psnr(series))
    for name in find_repeated_arrays(dataset, default_fields):
        options_by_name[name] = replace(_LOSSLESS_OPTIONS, fill_value=options_by_name[name].fill_value)
    return options_by_name


def _put_block(writer: Writer, series: Series, step_index: int, box: Box, options: Options) -> None:
    attrs = record_attribute_types(series.attrs)
    values = series.read_part(step_index, box)
    writer.put(series.name, values, series.shape, box.start, attrs=attrs, **get_keywords(options))


def _open_writer(path: Path, dataset: Dataset, thread_count: int, communicator: Communicator) -> Writer:
    """With a second thread, encoding overlaps the reading of the next step."""
    attrs = record_attribute_types(dataset.attrs)
    return Writer(path, communicator.comm, attrs=attrs, threads=thread_count, asynchronous=thread_count > 1)


def reduce_file(
    input_path: Path,
    run_path: Path,
    read_options: ReadOptions,
    settings: Settings,
    force: bool,
    thread_count: int,
    progress: Progress,
    communicator: Communicator,
) -> Dataset:
    """Read `input_path` with `read_options`, write the run `run_path` with `settings`, and return the input.

    It is collective over `communicator`, encodes on `thread_count` threads of each rank, and reports to `progress`.
    `force` replaces an existing run.
    A variable that is not a field is stored losslessly, unless `read_options` or `settings` names it.
    """
    with open_dataset(input_path, read_options) as dataset, ExitStack() as stack:
        temporary_path = communicator.run_on_root(
            lambda: stack.enter_context(atomic_output(run_path, force, input_path))
        )
        options_by_name = communicator.run_on_root(lambda: _select_options(dataset, read_options, settings))
        dataset, options_by_name = plan_packing(dataset, options_by_name, communicator)
        sessions = split_into_sessions(dataset, settings.defaults.keyframe_interval, communicator.size)
        session = communicator.rank * len(sessions) // communicator.size
        session_paths = [temporary_path, *(temporary_path.with_name(f".{index}") for index in range(1, len(sessions)))]
        group = communicator.split(session)
        local_blocks = assign_blocks(dataset, options_by_name, group)
        entries_by_step = dataset.group_by_step()

        def write_step(writer: Writer, step: int) -> None:
            with writer.step(time=dataset.times[step]):
                for series, step_index in entries_by_step[step]:
                    if box := local_blocks.get(series.name):
                        _put_block(writer, series, step_index, box, options_by_name[series.name])

        with ExitStack() as writer_stack:
            with communicator.share_errors():
                writer = writer_stack.enter_context(_open_writer(session_paths[session], dataset, thread_count, group))
            for offset in track_progress(range(max(map(len, sessions))), f"Reducing {input_path.name}", progress):
                with communicator.share_errors():
                    if offset < len(sessions[session]):
                        write_step(writer, sessions[session][offset])
            with communicator.share_errors():
                writer_stack.close()
        if communicator.rank == 0:
            for index, path in enumerate(session_paths[1:], 1):
                path.rename(temporary_path / f"{_core.SESSION_PREFIX}{index}")
        return dataset
