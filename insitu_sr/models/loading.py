"""Resolves a model's name or path to an upscaler. Torch is imported only if that upscaler needs it."""

from __future__ import annotations

import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from insitu_sr.models.interpolation import Bicubic, Cubic, Linear, Tricubic
from insitu_sr.models.pretrained_family import Pretrained
from insitu_sr.models.protocols import Interpolator, Upscaler
from insitu_sr.models.registry import DENOISER_CONFIG_NAME, DENOISER_NAME, EXPORT_SUFFIXES, PRETRAINED_NAME
from insitu_sr.models.spline import Spline

if TYPE_CHECKING:
    import torch

INTERPOLATORS: dict[str, type[Interpolator]] = {
    "spline": Spline,
    "linear": Linear,
    "cubic": Cubic,
    "bicubic": Bicubic,
    "tricubic": Tricubic,
}


def is_model_name(model: str | os.PathLike[str]) -> bool:
    """Return whether `model` names an interpolator or the pretrained generator, and so is not a path."""
    return model in (*INTERPOLATORS, "pretrained", PRETRAINED_NAME, DENOISER_NAME)


def is_export(path: Path) -> bool:
    """Return whether `path` is an export. Both kinds are zip files, which a model file never is."""
    return path.suffix.lower() in EXPORT_SUFFIXES and zipfile.is_zipfile(path)


def _is_denoiser_export(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return is_export(path) and any(name.endswith(f"/{DENOISER_CONFIG_NAME}") for name in archive.namelist())
    return False


def _resolve_device(name: str) -> torch.device:
    from insitu_sr.parallel.devices import resolve_device

    return resolve_device(name)


def load_upscaler(model: str | os.PathLike[str], device: str = "cpu") -> Upscaler:
    """Return the upscaler for `model`, with its weights on `device`.

    `model` is the name of an interpolator or of the pretrained generator, or the path of a model file or an export.
    """
    if isinstance(model, str) and model in INTERPOLATORS:
        return INTERPOLATORS[model]()
    is_pretrained = is_model_name(model)
    if not is_pretrained and not Path(model).is_file():
        raise FileNotFoundError(
            f"the model {model} is neither a file nor one of pretrained, {', '.join(INTERPOLATORS)}"
        )
    if is_pretrained or _is_denoiser_export(Path(model)):
        if device not in ("auto", "cpu"):  # A wrong name is reported at once.
            _resolve_device(device)
        if not is_pretrained:
            return Pretrained(device, Path(model).absolute())
        return Pretrained(device, None if model == PRETRAINED_NAME else DENOISER_NAME)
    from insitu_sr.models.export.torch_export import ExportedUpscaler
    from insitu_sr.models.serialization import load_model

    path = Path(model)
    torch_device = _resolve_device(device)
    return ExportedUpscaler(path, torch_device) if is_export(path) else load_model(path, torch_device)[0]
