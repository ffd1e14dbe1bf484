"""The loss log and the checkpoint, which are written beside a model during its training."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch

from insitu_sr.core.filesystem import atomic_output, check_output
from insitu_sr.training.distributed import get_rank

CHECKPOINT_INTERVAL_SECONDS = 30.0

type TrainingState = dict[str, torch.nn.Module | torch.optim.Optimizer]  # Its keys are stored in checkpoints.


class Checkpointer:
    """Logs and checkpoints the training of `model_path`. Only rank 0 writes.

    `identity` describes the settings and data, and a checkpoint with the same identity is resumed.
    `force` allows overwriting a log or checkpoint of another training.
    """

    def __init__(self, model_path: Path, identity: str, force: bool) -> None:
        self.log_path = model_path.with_name(f"{model_path.name}.losses.csv")
        self.checkpoint_path = model_path.with_name(f"{model_path.name}.checkpoint")
        self._identity = identity
        self._last_save_seconds = 0.0
        self._checkpoint = self._load_checkpoint()
        if self._checkpoint is None and get_rank() == 0:
            if self.checkpoint_path.exists() and not force:
                raise FileExistsError(
                    f"{self.checkpoint_path} is from training with other settings or data: pass --force to overwrite it"
                )
            check_output(self.log_path, force)

    def _load_checkpoint(self) -> dict[str, Any] | None:
        try:
            checkpoint: dict[str, Any] = torch.load(self.checkpoint_path, "cpu", weights_only=True)
            return checkpoint if checkpoint["identity"] == self._identity else None
        except (OSError, EOFError, RuntimeError, LookupError, TypeError, pickle.UnpicklingError):
            return None

    def restore_state(self, state: TrainingState) -> tuple[int, float]:
        """Load the checkpoint, if there is one, into `state`. Return its iteration count and elapsed seconds."""
        checkpoint = self._checkpoint
        self._checkpoint = None
        if checkpoint is None:
            if get_rank() == 0:
                self.log_path.write_text("")
                self._save_checkpoint(0, 0.0, state)
            return 0, 0.0
        for name, component in state.items():
            component.load_state_dict(checkpoint["parts"][name])
        if get_rank() == 0:  # Drop the log's rows after the checkpoint, since those iterations are repeated.
            self.log_path.touch()
            os.truncate(self.log_path, min(checkpoint["log_bytes"], self.log_path.stat().st_size))
        self._last_save_seconds = checkpoint["seconds"]
        return checkpoint["iterations"], checkpoint["seconds"]

    def record_iteration(
        self, iteration_count: int, elapsed_seconds: float, losses: dict[str, float], state: TrainingState
    ) -> None:
        """Log `losses` after `iteration_count` iterations and `elapsed_seconds`, and save `state` if that is due."""
        if get_rank() != 0:
            return
        with self.log_path.open("a") as log:
            if not log.tell():
                print("iteration", "seconds", *losses, sep=",", file=log)
            formatted_losses = (f"{loss:.6g}" for loss in losses.values())
            print(iteration_count, f"{elapsed_seconds:.2f}", *formatted_losses, sep=",", file=log)
        if elapsed_seconds - self._last_save_seconds >= CHECKPOINT_INTERVAL_SECONDS:
            self._save_checkpoint(iteration_count, elapsed_seconds, state)

    def _save_checkpoint(self, iteration_count: int, elapsed_seconds: float, state: TrainingState) -> None:
        checkpoint = {
            "identity": self._identity,
            "parts": {name: component.state_dict() for name, component in state.items()},
            "iterations": iteration_count,
            "seconds": elapsed_seconds,
            "log_bytes": self.log_path.stat().st_size,
        }
        with atomic_output(self.checkpoint_path, force=True) as temporary_path:
            torch.save(checkpoint, temporary_path)
        self._last_save_seconds = elapsed_seconds
