"""An incomplete output and its checkpoint, from which an interrupted command resumes."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from insitu_sr.core.filesystem import commit_output, is_locked


class Checkpoint(NamedTuple):
    """What has been written."""

    step_count: int = 0  # The complete steps of a step-ordered output.
    interval_count: int = 0  # The complete keyframe intervals of any other output, or of the staging directory.
    piece_count: int = 0  # Each rank's complete pieces of the next round.
    rank_count: int = 0  # The number of ranks for which `piece_count` holds.

    @property
    def has_pieces(self) -> bool:
        """Whether anything has been written by keyframe intervals."""
        return bool(self.interval_count or self.piece_count)


def get_partial_directory(output_path: Path) -> Path:
    """Return the hidden directory that holds `output_path` until it is complete."""
    return output_path.with_name(f".{output_path.name}.partial")


def get_staging_directory(path: Path) -> Path:
    """Return the directory for the staged steps of the incomplete output `path`."""
    return path.with_name(".staging")


class PartialOutput:
    """The incomplete form of `output_path`. One with the same `identity` is resumed."""

    def __init__(self, output_path: Path, identity: str) -> None:
        self._output_path = output_path
        self._identity = identity
        self._directory = get_partial_directory(output_path)
        self._state_path = self._directory / ".state"
        self.path = self._directory / output_path.name

    @contextmanager
    def commit_on_success(self, force: bool) -> Iterator[Checkpoint]:
        """Lock the output, yield its checkpoint, and move it to its final path. `force` replaces an existing file.

        An error deletes the partial output, and an interruption keeps it.
        """
        self._directory.mkdir(mode=0o700, exist_ok=True)
        with (self._directory / ".lock").open("w") as lock_file:
            if is_locked(lock_file, fcntl.LOCK_EX):
                raise ValueError(f"another process is writing {self._output_path}")
            try:
                yield self._load_checkpoint()
                commit_output(self.path, self._output_path, force)
            except Exception:
                self._state_path.unlink(missing_ok=True)  # first, in case the removal is interrupted
                shutil.rmtree(self._directory, ignore_errors=True)
                raise
        shutil.rmtree(self._directory)

    def _load_checkpoint(self) -> Checkpoint:
        staging_directory = get_staging_directory(self.path)
        with suppress(OSError, TypeError, ValueError):
            identity, counts = json.loads(self._state_path.read_text())
            checkpoint = Checkpoint(*counts)
            is_staged_only = not checkpoint.step_count and staging_directory.exists()
            if identity == self._identity and (self.path.exists() or is_staged_only):
                return checkpoint
        self.save_checkpoint(Checkpoint())
        shutil.rmtree(staging_directory, ignore_errors=True)
        return Checkpoint()

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Record `checkpoint` atomically."""
        temporary_path = self._state_path.with_name(".next")
        temporary_path.write_text(json.dumps([self._identity, checkpoint]))
        temporary_path.replace(self._state_path)
