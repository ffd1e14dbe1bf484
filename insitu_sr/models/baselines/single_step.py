"""The base class of SRCNN and EDSR, which upscale each step independently."""

from torch import Tensor, nn

from insitu_sr.models.base import ModelConfig
from insitu_sr.models.layers import (
    DETAIL_GAIN,
    extract_detail,
    initialise_near_zero,
    multiply_shape,
    resample_linear,
    to_channels_last,
)
from insitu_sr.models.volume_base import VolumeGenerator


class SingleStepGenerator(VolumeGenerator):
    """Applies `layers` to each step. With `residual`, they predict the residual of interpolation."""

    def __init__(self, config: ModelConfig, layers: nn.Sequential, residual: bool) -> None:
        super().__init__(config)
        self.layers = layers
        self.residual = residual
        if residual:
            initialise_near_zero(layers[-1])

    def upsample_input(self, x: Tensor) -> Tensor:
        """Interpolate `x` [batch, 1, *cells] to the fine grid: bicubic in 2D, and otherwise multilinear."""
        shape = multiply_shape(x.shape[2:], self.config.scale)
        return nn.functional.interpolate(x, shape, mode="bicubic") if self.ndim == 2 else resample_linear(x, shape)

    def preprocess_input(self, x: Tensor) -> Tensor:
        """Return the input of `layers` for `x` [batch, 1, *cells]."""
        return x

    def forward(self, coarse: Tensor) -> Tensor:
        x = coarse.flatten(0, 1)[:, None]
        fine: Tensor = self.layers(to_channels_last(self.preprocess_input(extract_detail(x) if self.residual else x)))
        if self.residual:
            fine = self.upsample_input(x) + fine / DETAIL_GAIN
        return fine.reshape(*coarse.shape[:2], *fine.shape[2:])
