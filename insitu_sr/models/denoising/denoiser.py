"""The generator that predicts a tile group's coding error from three decoded steps and the next step's innovation."""

import dataclasses
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from insitu_sr.models.serialization import seeded_initialisation

ALIGNMENT = 8  # The network's grid has a multiple of this many points on each axis.
MAX_STEP_OVER_ERROR = 16.0  # A larger quantiser step has zeroed nearly all coefficients, and says nothing more.


@dataclass(frozen=True)
class DenoiserConfig:
    """The channel counts `widths` and block counts `depths` for cells of 2, 4 and 8 points on each of `ndim` axes."""

    ndim: int
    widths: Sequence[int]
    depths: Sequence[int]


def fold_cells(values: Tensor) -> Tensor:
    """Move 2 points per axis into the channels: `values` [batch, *grid, C] gives [batch, *grid / 2, 2**ndim * C]."""
    batch_size, *grid, channel_count = values.shape
    end = 2 * len(grid) + 1
    split = values.reshape(batch_size, *[size for length in grid for size in (length // 2, 2)], channel_count)
    return split.permute(0, *range(1, end, 2), *range(2, end, 2), end).flatten(len(grid) + 1)


def unfold_cells(cells: Tensor) -> Tensor:
    """Return the inverse of `fold_cells` for `cells`."""
    batch_size, *grid, _ = cells.shape
    ndim = len(grid)
    split = cells.reshape(batch_size, *grid, *[2] * ndim, -1)
    order = [index for axis in range(1, ndim + 1) for index in (axis, axis + ndim)]
    return split.permute(0, *order, 2 * ndim + 1).reshape(batch_size, *[2 * length for length in grid], -1)


def compute_cell_means(values: Tensor) -> Tensor:
    """Return the means of `values` [batch, C, *grid] over cells of 2 points per axis."""
    for axis in range(2, values.ndim):
        values = torch.add(*values.unflatten(axis, (-1, 2)).unbind(axis + 1))
    return values / (1 << (values.ndim - 2))


def get_interior(values: Tensor, axis: int, shift: int = 0) -> Tensor:
    """Return a view of `values` without its first and last points on `axis`, moved by `shift` points."""
    return values.narrow(axis, 1 + shift, values.shape[axis] - 2)


def compute_laplacian(values: Tensor) -> Tensor:
    """Return the sum of those second differences of `values` [batch, *grid] whose three points are all valid."""
    laplacian = torch.zeros_like(values)
    for axis in range(1, values.ndim):
        differences = get_interior(values, axis, -1) + get_interior(values, axis, 1)
        get_interior(laplacian, axis).add_(differences.sub_(get_interior(values, axis), alpha=2).nan_to_num_(0))
    return laplacian


def compute_context(points: Tensor, conditions: Tensor) -> Tensor:
    """Describe each cell of `points` [batch, 3, *grid] as [batch, ndim + 10, *cells], with the batch's `conditions`."""
    means = compute_cell_means(points)
    current = means[:, :1]
    axes = list(range(2, points.ndim))
    slopes = [
        functional.pad(
            get_interior(current, axis, 1) - get_interior(current, axis, -1), [0, 0] * (axes[-1] - axis) + [1, 1]
        )
        for axis in axes
    ]
    motion = torch.cat([*slopes, 4 * means[:, 2:]], 1).nan_to_num(0) / 4
    motion_gain = torch.rsqrt(1 + motion.square().mean(1, keepdim=True))
    low = current.nan_to_num(math.inf).amin(axes, keepdim=True)
    high = current.nan_to_num(-math.inf).amax(axes, keepdim=True)
    features = [
        motion * motion_gain,
        2 * torch.tanh(means[:, 1:] / 2),
        motion_gain.clamp(min=1e-4).log() / 2,
        2 / (1 + torch.cat([current - low, high - current], 1)),
        compute_cell_means(points[:, :1].isnan().to(points.dtype)),
        conditions.view(-1, 3, *[1] * len(axes)).expand(-1, -1, *current.shape[2:]),
    ]
    return torch.cat(features, 1).nan_to_num(0)


class AxialConvolution(nn.Module):
    """A zero-padded convolution with three taps along `axis` of [batch, *grid, C], where the grid has `ndim` axes."""

    def __init__(self, input_width: int, output_width: int, axis: int, ndim: int, bias: bool = True) -> None:
        super().__init__()
        self.axis = axis
        self.is_last_axis = axis == ndim - 1
        kernel_shape = (1, 3) if self.is_last_axis else (3, 1)  # The image's rows must be long to vectorise.
        padding = (0, 1) if self.is_last_axis else (1, 0)
        self.convolution = nn.Conv2d(input_width, output_width, kernel_shape, padding=padding, bias=bias)

    def forward(self, cells: Tensor) -> Tensor:
        if self.is_last_axis:
            image = cells.reshape(cells.shape[0], -1, *cells.shape[-2:])
        else:
            image = cells.flatten(self.axis + 2, -2).flatten(0, self.axis)
        output: Tensor = self.convolution(image.permute(0, 3, 1, 2))
        return output.permute(0, 2, 3, 1).reshape(*cells.shape[:-1], -1)


class GatedBlock(nn.Module):
    """A residual block of `width` channels, with a gated convolution along `axis` of `ndim`."""

    def __init__(self, width: int, axis: int, ndim: int) -> None:
        super().__init__()
        self.expansion = AxialConvolution(width, 2 * width, axis, ndim)
        self.projection = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.projection.weight)

    def forward(self, cells: Tensor) -> Tensor:
        update: Tensor = self.projection(functional.glu(self.expansion(cells)))
        return update.add_(cells)


def create_blocks(config: DenoiserConfig, level: int) -> nn.Sequential:
    """Return the blocks of `config` at `level`. They cycle through the axes."""
    blocks = [
        GatedBlock(config.widths[level], index % config.ndim, config.ndim) for index in range(config.depths[level])
    ]
    return nn.Sequential(*blocks)


class CoarseLevel(nn.Module):
    """The part of the network at `level` of `config` and beyond. It takes and returns cells of the finer level."""

    def __init__(self, config: DenoiserConfig, level: int) -> None:
        super().__init__()
        folded_width = 2**config.ndim * config.widths[level - 1]
        self.downsampling = nn.Linear(folded_width, config.widths[level])
        self.coarser = CoarseLevel(config, level + 1) if level + 1 < len(config.widths) else None
        self.blocks = create_blocks(config, level)
        self.upsampling = nn.Linear(config.widths[level], folded_width, bias=False)
        nn.init.zeros_(self.upsampling.weight)

    def forward(self, finer: Tensor) -> Tensor:
        cells = self.downsampling(fold_cells(finer))
        if self.coarser is not None:
            cells = cells + self.coarser(functional.silu(cells))
        return unfold_cells(self.upsampling(self.blocks(cells)))


class Denoiser(nn.Module):
    """A three-level gated network. It sees only differences in quantiser steps, so offsets and units cancel.

    Linear filters come first, since they must cancel a signal that is far larger than the error. Their saturated
    outputs feed the fine level. Their normalised outputs, which describe orientation, feed the coarse levels.
    The cells start at the tile group's corner, so the network knows the phase of the codec's wavelet.
    """

    def __init__(self, config: DenoiserConfig) -> None:
        super().__init__()
        self.config = config
        ndim, width, cell_size = config.ndim, config.widths[0], 2**config.ndim
        self.filters = nn.Sequential(
            *[AxialConvolution(width if axis else 4 * cell_size, width, axis, ndim, bias=False) for axis in range(ndim)]
        )
        self.fine_context = nn.Linear(ndim + 11, width)
        self.coarse_context = nn.Linear(ndim + 11, width)
        self.coarse = CoarseLevel(config, 1)
        self.blocks = create_blocks(config, 0)
        self.head = nn.Linear(width, cell_size, bias=False)
        # Training starts from a linear path between the filters and the head, which it learns first.
        for parameter in (self.head.weight, *self.fine_context.parameters(), *self.coarse_context.parameters()):
            nn.init.zeros_(parameter)
        with torch.no_grad():
            for weight in self.filters.parameters():
                weight.mul_(0.2)
                weight.flatten(2)[:, :, 1] += torch.eye(*weight.shape[:2])

    def _extract_features(self, steps: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each cell's saturated filter outputs, normalised filter outputs and context."""
        previous, current, following, innovation = steps.unbind(1)
        midpoint = torch.lerp(previous, following, 0.5)
        points = torch.stack([current, midpoint - current, following - midpoint], 1)
        # One channel at a time stays in the cache, and folding is fastest with the channels adjacent.
        inputs = torch.stack([*map(compute_laplacian, points.unbind(1)), 2 * innovation], -1)
        filtered = self.filters(fold_cells(inputs))
        gain = torch.rsqrt(1 + filtered.square().mean(-1, keepdim=True))
        context = torch.cat([compute_context(points, conditions).movedim(1, -1), gain.clamp(min=1e-4).log() / 2], -1)
        return (filtered / 4).tanh_(), filtered * gain, context

    def forward(self, steps: Tensor, conditions: Tensor) -> Tensor:
        """Return the true values less the decoded values of the current step, as [batch, *grid], in the inputs' unit.

        Args:
            steps: The previous, current and next decoded steps of a tile group, and the next step's innovation, as
                [batch, 4, *grid], in the unit that `compute_conditions` returns. Each length of the grid is a multiple
                of `ALIGNMENT`. NaN marks a masked or padded point of a decoded step, whose result is meaningless.
            conditions: The conditions that `compute_conditions` returns, as [batch, 3].
        """
        with torch.autocast(steps.device.type, enabled=False):
            saturated, normalized, context = self._extract_features(steps, conditions)
        coarse = self.coarse(self.coarse_context(context).add_(normalized))
        fine = self.fine_context(context).add_(coarse).add_(saturated, alpha=4)
        return unfold_cells(self.head(self.blocks(fine)) / 4)[..., 0]


def compute_conditions(headers: Tensor) -> tuple[Tensor, Tensor]:
    """Return the network's unit [batch] and conditions [batch, 3] for the tile groups that `headers` describes.

    Each row of `headers` holds a quantiser step, an RMS error, a reduction, and 1 for the DCT or 0 for the wavelet.
    """
    quantiser_step, rms_error, reduction, uses_dct = headers.unbind(1)
    unit = torch.minimum(quantiser_step, MAX_STEP_OVER_ERROR * rms_error)
    return unit, torch.stack([(rms_error / unit).clamp(max=2).log() + 1, reduction, uses_dct], 1)


def save_denoiser(network: Denoiser, path: Path) -> None:
    """Write the weights and the config of `network` to the safetensors file `path`."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    save_file(weights, path, {"config": json.dumps(dataclasses.asdict(network.config))})


def load_denoiser(path: Path) -> Denoiser:
    """Return the network that `save_denoiser` wrote to `path`."""
    with safe_open(path, "pt") as file, seeded_initialisation(0):
        network = Denoiser(DenoiserConfig(**json.loads(file.metadata()["config"])))
        network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    return network.eval()
