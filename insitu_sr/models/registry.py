"""The generator architectures that users can name. Each is imported on first use, so this does not import torch."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

DEFAULT_ARCHITECTURE = "compact"
PRETRAINED_NAME = "pretrained-1"  # Released weights never change, so better ones will take the next number.
DENOISER_NAME = "pretrained-2"  # It denoises decoded values, and upscales a coarse grid as PRETRAINED_NAME does.
DENOISER_CONFIG_NAME = "insitu_sr_denoiser.json"  # The file that marks an export as a denoiser's.
EXPORT_SUFFIXES = (".pt", ".pt2")
WEIGHTS_ROOT = Path(__file__).with_name("weights")
ARCHITECTURES = {
    "compact": "insitu_sr.models.compact:Compact",
    "doubleunet": "insitu_sr.models.doubleunet:DoubleUNet",
    "ssr-tvd": "insitu_sr.models.baselines.ssr_tvd:SsrTvd",
    "srresnet": "insitu_sr.models.baselines.srresnet:SrResNet",
    "ow-slr": "insitu_sr.models.ow_slr:OwSlr",
    "liif": "insitu_sr.models.baselines.liif:Liif",
    "srcnn": "insitu_sr.models.baselines.srcnn:Srcnn",
    "edsr": "insitu_sr.models.baselines.edsr:Edsr",
}


def get_denoiser_path(ndim: int) -> Path:
    """Return the path of the shipped denoiser for `ndim` axes."""
    return WEIGHTS_ROOT / DENOISER_NAME / f"denoiser-{ndim}d.safetensors"


def check_architecture(arch: str) -> None:
    """Raise ValueError unless `arch` names an architecture."""
    if arch not in ARCHITECTURES:
        raise ValueError(f"there is no architecture {arch!r}: choose from {', '.join(ARCHITECTURES)}")


def get_generator_class(arch: str) -> Any:
    """Import and return the `Generator` subclass of the architecture `arch`."""
    check_architecture(arch)
    return resolve_name(ARCHITECTURES[arch])
