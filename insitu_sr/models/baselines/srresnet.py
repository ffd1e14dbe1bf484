"""SRResNet (Ledig and others), with its convolutions, normalisation and shuffles in 3D."""

import math

from torch import Tensor, nn

from insitu_sr.models.base import ModelConfig
from insitu_sr.models.layers import Residual, VoxelShuffle, create_convolution, split_scale, to_channels_last
from insitu_sr.models.volume_base import VolumeGenerator


class PRelu(nn.PReLU):
    """PReLU, computed with operations whose gradients are fast on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        return input.relu().lerp(input, self.weight.to(input.dtype))


class SrResNet(VolumeGenerator):
    """It has `blocks` residual blocks of `width` channels. `end_kernel` is the size of the first and last kernels."""

    def __init__(self, config: ModelConfig, width: int = 64, blocks: int = 16, end_kernel: int = 9) -> None:
        super().__init__(config)
        ndim = self.ndim
        batch_norm_class = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)[ndim - 1]

        def create_layer() -> nn.Module:
            return nn.Sequential(create_convolution(ndim, width, width, bias=False), batch_norm_class(width))

        upsamplers = [
            nn.Sequential(create_convolution(ndim, width, width * math.prod(scale)), VoxelShuffle(scale), PRelu())
            for scale in split_scale(config.scale)
        ]
        self.layers = nn.Sequential(
            create_convolution(ndim, 1, width, end_kernel),
            PRelu(),
            Residual(*(Residual(create_layer(), PRelu(), create_layer()) for _ in range(blocks)), create_layer()),
            *upsamplers,
            create_convolution(ndim, width, 1, end_kernel),
        )

    def forward(self, coarse: Tensor) -> Tensor:
        fine: Tensor = self.layers(to_channels_last(coarse.flatten(0, 1)[:, None]))
        return fine.reshape(*coarse.shape[:2], *fine.shape[2:])
