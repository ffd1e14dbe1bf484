"""LIIF (Chen, Liu and Wang): the nearest cells each predict a query, and their predictions are blended."""

import itertools

import torch
from torch import Tensor

from insitu_sr.models.base import ModelConfig
from insitu_sr.models.continuous_base import ContinuousGenerator
from insitu_sr.models.layers import create_convolution


class Liif(ContinuousGenerator):
    """The encoder has `blocks` residual blocks of `width` channels, and the MLP has `hidden` units a layer."""

    def __init__(
        self, config: ModelConfig, width: int = 64, blocks: int = 16, hidden: int = 256, residual: bool = False
    ) -> None:
        super().__init__(config, width, blocks, hidden, residual)
        # This equals the paper's linear layer on 3 × 3 unfolded features.
        self.unfolded = create_convolution(self.ndim, width, hidden, bias=False)

    def compute_cell_terms(self, features: Tensor) -> Tensor:
        terms: Tensor = self.unfolded(features)
        return terms

    def decode_queries(self, terms: Tensor, positions: Tensor, cell_size: Tensor) -> Tensor:
        total = positions.new_zeros(positions.shape[:-1])
        for corner in itertools.product((0, 1), repeat=self.ndim):
            cell_indices = positions.floor().long() + torch.tensor(corner, device=positions.device)
            opposite_area = (1 - (positions - cell_indices).abs()).prod(-1)
            prediction = self.decoder(self.compute_first_layer(terms, cell_indices, positions, cell_size))[..., 0]
            total = total + opposite_area * prediction
        return total
