"""Supplies a Reconstructor with its upscalers. Torch is imported only when a network is needed."""

import functools
from collections.abc import Sequence

from insitu_sr.core.progress import Progress
from insitu_sr.models.protocols import ModelFamily, Upscaler
from insitu_sr.models.registry import DENOISER_NAME
from insitu_sr.reader.correction import Corrector
from insitu_sr.reader.denoising import DenoisedSeries
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.storage.stored_run import StoredVariable


def create_reconstructor(
    variable: StoredVariable, model: Upscaler | None, progress: Progress, device: str | None
) -> Reconstructor:
    """Return the Reconstructor of `variable` that uses `model`.

    Without `model`, the first step that needs a generator fits one on `device`, and reports to `progress`.
    If `device` is None too, only a cached fit is used, and otherwise the spline. Stored detail is denoised on
    `device`, unless that is None or `model` is neither the latest pretrained one nor an exported denoiser.
    """
    load_upscalers = functools.partial(_load_upscalers, variable, model, progress, device)
    reconstructor = Reconstructor(variable, model, load_upscalers, device)
    denoiser = model.denoiser if isinstance(model, ModelFamily) else None if model else DENOISER_NAME
    if denoiser and device and variable.layout.is_downsampled:
        reconstructor.denoised = DenoisedSeries(
            reconstructor.series, Corrector(denoiser, variable.grid, device), progress
        )
    return reconstructor


def _load_upscalers(
    variable: StoredVariable, model: Upscaler | None, progress: Progress, device: str | None
) -> tuple[Sequence[Upscaler], str | None]:
    if isinstance(model, ModelFamily):
        from insitu_sr.reader.model_selection import select_upscalers

        return select_upscalers(model.select_for_grid(variable.grid), variable), None
    if model:
        return [model] * variable.field_count, None
    from insitu_sr.training.fine_tuning import get_fitted_upscalers

    return get_fitted_upscalers(variable, progress, device)
