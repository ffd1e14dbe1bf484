"""SRCNN (Dong and others): convolutions of size 9, 1 and 5 on the interpolated grid."""

import math

from torch import Tensor, nn

from insitu_sr.models.base import ModelConfig
from insitu_sr.models.baselines.single_step import SingleStepGenerator
from insitu_sr.models.layers import create_convolution

_FINE_RADIUS = 9 // 2 + 5 // 2  # The convolutions' receptive radius, in fine points.


class Srcnn(SingleStepGenerator):
    """The first layer has `width` channels, and the second half as many."""

    def __init__(self, config: ModelConfig, width: int = 64, residual: bool = False) -> None:
        ndim = len(config.scale)
        half_width = math.ceil(width / 2)
        layers = nn.Sequential(
            create_convolution(ndim, 1, width, 9),
            nn.ReLU(),
            create_convolution(ndim, width, half_width, 1),
            nn.ReLU(),
            create_convolution(ndim, half_width, 1, 5),
        )
        super().__init__(config, layers, residual)
        # `extract_detail` reads 1 more cell, and the interpolation 2.
        self.halo = 3 + math.ceil(_FINE_RADIUS / min(config.scale))

    def preprocess_input(self, x: Tensor) -> Tensor:
        return self.upsample_input(x)
