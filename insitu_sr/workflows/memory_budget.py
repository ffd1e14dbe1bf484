"""Keeps `reconstruct` under a memory limit for each process, by choosing the size of its boxes."""

import ctypes
import math
from collections.abc import Collection

from insitu_sr.formats.dataset import Series
from insitu_sr.parallel.thread_pool import get_worker_count

# Measured peaks, rounded up.
_PROCESS_BYTES = 820 << 20  # Python and torch
_TILE_BYTES = 80 << 20  # in the default generator, on each thread
_BUFFER_COUNT = 3  # boxes: being computed, being written, and in a file library's buffer
_CACHED_BOX_COUNT = 12  # the decoders' history and three decoded steps, for a box and the tile groups around it
_MIN_BOX_BYTES = 4 << 20

# The parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """Stop glibc from returning each tile's memory to the system, since mapping it again costs a tenth of the time."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def divide_memory(limit: int, all_series: Collection[Series]) -> tuple[int, int]:
    """Return the bytes of a box and of the decoders' cache that keep writing `all_series` under `limit` bytes."""
    unsplit_bytes = max((series.step_bytes for series in all_series if series.read_box is None), default=0)
    fixed_bytes = _PROCESS_BYTES + get_worker_count() * _TILE_BYTES + _BUFFER_COUNT * unsplit_bytes
    box_count = _BUFFER_COUNT + _CACHED_BOX_COUNT
    required_bytes = fixed_bytes + box_count * _MIN_BOX_BYTES
    if limit < required_bytes:
        raise ValueError(
            f"--memory={limit / 1e9:g}GB is too small for the variables {', '.join(s.name for s in all_series)}, "
            f"which need {math.ceil(required_bytes / 1e8) / 10} GB"
        )
    box_bytes = (limit - fixed_bytes) // box_count
    return box_bytes, _CACHED_BOX_COUNT * box_bytes
