"""The default generator: a small network on the coarse grid that predicts the spline's residual, the detail."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from insitu_sr.core.geometry import Array, Box, Grid, Shape
from insitu_sr.models.base import Generator, ModelConfig, ScaledTensor, inference_context
from insitu_sr.models.layers import CONVOLUTION_CLASSES, shuffle_voxels, to_channels_last
from insitu_sr.models.protocols import StepWindow
from insitu_sr.models.spline import Spline
from insitu_sr.models.tensor_spline import interpolate_spline, normalise_tensor
from insitu_sr.models.volume_cache import VolumeCache

HALO = 3  # Cells of context on each side: one for each convolution.
MAX_POINTS_PER_CELL = 4096
GPU_TILE_POINTS = 1 << 27
GPU_MAX_BATCH_SIZE = 8
GPU_TILE_TO_BATCH_RATIO = 8  # A batch is this much smaller than a tile, since its results stay in GPU memory.

_GAIN = 3  # Multiplies the first kernel and some gate weights, which raises their effective learning rate.
_BOUNDARY_RADIUS = 2  # The last gate sees a boundary that is within this many cells.
_BOUNDARY_TAPS = 2 * _BOUNDARY_RADIUS + 1
_FEATURES_PER_CELL = 64  # The widest layer at the default width, which bounds a tile at small scales.


class Compact(Generator):
    """Three unpadded convolutions, a pointwise layer, and a voxel shuffle.

    The first kernel sums to zero, and each later layer is linear except for a ReLU, or a gate that sees only
    the direction of a cell's features. So f(ax + b) = a f(x) for a > 0, and the network works in any units. The last
    gate also sees the distance to each non-periodic boundary (`walls`) and, in training, which axes were mirrored
    (`mirrors`), so that mirrored examples help without hiding a preferred direction such as gravity's.
    """

    receptive_radius = Spline.receptive_radius

    def __init__(self, config: ModelConfig, width: int = 32) -> None:
        super().__init__(config)
        ndim = len(config.scale)
        points_per_cell = math.prod(config.scale)
        hidden_width = 2 * width
        if points_per_cell > MAX_POINTS_PER_CELL:
            raise ValueError(
                f"compact restores at most {MAX_POINTS_PER_CELL} points for each cell, not {points_per_cell}"
            )
        convolution_class = CONVOLUTION_CLASSES[ndim]
        self.first = convolution_class(3, width, 3, bias=False)
        self.second = convolution_class(width, width, 3, bias=False)
        self.third = convolution_class(width, width, 3, bias=False)
        self.gate = nn.Linear(width, width)
        self.widen = nn.Linear(width, hidden_width, bias=False)
        self.last_gate = nn.Linear(width, hidden_width)
        self.walls = nn.Parameter(torch.zeros(ndim, _BOUNDARY_TAPS, hidden_width))
        self.mirrors = nn.Parameter(torch.zeros(1 + ndim, hidden_width))
        self.head = nn.Linear(hidden_width, points_per_cell, bias=False)
        nn.init.zeros_(self.head.weight)  # The untrained generator equals the spline.
        self.last_gate.bias.data += 1
        self._volume_cache = VolumeCache()

    def forward(self, coarse: Tensor, outside_fractions: Sequence[Tensor], mirrored_axes: Sequence[int] = ()) -> Tensor:
        """Return the detail [batch, *points] of the windows `coarse` [batch, 3, *cells], which include a halo.

        `outside_fractions` is `Grid.get_outside_fractions` of those cells. In `mirrored_axes`, time is axis 0.
        """
        detail = self._predict_detail(self._apply_first_layer(coarse), outside_fractions, mirrored_axes)
        return shuffle_voxels(detail.movedim(-1, 1), self.config.scale)[:, 0]

    def _apply_first_layer(self, coarse: Tensor) -> Tensor:
        """Convolve `coarse` with the zero-sum kernel, and return [batch, *cells, channels]."""
        kernel = self.first.weight - self.first.weight.mean(tuple(range(1, coarse.ndim)), keepdim=True)
        if coarse.ndim < 5:
            x: Tensor = getattr(nn.functional, f"conv{coarse.ndim - 2}d")(to_channels_last(coarse), _GAIN * kernel)
            return x.movedim(1, -1)
        # Convolve plane by plane, since torch takes a slow path for one volume with few channels.
        planes = torch.stack([coarse[:, step, z : z - 2 or None] for step in range(3) for z in range(3)], -1)
        x = nn.functional.conv2d(planes.flatten(0, 1).movedim(-1, 1), _GAIN * kernel.flatten(1, 2))
        return torch.unflatten(x.movedim(1, -1), 0, planes.shape[:2])

    def _predict_detail(
        self, x: Tensor, outside_fractions: Sequence[Tensor], mirrored_axes: Sequence[int] = ()
    ) -> Tensor:
        """Map the first layer's output `x` to the detail [batch, *cells, points in a cell]."""
        ndim = len(self.config.scale)
        interior = (slice(None), *[slice(1, -1)] * ndim)
        x = self.second(x.relu().movedim(-1, 1)).movedim(1, -1).add_(x[interior])
        gated = nn.functional.hardsigmoid(_compute_gate(self.gate, x, _GAIN)).mul_(x)
        x = self.third(gated.movedim(-1, 1)).movedim(1, -1).add_(x[interior])

        gate = _compute_gate(self.last_gate, x, 1)
        gate_bias: Tensor | int = sum(self.mirrors[axis] for axis in mirrored_axes)
        for axis, fractions in enumerate(outside_fractions):
            shifts = range(-_BOUNDARY_RADIUS, _BOUNDARY_RADIUS + 1)
            neighbourhoods = torch.stack([fractions[:, shift + HALO : shift - HALO] for shift in shifts], -1)
            broadcast_index = (slice(None), *(slice(None) if other == axis else None for other in range(ndim)))
            gate_bias = gate_bias + (neighbourhoods @ (_GAIN * self.walls[axis]))[broadcast_index]
            if axis >= ndim - 2:  # Add it in place before it broadcasts to the full size of `gate`.
                gate = gate.add_(gate_bias)
                gate_bias = 0
        weight = self.head.weight
        if self.config.filter == "mean":  # The spline already has each cell's mean.
            weight = weight - weight.mean(0)
        return nn.functional.linear(self.widen(x).mul_(gate), weight)

    @property
    def max_tile_cells(self) -> int | None:
        """The output does not depend on the tiling, so a GPU takes large tiles."""
        if self.device.type == "cpu":
            return None
        return GPU_TILE_POINTS // max(math.prod(self.config.scale), _FEATURES_PER_CELL)

    @property
    def supports_threads(self) -> bool:
        return self.device.type == "cpu"

    @property
    def has_bfloat16(self) -> bool:
        return self.device.type == "cuda" and torch.cuda.get_device_properties(self.device).major >= 8

    def get_batch_size(self, grid: Grid) -> int:
        """Return the maximum number of windows of `grid` in one `restore_batch`. It is 0 on a CPU."""
        max_batch_cells = (self.max_tile_cells or 0) // GPU_TILE_TO_BATCH_RATIO
        return min(max_batch_cells // math.prod(grid.coarse_shape), GPU_MAX_BATCH_SIZE)

    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> ScaledTensor:
        """Return the fine `points` of `grid` at the middle step of `window`."""
        return self.restore_batch([window], grid, points)[0]

    @inference_context()
    def restore_batch(self, windows: Sequence[StepWindow], grid: Grid, points: Box) -> list[ScaledTensor]:
        """Return the fine `points` of `grid` at the middle step of each of `windows`."""
        cells = grid.get_cell_box(points)
        context_cells = cells.expand(HALO)
        source_indices = grid.get_source_indices(context_cells)
        inputs = []
        splines = []
        for window in windows:
            volumes = (self._volume_cache.gather_cells(volume, source_indices, self.device) for volume in window)
            inputs.append(normalise_tensor(torch.stack(list(volumes))))
            splines.append(interpolate_spline(window, grid, points, self.device, self._volume_cache))
        features = self._apply_first_layer(torch.stack([coarse.values for coarse in inputs]))
        outside_fractions = [self.to_tensor(fractions)[None] for fractions in grid.get_outside_fractions(context_cells)]
        # After the zero-sum kernel, rounding errors are relative to the detail instead of the field.
        with torch.autocast("cuda", torch.bfloat16) if self.has_bfloat16 else nullcontext():
            details = self._predict_detail(features, outside_fractions)
        point_slices = points.get_slices_in(grid.get_point_box(cells))
        results = []
        for coarse, spline, detail in zip(inputs, splines, details.split(1), strict=True):
            unit = max(spline.unit, coarse.unit)  # With the larger unit, neither term overflows.
            values = spline.values.mul_(spline.unit / unit)
            values.add_(_shuffle_tile(detail, self.config.scale)[point_slices], alpha=coarse.unit / unit)
            results.append(ScaledTensor(values, spline.offset, unit))
        return results


def _compute_gate(layer: nn.Linear, x: Tensor, gain: float) -> Tensor:
    direction = nn.functional.layer_norm(x, [layer.in_features], eps=1e-16)
    return nn.functional.linear(direction, gain * layer.weight, gain * layer.bias)


def _shuffle_tile(detail: Tensor, scale: Shape) -> Tensor:
    """`shuffle_voxels` of one tile. NumPy moves a cell's row as one item, which is several times faster on a CPU."""
    if not detail.is_cpu:
        return shuffle_voxels(detail.movedim(-1, 1), scale)[0, 0]
    coarse_shape = detail.shape[1:-1]
    ndim = len(scale)
    rows = detail.numpy().view(f"V{scale[-1] * detail.itemsize}").reshape(*coarse_shape, *scale[:-1], 1)
    interleaved_axes = [index for axis in range(ndim) for index in (axis, ndim + axis)]
    shuffled = np.ascontiguousarray(rows.transpose(interleaved_axes))
    return torch.from_numpy(shuffled.view(np.float32).reshape(np.multiply(coarse_shape, scale)))


def extract_context(window: StepWindow, grid: Grid, cells: Box) -> tuple[Array, list[Array]]:
    """Return the network's input for `cells` of `grid`: `window` on them and their halo, and the outside fractions."""
    context_cells = cells.expand(HALO)
    coarse = np.stack([grid.extract_cells(volume, context_cells) for volume in window])
    return coarse, grid.get_outside_fractions(context_cells)
