"""NetCDF 3 and 4. xarray reads them. netCDF4 writes the output, since xarray cannot write a file in slabs."""

import mmap
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from insitu_sr.core.attributes import DIMENSIONS, UNLIMITED, Attributes, flatten_attribute
from insitu_sr.core.filesystem import translate_errors
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.missing_values import FILL_ATTRIBUTE
from insitu_sr.formats.cf.output_layout import (
    OutputArray,
    convert_cf_attributes,
    describe_arrays,
    split_group_attributes,
)
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.enumerations import Enumeration, find_enumeration
from insitu_sr.formats.locking import lock_input
from insitu_sr.formats.output_access import DatasetOutput
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.formats.signatures import is_classic_netcdf


def _check_classic_length(path: Path) -> None:
    """Raise ValueError if the NetCDF 3 file `path` is truncated.

    The library reads zeros beyond the end of a file, but reports an error beyond the end of a memory buffer.
    """
    with path.open("rb") as stream:
        buffer: Any = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        with netCDF4.Dataset("buffer", memory=buffer) as file:
            file.set_auto_maskandscale(False)
            file.set_auto_chartostring(False)
            for variable in file.variables.values():
                if variable.size:
                    variable[(-1,) * variable.ndim]
    except (OSError, RuntimeError):
        raise ValueError(f"{path} is truncated: its header declares more than its {len(buffer):,} bytes") from None


@contextmanager
def read_dataset(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    """Open the variables of the NetCDF file `path` that `options` selects."""
    from insitu_sr.formats.cf.reader import read_groups  # an output needs no xarray

    with lock_input(path):
        if is_classic_netcdf(path):
            _check_classic_length(path)
        with read_groups(path, options, "NetCDF file", "netcdf4", {}) as dataset:
            yield replace(dataset, attrs=dataset.attrs | _record_dimensions(path))


def _record_dimensions(path: Path) -> Attributes:
    """Return the attribute DIMENSIONS of `path`. xarray gives neither their order nor those that no variable has."""
    with netCDF4.Dataset(path.resolve()) as file:
        used_names = {name for variable in file.variables.values() for name in variable.dimensions}
        entries = tuple(
            f"{name}={'' if name in used_names or file.groups else len(dimension)}"
            for name, dimension in file.dimensions.items()
        )
    return {DIMENSIONS: entries} if entries else {}


def _write_values(variable: Any, index: tuple[int | slice, ...], values: Array) -> None:
    """netCDF4 refuses a value of an enumeration that has no label, such as its fill value, unless it is masked."""
    if isinstance(variable.datatype, netCDF4.EnumType):
        labelled_values = list(variable.datatype.enum_dict.values())
        variable[index] = np.ma.masked_array(values, ~np.isin(values, labelled_values), fill_value=labelled_values[0])
    else:
        variable[index] = values[()]


class Output(DatasetOutput):
    """A NetCDF 4 file."""

    def __init__(self, path: Path, dataset: Dataset, kept_step_count: int) -> None:
        self._arrays = describe_arrays(dataset)
        self._file: Any = netCDF4.Dataset(path.resolve(), "r+" if kept_step_count else "w")
        try:
            if not kept_step_count:
                self._define_arrays(dataset)
        except (RuntimeError, AttributeError) as error:
            self.close()  # raises OSError if the cause is a write error
            raise ValueError(f"NetCDF cannot hold these names or attributes, but .h5 and .bp can: {error}") from None
        self._file.set_auto_maskandscale(False)
        self._file.set_auto_chartostring(False)

    def _get_group(self, name: str) -> Any:
        return self._file.createGroup(name) if name else self._file

    def _define_arrays(self, dataset: Dataset) -> None:
        self._file.set_fill_off()
        for group_name, attrs in split_group_attributes(dataset.attrs, list(self._arrays)).items():
            self._get_group(group_name).setncatts(convert_cf_attributes(attrs))
        unlimited_names = flatten_attribute(dataset.attrs.get(UNLIMITED, ())).tolist()
        sizes = {
            name: size
            for array in self._arrays.values()
            for name, size in zip(array.dimensions, array.shape, strict=True)
        }
        entries = dict(
            str(entry).rpartition("=")[::2] for entry in flatten_attribute(dataset.attrs.get(DIMENSIONS, ()))
        )
        sizes = {name: int(size or 0) for name, size in entries.items() if size or name in sizes} | sizes
        dimensions = {
            name: self._get_group(posixpath.dirname(name)).createDimension(
                posixpath.basename(name), None if name in unlimited_names else size
            )
            for name, size in sizes.items()
        }
        for name, array in self._arrays.items():
            self._create_variable(name, array, [dimensions[dimension] for dimension in array.dimensions])

    def _define_enumeration(self, enumeration: Enumeration, dtype: np.dtype[Any]) -> Any:
        name = enumeration.name
        while existing := self._file.enumtypes.get(name):
            if existing.enum_dict == enumeration.values and existing.dtype == dtype:
                return existing
            name += "_"
        return self._file.createEnumType(dtype, name, enumeration.values)

    def _create_variable(self, name: str, array: OutputArray, dimensions: list[Any]) -> None:
        is_chunked = any(dimension.isunlimited() for dimension in dimensions)
        dtype = np.dtype(np.int8) if array.dtype.kind == "b" else array.dtype
        attrs = convert_cf_attributes(array.attrs, dtype)
        attrs |= {"dtype": "bool"} if array.dtype.kind == "b" else {}  # xarray's marker for booleans
        enumeration = find_enumeration(array.attrs) if dtype.kind in "iu" else None
        variable = self._file.createVariable(
            name,
            self._define_enumeration(enumeration, dtype) if enumeration else str if dtype.kind == "O" else dtype,
            dimensions,
            fill_value=attrs.pop(FILL_ATTRIBUTE, None if dtype.kind == "O" else False),
            chunksizes=array.chunk_shape if is_chunked else None,
        )
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        if array.values is not None:
            variable[array.get_index(0, None)] = array.values
        elif dtype.kind != "O" and 0 not in array.shape:
            # One value in each chunk allocates its space, so that no later write changes the file's structure.
            chunk_shape = array.chunk_shape if is_chunked else array.shape
            if is_chunked:
                variable.set_var_chunk_cache(size=0)
            _write_values(variable, tuple(size - 1 for size in array.shape), np.zeros((), dtype))
            chunk_starts = tuple(map(slice, [0] * len(dimensions), array.shape, chunk_shape))
            _write_values(variable, chunk_starts, np.zeros((), dtype))

    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        if array := self._arrays.get(series.name):
            with translate_errors(f"write {series.name!r}"):
                _write_values(self._file[series.name], array.get_index(step_index, box), array.convert_values(values))

    def flush(self) -> None:
        with translate_errors("write the NetCDF file"):
            self._file.sync()

    def close(self) -> None:
        with translate_errors("write the NetCDF file"):
            self._file.close()
