"""A directory of images as training data. Each colour channel is a separate field, and every image is used."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from insitu_sr.core.geometry import Array, Grid, Shape, format_shape
from insitu_sr.formats.images import read_image
from insitu_sr.training.datasets import (
    MAX_CACHED_BYTES,
    Crop,
    Patch,
    SampleContext,
    compute_value_range,
    draw_random_box,
    get_crop_cells,
)
from insitu_sr.training.degradation import IMAGE_FILTER, degrade_field


class ImageDataset:
    """The `TrainingDataset`, called `name`, of the images at `paths`, downsampled by `scale`. An image is a step."""

    def __init__(self, name: str, paths: Sequence[Path], scale: Shape) -> None:
        if len(scale) != 2:
            raise ValueError(f"images have two axes, so the scale cannot be {format_shape(scale)}")
        self.name = name
        self.step_count = len(paths)
        self._paths = paths
        shapes: list[Shape] = []
        self._channel_ranges = []
        for channels in map(self._decode_image, range(len(paths))):
            shapes.append(channels.shape)
            self._channel_ranges.append(list(map(compute_value_range, channels)))
        self.max_patch_shape: Array = np.min(shapes, 0)[1:]
        self.grid = Grid(tuple(self.max_patch_shape.tolist()), scale, IMAGE_FILTER, (False, False))
        self.value_range = compute_value_range(np.concatenate(self._channel_ranges))
        mean_image_bytes = np.dtype(np.float32).itemsize * np.prod(shapes, 1).mean()
        cached_image_count = max(int(MAX_CACHED_BYTES // mean_image_bytes), 1)
        self._read_channels = functools.lru_cache(cached_image_count)(self._decode_image)

    def _decode_image(self, image_index: int) -> Array:
        return read_image(self._paths[image_index]).channels[:3]

    def iterate_samples(self) -> Iterator[SampleContext]:
        """Raise ValueError, since only the default generator trains on samples."""
        raise ValueError("the default generator learns from runs and series: for images, pass --arch ow-slr")

    def draw_patch(self, shape: Array, rng: np.random.Generator) -> Patch:
        """Return a box with the given `shape`, whose image, channel and position are drawn from `rng`."""
        image_index = int(rng.integers(self.step_count))
        channel_ranges = self._channel_ranges[image_index]
        channel_index = int(rng.integers(len(channel_ranges)))
        field = self._read_channels(image_index)[channel_index]
        return field[draw_random_box(field.shape, shape, rng).slices], channel_ranges[channel_index]

    def draw_crop(self, max_cells: int, rng: np.random.Generator) -> Crop:
        """Return a crop drawn from `rng`, with at most `max_cells` on each axis. Its three steps are identical."""
        coarse_shape = get_crop_cells(self.grid, max_cells)
        fine, channel_range = self.draw_patch(coarse_shape * self.grid.scale, rng)
        coarse = degrade_field(fine, coarse_shape.tolist(), IMAGE_FILTER)
        return Crop(np.stack([coarse] * 3), np.stack([fine] * 3), channel_range)
