"""Replaces HDF5's lock on an input file with one that tolerates file systems without flock."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from insitu_sr.core.filesystem import is_locked


@contextmanager
def lock_input(path: Path) -> Iterator[None]:
    """Hold a shared lock on `path`. Raise OSError if a writer holds its exclusive lock."""
    with path.open("rb") as file:
        if is_locked(file, fcntl.LOCK_SH):
            raise OSError(f"cannot read {path}: another process has it open for writing")
        yield
