"""The losses of SSR-DoubleUNetGAN, under the paper's equation numbers, and those of SSR-TVD.

A discriminator's output is its list of feature maps, of which the last holds the logits.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import l1_loss, mse_loss, softplus

type Features = Sequence[Tensor]


def compute_cross_entropy(logits: Tensor, is_real: bool) -> Tensor:
    """Return the mean binary cross-entropy of `logits` against the label `is_real`."""
    return softplus((-logits if is_real else logits).float()).mean()


def compute_adversarial_loss(spatial_fake: Features, temporal_fake: Features) -> Tensor:
    """Equation 2: the generator's loss, from the discriminators' outputs `spatial_fake` and `temporal_fake`."""
    spatial_loss = compute_cross_entropy(spatial_fake[-1], is_real=True)
    return spatial_loss + compute_cross_entropy(temporal_fake[-1], is_real=True)


def compute_feature_distance(real: Features, fake: Features) -> Tensor:
    """Equation 3: the mean, over the feature maps, of the mean squared error between `real` and `fake`."""
    errors = [mse_loss(fake_map, real_map).float() for real_map, fake_map in zip(real, fake, strict=True)]
    return torch.stack(errors).mean()


def compute_temporal_loss(real: Features, fake: Features) -> Tensor:
    """Equation 4: equation 3 on the differences of adjacent channels of `real` and `fake`, without the logits."""
    return compute_feature_distance(
        [feature_map.diff(dim=1) for feature_map in real[:-1]], [feature_map.diff(dim=1) for feature_map in fake[:-1]]
    )


def compute_voxel_distance(real: Tensor, fake: Tensor) -> Tensor:
    """Equation 5: the mean absolute error between the volumes `real` and `fake`."""
    return l1_loss(fake, real)


def compute_discriminator_loss(real: Features, fake: Features) -> Tensor:
    """Equations 6 and 7: a discriminator's loss, from its outputs on `real` and `fake` data."""
    return (compute_cross_entropy(fake[-1], is_real=False) + compute_cross_entropy(real[-1], is_real=True)) / 2


def compute_least_squares_loss(features: Features, is_real: bool) -> Tensor:
    """SSR-TVD's adversarial loss: the squared error of the mean of the last of `features`, against `is_real`."""
    return (features[-1].float().flatten(1).mean(1) - float(is_real)).square().mean()
