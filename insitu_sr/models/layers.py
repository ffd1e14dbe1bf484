"""Layers and tensor operations that several generators share. All work in one, two and three dimensions."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from insitu_sr.core.geometry import Shape

CONVOLUTION_CLASSES: dict[int, type[nn.Conv1d | nn.Conv2d | nn.Conv3d]] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
LEAKY_RELU_SLOPE = 0.2
DETAIL_GAIN = 16  # Residuals are small, so a residual network's input and output are multiplied by this.

# Torch's CPU conv3d selects a slow kernel for one volume with at most this many batch × channel × plane × row entries.
_MAX_SLOW_KERNEL_ROWS = 20_480
_MIN_SPLIT_VOXELS = 512  # Below this, splitting a volume costs more than it saves.


def to_channels_last(x: Tensor) -> Tensor:
    """Return `x` with the channel axis innermost in memory, the order in which convolutions are fastest."""
    moved = x.movedim(1, -1)
    # Unlike contiguous(), this also sets the strides of a single channel.
    return moved.reshape(-1).view(moved.shape).movedim(-1, 1)


def shuffle_voxels(x: Tensor, scale: Shape) -> Tensor:
    """Rearrange `x` from [batch, channels × prod(`scale`), *cells] to [batch, channels, *points]."""
    ndim = len(scale)
    interleaved_axes = [index for axis in range(ndim) for index in (2 + ndim + axis, 2 + axis)]
    fine_shape = multiply_shape(x.shape[2:], scale)
    return torch.unflatten(x, 1, (-1, *scale)).permute(0, 1, *interleaved_axes).reshape(len(x), -1, *fine_shape)


def multiply_shape(shape: Sequence[int], scale: Sequence[int]) -> list[int]:
    """Return `shape` times `scale`, axis by axis. The lengths may be symbolic, as in an export."""
    return [length * factor for length, factor in zip(shape, scale, strict=True)]


def resample_linear(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Resample `x` [batch, channels, *grid] up or down to the spatial `shape`, by multilinear interpolation."""
    mode = ("linear", "bilinear", "trilinear")[len(shape) - 1]
    resampled: Tensor = nn.functional.interpolate(x, tuple(shape), mode=mode)
    return resampled


def split_scale(scale: Shape) -> tuple[Shape, Shape]:
    """Factorise `scale` for two consecutive upsamplers: 4 is 2 then 2, 6 is 2 then 3, and 5 is 1 then 5."""
    first = tuple(next((divisor for divisor in range(2, factor) if factor % divisor == 0), 1) for factor in scale)
    second = tuple(factor // divisor for factor, divisor in zip(scale, first, strict=True))
    return first, second


def extract_detail(x: Tensor) -> Tensor:
    """Return a residual network's input: each cell of `x` minus the mean of its neighbourhood, times DETAIL_GAIN."""
    ndim = x.ndim - 2
    padded = nn.functional.pad(x, [1] * 2 * ndim, mode="replicate")
    local_mean: Tensor = getattr(nn.functional, f"avg_pool{ndim}d")(padded, 3, 1)
    return DETAIL_GAIN * (x - local_mean)


@torch.no_grad()
def initialise_near_zero(layer: nn.Module) -> None:
    """Shrink the parameters of `layer`, so that an untrained residual network outputs almost nothing."""
    for parameter in layer.parameters():
        parameter.mul_(0.01)


class Pointwise(nn.Linear):
    """A 1³ convolution as a matrix product, whose gradient is many times faster on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


def _is_slow_unbatched(x: Tensor) -> bool:
    """Return whether torch's CPU convolution is slower (by up to 16 times) for `x` than for a batch of two."""
    if x.ndim != 5 or not x.is_cpu or not isinstance(x.shape[2], int):  # An export's sizes are symbolic.
        return False
    return (
        len(x) == 1 and math.prod(x.shape[:4]) <= _MAX_SLOW_KERNEL_ROWS and math.prod(x.shape[2:]) >= _MIN_SPLIT_VOXELS
    )


def _convolve_in_halves(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve the single volume `x` as a batch of its two overlapping halves."""
    plane_count = x.shape[2]
    radius = weight.shape[-1] // 2
    half_count = -(-plane_count // 2)
    padded = nn.functional.pad(x[0].movedim(0, -1), [0] * 6 + [radius, radius + plane_count % 2])
    halves = torch.stack([padded[: half_count + 2 * radius], padded[half_count:]]).movedim(-1, 1)
    output = nn.functional.conv3d(halves, weight, bias, 1, (0, radius, radius))
    return output.movedim(1, -1).flatten(0, 1)[None, :plane_count].movedim(-1, 1)


class Convolution(nn.Module):
    """A zero-padded convolution, which keeps the grid's shape at stride 1."""

    def __init__(
        self, ndim: int, input_channels: int, output_channels: int, kernel_size: int, bias: bool, stride: int
    ) -> None:
        super().__init__()
        template = CONVOLUTION_CLASSES[ndim](input_channels, output_channels, kernel_size, bias=bias)
        self.weight = template.weight
        self.bias = template.bias
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight  # Under spectral norm, each access recomputes it.
        # In bfloat16 on a CPU, torch computes a wrong weight gradient on a grid narrower than the kernel.
        is_narrow = min(x.shape[2:]) < weight.shape[-1]
        if self.stride == 1 and _is_slow_unbatched(x) and not is_narrow:
            return _convolve_in_halves(x, weight, self.bias)
        convolve = getattr(nn.functional, f"conv{x.ndim - 2}d")
        dtype = torch.promote_types(weight.dtype, torch.float32)
        with torch.autocast("cpu", enabled=False) if is_narrow else nullcontext():
            x = x.to(dtype) if is_narrow else x
            output: Tensor = convolve(x, weight.to(dtype), self.bias, self.stride, weight.shape[-1] // 2)
        return output


def create_convolution(
    ndim: int, input_channels: int, output_channels: int, kernel_size: int = 3, bias: bool = True, stride: int = 1
) -> nn.Module:
    """Return a zero-padded convolution over `ndim` axes, from `input_channels` to `output_channels`.

    `kernel_size`, `bias` and `stride` are as in `torch.nn.Conv3d`, except that a `kernel_size` of 1 ignores `stride`.
    """
    if kernel_size == 1:
        return Pointwise(input_channels, output_channels, bias)
    return Convolution(ndim, input_channels, output_channels, kernel_size, bias, stride)


class VoxelShuffle(nn.Module):
    """`shuffle_voxels` as a layer."""

    def __init__(self, scale: Shape) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        return to_channels_last(shuffle_voxels(x, self.scale))


class Residual(nn.Sequential):
    """A sequence of layers with a skip connection around it."""

    def forward(self, input: Tensor) -> Tensor:
        residual = input
        for layer in self:
            residual = layer(residual)
        return input + residual


class EdsrEncoder(nn.Sequential):
    """EDSR-baseline without its upsampler: residual blocks with no normalisation, inside one long skip connection."""

    def __init__(self, ndim: int, width: int, block_count: int) -> None:
        def create_layer() -> nn.Module:
            return create_convolution(ndim, width, width)

        blocks = [Residual(create_layer(), nn.ReLU(inplace=True), create_layer()) for _ in range(block_count)]
        super().__init__(create_convolution(ndim, 1, width), Residual(*blocks, create_layer()))
        self.receptive_radius = 2 * block_count + 2
