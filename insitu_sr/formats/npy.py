"""NumPy's format: one array, with time first."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from insitu_sr.core.geometry import Array, Box
from insitu_sr.formats.dataset import Dataset, Series, make_dataset
from insitu_sr.formats.output_access import DatasetOutput, OutputAccess
from insitu_sr.formats.output_file import DeferredErrorFile, write_box
from insitu_sr.formats.read_options import ReadOptions, make_series


@contextmanager
def read_dataset(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    """Map the .npy file `path` into memory. `options` may give its variable's name and time axis."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a readable .npy array: {error}") from None
    yield wrap_unnamed_array(path, array, options)


def wrap_unnamed_array(path: Path, array: Any, options: ReadOptions) -> Dataset:
    """Return `array` as a dataset. Its variable takes the name in `options`, or else the stem of `path`."""
    name, *other_names = options.names or [path.stem]
    if other_names:
        raise ValueError(f"{path} holds one array, but --var names {' and '.join(options.names)}")
    return make_dataset({name: make_series(name, array, options.find_time_axis(name, array.shape), {})}, None)


class Output(DatasetOutput):
    """A .npy file, to which each rank writes its own boxes."""

    @classmethod
    def get_access(cls, dataset: Dataset) -> OutputAccess:
        return OutputAccess(is_parallel=True)

    def __init__(self, path: Path, dataset: Dataset, kept_step_count: int) -> None:
        self._path = path
        series = self._series = _select_array(dataset)
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": series.dtype.str, "fortran_order": False, "shape": (len(series), *series.shape)}
        )
        self._data_offset = header.tell()
        if not kept_step_count:
            with DeferredErrorFile(path, "w") as file:
                file.write(header.getvalue())
                file.truncate(self._data_offset + series.full_bytes)
            file.raise_write_error()

    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        if series is self._series:
            write_box(self._path, self._data_offset + step_index * series.step_bytes, series.shape, box, values)


def _select_array(dataset: Dataset) -> Series:
    """Return the variable of `dataset` that a .npy file holds. Raise ValueError if there are several."""
    names = [name for name, series in dataset.variables.items() if not series.is_coordinate] or [*dataset.variables]
    if len(names) > 1:
        raise ValueError(f"a .npy file holds one array: select one of {', '.join(names)} with --var")
    return dataset.variables[names[0]]
