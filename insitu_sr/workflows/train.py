"""`train`: from a run, a series or a directory of images to a model file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from insitu_sr import _core
from insitu_sr.core.downsampling import Scale, validate_scale
from insitu_sr.core.filesystem import atomic_output, check_output
from insitu_sr.core.options import Options
from insitu_sr.core.progress import Progress
from insitu_sr.formats.dataset import select_main_series, select_single_variable
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.formats.registry import contains_dataset, open_dataset
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.serialization import build_generator, save_model
from insitu_sr.parallel.communicator import Communicator
from insitu_sr.parallel.devices import resolve_device
from insitu_sr.storage.discovery import is_run, open_run
from insitu_sr.training.checkpoint import Checkpointer
from insitu_sr.training.datasets import RunDataset, SeriesDataset, TrainingDataset
from insitu_sr.training.distributed import join_process_group
from insitu_sr.training.loop import Schedule, run_training
from insitu_sr.training.recipes.registry import get_recipe_class


@contextmanager
def open_training_data(
    path: Path, options: ReadOptions, scale: Scale | None, filter: str | None
) -> Iterator[TrainingDataset]:
    """Open the run, series or image directory `path` with `options`.

    `scale` and `filter` say how to downsample it. For a run, they must be None or those that it was written with.
    """
    name = next(iter(options.names), None)
    if is_run(path):
        with closing(open_run(path)) as run:
            downsampled = {key: item for key, item in run.variables.items() if item.layout.is_downsampled}
            variable = select_single_variable(downsampled, name, path)
            run_scale = variable.layout.scale
            if scale not in (None, run_scale, max(run_scale)) or filter not in (None, variable.grid.filter):
                raise ValueError(
                    f"{path} was written with its own scale {run_scale} and filter {variable.grid.filter!r}: "
                    "omit --scale and --filter"
                )
            yield RunDataset(variable)
    elif path.is_dir() and not contains_dataset(path, options):
        yield _open_images(path, _core.DEFAULT_SCALE if scale is None else scale, filter)
    else:
        with open_dataset(path, options) as dataset:
            series = select_main_series(dataset, name, path)
            layout = _core.resolve_layout(Options(scale, filter).to_option_map(), series.dtype, series.shape)
            if not layout.is_downsampled:
                raise ValueError(f"{series.name!r} is {series.dtype} of shape {series.shape}, which is not downsampled")
            yield SeriesDataset(series, layout)


def _open_images(directory: Path, scale: Scale, filter: str | None) -> TrainingDataset:
    from insitu_sr.formats.images import list_images
    from insitu_sr.training.image_dataset import ImageDataset

    paths = list_images(directory)
    if not paths:
        raise ValueError(f"{directory} has no PNG, TIFF, BMP or JPEG image, and no file of another supported format")
    if filter is not None:
        raise ValueError("images are always downsampled by bicubic interpolation: omit --filter")
    factors = validate_scale(scale)
    return ImageDataset(directory.resolve().name, paths, (factors, factors) if isinstance(factors, int) else factors)


def train_model(
    dataset: TrainingDataset,
    output_path: Path,
    architecture: str,
    preset_name: str | None,
    generator_options: dict[str, Any],
    schedule: Schedule,
    device: str,
    force: bool,
    progress: Progress,
    communicator: Communicator,
) -> dict[str, Any]:
    """Train `architecture` on `dataset` on `device` according to `schedule`, and return the training's notes.

    `generator_options` override those of the preset `preset_name`. The model goes to `output_path`, which `force`
    lets it replace. The call is collective over `communicator` and reports to `progress`. After an interruption,
    the same call resumes from the last checkpoint.
    """
    check_output(output_path, force)
    recipe_class = get_recipe_class(architecture)
    preset_name = preset_name or next(iter(recipe_class.presets))
    if preset_name not in recipe_class.presets:
        raise ValueError(f"{architecture} has no preset {preset_name!r}: choose from {', '.join(recipe_class.presets)}")
    preset = recipe_class.presets[preset_name]
    config = ModelConfig(architecture, dataset.grid.scale, dataset.grid.filter, preset.options | generator_options)
    generator = build_generator(config, schedule.seed).to(resolve_device(device))
    data_identity = dataset.name, dataset.grid, dataset.step_count, dataset.value_range
    with join_process_group(communicator):
        identity = repr((config, preset, schedule, data_identity, communicator.size))
        checkpointer = Checkpointer(output_path, identity, force)
        recipe = recipe_class(generator, dataset, preset, schedule.seed)
        if not recipe.iterations:
            raise ValueError(f"{dataset.name!r} has too few samples to train on")
        notes = run_training(recipe, schedule, f"Training {architecture}", progress, checkpointer)
    if not communicator.rank:
        with atomic_output(output_path, force) as temporary_path:
            save_model(generator, notes | {"preset": preset_name, "variable": dataset.name}, temporary_path)
        checkpointer.checkpoint_path.unlink()
    return notes
