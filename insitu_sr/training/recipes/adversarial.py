"""The GAN recipes of SSR-DoubleUNetGAN and SSR-TVD."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from insitu_sr.models.baselines.ssr_tvd import create_strided_discriminator
from insitu_sr.models.discriminator import Discriminator, create_contracting_discriminator
from insitu_sr.models.serialization import seeded_initialisation
from insitu_sr.models.volume_base import VolumeGenerator
from insitu_sr.training import losses
from insitu_sr.training.datasets import TrainingDataset
from insitu_sr.training.loop import Preset, apply_gradients, take_gradient_step
from insitu_sr.training.losses import Features
from insitu_sr.training.recipes.regression import CropRecipe, LossTerms


class AdversarialRecipe(CropRecipe):
    """A spatial discriminator classifies each step, and a temporal one classifies three steps as its channels."""

    create_discriminator: ClassVar[Callable[[int, int, int], Discriminator]]
    discriminator_learning_rate: ClassVar[float]

    def __init__(self, generator: VolumeGenerator, dataset: TrainingDataset, preset: Preset, seed: int) -> None:
        super().__init__(generator, dataset, preset, seed)
        with seeded_initialisation(seed):
            self.discriminators = nn.ModuleList(
                type(self).create_discriminator(dataset.grid.ndim, step_count, preset.critic_width)
                for step_count in (1, 3)
            ).to(generator.device)
        self._discriminator_optimiser = torch.optim.Adam(
            self.discriminators.parameters(), self.discriminator_learning_rate, self.betas, fused=True
        )
        self.state |= {"discriminators": self.discriminators, "opponent": self._discriminator_optimiser}

    @abstractmethod
    def compute_generator_terms(
        self, real: Tensor, fake: Tensor, real_features: list[Features], fake_features: list[Features]
    ) -> LossTerms:
        """Return the weighted terms of the generator's loss, for the target `real` and the output `fake`.

        `real_features` and `fake_features` hold the outputs of the spatial and then the temporal discriminator.
        """

    @abstractmethod
    def compute_discriminator_loss(self, real_features: Features, fake_features: Features) -> Tensor:
        """Return one discriminator's loss, from its outputs `real_features` and `fake_features`."""

    def update_networks(self, real: Tensor, fake: Tensor, rate_factor: float) -> LossTerms:
        spatial, temporal = self.discriminators
        with self._preset.create_autocast(self.generator.device):
            real_features = [spatial(real.flatten(0, 1)[:, None]), temporal(real)]
            fake_features = [spatial(fake.flatten(0, 1)[:, None]), temporal(fake)]
        target_features: list[Features] = [[tensor.detach() for tensor in features] for features in real_features]
        terms = self.compute_generator_terms(real, fake, target_features, fake_features)
        spatial_loss, temporal_loss = map(self.compute_discriminator_loss, real_features, fake_features)
        # Both losses share one forward pass of the discriminators, so both gradients must precede either update.
        self._discriminator_optimiser.zero_grad()
        (spatial_loss + temporal_loss).backward(inputs=list(self.discriminators.parameters()), retain_graph=True)
        take_gradient_step(self._optimiser, torch.stack(list(terms.values())).sum(), rate_factor)
        apply_gradients(self._discriminator_optimiser)
        return terms | {"spatial_discriminator": spatial_loss, "temporal_discriminator": temporal_loss}


class DoubleUNetRecipe(AdversarialRecipe):
    """The generator's loss is the paper's equation 1, in which every weight is 1."""

    presets: ClassVar = {
        "paper": Preset(crop=32, batch=1, learning_rate=2e-4, critic_width=32),
        "cpu": Preset(
            {"width": 8},
            crop=8,
            batch=1,
            learning_rate=1e-3,
            critic_width=4,
            anneal=True,
            bfloat16=True,
            iterations=3000,
        ),
    }
    create_discriminator = create_contracting_discriminator
    discriminator_learning_rate = 2e-5

    def compute_generator_terms(
        self, real: Tensor, fake: Tensor, real_features: list[Features], fake_features: list[Features]
    ) -> LossTerms:
        return {
            "adversarial": losses.compute_adversarial_loss(*fake_features),
            "spatial": losses.compute_feature_distance(real_features[0], fake_features[0]),
            "temporal": losses.compute_temporal_loss(real_features[1], fake_features[1]),
            "voxel_distance": losses.compute_voxel_distance(real, fake),
        }

    def compute_discriminator_loss(self, real_features: Features, fake_features: Features) -> Tensor:
        return losses.compute_discriminator_loss(real_features, fake_features)


class SsrTvdRecipe(AdversarialRecipe):
    """A least-squares GAN, with a mean squared error and a feature loss."""

    presets: ClassVar = {
        "paper": Preset(crop=16, batch=1, learning_rate=1e-4, critic_width=16),
        "cpu": Preset(
            {"width": 2},
            crop=6,
            batch=1,
            learning_rate=5e-4,
            critic_width=2,
            anneal=True,
            bfloat16=True,
            iterations=3000,
        ),
    }
    create_discriminator = create_strided_discriminator
    discriminator_learning_rate = 4e-4
    adversarial_weight = 0.001
    feature_weight = 0.05

    def compute_generator_terms(
        self, real: Tensor, fake: Tensor, real_features: list[Features], fake_features: list[Features]
    ) -> LossTerms:
        spatial_distance, temporal_distance = (
            losses.compute_feature_distance(real_maps[:-1], fake_maps[:-1])
            for real_maps, fake_maps in zip(real_features, fake_features, strict=True)
        )
        squared_error = mse_loss(fake, real)
        spatial_loss, temporal_loss = (losses.compute_least_squares_loss(maps, is_real=True) for maps in fake_features)
        return {
            "squared": squared_error,
            "adversarial": self.adversarial_weight * (spatial_loss + temporal_loss),
            "features": self.feature_weight * (spatial_distance + temporal_distance),
        }

    def compute_discriminator_loss(self, real_features: Features, fake_features: Features) -> Tensor:
        real_loss = losses.compute_least_squares_loss(real_features, is_real=True)
        return (real_loss + losses.compute_least_squares_loss(fake_features, is_real=False)) / 2
