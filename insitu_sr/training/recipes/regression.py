"""Recipes that train a volume generator on random crops, with a pointwise loss."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from insitu_sr.core.geometry import Array
from insitu_sr.core.separable_filter import normalise
from insitu_sr.models.layers import resample_linear
from insitu_sr.models.volume_base import VolumeGenerator
from insitu_sr.training.datasets import TrainingDataset, compute_roughness
from insitu_sr.training.loop import Preset, Recipe, take_gradient_step
from insitu_sr.training.losses import compute_voxel_distance

EPOCHS = 20  # An epoch has one iteration for each step of the dataset.

type LossTerms = dict[str, Tensor]


class CropRecipe(Recipe):
    """Draws a batch of crops and runs the generator on it. Subclasses define the loss."""

    generator: VolumeGenerator
    betas = (0.9, 0.999)
    window_slice = slice(None)  # The steps of each crop that are trained on.

    def __init__(self, generator: VolumeGenerator, dataset: TrainingDataset, preset: Preset, seed: int) -> None:
        self.generator = generator
        self._dataset = dataset
        self._preset = preset
        generator.set_value_range(dataset.value_range)
        self.iterations = preset.iterations or EPOCHS * dataset.step_count
        self._optimiser = torch.optim.Adam(generator.parameters(), preset.learning_rate, self.betas, fused=True)
        self.state = {"generator": generator, "optimiser": self._optimiser}

    @abstractmethod
    def update_networks(self, real: Tensor, fake: Tensor, rate_factor: float) -> LossTerms:
        """Update every network once from the target `real` and the output `fake`, and return the losses.

        `rate_factor` multiplies the generator's learning rate.
        """

    def run_iteration(self, iteration: int, completed_fraction: float, rng: np.random.Generator) -> dict[str, float]:
        examples = [self._draw_example(rng) for _ in range(self._preset.batch)]
        coarse, real = (self.generator.to_tensor(np.stack(values)) for values in zip(*examples, strict=True))
        with self._preset.create_autocast(self.generator.device):
            fake = self.generator(coarse).float()
        is_unsampled = real.isnan()
        if is_unsampled.any():  # Where a run has no sample, both target and output are the interpolated input.
            interpolated = resample_linear(coarse, real.shape[2:])
            real = torch.where(is_unsampled, interpolated, real)
            fake = torch.where(is_unsampled, interpolated, fake)
        terms = self.update_networks(real, fake, self._preset.compute_rate_factor(iteration, completed_fraction))
        return {name: term.item() for name, term in terms.items()}

    def _draw_example(self, rng: np.random.Generator) -> list[Array]:
        """Return the normalised coarse and fine values of one crop."""
        candidates = [self._dataset.draw_crop(self._preset.crop, rng) for _ in range(self._preset.candidates)]
        crop = max(candidates, key=lambda candidate: compute_roughness(candidate.coarse[1]))
        offset, unit = self.generator.compute_normalisation(*crop.coarse_range)
        return [normalise(values[self.window_slice], offset, unit) for values in (crop.coarse, crop.fine)]


class RegressionRecipe(CropRecipe):
    """Minimises the mean squared error of the middle step."""

    window_slice = slice(1, 2)

    def update_networks(self, real: Tensor, fake: Tensor, rate_factor: float) -> LossTerms:
        loss = mse_loss(fake, real)
        take_gradient_step(self._optimiser, loss, rate_factor)
        return {"squared": loss}


class SrResNetRecipe(RegressionRecipe):
    presets: ClassVar = {
        "paper": Preset(crop=24, batch=16, learning_rate=1e-4),
        "cpu": Preset(
            {"width": 16, "blocks": 8, "end_kernel": 3},
            crop=8,
            batch=4,
            learning_rate=2e-3,
            anneal=True,
            bfloat16=True,
            iterations=4000,
        ),
    }


class SrcnnRecipe(RegressionRecipe):
    presets: ClassVar = {
        "paper": Preset(crop=8, batch=64, learning_rate=1e-4),
        "cpu": Preset(
            {"width": 32, "residual": True},
            crop=12,
            batch=8,
            learning_rate=2e-3,
            anneal=True,
            bfloat16=True,
            candidates=3,
            iterations=10_000,
        ),
    }


class EdsrRecipe(RegressionRecipe):
    """Minimises the mean absolute error instead, as its paper does."""

    presets: ClassVar = {
        "paper": Preset(crop=48, batch=16, learning_rate=1e-4),
        "cpu": Preset(
            {"width": 32, "blocks": 3, "residual": True},
            crop=16,
            batch=8,
            learning_rate=2e-3,
            anneal=True,
            bfloat16=True,
            candidates=3,
            iterations=10_000,
        ),
    }

    def update_networks(self, real: Tensor, fake: Tensor, rate_factor: float) -> LossTerms:
        loss = compute_voxel_distance(real, fake)
        take_gradient_step(self._optimiser, loss, rate_factor)
        return {"absolute": loss}
