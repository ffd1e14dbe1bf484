"""Trains the weights that ship with the package, on the series that simulate.py saved.

    python pretraining/pretrain.py SIMULATED_DIRECTORY OUTPUT_DIRECTORY [--ndim 3] [--scale 4]

Scale 0 denotes the base model: ×4 without solid regions. Every shipped network is fine-tuned from it, with them.
"""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from clips import SAMPLES_PER_CLIP, draw_samples

from insitu_sr.cli.terminal import progress_display
from insitu_sr.core.progress import Progress, track_progress
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.compact import Compact
from insitu_sr.models.pretrained import get_weights_path, transfer_weights
from insitu_sr.models.registry import DEFAULT_ARCHITECTURE
from insitu_sr.models.serialization import build_generator, load_model, save_model
from insitu_sr.training.datasets import TooFewSamplesError
from insitu_sr.training.loop import Preset, Recipe, Schedule, run_training, take_gradient_step
from insitu_sr.training.muon import Muon
from insitu_sr.training.recipes.compact import Examples, compute_errors, draw_mirrored_axes, make_examples

BASE_SCALE = 0
# Maps (ndim, scale) to the clip count and the preset.
PLANS = {
    (3, BASE_SCALE): (2500, Preset(batch=4, learning_rate=0.008, iterations=20_000, anneal=True)),
    (3, 4): (1300, Preset(batch=4, learning_rate=0.003, iterations=4500, anneal=True)),
    (3, 2): (1500, Preset(batch=4, learning_rate=0.004, iterations=4000, anneal=True)),
    (3, 8): (700, Preset(batch=12, learning_rate=0.003, iterations=2000, anneal=True)),
    (2, BASE_SCALE): (4000, Preset(batch=8, learning_rate=0.008, iterations=10_000, anneal=True)),
    (2, 4): (1500, Preset(batch=8, learning_rate=0.002, iterations=2000, anneal=True)),
    (2, 2): (1500, Preset(batch=8, learning_rate=0.004, iterations=2500, anneal=True)),
    (2, 8): (1000, Preset(batch=8, learning_rate=0.004, iterations=2000, anneal=True)),
    (1, BASE_SCALE): (2000, Preset(batch=32, learning_rate=0.008, iterations=2000, anneal=True)),
    **dict.fromkeys(
        [(1, 4), (1, 2), (1, 8)], (600, Preset(batch=32, learning_rate=0.003, iterations=600, anneal=True))
    ),
}


def collect_examples(
    paths: Sequence[Path], ndim: int, scale: int, clip_count: int, progress: Progress
) -> list[Examples]:
    """Return single examples with `ndim` axes at `scale`, from `clip_count` clips of the series at `paths`.

    `progress` is called for each clip.
    """
    examples = []
    for seed in track_progress(range(clip_count), "Making examples", progress):
        with suppress(TooFewSamplesError):  # The clip is constant.
            samples = draw_samples(paths, ndim, scale or 4, seed, has_solids=scale != BASE_SCALE)
            batch = make_examples(samples, torch.as_tensor, min_count=SAMPLES_PER_CLIP)
            examples += [batch[indices] for indices in torch.arange(len(batch))[:, None]]
    return examples


class PretrainingRecipe(Recipe):
    """Minimises the mean of the examples' RMS errors, so that the hardest examples do not dominate."""

    generator: Compact

    def __init__(self, generator: Compact, examples: Sequence[Examples], preset: Preset) -> None:
        self.generator = generator
        self.iterations = preset.iterations or 0
        self._examples = examples
        self._preset = preset
        self._optimiser = Muon(generator.parameters(), preset.learning_rate)

    def run_iteration(self, iteration: int, completed_fraction: float, rng: np.random.Generator) -> dict[str, float]:
        axes = draw_mirrored_axes(len(self.generator.config.scale), rng)
        indices = rng.integers(len(self._examples), size=self._preset.batch).tolist()
        examples = [self._examples[index] for index in indices]
        batch = Examples(
            torch.cat([example.coarse for example in examples]),
            list(map(torch.cat, zip(*(example.outside_fractions for example in examples), strict=True))),
            torch.cat([example.detail for example in examples]),
            torch.cat([example.field for example in examples]),
        ).mirror_axes(axes)
        loss = (compute_errors(self.generator, batch).square().flatten(1).mean(1) + 1e-3).sqrt().mean()
        rate_factor = self._preset.compute_rate_factor(iteration, completed_fraction)
        take_gradient_step(self._optimiser, loss, rate_factor, clip=1.0)
        return {"rms": loss.item()}


def pretrain_generator(
    simulated_directory: Path,
    output_directory: Path,
    ndim: int,
    scale: int,
    clip_count: int,
    preset: Preset,
    progress: Progress,
) -> None:
    """Train the generator for `ndim` axes at `scale` with `preset`, and save it in `output_directory`.

    It uses `clip_count` clips of the series in `simulated_directory`, and reports to `progress`. Slices of 3D
    simulations are also used in 2D, and lines of 2D simulations in 1D.
    """
    source_ndims = {1: [2], 2: [2, 2, 3], 3: [3]}[ndim]  # A repeated entry doubles its weight.
    paths = sorted(path for source_ndim in source_ndims for path in simulated_directory.glob(f"{source_ndim}d-*.npy"))
    generator = build_generator(ModelConfig(DEFAULT_ARCHITECTURE, (scale or 4,) * ndim, "mean"))
    assert isinstance(generator, Compact)
    if scale != BASE_SCALE:
        base_generator = load_model(get_weights_path(ndim, BASE_SCALE, output_directory))[0]
        assert isinstance(base_generator, Compact)
        transfer_weights(base_generator, generator)
    recipe = PretrainingRecipe(generator, collect_examples(paths, ndim, scale, clip_count, progress), preset)
    notes = run_training(recipe, Schedule(), f"Training {ndim}D ×{scale}", progress)
    save_model(generator, notes, get_weights_path(ndim, scale, output_directory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("simulated_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--ndim", type=int)
    parser.add_argument("--scale", type=int)
    args = parser.parse_args()
    args.output_directory.mkdir(exist_ok=True)
    torch.set_flush_denormal(True)
    for (ndim, scale), plan in PLANS.items():
        if args.ndim in (None, ndim) and args.scale in (None, scale):
            with progress_display() as progress:
                pretrain_generator(args.simulated_directory, args.output_directory, ndim, scale, *plan, progress)


if __name__ == "__main__":
    main()
