"""The base classes of the generators from the literature, which normalise by the range of their training data."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from insitu_sr.core.geometry import Box, Grid
from insitu_sr.core.separable_filter import get_centre_and_radius, normalise
from insitu_sr.models.base import Generator, ModelConfig, ScaledTensor, inference_context
from insitu_sr.models.protocols import StepWindow

HEADROOM = 1.25  # The training range maps to ±1 / HEADROOM, so that a tanh can exceed it.
MAX_RANGE_RATIO = 8  # A volume whose range is this much narrower than the training range is normalised by its own.


class NormalisedGenerator(Generator):
    """A generator that stores the range of its training data, and computes on values normalised by it."""

    value_range: Tensor
    halo = 4  # Cells of context around a tile, except at non-periodic boundaries.

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.ndim = len(config.scale)
        self.register_buffer("value_range", torch.tensor([-1.0, 1.0], dtype=torch.float64))

    def set_value_range(self, value_range: tuple[float, float]) -> None:
        """Store `value_range`, the minimum and maximum of the training data."""
        self.value_range.copy_(torch.tensor(value_range, dtype=torch.float64))

    def compute_normalisation_tensors(self, minimum: Tensor, maximum: Tensor) -> tuple[Tensor, Tensor]:
        """Return the float64 offset and unit for a coarse volume with values from `minimum` to `maximum`.

        They come from the training range, unless the volume's range is far outside it or far narrower, as another
        variable's may be. Then they come from the volume's range.
        """
        training_offset, training_radius = get_centre_and_radius(self.value_range[0], self.value_range[1])
        volume_offset, volume_radius = get_centre_and_radius(minimum, maximum)
        is_outside = (volume_offset - training_offset).abs() + volume_radius > HEADROOM * training_radius
        uses_volume_range = is_outside | (volume_radius < training_radius / MAX_RANGE_RATIO)
        offset = torch.where(uses_volume_range, volume_offset, training_offset)
        radius = torch.where(uses_volume_range, volume_radius, training_radius)
        return offset, radius * HEADROOM

    def compute_normalisation(self, minimum: float, maximum: float) -> tuple[float, float]:
        """Return `compute_normalisation_tensors` of `minimum` and `maximum`, as floats."""
        offset, unit = self.compute_normalisation_tensors(*self.value_range.new_tensor([minimum, maximum]))
        return offset.item(), unit.item()


class VolumeGenerator(NormalisedGenerator):
    """A generator that maps coarse volumes to fine volumes, at one scale."""

    @abstractmethod
    def forward(self, coarse: Tensor) -> Tensor:
        """Map `coarse` [batch, steps, *cells] to [batch, steps, *points], both normalised."""

    def predict_middle_step(self, windows: Tensor) -> Tensor:
        """Map `windows` [batch, 3, *cells] to their middle steps [batch, *points]. By default, only that is read."""
        return self.forward(windows[:, 1:2])[:, 0]

    @inference_context()
    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> ScaledTensor:
        """Return the fine `points` of `grid` at the middle step of `window`."""
        cells = grid.add_halo(grid.get_cell_box(points), self.halo)
        offset, unit = self.compute_normalisation(float(window[1].min()), float(window[1].max()))
        coarse = normalise(np.stack([grid.extract_cells(volume, cells) for volume in window]), offset, unit)
        fine = self.predict_middle_step(self.to_tensor(coarse)[None])[0]
        return ScaledTensor(fine[points.get_slices_in(grid.get_point_box(cells))], offset, unit)
