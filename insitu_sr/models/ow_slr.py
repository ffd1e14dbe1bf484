"""OW-SLR: overlapping windows on a semi-local region, in one, two or three dimensions.

For each query, the paper takes the M = 6 nearest features along each axis. Each round replaces the
region by a weighted sum of its corner windows, which are one narrower, until M / 2 = 3 remain. The
window of 2 around the query is then the MLP's input.

A round is the same for every query, and is a depthwise convolution of size 2. The last window depends
only on the cell that contains the query. So all of it runs once, over the full feature map.
"""

import torch
from torch import Tensor, nn

from insitu_sr.models.base import ModelConfig
from insitu_sr.models.continuous_base import ContinuousGenerator
from insitu_sr.models.layers import CONVOLUTION_CLASSES

REGION_SIZE = 6
ROUND_COUNT = REGION_SIZE // 2


class OwSlr(ContinuousGenerator):
    """The encoder has `blocks` residual blocks of `width` channels, and the MLP has `hidden` units a layer."""

    def __init__(
        self, config: ModelConfig, width: int = 64, blocks: int = 16, hidden: int = 128, residual: bool = False
    ) -> None:
        super().__init__(config, width, blocks, hidden, residual)
        kernel_shape = (2,) * self.ndim
        # One corner dominates each channel's initial weights, so that the untrained rounds are not a blur.
        weights = torch.softmax(3 * torch.randn(ROUND_COUNT, width, 2**self.ndim), -1)
        self.corner_weights = nn.Parameter(weights.reshape(ROUND_COUNT, width, 1, *kernel_shape))
        self.final_window = CONVOLUTION_CLASSES[self.ndim](width, hidden, 2, bias=False)

    def apply_overlapping_windows(self, features: Tensor) -> Tensor:
        """Apply the paper's equation 7 to every cell of `features`, which are padded by replication."""
        x = nn.functional.pad(features, [(ROUND_COUNT + 1) // 2] * 2 * self.ndim, mode="replicate")
        with torch.autocast("cpu", enabled=False):  # Depthwise convolutions are slower in bfloat16.
            for weights in self.corner_weights:
                x = getattr(nn.functional, f"conv{self.ndim}d")(x.to(weights.dtype), weights, groups=len(weights))
        return x

    def compute_cell_terms(self, features: Tensor) -> Tensor:
        terms: Tensor = self.final_window(self.apply_overlapping_windows(features))
        return terms

    def decode_queries(self, terms: Tensor, positions: Tensor, cell_size: Tensor) -> Tensor:
        nearest_cells = (positions + 0.5).floor().long()
        values: Tensor = self.decoder(self.compute_first_layer(terms, nearest_cells, positions, cell_size))
        return values[..., 0]
