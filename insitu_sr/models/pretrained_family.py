"""The shipped weights as one model. Torch is imported only when a coarse grid must be upscaled."""

import math

from insitu_sr.core.geometry import Box, Grid, Shape
from insitu_sr.models.protocols import DenoiserSource, Restored, StepWindow, Upscaler
from insitu_sr.models.registry import PRETRAINED_NAME
from insitu_sr.models.spline import Spline


class Pretrained:
    """The `ModelFamily` of the shipped upscalers on `device`. Decoded values go through any `denoiser`."""

    name = PRETRAINED_NAME
    scale = None
    filter = None
    max_tile_cells = None
    receptive_radius = None
    supports_threads = False

    def __init__(self, device: str, denoiser: DenoiserSource | None) -> None:
        self.denoiser = denoiser
        self._device = device
        self._generators: dict[Shape, Upscaler] = {}

    def select_for_grid(self, grid: Grid) -> Upscaler:
        """Return the generator for the scale of `grid`, or the spline if its scale or filter has no weights."""
        from insitu_sr.models.compact import MAX_POINTS_PER_CELL
        from insitu_sr.models.pretrained import load_pretrained_generator
        from insitu_sr.parallel.devices import resolve_device

        if grid.filter != "mean" or not 1 < math.prod(grid.scale) <= MAX_POINTS_PER_CELL:
            return Spline()
        if grid.scale not in self._generators:
            self._generators[grid.scale] = load_pretrained_generator(grid.scale, resolve_device(self._device))
        return self._generators[grid.scale]

    def get_incompatibility(self, grid: Grid) -> None:
        """Return None, since every `grid` is supported."""
        return None

    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> Restored:
        """Return the fine `points` of `grid` at the middle step of `window`."""
        return self.select_for_grid(grid).restore_box(window, grid, points)
