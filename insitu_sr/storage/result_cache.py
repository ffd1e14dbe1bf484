"""The cache of fits and error estimates, which is outside the run. Nothing here imports torch."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path

from insitu_sr import _core
from insitu_sr.core.filesystem import atomic_output
from insitu_sr.core.step_ranges import get_window_steps
from insitu_sr.storage.stored_run import StoredVariable

PACKAGE_DIRECTORY = Path(__file__).parent.parent


def get_cache_directory() -> Path:
    """Return $INSITU_SR_CACHE, or else the user's XDG cache directory for insitu-sr."""
    if directory := os.environ.get("INSITU_SR_CACHE"):
        return Path(directory)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "insitu-sr")


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def get_code_digest() -> str:
    """Return a digest of the package's source, extension module and weights, and the versions of NumPy and torch."""
    paths = sorted(path for pattern in ("*.py", "*.safetensors") for path in PACKAGE_DIRECTORY.rglob(pattern))
    digests = [hash_file(path) for path in (*paths, Path(_core.__file__))]
    versions = [metadata.version(name) for name in ("numpy", "torch")]
    return hashlib.sha256(repr((digests, versions)).encode()).hexdigest()


def get_cache_path(variable: StoredVariable, steps: Iterable[int], settings: object, suffix: str) -> Path:
    """Return the path, ending in `suffix`, of a result computed from `steps` of `variable` with `settings`.

    The key covers the code, and the checksums of all records that reconstructing those steps decodes.
    """
    key = hashlib.sha256(repr((get_code_digest(), settings, variable.grid, variable.attrs, len(variable))).encode())
    input_steps = {neighbour for step in steps for neighbour in get_window_steps(step, len(variable))}
    pending_steps = sorted(input_steps)
    while pending_steps:
        step = pending_steps.pop()
        if variable.is_known_lost(step):
            continue
        summary = variable.get_summary(step)
        key.update(repr((step, summary.block_count, summary.checksum, summary.valid_ranges)).encode())
        if step - 1 not in input_steps and summary.steps_since_keyframe:
            pending_steps.append(step - 1)  # It predicts this step.
    return get_cache_directory() / f"{key.hexdigest()[:32]}{suffix}"


def write_cache_file(path: Path, write: Callable[[Path], object]) -> None:
    """Create `path` atomically, by calling `write` with a temporary path."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_output(path, force=True) as temporary_path:
        write(temporary_path)
