"""The default generator's recipe: least squares on the spline's residual, with a validation set."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from insitu_sr.core.geometry import Array, Box
from insitu_sr.models.compact import HALO, Compact, extract_context
from insitu_sr.models.pretrained import load_pretrained_weights
from insitu_sr.models.spline import Spline
from insitu_sr.training.datasets import SampleContext, TooFewSamplesError, TrainingDataset
from insitu_sr.training.loop import Preset, Recipe, take_gradient_step
from insitu_sr.training.muon import Muon

ITERATIONS_PER_SAMPLE = 15
BATCH_CELLS = 1024  # The batch shrinks as tiles grow, so that an iteration takes about the same time.
MIN_BATCH_SIZE = 3
MIRRORED_FRACTION = 0.7  # Of the batches.
VALIDATION_STRIDE = 6  # One sample in this many goes to the validation set.
MIN_VALIDATION_SAMPLES = 3
MIN_SAMPLES_FOR_TRAINING = MIN_VALIDATION_SAMPLES * VALIDATION_STRIDE  # Fewer only validate the pretrained weights.
VALIDATION_INTERVAL = 50  # Iterations.
PROBE_ITERATIONS = 2 * VALIDATION_INTERVAL
VALIDATION_BATCH_SIZE = 64
MAX_ERROR_RATIO = 0.99  # New weights must reduce the squared error to this fraction, as the validation set is small.
MIN_GAIN_SCORE = 0.9  # The sum of the samples' gains over their L2 norm. One dominant gain scores 1, and so passes.


@dataclass(frozen=True)
class Examples:
    """A batch of inputs and targets of `Compact`."""

    coarse: Tensor
    outside_fractions: list[Tensor]
    detail: Tensor  # The sample minus the spline, or NaN where there is no sample.
    field: Tensor  # Each example's field index.

    def __len__(self) -> int:
        return len(self.field)

    def __getitem__(self, indices: Tensor) -> Examples:
        outside_fractions = [fractions[indices] for fractions in self.outside_fractions]
        return Examples(self.coarse[indices], outside_fractions, self.detail[indices], self.field[indices])

    def mirror_axes(self, axes: Sequence[int]) -> Examples:
        """Return the examples flipped along `axes`, where time is axis 0."""
        outside_fractions = [
            fractions.flip(1) if axis in axes else fractions for axis, fractions in enumerate(self.outside_fractions, 1)
        ]
        detail = self.detail.flip([axis for axis in axes if axis])
        return Examples(self.coarse.flip([axis + 1 for axis in axes]), outside_fractions, detail, self.field)


def make_examples(samples: Iterable[SampleContext], to_tensor: Callable[[Array], Tensor], min_count: int) -> Examples:
    """Convert `samples` to examples, whose tensors `to_tensor` creates.

    Each field is scaled so that the spline's RMS error is 1. Samples in constant regions are dropped, and
    TooFewSamplesError is raised if fewer than `min_count` remain.
    """
    rows = []
    for sample, window, grid, _ in samples:
        coarse, outside_fractions = extract_context(window, grid, sample.cells)
        tile = grid.get_point_box(sample.cells)
        points = tile & Box.from_shape(grid.shape)
        spline = np.full(tile.shape, np.nan)
        Spline().restore_box(window, grid, points).store(spline[points.get_slices_in(tile)])
        if np.ptp(coarse):
            offset = coarse[1].flat[coarse[1].size // 2]
            rows.append((coarse - offset, sample.values - spline, sample.field, *outside_fractions))
    if len(rows) < min_count:
        raise TooFewSamplesError(f"there are {len(rows)} samples to train on, and the minimum is {min_count}")
    coarse, detail, field_indices, *outside_fractions = map(np.stack, zip(*rows, strict=True))
    for field_index in np.unique(field_indices):
        selected = field_indices == field_index
        peak = np.nanmax(np.abs(detail[selected])) or 1.0  # Dividing by it first keeps the squares finite.
        rmse = peak * np.sqrt(np.nanmean(np.square(detail[selected] / peak)))
        unit = max(rmse, 1e-6 * np.abs(coarse[selected]).max())  # A smaller error is float32 rounding.
        coarse[selected] /= unit
        detail[selected] /= unit
    return Examples(
        to_tensor(coarse).float(),
        list(map(to_tensor, outside_fractions)),
        to_tensor(detail).float(),
        to_tensor(field_indices),
    )


class CompactRecipe(Recipe):
    """Fine-tunes the pretrained weights, and keeps those with the lowest validation error."""

    presets: ClassVar = {"cpu": Preset(batch=16, learning_rate=6e-3, anneal=True, iterations=1200)}
    deterministic_on_gpu = True
    generator: Compact

    def __init__(self, generator: Compact, dataset: TrainingDataset, preset: Preset, seed: int) -> None:
        self.generator = generator
        self._preset = preset
        load_pretrained_weights(generator)
        examples = make_examples(dataset.iterate_samples(), generator.to_tensor, min_count=1)
        field_order = examples.field.argsort(stable=True)
        is_validation = torch.arange(len(examples)) % VALIDATION_STRIDE == VALIDATION_STRIDE // 2
        is_validation |= len(examples) < MIN_SAMPLES_FOR_TRAINING
        self._training_set = examples[field_order[~is_validation]]
        self._validation_set = examples[field_order[is_validation]]
        self.iterations = min(preset.iterations or 0, ITERATIONS_PER_SAMPLE * len(self._training_set))
        cells_per_example = math.prod(length - 2 * HALO for length in examples.coarse.shape[2:])
        self._batch_size = min(max(BATCH_CELLS // cells_per_example, MIN_BATCH_SIZE), preset.batch)
        self._optimiser = Muon(generator.parameters(), preset.learning_rate)
        self._initial_generator = copy.deepcopy(generator)
        self._best_generator = copy.deepcopy(generator)
        self.state = {"generator": generator, "optimiser": self._optimiser, "best": self._best_generator}

    def run_iteration(self, iteration: int, completed_fraction: float, rng: np.random.Generator) -> dict[str, float]:
        axes = draw_mirrored_axes(len(self.generator.config.scale), rng)
        axes = axes if rng.random() < MIRRORED_FRACTION else []
        indices = self.generator.to_tensor(rng.integers(len(self._training_set), size=self._batch_size))
        loss = compute_errors(self.generator, self._training_set[indices].mirror_axes(axes), axes).square().mean()
        rate_factor = self._preset.compute_rate_factor(iteration, completed_fraction)
        take_gradient_step(self._optimiser, loss, rate_factor, clip=1.0)
        if (iteration + 1) % VALIDATION_INTERVAL == 0:
            self._update_best_weights()
        return {"detail": loss.item()}

    def finish_training(self) -> dict[str, Any]:
        self._update_best_weights()
        self.generator.load_state_dict(self._best_generator.state_dict())
        improved_fields = find_improved_fields(self.generator, self._validation_set)
        if not improved_fields:
            torch.nn.init.zeros_(self.generator.head.weight)
        return {"samples": len(self._training_set), "fields_won": improved_fields}

    def _update_best_weights(self) -> None:
        """Validate the current weights, and their average with the initial weights, which overfits less."""
        initial_weights = self._initial_generator.state_dict()
        averaged_generator = copy.deepcopy(self.generator)
        averaged_generator.load_state_dict(
            {name: (tensor + initial_weights[name]) / 2 for name, tensor in self.generator.state_dict().items()}
        )
        min_error = compute_squared_errors(self._best_generator, self._validation_set).sum()
        for candidate in averaged_generator, self.generator:
            error = compute_squared_errors(candidate, self._validation_set).sum()
            if error < MAX_ERROR_RATIO * min_error:
                min_error = error
                self._best_generator.load_state_dict(candidate.state_dict())


class ShortFitRecipe(CompactRecipe):
    """The fit of a first read. It gives up if PROBE_ITERATIONS do not improve on the pretrained weights."""

    def run_iteration(self, iteration: int, completed_fraction: float, rng: np.random.Generator) -> dict[str, float]:
        losses = super().run_iteration(iteration, completed_fraction, rng)
        if iteration + 1 == PROBE_ITERATIONS:
            self.has_stalled = torch.equal(self._best_generator.head.weight, self._initial_generator.head.weight)
        return losses


def draw_mirrored_axes(ndim: int, rng: np.random.Generator) -> list[int]:
    """Return a subset, drawn from `rng`, of time (axis 0) and `ndim` spatial axes."""
    axes: list[int] = np.flatnonzero(rng.random(1 + ndim) < 0.5).tolist()
    return axes


def compute_errors(generator: Compact, batch: Examples, mirrored_axes: Sequence[int] = ()) -> Tensor:
    """Return the pointwise error of `generator` on `batch`, which was flipped along `mirrored_axes`.

    The error is 0 where there is no sample.
    """
    predicted: Tensor = generator(batch.coarse, batch.outside_fractions, mirrored_axes)
    return (predicted - batch.detail.nan_to_num()) * ~batch.detail.isnan()


@torch.no_grad()
def compute_squared_errors(generator: Compact, examples: Examples) -> Tensor:
    """Return the squared error of `generator` on each of the `examples`."""
    batches = torch.arange(len(examples)).split(VALIDATION_BATCH_SIZE)
    return torch.cat([compute_errors(generator, examples[indices]).square().flatten(1).sum(1) for indices in batches])


def find_improved_fields(generator: Compact, examples: Examples) -> list[int]:
    """Return the fields on whose `examples` the `generator` has a significantly lower error than the spline."""
    gains = examples.detail.square().flatten(1).nansum(1) - compute_squared_errors(generator, examples)
    return [field for field in examples.field.unique().tolist() if _is_significant(gains[examples.field == field])]


def _is_significant(gains: Tensor) -> bool:
    return len(gains) >= MIN_VALIDATION_SAMPLES and bool(gains.sum() > MIN_GAIN_SCORE * gains.square().sum().sqrt())
