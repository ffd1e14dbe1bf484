"""The spatial and temporal discriminators of SSR-DoubleUNetGAN, which share one architecture."""

import itertools

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from insitu_sr.models.layers import LEAKY_RELU_SLOPE, create_convolution, to_channels_last


class SqueezeAndExcitation(nn.Module):
    """Scales each channel by a gate that is computed from the means of all channels."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        bottleneck_width = max(channel_count // 8, 4)
        self.gate = nn.Sequential(
            nn.Linear(channel_count, bottleneck_width),
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Linear(bottleneck_width, channel_count),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        spatial_axes = tuple(range(2, x.ndim))
        gate: Tensor = self.gate(x.mean(spatial_axes))
        return x * gate[(..., *[None] * len(spatial_axes))]


class Discriminator(nn.Module):
    """A sequence of stages. It returns every stage's feature map, and the last holds the logits."""

    def __init__(self, stages: list[nn.Module]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)

    def forward(self, x: Tensor) -> list[Tensor]:
        return list(itertools.accumulate(self.stages, lambda x, stage: stage(x), initial=to_channels_last(x)))[1:]


def create_contracting_discriminator(ndim: int, step_count: int, width: int) -> Discriminator:
    """Return a discriminator for `step_count` steps with `ndim` axes, whose first stage has `width` channels.

    Its five stages are a 1³ convolution, three contractions, and a 1³ convolution to one logit for each region.
    """

    def create_layer(input_channels: int, output_channels: int, kernel_size: int) -> nn.Module:
        return spectral_norm(create_convolution(ndim, input_channels, output_channels, kernel_size))

    contractions = [
        nn.Sequential(
            create_layer(input_channels, output_channels, 3),
            nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True),
            create_layer(output_channels, output_channels, 3),
            nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True),
            SqueezeAndExcitation(output_channels),
            (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)[ndim - 1](2, ceil_mode=True),
        )
        for input_channels, output_channels in itertools.pairwise([width, width, 2 * width, 4 * width])
    ]
    return Discriminator([create_layer(step_count, width, 1), *contractions, create_layer(4 * width, 1, 1)])
