"""Finds arrays that never change, such as the terrain and the longitudes of a weather model."""

import hashlib
import math
from collections.abc import Iterable, Iterator

from insitu_sr.formats.dataset import Dataset, Series

_SLAB_BYTES = 16 << 20


def _iter_slabs(series: Series) -> Iterator[range | None]:
    """Yield the rows of each slab of `series`, or only None if it cannot be read in slabs."""
    if series.read_box is None or not series.shape:
        yield None
        return
    rows = range(series.shape[0])
    row_count = max(_SLAB_BYTES // max(math.prod(series.shape[1:]) * series.dtype.itemsize, 1), 1)
    yield from (rows[start : start + row_count] for start in rows[::row_count])


def _compute_slab_digest(series: Series, step_index: int, rows: range | None) -> bytes:
    values = series.read(step_index) if rows is None else series.read_slab(step_index, rows)
    return hashlib.sha256(repr(values.shape).encode() + values.tobytes()).digest()


def compute_digest(series: Series, step_index: int) -> bytes:
    """Return bytes that are equal for two steps only if they are equal bit for bit, for `step_index` of `series`."""
    return b"".join(_compute_slab_digest(series, step_index, rows) for rows in _iter_slabs(series))


def find_repeated_arrays(dataset: Dataset, names: Iterable[str]) -> list[str]:
    """Return those of `names` that are the same at two or more steps, provided that another array of `dataset` changes.

    An array is read only until its first change.
    """
    arrays = {name: series for name, series in dataset.variables.items() if series.shape and not series.is_coordinate}
    candidates = {name: arrays.pop(name) for name in names if name in arrays and len(arrays[name]) > 1}
    if len(arrays) + len(candidates) < 2 or not (repeated_names := _find_constant_arrays(candidates)):
        return []
    has_change = len(repeated_names) < len(candidates) or len(_find_constant_arrays(arrays)) < len(arrays)
    return repeated_names if has_change else []


def _find_constant_arrays(arrays: dict[str, Series]) -> list[str]:
    """All `arrays` are read at one step before the next, so that a directory's files are not opened for each."""
    slabs_by_name = {name: list(_iter_slabs(series)) for name, series in arrays.items()}
    constant_arrays = dict(arrays)
    for slab_index in range(max(map(len, slabs_by_name.values()), default=0)):
        first_digests: dict[str, bytes] = {}
        for step_index in range(max(map(len, constant_arrays.values()), default=0)):
            for name, series in list(constant_arrays.items()):
                if step_index < len(series) and len(series) > 1 and slab_index < len(slabs_by_name[name]):
                    digest = _compute_slab_digest(series, step_index, slabs_by_name[name][slab_index])
                    if first_digests.setdefault(name, digest) != digest:
                        del constant_arrays[name]
    return list(constant_arrays)
