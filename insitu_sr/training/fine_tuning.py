"""Fine-tunes the default generator on a run's samples. The result is cached outside the run."""

import hashlib
import math
import threading
import warnings
from typing import Any

from insitu_sr.core.progress import Progress
from insitu_sr.models.base import Generator, ModelConfig
from insitu_sr.models.compact import MAX_POINTS_PER_CELL, Compact
from insitu_sr.models.protocols import Upscaler
from insitu_sr.models.registry import DEFAULT_ARCHITECTURE
from insitu_sr.models.serialization import build_generator, load_model, serialize_model
from insitu_sr.models.spline import Spline
from insitu_sr.models.torch_settings import isolate_torch_settings
from insitu_sr.parallel.devices import resolve_device
from insitu_sr.storage.result_cache import hash_file, write_cache_file
from insitu_sr.storage.stored_run import StoredVariable
from insitu_sr.training.datasets import RunDataset, TooFewSamplesError
from insitu_sr.training.loop import Preset, Schedule, run_training
from insitu_sr.training.model_cache import DEFAULT_FIT, get_fit_path
from insitu_sr.training.recipes.compact import ShortFitRecipe

MAX_SAMPLE_POINTS = 1 << 21  # For each field.
MAX_DECODED_CELLS = 1 << 26

_FIT_LOCK = threading.RLock()  # Threads that need the same fit compute it once.


@isolate_torch_settings()
def get_fitted_upscalers(
    variable: StoredVariable, progress: Progress, device: str | None
) -> tuple[list[Upscaler], str | None]:
    """Return an upscaler for each field of `variable`, and the digest of the fit's file if there is one.

    A field gets the fitted network if it beat the spline on the validation set, and else the spline.
    `progress` is called during a fit. If `device` is None, only the cache is tried.
    """
    improved_fields: list[int] = []
    digest = None
    if math.prod(variable.grid.scale) <= MAX_POINTS_PER_CELL:
        try:
            with _FIT_LOCK:
                generator, notes, digest = _load_or_fit_generator(variable, progress, device)
            improved_fields = notes["fields_won"]
        except TooFewSamplesError:
            pass
    return [generator if field in improved_fields else Spline() for field in range(variable.field_count)], digest


def _load_or_fit_generator(
    variable: StoredVariable, progress: Progress, device: str | None
) -> tuple[Generator, dict[str, Any], str]:
    cache_path = get_fit_path(variable)
    try:
        return *load_model(cache_path, resolve_device(device or "cpu")), hash_file(cache_path)
    except (OSError, ValueError):
        if device is None:
            raise TooFewSamplesError("no fit is cached") from None
    schedule = Schedule()
    config = ModelConfig(DEFAULT_ARCHITECTURE, variable.grid.scale, variable.grid.filter)
    generator = build_generator(config, schedule.seed).to(resolve_device(device))
    assert isinstance(generator, Compact)
    dataset = RunDataset(variable, MAX_SAMPLE_POINTS * variable.field_count, MAX_DECODED_CELLS)
    recipe = ShortFitRecipe(generator, dataset, Preset(**DEFAULT_FIT), schedule.seed)
    notes = run_training(recipe, schedule, f"Fitting {variable.name}", progress)
    del notes["seconds"]  # Equal weights must give equal files.
    contents = serialize_model(generator, notes)
    try:
        write_cache_file(cache_path, lambda temporary_path: temporary_path.write_bytes(contents))
    except OSError as error:  # The cache only saves time.
        warnings.warn(f"the fit is not cached ({error}): set INSITU_SR_CACHE to a writable directory", stacklevel=2)
    return generator, notes, hashlib.sha256(contents).hexdigest()
