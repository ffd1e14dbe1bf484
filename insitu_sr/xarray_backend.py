"""The engine of `xarray.open_dataset("run.bp", engine="insitu_sr")`. It reconstructs values when they are indexed."""

from __future__ import annotations

import functools
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import xarray
from xarray.backends import BackendArray, BackendEntrypoint, CachingFileManager
from xarray.core import indexing

import insitu_sr
from insitu_sr import _core

if TYPE_CHECKING:
    from insitu_sr.reader.run import Run
    from insitu_sr.reader.variable import Variable

MAX_WORKER_RUNS = 8  # The unpickled runs that a process keeps open between tasks.

_UNPICKLING_LOCK = threading.Lock()  # Without it, each of a worker's threads would open the run.


def _limit_worker_cache() -> None:
    """In a Dask worker, which shares its node with others, keep decoded data to a quarter of its memory limit."""
    from insitu_sr.storage.cache import CACHE

    with suppress(KeyError, ValueError):  # This is not a worker.
        if memory_limit := sys.modules["distributed"].get_worker().memory_manager.memory_limit:
            CACHE.max_bytes = min(CACHE.max_bytes, memory_limit // 4)


@functools.lru_cache(MAX_WORKER_RUNS)
def _unpickle_run(dataset_id: uuid.UUID, pickled_run: bytes) -> Run:
    """`dataset_id` is part of the cache key, since a model file may change between two calls of `open_dataset`."""
    _limit_worker_cache()
    run: Run = pickle.loads(pickled_run)
    return run


class _PickledVariable(NamedTuple):
    """A variable as plain bytes, which a Dask scheduler can unpickle without opening the run or importing torch."""

    dataset_id: uuid.UUID
    pickled_run: bytes
    name: str
    pickled_fit: bytes

    def get_variable(self) -> Variable:
        """Return the variable from this process's open run, with the fit of the process that pickled it."""
        with _UNPICKLING_LOCK:
            variable = _unpickle_run(self.dataset_id, self.pickled_run)[self.name]
            if "pickled_fit" not in vars(variable):
                variable.__setstate__(self.pickled_fit)
            return variable


class _LocalVariable(NamedTuple):
    """A variable in the process that opened its dataset. Unpickling gives a `_PickledVariable`."""

    dataset_id: uuid.UUID
    run_manager: CachingFileManager[Any]
    name: str

    def get_variable(self) -> Variable:
        """Return the variable. Its run is opened again if the dataset was closed."""
        variable: Variable = self.run_manager.acquire()[self.name]
        return variable

    def __reduce__(self) -> tuple[Any, ...]:
        pickled_run = pickle.dumps(self.run_manager.acquire())
        return _PickledVariable, (self.dataset_id, pickled_run, self.name, self.get_variable().pickled_fit)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _ReconstructedArray(BackendArray):
    """The variable of `source`. Without `has_step_axis`, it is the variable's only step."""

    def __init__(self, source: _LocalVariable | _PickledVariable, has_step_axis: bool) -> None:
        self._source = source
        self._key_prefix = () if has_step_axis else (0,)
        variable = source.get_variable()
        self.shape = variable.shape[len(self._key_prefix) :]
        self.dtype = variable.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_values)

    def _read_values(self, key: tuple[Any, ...]) -> Any:
        # Integers become slices. Otherwise NumPy would move an index array's axis to the front.
        key = (*self._key_prefix, *key)
        scalar_axes = tuple(axis for axis, item in enumerate(key) if isinstance(item, int | np.integer))
        key = tuple(slice(item, item + 1 or None) if axis in scalar_axes else item for axis, item in enumerate(key))
        return self._source.get_variable()[key].squeeze(scalar_axes)


def _open_run(path: Path, mode: str, **options: Any) -> Any:
    """Open `path` with `options`. CachingFileManager passes `mode`, which is always "r"."""
    return insitu_sr.open(path, **options)


def _get_preferred_chunks(variable: Variable, dimension_names: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    """`dimension_names` are those of the last axes of `variable`, and may omit its step axis."""
    if not all(variable.shape):
        return {}
    lengths = variable.chunk_grid.get_chunk_lengths(variable.dtype.itemsize)
    return dict(zip(reversed(dimension_names), reversed(lengths), strict=False))


class Backend(BackendEntrypoint):
    """The entry point that xarray loads."""

    description = "Reconstruct a run of insitu-sr lazily"

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Return whether `filename_or_obj` is the path of a run."""
        return isinstance(filename_or_obj, str | os.PathLike) and _core.is_run(Path(filename_or_obj))

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool = True,
        decode_times: Any = True,
        decode_timedelta: Any = None,
        decode_coords: Any = True,
        concat_characters: bool = True,
        use_cftime: bool | None = None,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        session: int | None = None,
    ) -> xarray.Dataset:
        """Open the run at `filename_or_obj`.

        `model`, `device` and `session` go to `insitu_sr.open`, and the other parameters to `xarray.decode_cf`.
        """
        # xarray imports every engine to list them, so the reader is imported only on use.
        from insitu_sr.formats.cf.output_layout import convert_cf_attributes, convert_cf_values, get_cf_dtype
        from insitu_sr.formats.dimensions import assign_dimensions, has_step_axis
        from insitu_sr.reader.dataset_view import as_dataset

        path = Path(filename_or_obj).expanduser().absolute()
        options = {"model": model, "device": device, "session": session}
        run_manager = CachingFileManager(_open_run, path, mode="r", kwargs=options)
        dataset_id = uuid.uuid4()
        dataset = as_dataset(run_manager.acquire())
        dimensions = assign_dimensions(dataset)
        variables = {}
        for name, dimension_names in dimensions.by_variable.items():
            series = dataset.variables[name]
            has_steps = has_step_axis(dataset, series)
            dtype = get_cf_dtype(series)
            source = _LocalVariable(dataset_id, run_manager, name)
            data: Any = indexing.LazilyIndexedArray(_ReconstructedArray(source, has_steps))
            preferred_chunks = {} if series.is_text else _get_preferred_chunks(source.get_variable(), dimension_names)
            variables[name] = xarray.Variable(
                dimension_names,
                convert_cf_values(np.asarray(data), dtype) if series.is_text else data,
                convert_cf_attributes(series.attrs, dtype),
                {"preferred_chunks": preferred_chunks},
            )
        for name, (values, attrs) in dimensions.coordinates.items():
            variables[name] = xarray.Variable((name,) * values.ndim, values, convert_cf_attributes(attrs, values.dtype))
        decoded = xarray.decode_cf(
            xarray.Dataset(variables, attrs=convert_cf_attributes(dataset.attrs)),
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            decode_timedelta=decode_timedelta,
            decode_coords=decode_coords,
            concat_characters=concat_characters,
            use_cftime=use_cftime,
            drop_variables=drop_variables,
        )
        decoded.set_close(run_manager.close)
        return decoded
