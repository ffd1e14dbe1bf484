"""Each expected value is computed by hand from the paper's equations."""

from math import exp, log

import pytest
import torch

from insitu_sr.training import losses
from insitu_sr.training.loop import MAX_SKIPPED_UPDATES, take_gradient_step
from insitu_sr.training.recipes.adversarial import DoubleUNetRecipe, SsrTvdRecipe


def make_feature_maps(*channels):
    """Return feature maps of one voxel, from the channel values of each."""
    return [torch.tensor(values, dtype=torch.float32)[None, :, None] for values in channels]


REAL = make_feature_maps([1, 2, 4], [0, 0], [3, 1], [5, 5], [log(3)])  # P(real) = 3/4
FAKE = make_feature_maps([1, 1, 1], [2, 0], [4, 2], [5, 8], [-log(4)])  # P(real) = 1/5
OTHER = make_feature_maps([0], [0], [0], [0], [0])  # P(real) = 1/2
SPATIAL = ((0 + 1 + 9) / 3 + (4 + 0) / 2 + (1 + 1) / 2 + (0 + 9) / 2 + log(12) ** 2) / 5
# The channel differences are [1, 2], [0], [-2], [0] and [0, 0], [-2], [-2], [3].
TEMPORAL = ((1 + 4) / 2 + 4 + 0 + 9) / 4


def test_adversarial_loss_matches_equation_2():
    assert losses.compute_adversarial_loss(FAKE, OTHER).item() == pytest.approx(log(5) + log(2))


def test_feature_distance_matches_equation_3():
    assert losses.compute_feature_distance(REAL, FAKE).item() == pytest.approx(SPATIAL)


def test_temporal_loss_matches_equation_4():
    assert losses.compute_temporal_loss(REAL, FAKE).item() == pytest.approx(TEMPORAL)


def test_voxel_distance_matches_equation_5():
    assert losses.compute_voxel_distance(torch.tensor([1.0, -2, 0]), torch.tensor([2.0, 3, 0])).item() == 2


def test_discriminator_loss_matches_equations_6_and_7():
    assert losses.compute_discriminator_loss(REAL, FAKE).item() == pytest.approx((log(5 / 4) + log(4 / 3)) / 2)
    assert losses.compute_cross_entropy(torch.tensor([-200.0, 1.0]), is_real=True).item() == pytest.approx(
        (200 + log(1 + exp(-1))) / 2
    )


def test_equation_1_weights_its_four_terms_equally():
    terms = DoubleUNetRecipe.compute_generator_terms(
        None, torch.zeros(2), torch.tensor([1.0, -2]), [REAL, REAL], [FAKE, FAKE]
    )
    assert sum(terms.values()).item() == pytest.approx(2 * log(5) + SPATIAL + TEMPORAL + 1.5)


def test_ssr_tvd_losses_match_paper():
    terms = SsrTvdRecipe.compute_generator_terms(
        SsrTvdRecipe, torch.zeros(2), torch.tensor([1.0, -2]), [REAL, OTHER], [FAKE, OTHER]
    )
    features = (10 / 3 + 2 + 1 + 4.5) / 4
    assert sum(terms.values()).item() == pytest.approx(2.5 + 0.001 * ((1 + log(4)) ** 2 + 1) + 0.05 * features)
    assert SsrTvdRecipe.compute_discriminator_loss(None, REAL, FAKE).item() == pytest.approx(
        ((log(3) - 1) ** 2 + log(4) ** 2) / 2
    )


def test_non_finite_gradient_is_skipped_up_to_limit():
    weight = torch.nn.Parameter(torch.zeros(1))
    optimiser = torch.optim.SGD([weight], 0.5)
    for _ in range(MAX_SKIPPED_UPDATES):
        take_gradient_step(optimiser, weight.sqrt().sum(), 1)
    assert weight.item() == 0
    with pytest.raises(ValueError, match="diverged"):
        take_gradient_step(optimiser, weight.sqrt().sum(), 1)
    take_gradient_step(optimiser, weight.sum(), 1)
    assert weight.item() == -0.5
