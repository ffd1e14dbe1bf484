"""SSR-TVD (Han and Wang): a generator for one step at a time, and its discriminators."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from insitu_sr.core.geometry import Shape
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.discriminator import Discriminator
from insitu_sr.models.layers import LEAKY_RELU_SLOPE, VoxelShuffle, create_convolution, split_scale, to_channels_last
from insitu_sr.models.volume_base import VolumeGenerator


def _create_layer(ndim: int, input_channels: int, output_channels: int) -> nn.Module:
    return spectral_norm(create_convolution(ndim, input_channels, output_channels, bias=False))


def _create_upsampler(input_channels: int, output_channels: int, scale: Shape) -> nn.Module:
    convolution = _create_layer(len(scale), input_channels, output_channels * math.prod(scale))
    return nn.Sequential(convolution, VoxelShuffle(scale))


class Block(nn.Module):
    """The sum of two paths: three normalised convolutions and a fourth, and a single convolution."""

    def __init__(self, ndim: int, input_channels: int, output_channels: int) -> None:
        super().__init__()
        # One group for each channel is instance normalisation.
        norms = [nn.GroupNorm(input_channels, input_channels) for _ in range(3)]
        # Spectral norm fixes each convolution's gain, so only this weight can attenuate the untrained deep path.
        nn.init.constant_(norms[-1].weight, 0.02)
        stages = [
            nn.Sequential(_create_layer(ndim, input_channels, input_channels), norm, nn.LeakyReLU(LEAKY_RELU_SLOPE))
            for norm in norms
        ]
        self.deep = nn.Sequential(*stages, _create_layer(ndim, input_channels, output_channels))
        self.shallow = _create_layer(ndim, input_channels, output_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = to_channels_last(x)
        return torch.add(self.deep(x), self.shallow(x))


class SsrTvd(VolumeGenerator):
    """The first block has `width` channels, and the other blocks' widths are proportional to it."""

    def __init__(self, config: ModelConfig, width: int = 16) -> None:
        super().__init__(config)
        ndim = self.ndim
        half_width = math.ceil(width / 2)
        first_scale, second_scale = split_scale(config.scale)
        self.coarse = nn.ModuleList(
            [Block(ndim, 1, width), Block(ndim, width, 4 * width), Block(ndim, 5 * width, 8 * width)]
        )
        self.upsamplers = nn.ModuleList(
            [
                _create_upsampler(8 * width, 8 * width, first_scale),
                _create_upsampler(4 * width, 2 * width, second_scale),
            ]
        )
        self.refiners = nn.ModuleList([Block(ndim, 8 * width, 8 * width), Block(ndim, 2 * width, half_width)])
        self.mergers = nn.ModuleList([Block(ndim, 16 * width, 4 * width), Block(ndim, 2 * width + half_width, 1)])

    def forward(self, coarse: Tensor) -> Tensor:
        x = self.coarse[0](coarse.flatten(0, 1)[:, None])
        x = self.coarse[2](torch.cat([x, self.coarse[1](x)], 1))
        for upsampler, refiner, merger in zip(self.upsamplers, self.refiners, self.mergers, strict=True):
            x = upsampler(x)
            x = merger(torch.cat([x, refiner(x)], 1))
        return torch.tanh(x).reshape(*coarse.shape[:2], *x.shape[2:])


def create_strided_discriminator(ndim: int, step_count: int, width: int) -> Discriminator:
    """Return a discriminator for `step_count` steps with `ndim` axes, whose first stage has 4 × `width` channels.

    It has four 4³ convolutions of stride 2. The mean of the last one's output is the score.
    """
    layers = [
        spectral_norm(create_convolution(ndim, input_channels, output_channels, 4, bias=False, stride=2))
        for input_channels, output_channels in itertools.pairwise([step_count, 4 * width, 8 * width, 16 * width, 1])
    ]
    hidden_stages = [nn.Sequential(layer, nn.LeakyReLU(LEAKY_RELU_SLOPE)) for layer in layers[:-1]]
    return Discriminator([*hidden_stages, layers[-1]])
