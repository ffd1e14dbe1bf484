"""The base class of every neural generator, its configuration, and its output type."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from insitu_sr.core.geometry import Array, Box, Grid, Shape, format_shape
from insitu_sr.models.protocols import Restored, StepWindow
from insitu_sr.models.torch_settings import isolate_torch_settings


@dataclass(frozen=True)
class ModelConfig:
    """Everything needed to rebuild a generator, except its weights. The field names are keys in model files."""

    arch: str
    scale: Shape
    filter: str
    options: dict[str, Any] = field(default_factory=dict)  # Keyword arguments of the generator's class.

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> ModelConfig:
        """Return the configuration that `stored`, the JSON form of `dataclasses.asdict`, describes."""
        return cls(stored["arch"], tuple(stored["scale"]), stored["filter"], stored["options"])

    def get_incompatibility(self, grid: Grid, any_scale: bool = False) -> str | None:
        """Return the reason why the model cannot restore `grid`, or None. `any_scale` skips the scale check."""
        if len(self.scale) != grid.ndim:
            return f"it was trained in {len(self.scale)}D, and the data is {grid.ndim}D"
        if not any_scale and self.scale != grid.scale:
            return (
                f"it was trained for scale {format_shape(self.scale)}, "
                f"and the data has scale {format_shape(grid.scale)}"
            )
        if self.filter != grid.filter:
            return f"it was trained for the {self.filter} filter, and the data has the {grid.filter} filter"
        return None


class Generator(nn.Module, ABC):
    """A neural `Upscaler`. The attribute names of its layers and parameters are keys in model files."""

    receptive_radius: int | None = None

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.name = config.arch
        self.scale: Shape | None = config.scale
        self.filter: str | None = config.filter

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def max_tile_cells(self) -> int | None:
        return None

    @property
    def supports_threads(self) -> bool:
        return False

    def to_tensor(self, array: Array) -> Tensor:
        """Return `array` as a tensor on the generator's device."""
        return torch.as_tensor(array, device=self.device)

    def get_incompatibility(self, grid: Grid) -> str | None:
        """Return the reason why `grid` cannot be restored, or None if it can."""
        return self.config.get_incompatibility(grid, any_scale=self.scale is None)

    @abstractmethod
    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> Restored:
        """Return the fine `points` of `grid` at the middle step of `window`."""


@dataclass(frozen=True)
class ScaledTensor:
    """`offset + unit * values`, on any device."""

    values: Tensor
    offset: float = 0.0
    unit: float = 1.0

    def store(self, out: Array) -> None:
        """Write the denormalised values to `out`. This may overwrite `values`, so call it only once."""
        target = torch.from_numpy(out)
        with inference_context():
            values = self.values.to(target.dtype).mul_(self.unit)
            if values.is_cpu:
                torch.add(values, self.offset, out=target)
            else:
                target.copy_(values.add_(self.offset))


@contextmanager
def inference_context() -> Iterator[None]:
    """Disable gradients and the caller's torch settings, and raise MemoryError if the GPU runs out of memory."""
    try:
        with isolate_torch_settings(), torch.inference_mode():
            yield
    except torch.OutOfMemoryError:
        raise MemoryError("the GPU is out of memory: free some, or pass --device cpu") from None
