"""The recipe of OW-SLR and LIIF: a random scale for each batch, and the L1 error at random points."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from insitu_sr.core.geometry import Array
from insitu_sr.core.separable_filter import normalise
from insitu_sr.models.continuous_base import ContinuousGenerator
from insitu_sr.training.datasets import TrainingDataset, compute_roughness
from insitu_sr.training.degradation import compute_cell_centres, degrade_field
from insitu_sr.training.loop import Preset, Recipe, take_gradient_step

EPOCHS = 100
PAPER_PRESET = Preset(batch=16, crop=48, queries=1500, learning_rate=1e-4, milestones=(0.4, 0.6, 0.7))
CPU_PRESET = Preset(
    {"width": 32, "blocks": 3, "hidden": 64, "residual": True},
    batch=8,
    crop=24,
    candidates=3,
    queries=1024,
    learning_rate=2e-3,
    anneal=True,
    bfloat16=True,
    iterations=10_000,
)


class ContinuousRecipe(Recipe):
    """The scale is uniform between 1 and the dataset's scale. In 3D, a crop has half as many cells on each axis."""

    presets: ClassVar = {"paper": PAPER_PRESET, "cpu": CPU_PRESET}
    generator: ContinuousGenerator

    def __init__(self, generator: ContinuousGenerator, dataset: TrainingDataset, preset: Preset, seed: int) -> None:
        self.generator = generator
        self._dataset = dataset
        self._preset = replace(preset, crop=preset.crop // 2) if generator.ndim == 3 else preset
        generator.set_value_range(dataset.value_range)
        self.iterations = preset.iterations or EPOCHS * math.ceil(dataset.step_count / preset.batch)
        self._optimiser = torch.optim.Adam(generator.parameters(), preset.learning_rate, fused=True)
        self.state = {"generator": generator, "optimiser": self._optimiser}

    def run_iteration(self, iteration: int, completed_fraction: float, rng: np.random.Generator) -> dict[str, float]:
        generator = self.generator
        preset = self._preset
        scale = 1 + rng.random() * (np.array(self._dataset.grid.scale) - 1)
        coarse_shape = np.floor(self._dataset.max_patch_shape / scale).clip(1, preset.crop).astype(int)
        fine_shape = np.minimum((coarse_shape * scale).round().astype(int), self._dataset.max_patch_shape)
        examples = [self._draw_example(coarse_shape, fine_shape, rng) for _ in range(preset.batch)]
        coarse, positions, targets = (generator.to_tensor(np.stack(values)) for values in zip(*examples, strict=True))
        cell_size = generator.to_tensor(coarse_shape / fine_shape).float()
        with preset.create_autocast(generator.device):
            predicted = generator.decode_queries(generator.encode_cells(coarse), positions, cell_size)
        loss = torch.nn.functional.l1_loss(predicted.float() / generator.gain, targets)
        take_gradient_step(self._optimiser, loss, preset.compute_rate_factor(iteration, completed_fraction))
        return {"absolute": loss.item()}

    def _draw_example(
        self, coarse_shape: Array, fine_shape: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return a normalised coarse patch, query positions [queries, axes] in its cells, and the target at each."""
        ndim = len(fine_shape)
        subsampling = (slice(None, None, 2),) * ndim
        candidates = [self._dataset.draw_patch(fine_shape, rng) for _ in range(self._preset.candidates)]
        patch, volume_range = max(candidates, key=lambda candidate: compute_roughness(candidate[0][subsampling]))
        flipped = np.flip(patch, tuple(np.flatnonzero(rng.random(ndim) < 0.5).tolist()))
        fine = normalise(flipped, *self.generator.compute_normalisation(*volume_range))
        coarse = degrade_field(fine, coarse_shape.tolist(), self._dataset.grid.filter)
        point_indices = rng.integers(fine_shape, size=(self._preset.queries, ndim)).T
        axis_positions = [
            compute_cell_centres(point_count, cell_count)[indices]
            for point_count, cell_count, indices in zip(fine_shape, coarse_shape, point_indices, strict=True)
        ]
        positions = np.stack(axis_positions, -1, dtype=np.float32)
        return coarse, positions, fine[tuple(point_indices)] - self.generator.compute_baseline(coarse, positions)
