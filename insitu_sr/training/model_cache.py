"""The settings and cache path of a run's default fit. This module does not import torch."""

from pathlib import Path
from typing import Any

from insitu_sr.storage.result_cache import get_cache_path
from insitu_sr.storage.samples import select_sampled_steps
from insitu_sr.storage.stored_run import StoredVariable

DEFAULT_FIT: dict[str, Any] = {
    "batch": 16,
    "learning_rate": 1.2e-2,
    "anneal": True,
    "iterations": 300,
    "warm_up_iterations": 25,
}


def get_fit_path(variable: StoredVariable) -> Path:
    """Return the cache path of the default fit of `variable`."""
    return get_cache_path(variable, select_sampled_steps(variable), DEFAULT_FIT, ".safetensors")
