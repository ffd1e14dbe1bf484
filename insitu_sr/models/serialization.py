"""Builds, saves and loads generators. A model file is safetensors with a JSON header, and holds no code."""

import inspect
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from insitu_sr.models.base import Generator, ModelConfig
from insitu_sr.models.registry import get_generator_class
from insitu_sr.models.torch_settings import isolate_torch_settings

FORMAT_VERSION = 1
_METADATA_KEY = "insitu_sr"
_SEED_LOCK = threading.RLock()  # The default dtype and the random generator are process-wide.


@contextmanager
def seeded_initialisation(seed: int) -> Iterator[None]:
    """Create layers in float32 with weights drawn from `seed`, and then restore the caller's settings."""
    with _SEED_LOCK, isolate_torch_settings(), torch.random.fork_rng(devices=[]):
        previous_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            torch.default_generator.manual_seed(seed)
            yield
        finally:
            torch.set_default_dtype(previous_dtype)


def build_generator(config: ModelConfig, seed: int = 0) -> Generator:
    """Return the untrained generator that `config` describes, with weights drawn from `seed`."""
    generator_class = get_generator_class(config.arch)
    if unknown_options := config.options.keys() - inspect.signature(generator_class).parameters:
        raise ValueError(f"{config.arch} has no option {', '.join(unknown_options)}")
    with seeded_initialisation(seed):
        generator: Generator = generator_class(config, **config.options)
    return generator


def serialize_model(generator: Generator, notes: dict[str, Any]) -> bytes:
    """Return the contents of the model file for `generator`. `notes` says how it was trained."""
    header = json.dumps({"format": FORMAT_VERSION, "config": asdict(generator.config), "notes": notes})
    weights = {name: tensor.cpu().contiguous() for name, tensor in generator.state_dict().items()}
    return save(weights, {_METADATA_KEY: header})


def save_model(generator: Generator, notes: dict[str, Any], path: Path) -> None:
    """Write `generator` to `path`. `notes` says how it was trained."""
    path.write_bytes(serialize_model(generator, notes))


@isolate_torch_settings()
def load_model(path: Path, device: torch.device | str = "cpu") -> tuple[Generator, dict[str, Any]]:
    """Return the generator in the model file `path`, on `device`, and its training notes."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_METADATA_KEY])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        if header["format"] != FORMAT_VERSION:
            raise ValueError(f"it has format version {header['format']}, so upgrade insitu-sr")
        generator = build_generator(ModelConfig.from_dict(header["config"]))
        generator.load_state_dict(weights)
        for name, tensor in weights.items():
            if not tensor.isfinite().all():
                raise ValueError(f"some of its weights are not finite, in {name!r}")
        notes = header["notes"]
    except KeyError:
        raise ValueError(f"{path} is not an insitu-sr model: it has no config") from None
    except (SafetensorError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a usable insitu-sr model: {error}") from None
    return generator.to(device).eval(), notes
