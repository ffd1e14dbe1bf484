"""The base class of generators that predict a value at any position, so that one model serves every scale."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from insitu_sr.core.geometry import Array, Box, Grid
from insitu_sr.core.separable_filter import Scaled, normalise
from insitu_sr.models.base import ModelConfig, inference_context
from insitu_sr.models.interpolation import Tricubic
from insitu_sr.models.layers import DETAIL_GAIN, EdsrEncoder, extract_detail, initialise_near_zero, to_channels_last
from insitu_sr.models.protocols import StepWindow
from insitu_sr.models.volume_base import NormalisedGenerator

CPU_QUERY_CHUNK = 1 << 12  # Queries decoded at once. It bounds the memory and keeps the decoder in the CPU's cache.
GPU_QUERY_CHUNK = 1 << 18


class ContinuousGenerator(NormalisedGenerator):
    """An encoder on the coarse grid, and an MLP for each query, whose first layer is split in two.

    The part that reads features runs once for each coarse cell. The part that reads the query's offset
    from the cell's centre, and the output cell's size, runs for each query. Both are in units of coarse cells.
    With `residual`, the network predicts the residual of cubic interpolation.
    """

    def __init__(self, config: ModelConfig, width: int, blocks: int, hidden: int, residual: bool) -> None:
        super().__init__(config)
        self.scale = None
        self.residual = residual
        self.encoder = EdsrEncoder(self.ndim, width, blocks)
        self.halo = self.encoder.receptive_radius + 3  # `extract_detail` reads 1 more cell, and the decoder 2.
        self.coordinates = nn.Linear(2 * self.ndim, hidden)
        layers = [layer for _ in range(3) for layer in (nn.ReLU(inplace=True), nn.Linear(hidden, hidden))]
        self.decoder = nn.Sequential(*layers, nn.ReLU(inplace=True), nn.Linear(hidden, 1))
        self.gain = DETAIL_GAIN if residual else 1  # The factor in the output of `decode_queries`.
        if residual:
            initialise_near_zero(self.decoder[-1])

    @abstractmethod
    def compute_cell_terms(self, features: Tensor) -> Tensor:
        """Map `features` [batch, width, *cells] to each cell's term of the first layer, [batch, hidden, *cells]."""

    @abstractmethod
    def decode_queries(self, terms: Tensor, positions: Tensor, cell_size: Tensor) -> Tensor:
        """Return values [batch, queries] from the `terms` of `encode_cells`, for output cells of `cell_size` [axes].

        `positions` [batch, queries, axes] are relative to the centre of the first cell.
        """

    def encode_cells(self, coarse: Tensor) -> Tensor:
        """Map `coarse` [batch, *cells] to terms [batch, *cells, hidden]."""
        x = extract_detail(coarse[:, None]) if self.residual else coarse[:, None]
        return self.compute_cell_terms(self.encoder(to_channels_last(x))).movedim(1, -1).contiguous()

    def compute_first_layer(self, terms: Tensor, cell_indices: Tensor, positions: Tensor, cell_size: Tensor) -> Tensor:
        """Return the MLP's first layer for queries that each read the cell at `cell_indices`, clamped to the grid.

        `terms`, `positions` and `cell_size` are as in `decode_queries`.
        """
        coarse_shape = cell_indices.new_tensor(terms.shape[1:-1])
        cell_indices = cell_indices.clamp(min=0).minimum(coarse_shape - 1)
        strides = cell_indices.new_tensor(terms.stride()[:-1]) // terms.shape[-1]
        batch_indices = torch.arange(len(cell_indices), device=cell_indices.device)[:, None]
        rows = (cell_indices * strides[1:]).sum(-1) + strides[0] * batch_indices
        query_inputs = torch.cat([2 * (positions - cell_indices), cell_size.expand_as(positions)], -1)
        output: Tensor = self.coordinates(query_inputs) + nn.functional.embedding(rows, terms.flatten(0, -2))
        return output

    def compute_baseline(self, coarse: Array, positions: Array) -> Array:
        """Return what the network's output is added to, at `positions` [queries, axes] in the normalised `coarse`."""
        if not self.residual:
            return np.zeros(len(positions), np.float32)
        return Tricubic().interpolate_points(coarse, positions, (False,) * self.ndim)

    @inference_context()
    def evaluate_queries(self, volume: Array, grid: Grid, positions: Array, cell_size: Array) -> Scaled:
        """Evaluate the coarse `volume` of `grid` at `positions` [queries, axes], for output cells of `cell_size`.

        Both are in units of coarse cells. Only the cells around `positions` are encoded.
        """
        first_cell, last_cell = np.floor([positions.min(0) + 0.5, positions.max(0) + 0.5]).astype(int)
        cells = grid.add_halo(Box(tuple(first_cell.tolist()), tuple((last_cell + 1).tolist())), self.halo)
        offset, unit = self.compute_normalisation(float(volume.min()), float(volume.max()))
        coarse = normalise(grid.extract_cells(volume, cells), offset, unit)
        terms = self.encode_cells(self.to_tensor(coarse)[None])
        values = np.empty(len(positions), np.float32)
        chunk_size = CPU_QUERY_CHUNK if self.device.type == "cpu" else GPU_QUERY_CHUNK
        for start in range(0, len(positions), chunk_size):
            chunk = slice(start, start + chunk_size)
            local_positions = (positions[chunk] - cells.start).astype(np.float32)
            decoded = self.decode_queries(
                terms, self.to_tensor(local_positions)[None], self.to_tensor(cell_size).float()
            )
            values[chunk] = decoded[0].cpu().numpy() / self.gain + self.compute_baseline(coarse, local_positions)
        return Scaled(values, offset, unit)

    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> Scaled:
        """Return the fine `points` of `grid` at the middle step of `window`."""
        axis_positions = [np.arange(start, stop) for start, stop in zip(points.start, points.stop, strict=True)]
        return self.evaluate_on_axes(window[1], grid, axis_positions, np.ones(grid.ndim))

    def evaluate_on_axes(self, volume: Array, grid: Grid, axis_positions: list[Array], spacing: Array) -> Scaled:
        """Evaluate `volume` of `grid` on the product of `axis_positions`, for output cells `spacing` points wide."""
        coordinates = [grid.to_cell_coordinates(axis, positions) for axis, positions in enumerate(axis_positions)]
        mesh = np.meshgrid(*coordinates, indexing="ij", copy=False)
        result = self.evaluate_queries(volume, grid, np.stack(mesh, -1).reshape(-1, grid.ndim), spacing / grid.scale)
        return Scaled(result.values.reshape(mesh[0].shape), result.offset, result.unit)

    def evaluate_at_points(self, volume: Array, grid: Grid, points: Array) -> Scaled:
        """Evaluate the coarse `volume` of `grid` at `points` [count, axes], in fine indices."""
        return self.evaluate_queries(volume, grid, grid.points_to_cell_coordinates(points), 1 / np.array(grid.scale))
