"""The training loop of all architectures. Each architecture's recipe defines one iteration."""

import math
import time
from abc import ABC, abstractmethod
from bisect import bisect
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from insitu_sr.core.progress import Progress
from insitu_sr.models.base import Generator
from insitu_sr.models.torch_settings import select_cudnn_algorithms
from insitu_sr.training.checkpoint import Checkpointer, TrainingState
from insitu_sr.training.distributed import average_seconds, average_tensors, get_rank

MILESTONE_DECAY = 0.3
MAX_SKIPPED_UPDATES = 20  # Consecutive ones.


@dataclass(frozen=True)
class Preset:
    """An architecture's size and hyperparameters. Its repr is part of a checkpoint's identity."""

    options: dict[str, Any] = field(default_factory=dict)  # Keyword arguments of the generator.
    batch: int = 1
    crop: int = 0  # Coarse cells along each axis.
    learning_rate: float = 1e-4
    anneal: bool = False  # Warm the learning rate up, then decay it linearly to zero.
    milestones: tuple[float, ...] = ()  # Without `anneal`, the fractions of training at which MILESTONE_DECAY applies.
    candidates: int = 1  # Each example is the roughest of this many, since flat ones contribute little gradient.
    queries: int = 0  # Points in each crop, for a continuous generator.
    bfloat16: bool = False  # Compute in bfloat16 on CPUs that support it natively.
    critic_width: int = 0  # The discriminators' width.
    iterations: int | None = None
    warm_up_iterations: int = field(default=50, repr=False)

    def compute_rate_factor(self, iteration: int, completed_fraction: float) -> float:
        """Return the factor on the learning rate at `iteration`, after `completed_fraction` of the training."""
        if self.anneal:
            return min((iteration + 1) / self.warm_up_iterations, 1 - completed_fraction)
        return MILESTONE_DECAY ** bisect(self.milestones, completed_fraction)

    def create_autocast(self, device: torch.device) -> torch.autocast:
        """Return the context for forward passes on `device`. A GPU trains in float32."""
        is_enabled = (
            self.bfloat16
            and device.type == "cpu"
            and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
        )
        return torch.autocast("cpu", torch.bfloat16, enabled=is_enabled, cache_enabled=False)


class Recipe(ABC):
    """An architecture's examples, losses and optimisers. It is created from a generator, dataset, preset and seed."""

    presets: ClassVar[dict[str, Preset]]  # The first is the default.
    deterministic_on_gpu = False  # Whether it uses cuDNN's slower, deterministic algorithms.
    generator: Generator
    iterations: int  # The default iteration count.
    state: TrainingState  # Everything that training modifies.
    has_stalled = False  # A recipe sets it to end the training early.

    @abstractmethod
    def run_iteration(self, iteration: int, completed_fraction: float, rng: np.random.Generator) -> dict[str, float]:
        """Run `iteration`, after `completed_fraction` of the training, on examples from `rng`. Return its losses."""

    def finish_training(self) -> dict[str, Any]:
        """Set the generator's final weights, and return notes to save with it."""
        return {}


def take_gradient_step(
    optimiser: torch.optim.Optimizer, loss: Tensor, rate_factor: float, clip: float | None = None
) -> None:
    """Update the parameters of `optimiser` to reduce `loss`, at its learning rate times `rate_factor`.

    `clip` is the maximum norm of the gradient.
    """
    (group,) = optimiser.param_groups
    group["lr"] = optimiser.defaults["lr"] * rate_factor
    optimiser.zero_grad()
    loss.backward(inputs=group["params"])
    if clip is not None:
        torch.nn.utils.clip_grad_norm_(group["params"], clip)
    apply_gradients(optimiser)


def apply_gradients(optimiser: torch.optim.Optimizer) -> None:
    """Average the gradients over the ranks and step `optimiser`. Skip a non-finite gradient, as bfloat16 can give."""
    (group,) = optimiser.param_groups
    gradients = [parameter.grad for parameter in group["params"] if parameter.grad is not None]
    average_tensors(gradients)
    is_finite = torch.nn.utils.get_total_norm(gradients).isfinite()
    group["skipped"] = 0 if is_finite else group.get("skipped", 0) + 1
    if group["skipped"] > MAX_SKIPPED_UPDATES:
        raise ValueError(f"training diverged: {group['skipped']} gradients in a row were not finite")
    if is_finite:
        optimiser.step()


@dataclass(frozen=True)
class Schedule:
    """Training ends at whichever limit comes first. With neither, it runs the recipe's default iteration count."""

    iterations: int | None = None
    minutes: float | None = None
    seed: int = 0


def run_training(
    recipe: Recipe, schedule: Schedule, task: str, progress: Progress, checkpointer: Checkpointer | None = None
) -> dict[str, Any]:
    """Run `recipe` until a limit of `schedule`, reporting to `progress` as `task`. Return the model's notes.

    `checkpointer` resumes and saves the state. Each iteration's random numbers depend only on the seed, the iteration
    and the rank, so a run with a fixed iteration count is reproducible, also when it is resumed.
    """
    max_iterations = schedule.iterations or (math.inf if schedule.minutes else recipe.iterations)
    max_seconds = 60 * schedule.minutes if schedule.minutes else math.inf
    iteration, elapsed_seconds = checkpointer.restore_state(recipe.state) if checkpointer else (0, 0.0)
    start_time = time.monotonic() - elapsed_seconds
    recipe.generator.train()
    with torch.enable_grad(), select_cudnn_algorithms(deterministic=recipe.deterministic_on_gpu):
        while max_iterations and (fraction := max(iteration / max_iterations, elapsed_seconds / max_seconds)) < 1:
            progress(task, fraction)
            rng = np.random.default_rng([schedule.seed, iteration, get_rank()])
            losses = recipe.run_iteration(iteration, fraction, rng)
            if not all(map(math.isfinite, losses.values())):
                raise ValueError(f"training diverged at iteration {iteration}: its losses are {losses}")
            iteration += 1
            elapsed_seconds = time.monotonic() - start_time
            if schedule.minutes:
                elapsed_seconds = average_seconds(elapsed_seconds)
            if checkpointer:
                checkpointer.record_iteration(iteration, elapsed_seconds, losses, recipe.state)
            if recipe.has_stalled:
                break
    progress(task, 1.0)
    recipe.generator.eval()
    return {"iterations": iteration, "seconds": elapsed_seconds, "seed": schedule.seed} | recipe.finish_training()
