"""EDSR-baseline (Lim and others): residual blocks on the coarse grid, followed by voxel shuffles."""

import math

from torch import nn

from insitu_sr.models.base import ModelConfig
from insitu_sr.models.baselines.single_step import SingleStepGenerator
from insitu_sr.models.layers import EdsrEncoder, VoxelShuffle, create_convolution, split_scale


class Edsr(SingleStepGenerator):
    """The encoder has `blocks` residual blocks of `width` channels."""

    def __init__(self, config: ModelConfig, width: int = 64, blocks: int = 16, residual: bool = False) -> None:
        ndim = len(config.scale)
        encoder = EdsrEncoder(ndim, width, blocks)
        upsamplers = [
            nn.Sequential(create_convolution(ndim, width, width * math.prod(scale)), VoxelShuffle(scale))
            for scale in split_scale(config.scale)
            if math.prod(scale) > 1
        ]
        super().__init__(config, nn.Sequential(encoder, *upsamplers, create_convolution(ndim, width, 1)), residual)
        # `extract_detail` and the three later convolutions each read at most 1 more cell.
        self.halo = encoder.receptive_radius + 4
