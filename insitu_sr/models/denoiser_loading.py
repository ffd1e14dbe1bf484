"""Loads the shipped denoisers, and exports of a denoiser."""

import functools
import threading
from pathlib import Path

import torch

from insitu_sr.models.denoising.denoiser import load_denoiser
from insitu_sr.models.denoising.denoiser_inference import Network
from insitu_sr.models.protocols import DenoiserSource
from insitu_sr.models.registry import DENOISER_CONFIG_NAME, get_denoiser_path

_LOAD_LOCK = threading.Lock()


def load_network(source: DenoiserSource, ndim: int, device: torch.device) -> Network | None:
    """Return the network of `source` for `ndim` axes on `device`, or None if it has none. Threads share it."""
    with _LOAD_LOCK:
        if not isinstance(source, Path):
            return _load_shipped(ndim, device)
        network, export_ndim = _load_export(source, source.stat().st_mtime_ns, device)
    return network if export_ndim == ndim else None


@functools.cache
def _load_shipped(ndim: int, device: torch.device) -> Network:
    return load_denoiser(get_denoiser_path(ndim)).to(device)


@functools.lru_cache(4)
def _load_export(path: Path, modification_time: int, device: torch.device) -> tuple[Network, int]:
    """`modification_time` is part of the cache key, since the file may be replaced."""
    from insitu_sr.models.export.torch_export import load_export

    module, config = load_export(path, device, DENOISER_CONFIG_NAME)
    return module, config["ndim"]
