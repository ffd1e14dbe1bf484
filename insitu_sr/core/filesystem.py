"""Atomic outputs, file locks and file metadata."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from insitu_sr import _core

XDMF_SUFFIXES = (".xdmf", ".xmf")
BP_ACTIVE_FLAG_OFFSET = 39  # The byte of md.idx that is nonzero while a writer has the BP file open.


def get_heavy_data_path(xdmf_path: Path) -> Path:
    """Return the path of the HDF5 file that holds the arrays of the XDMF output `xdmf_path`."""
    return xdmf_path.with_name(f"{xdmf_path.name}.h5")


def _has_heavy_data(path: Path) -> bool:
    return path.suffix.lower() in XDMF_SUFFIXES


def check_output(path: Path, force: bool, *inputs: Path) -> None:
    """Raise an error if writing `path` would modify one of `inputs`, or replace anything without `force`."""
    _core.check_parent_directory(path)
    for input_path in inputs:
        if path.resolve().is_relative_to(input_path.resolve()) or input_path.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"cannot write {path}: it would change the input {input_path}")
    if os.path.lexists(path) and not force:
        raise FileExistsError(f"{path} exists: pass --force to replace it")
    if not (path.suffix.lower() == ".zarr" and is_zarr_store(path)):
        _core.check_replaceable(path)
    if _has_heavy_data(path):
        check_output(get_heavy_data_path(path), force, *inputs)


@contextmanager
def atomic_output(path: Path, force: bool, *inputs: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no error.

    `force` and `inputs` go to `check_output`.
    """
    check_output(path, force, *inputs)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        commit_output(temporary_path, path, force)


def commit_output(temporary_path: Path, path: Path, force: bool) -> None:
    """Rename `temporary_path` to `path`. What `force` replaces may be left in the directory of `temporary_path`."""
    check_output(path, force)
    if _has_heavy_data(path):
        commit_output(get_heavy_data_path(temporary_path), get_heavy_data_path(path), force)
    if os.path.lexists(path) and (temporary_path.is_dir() or path.is_dir()):  # rename replaces only a file by a file.
        path.rename(temporary_path.with_name(f"{path.name}.replaced"))
    temporary_path.replace(path)


def is_locked(file: IO[Any], operation: int) -> bool:
    """Return whether another process's lock on `file` blocks the flock `operation`.

    If not, this process now holds the lock, provided that the file system supports locks.
    """
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def get_fingerprint(path: Path) -> list[tuple[str, int, int]]:
    """Return the path, size and modification time of the file `path`, or of each file under that directory."""
    files = sorted(path.resolve().rglob("*")) if path.is_dir() else [path.resolve()]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def get_disk_bytes(path: Path) -> int:
    """Return the total size of the file or directory `path`."""
    return sum(size for _, size, _ in get_fingerprint(path))


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Convert an I/O library's exception to an OSError that names `action`, without ADIOS2's prefixes and colours."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        message = str(error).encode(errors="replace").decode()  # The core takes UTF-8, which has no surrogates.
        raise OSError(f"cannot {action}: {_core.clean_adios2_message(message)}") from None


def is_zarr_store(path: Path) -> bool:
    """Return whether `path` is the directory of a Zarr group or array."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def is_bp_directory(path: Path) -> bool:
    """Return whether `path` is a BP4 or BP5 directory."""
    return (path / "md.idx").is_file()
