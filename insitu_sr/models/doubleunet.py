"""The generator of SSR-DoubleUNetGAN, and the six ablations of the paper's table 4.

    window ─ encoder 1 ─ bridge ─ decoder 1 ─ + ─ encoder 2 ─ bridge ─ decoder 2 ─ window
       └──────────── trilinear ───────────────┘

Each UNet has four levels, connected across by ResPaths, and a bridge below them. Level 0 is the fine
grid and level 2 the coarse one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from insitu_sr.models.base import ModelConfig
from insitu_sr.models.layers import (
    LEAKY_RELU_SLOPE,
    Convolution,
    Residual,
    create_convolution,
    multiply_shape,
    resample_linear,
    to_channels_last,
)
from insitu_sr.models.volume_base import VolumeGenerator

ABLATIONS = ("TBwithoutRes", "Conv4TB", "NoSAB", "ResBlocks4Bridges", "SkipCon4ResPath", "Multiply4Add")
STEP_COUNT = 3
LEVEL_COUNT = 4
COARSE_LEVEL = 2
LEVEL_WIDTHS = (1, 2, 4, 8, 8)  # In units of `width`. The last is the bridge's.
BRIDGE_BLOCK_COUNT = 7  # In the ablation ResBlocks4Bridges.

type LevelShapes = list[list[int]]  # The grid's shape at each level.


def halve_shape(shape: Sequence[int]) -> list[int]:
    """Return half of each length in `shape`, rounded up."""
    return [-(-length // 2) for length in shape]


class TransformBlock(nn.Module):
    """TB: the ReLU of the sum of two paths, one of three convolutions and one of a single convolution."""

    def __init__(self, ndim: int, input_channels: int, output_channels: int, residual: bool) -> None:
        super().__init__()
        self.deep = nn.Sequential(
            create_convolution(ndim, input_channels, output_channels),
            nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True),
            create_convolution(ndim, output_channels, output_channels),
            nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True),
            create_convolution(ndim, output_channels, output_channels),
        )
        self.shallow = create_convolution(ndim, input_channels, output_channels, 1, bias=False) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.deep(x) if self.shallow is None else self.deep(x) + self.shallow(x))


class SelfAttentionBlock(nn.Module):
    """SAB: each voxel attends to every other, and a learned fraction of the result is added to it."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.query = spectral_norm(nn.Linear(channel_count, channel_count, bias=False))
        self.key = spectral_norm(nn.Linear(channel_count, channel_count, bias=False))
        self.value = spectral_norm(nn.Linear(channel_count, channel_count, bias=False))
        self.gain = nn.Parameter(torch.tensor(0.1))

    def forward(self, x: Tensor) -> Tensor:
        voxels = x.flatten(2).mT[:, None]
        attended = nn.functional.scaled_dot_product_attention(self.query(voxels), self.key(voxels), self.value(voxels))
        return x + self.gain * attended[:, 0].mT.reshape(x.shape)


class TransformAndAttention(nn.Module):
    """TB&SAB: a TB, concatenated along the channels with a SAB that runs at half the resolution."""

    def __init__(self, ndim: int, transform: nn.Module, input_channels: int, attention_channels: int) -> None:
        super().__init__()
        self.transform = transform
        self.attention = SelfAttentionBlock(input_channels)
        self.project = create_convolution(ndim, input_channels, attention_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        # The projection commutes with resampling, so it runs on the smaller grid.
        attended = self.project(self.attention(resample_linear(x, halve_shape(x.shape[2:]))))
        return torch.cat([self.transform(x), resample_linear(attended, x.shape[2:])], 1)


@dataclass(frozen=True)
class BlockFactory:
    """Creates each block of the generator, or the replacement that `ablation` selects."""

    ndim: int
    widths: list[int]
    ablation: str | None

    def create_transform(self, input_channels: int, output_channels: int) -> nn.Module:
        """Return a TB from `input_channels` to `output_channels`."""
        if self.ablation == "Conv4TB":
            return nn.Sequential(create_convolution(self.ndim, input_channels, output_channels), nn.ReLU())
        return TransformBlock(self.ndim, input_channels, output_channels, residual=self.ablation != "TBwithoutRes")

    def create_transform_and_attention(self, input_channels: int, output_channels: int) -> nn.Module:
        """Return a TB&SAB from `input_channels` to `output_channels`."""
        if self.ablation == "NoSAB":
            return self.create_transform(input_channels, output_channels)
        transform = self.create_transform(input_channels, output_channels // 2)
        return TransformAndAttention(self.ndim, transform, input_channels, output_channels // 2)

    def create_bridge(self) -> nn.Module:
        """Return the block below the coarsest level."""
        width = self.widths[LEVEL_COUNT]
        if self.ablation != "ResBlocks4Bridges":
            return self.create_transform_and_attention(self.widths[LEVEL_COUNT - 1], width)
        blocks = [
            Residual(
                create_convolution(self.ndim, width, width), nn.ReLU(), create_convolution(self.ndim, width, width)
            )
            for _ in range(BRIDGE_BLOCK_COUNT)
        ]
        return nn.Sequential(*blocks)

    def create_res_path(self, level: int) -> nn.Module:
        """Return the ResPath of `level`: a skip connection through `level` + 1 TBs."""
        block_count = 0 if self.ablation == "SkipCon4ResPath" else level + 1
        width = self.widths[level]
        return nn.Sequential(*(self.create_transform(width, width) for _ in range(block_count)))

    def create_decoder_stage(self, level: int) -> nn.Module:
        """Return the block that merges the ResPath of `level` with the level below it."""
        create_block = self.create_transform if level < COARSE_LEVEL else self.create_transform_and_attention
        return create_block(self.widths[level] + self.widths[level + 1], self.widths[level])


class Encoder(nn.Module):
    """Its input is at `input_level`. Finer levels upsample and apply a 1³ convolution. The others apply TBs."""

    def __init__(self, factory: BlockFactory, input_level: int) -> None:
        super().__init__()
        finer_widths = factory.widths[:input_level][::-1]
        coarser_widths = factory.widths[input_level:LEVEL_COUNT]
        self.enlarging = nn.ModuleList(
            spectral_norm(create_convolution(factory.ndim, *channels, 1))
            for channels in pairwise([STEP_COUNT, *finer_widths])
        )
        self.contracting = nn.ModuleList(
            factory.create_transform(*channels) for channels in pairwise([STEP_COUNT, *coarser_widths])
        )

    def forward(self, x: Tensor, shapes: LevelShapes) -> list[Tensor]:
        """Return the features of `x` at levels 0 to 3, and the bridge's input. They have the given `shapes`."""
        levels = [x]
        for stage, shape in zip(self.enlarging, reversed(shapes[: len(self.enlarging)]), strict=True):
            levels.insert(0, stage(resample_linear(levels[0], shape)))
        for stage, shape in zip(self.contracting, shapes[len(self.enlarging) + 1 :], strict=True):
            levels[-1] = stage(levels[-1])
            levels.append(resample_linear(levels[-1], shape))
        return levels


class UNet(nn.Module):
    """Maps a step window at `input_level` to one at level 0."""

    def __init__(self, factory: BlockFactory, input_level: int) -> None:
        super().__init__()
        self.encoder = Encoder(factory, input_level)
        self.bridge = factory.create_bridge()
        self.res_paths = nn.ModuleList(map(factory.create_res_path, range(LEVEL_COUNT)))
        self.decoder = nn.ModuleList(map(factory.create_decoder_stage, range(LEVEL_COUNT)))
        self.head = create_convolution(factory.ndim, factory.widths[0], STEP_COUNT, 1)

    def forward(self, x: Tensor, shapes: LevelShapes) -> Tensor:
        levels = self.encoder(x, shapes)
        x = self.bridge(levels.pop())
        for level in reversed(range(LEVEL_COUNT)):
            x = torch.cat([resample_linear(x, shapes[level]), self.res_paths[level](levels.pop())], 1)
            x = self.decoder[level](x)
        output: Tensor = self.head(x)
        return output


@torch.no_grad()
def _initialise_as_identity(layer: nn.Module, source_channel: int, shift: float, gain: float = 1.0) -> None:
    """Set the first three outputs of `layer` to about `gain` times its inputs from `source_channel`, plus `shift`."""
    if isinstance(layer, TransformBlock) and layer.shallow is not None:
        _initialise_as_identity(layer.shallow, source_channel, 0)
        _initialise_as_identity(layer.deep[-1], 0, shift, gain=0)
    elif isinstance(layer, TransformBlock | nn.Sequential):
        first, *others = (module for module in layer.modules() if isinstance(module, Convolution))
        _initialise_as_identity(first, source_channel, shift)
        for convolution in others:
            _initialise_as_identity(convolution, 0, 0)
    else:
        weight = layer.get_parameter("weight")
        weight[:STEP_COUNT] *= 0.02  # Not zero, so that every path has a gradient from the first iteration.
        centre_tap = weight.reshape(*weight.shape[:2], -1)[..., weight[0, 0].numel() // 2]
        centre_tap[:STEP_COUNT, source_channel : source_channel + STEP_COUNT] += gain * torch.eye(STEP_COUNT)
        if isinstance(layer.bias, Tensor):
            layer.bias[:STEP_COUNT] = shift


class DoubleUNet(VolumeGenerator):
    """`width` is the number of channels on the fine grid, and `ablation` is None or one of ABLATIONS."""

    def __init__(self, config: ModelConfig, width: int = 32, ablation: str | None = None) -> None:
        super().__init__(config)
        if ablation not in (None, *ABLATIONS):
            raise ValueError(f"there is no ablation {ablation!r}: choose from {', '.join(ABLATIONS)}")
        if width <= STEP_COUNT:
            raise ValueError(f"doubleunet needs a width of at least {STEP_COUNT + 1}, not {width}")
        factory = BlockFactory(self.ndim, [width * factor for factor in LEVEL_WIDTHS], ablation)
        self.unet1 = UNet(factory, input_level=COARSE_LEVEL)
        self.unet2 = UNet(factory, input_level=0)
        self.multiplies = ablation == "Multiply4Add"
        self._initialise_as_interpolation(skip_channel=factory.widths[1])

    def _initialise_as_interpolation(self, skip_channel: int) -> None:
        """Set the initial weights so that UNet 1 changes little, and UNet 2 copies its input along level 0."""
        _initialise_as_identity(self.unet1.head, 0, float(self.multiplies), gain=0)
        _initialise_as_identity(self.unet2.encoder.contracting[0], 0, 1.0)  # The shift keeps ReLU inputs positive.
        for block in self.unet2.res_paths[0].children():
            _initialise_as_identity(block, 0, 0)
        _initialise_as_identity(self.unet2.decoder[0], skip_channel, 0)
        _initialise_as_identity(self.unet2.head, 0, -1.0)

    def forward(self, coarse: Tensor) -> Tensor:
        coarse = to_channels_last(coarse)
        coarse_shape = list(coarse.shape[2:])
        shapes = [
            multiply_shape(coarse_shape, self.config.scale),
            multiply_shape(coarse_shape, halve_shape(self.config.scale)),
            coarse_shape,
            halve_shape(coarse_shape),
            halve_shape(halve_shape(coarse_shape)),
        ]
        correction = self.unet1(coarse, shapes)
        upsampled = resample_linear(coarse, shapes[0])
        combined = correction * upsampled if self.multiplies else correction + upsampled
        output: Tensor = self.unet2(combined, shapes)
        return output

    def predict_middle_step(self, windows: Tensor) -> Tensor:
        """Map `windows` [batch, 3, *cells] to their middle steps [batch, *points], using all three steps."""
        return self.forward(windows)[:, 1]
