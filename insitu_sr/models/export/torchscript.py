"""TorchScript, which torch has had no public way to write or read since 2.16."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def _require_jit() -> Iterator[Any]:
    if not hasattr(torch.jit, "trace"):
        raise ValueError(
            f"torch {torch.__version__} has no TorchScript: use a .pt2 file instead, "
            "or `pip install 'insitu-sr[torchscript]'` for a torch that has it"
        )
    with warnings.catch_warnings(action="ignore"):  # torch.jit warns that it is deprecated.
        yield torch.jit


def save_module(module: nn.Module, inputs: tuple[Tensor, ...], path: Path, extra_files: dict[str, str]) -> None:
    """Trace `module` on the example `inputs`, and write it to `path` with `extra_files`, a map from name to text."""
    with _require_jit() as jit:
        jit.save(jit.trace(module, inputs, check_trace=False), path, extra_files)


def load_module(path: Path, device: torch.device, extra_files: dict[str, str]) -> nn.Module:
    """Return the module at `path`, on `device`, and fill in the contents of the files named in `extra_files`."""
    with _require_jit() as jit:
        module: nn.Module = jit.load(path, device, extra_files)
    return module
