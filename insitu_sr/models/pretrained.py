"""The default generator's weights that ship with the package, adapted to any scale. See pretraining/."""

import math
from pathlib import Path

import torch

from insitu_sr.core.geometry import Shape
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.compact import Compact
from insitu_sr.models.registry import DEFAULT_ARCHITECTURE, PRETRAINED_NAME, WEIGHTS_ROOT
from insitu_sr.models.serialization import build_generator, load_model
from insitu_sr.models.spline import compute_window_matrix
from insitu_sr.models.torch_settings import isolate_torch_settings

WEIGHTS_DIRECTORY = WEIGHTS_ROOT / PRETRAINED_NAME
SCALES = (2, 4, 8)


def get_weights_path(ndim: int, scale: int, directory: Path = WEIGHTS_DIRECTORY) -> Path:
    """Return the path in `directory` of the weights for `ndim` axes at `scale`."""
    return directory / f"{ndim}d-x{scale}.safetensors"


def transfer_weights(source: Compact, target: Compact) -> None:
    """Copy the weights of `source` to `target`, resampling the head to the scale of `target`.

    The head is specific to one filter. If the filters differ it is zeroed, so that `target` equals the spline.
    """
    head = source.head.weight.detach().unflatten(0, source.config.scale)
    for source_factor, target_factor in zip(source.config.scale, target.config.scale, strict=True):
        upsampling = compute_window_matrix((target_factor,) * source_factor, "mean")
        resampling = upsampling.reshape(target_factor, source_factor, source_factor).mean(1)
        head = torch.tensordot(head, torch.from_numpy(resampling).to(head), ([0], [1]))
    head = head.flatten(1).T * (source.config.filter == target.config.filter)
    target.load_state_dict(source.state_dict() | {"head.weight": head})


def load_pretrained_weights(generator: Compact) -> None:
    """Initialise `generator` from the weights for the nearest scale. Do nothing if its width differs from theirs."""
    scale = generator.config.scale
    mean_factor = math.prod(scale) ** (1 / max(len(scale) - scale.count(1), 1))  # Over the downsampled axes.
    nearest_scale = min(SCALES, key=lambda factor: abs(math.log(factor / mean_factor)))
    source = load_model(get_weights_path(len(scale), nearest_scale))[0]
    assert isinstance(source, Compact)
    if source.first.out_channels == generator.first.out_channels:
        transfer_weights(source, generator)


@isolate_torch_settings()
def load_pretrained_generator(scale: Shape, device: torch.device) -> Compact:
    """Return the shipped upscaler for `scale` and the mean filter, on `device`."""
    generator = build_generator(ModelConfig(DEFAULT_ARCHITECTURE, scale, "mean"))
    assert isinstance(generator, Compact)
    load_pretrained_weights(generator)
    generator.name = PRETRAINED_NAME
    return generator.to(device).eval()
