"""ADIOS2's BP files: a global array or scalar for each variable, at the file's own steps."""

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from insitu_sr import _core
from insitu_sr.adios.bindings import bindings
from insitu_sr.adios.bp_reader import BpReader
from insitu_sr.adios.bp_series import StoredStep, is_global_numeric, read_steps
from insitu_sr.adios.bp_writer import BpWriter
from insitu_sr.core import openpmd
from insitu_sr.core.attribute_tree import ENCODINGS, NativeAttributes, OwnedAttributes, expand_group_keys
from insitu_sr.core.attributes import COORDINATE, SHAPE_VARIABLE, STRINGS, TEXT
from insitu_sr.core.filesystem import BP_ACTIVE_FLAG_OFFSET
from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.core.step_times import TIME, parse_times
from insitu_sr.formats.auxiliary import (
    GLOBAL_OWNER,
    decode_text,
    make_text_series,
    read_step_attributes,
    read_step_shape,
)
from insitu_sr.formats.dataset import Dataset, Series, make_dataset
from insitu_sr.formats.hierarchical.openpmd_layout import Iteration, is_openpmd_dataset, lay_out_iteration
from insitu_sr.formats.hierarchical.step_content import join_steps
from insitu_sr.formats.output_access import DatasetOutput, OutputAccess
from insitu_sr.formats.read_options import NO_TIME_AXIS, ReadOptions, make_series
from insitu_sr.formats.vtk.fides import FIDES_PREFIX, FidesLayout, add_declared_geometry
from insitu_sr.parallel.communicator import SERIAL, Communicator

MIN_DIRECT_BYTES = 4 << 20  # ADIOS2 copies smaller blocks into its buffer in any case


@contextmanager
def read_dataset(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    """Open the variables of the BP file `path` that `options` selects.

    Times come from a scalar named `time` or else from an attribute of that name, or from openPMD's iterations.
    """
    if _core.is_run(path):
        raise ValueError(f"{path} is an insitu-sr run, not a full-resolution series")
    with closing(BpReader(path)) as reader:
        all_attrs = reader.read_attributes()
        steps, times = read_steps(reader, lambda name: name.startswith(FIDES_PREFIX))
        names = {name: None for step in steps for name in step.variables}
        arrays = []
        by_step: list[OwnedAttributes] = []
        for step in steps:
            step_arrays = {
                name: _open_array(reader, name, stored)
                for name, stored in step.variables.items()
                if options.is_requested(name) or f"{name}/{COORDINATE}" in all_attrs or _is_string(reader, stored.name)
            }
            if step.iteration is not None:
                step_arrays = {name: array for name, array in step_arrays.items() if 0 not in array.shape}
            attrs = {key: value for key, value in step.attrs.items() if not key.startswith(FIDES_PREFIX)}
            by_owner = step._replace(attrs=attrs).assign_attributes(reader, names)
            arrays.append(step_arrays)
            by_step.append(by_step[-1] if by_step and by_step[-1] == by_owner else by_owner)
        if times is None:
            times = _find_attribute_times([step.attrs.get(TIME) for step in steps])
        dataset = join_steps(arrays, by_step, times, list(names))
        variables = add_declared_geometry(dataset.variables, all_attrs)
        if len(steps) == 1 and options.time_axis not in (None, NO_TIME_AXIS) and not options.step_shape:
            variables = {name: _split_time_axis(series, options) for name, series in variables.items()}
            yield make_dataset(variables, None, dataset.attrs, dataset.unread_names)
        else:
            yield replace(dataset, variables=variables)


def _find_attribute_times(values: list[Any]) -> Array | None:
    """`values` has the attribute `time` at each step. It either lists all times, or changes with the step."""
    distinct_count = len(set(values))
    if distinct_count > 1 and any(isinstance(value, tuple) for value in values):
        return parse_times(values[-1], len(values))
    return parse_times(values[0] if distinct_count == 1 else values, len(values)) if values else None


def _split_time_axis(series: Series, options: ReadOptions) -> Series:
    """Turn the single step of `series` into one step for each index of the time axis that `options` names."""
    axis = options.find_time_axis(series.name, series.shape) if series.is_field else None
    return make_series(series.name, series.read(0), axis, series.attrs, is_static=axis is None)


def _is_string(reader: BpReader, name: str) -> bool:
    return bool(reader.get_variable(name).Type() == "string")


def _open_array(reader: BpReader, name: str, stored: StoredStep) -> Series:
    """Return the step `stored` of the variable `name` as a series of one step."""
    if _is_string(reader, stored.name):
        return make_text_series(name, reader.read_string(*stored), None, {})
    if not is_global_numeric(reader, stored.name):
        raise ValueError(f"{name!r} is not a global array or scalar of real numbers: select other variables with --var")
    shape = reader.get_shape(*stored)

    def read_step(_: int, box: Box | None = None) -> Array:
        return reader.read_array(*stored, shape, box)

    return Series(name, shape, reader.get_dtype(stored.name), [0], read_step, read_box=read_step if shape else None)


class StepWriter:
    """Writes the BP file `path` step by step, after the first `kept_step_count` steps that it already has.

    An attribute is written with the first step that has it, and again with each step that changes it.
    With the mpi4py communicator `comm`, all methods but `put` are collective.
    """

    def __init__(self, path: Path, kept_step_count: int = 0, comm: Any = None) -> None:
        self._file = BpWriter(path, {"StripeSize": "1"}, comm, kept_step_count=kept_step_count)
        self._is_collective = comm is not None
        self._written_values: dict[str, str] = {}  # The repr of each attribute, by its path.
        self._names_in_step: set[str] = set()
        self._index_path = path / "md.idx"
        self._has_failed = False

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            self._has_failed = True
            raise

    def put(self, name: str, values: Array | str, attrs: Mapping[str, Any], shape: Shape, start: Shape = ()) -> None:
        """Write `values` at `start`, by default the origin, into the variable `name` of `shape`, with `attrs`."""
        if not isinstance(values, str) and values.dtype == bool:
            values = values.view(np.uint8)
        is_direct = not isinstance(values, str) and (values.shape != shape or values.nbytes >= MIN_DIRECT_BYTES)
        with self._record_failure():
            self._declare_name(name, f"{name}/", attrs)
            self._file.put_block(name, values, shape, start or (0,) * len(shape), is_direct and not self._is_collective)

    def flush(self) -> None:
        """Write the blocks that the current step has buffered."""
        with self._record_failure():
            self._declare_name("", "", {})
            self._file.flush()

    def end_step(
        self,
        time: float | np.generic | None,
        attrs: Mapping[str, Any],
        extras: Iterable[Callable[[BpWriter], None]] = (),
    ) -> None:
        """Finish the step, with its `time` and the global `attrs`. Each of `extras` writes one more variable."""
        with self._record_failure():
            self._declare_name("", "", attrs)
            if time is not None and TIME not in self._names_in_step:
                self._file.put_block(TIME, np.array(time), (), ())
            for copy_variable in extras:
                copy_variable(self._file)
            self._file.end_step()
        self._names_in_step.clear()

    def _declare_name(self, name: str, prefix: str, attrs: Mapping[str, Any]) -> None:
        """Begin a step if none is open, and write those of `attrs` under `prefix` that are new or have changed."""
        if not self._names_in_step:
            self._file.begin_step()
        self._names_in_step.add(name)
        for key, value in attrs.items():
            array = np.asarray(value)
            if self._written_values.get(prefix + key) != (text := repr((array.dtype, array.tolist()))):
                self._written_values[prefix + key] = text
                self._file.define_attributes({key: value}, prefix)

    def close(self) -> None:
        """Close the file. After a write error, leave the engine to its destructor, since Close would fail too."""
        try:
            if self._has_failed:
                with self._index_path.open("r+b", buffering=0) as index_file:
                    os.pwrite(index_file.fileno(), b"\0", BP_ACTIVE_FLAG_OFFSET)
            else:
                self._file.close()
        except OSError:
            # The destructor writes that byte, and aborts the process if it cannot, so it must never run.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._file))
            if not self._has_failed:
                raise


def _make_openpmd_attributes(iteration: Iteration, step: int) -> NativeAttributes:
    """Return the attributes of `iteration`, which is the file's `step`, in the variable-based encoding."""
    attrs = {f"/{path}": value for path, value in iteration.attrs.items()}
    boolean_paths = [path for path, value in attrs.items() if isinstance(value, np.bool_)]
    return {
        **attrs,
        **{openpmd.BOOLEAN_MARKER + path: np.uint8(1) for path in boolean_paths},
        **{f"{openpmd.GROUP_TABLE}/{group}": np.uint64(step) for group in ("", *iteration.groups)},
        f"/{openpmd.SNAPSHOT}": np.array([iteration.number], np.uint64),
        "/iterationEncoding": "variableBased",
        "/iterationFormat": f"/{openpmd.BASE_GROUP}",
        "__openPMD_internal/openPMD2_adios2_schema": np.uint64(0),
        "__openPMD_internal/useModifiableAttributes": np.uint8(1),
        "__openPMD_internal/useSteps": np.uint8(1),
    }


class Output(DatasetOutput):
    """A BP file, which all ranks write if ADIOS2 has MPI. BP itself represents what the auxiliary variables hold."""

    @classmethod
    def get_access(cls, dataset: Dataset) -> OutputAccess:
        fides = FidesLayout(dataset, False)
        return OutputAccess(
            is_parallel=bool(bindings.is_built_with_mpi),
            is_step_ordered=True,
            overlap_names=() if is_openpmd_dataset(dataset) else fides.names,
            overlap_ndim=fides.ndim,
        )

    def __init__(self, path: Path, dataset: Dataset, kept_step_count: int, communicator: Communicator = SERIAL) -> None:
        self._file = StepWriter(path, kept_step_count, communicator.comm)
        self._is_root = communicator.rank == 0
        self._dataset = dataset
        self._is_openpmd = is_openpmd_dataset(dataset)
        writes_times = TIME not in dataset.variables and not any(TIME in step for step in dataset.extras)
        self._times = dataset.exact_times if writes_times else None
        self._fides = FidesLayout(dataset, writes_times)

    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        if series.is_auxiliary:
            return
        shape = read_step_shape(self._dataset, series, step_index)
        name = f"/{series.name.lstrip('/')}" if self._is_openpmd else series.name
        if series.attrs.get(TEXT) == STRINGS and len(shape) == 1:
            self._file.put(name, decode_text(values).item(), {}, ())
        else:
            crop = Box(tuple(map(min, box.start, shape)), tuple(map(min, box.stop, shape)))
            self._file.put(name, np.asarray(values[tuple(map(slice, crop.shape))]), {}, shape, crop.start)
            self._fides.add_block(series, crop)

    def flush(self) -> None:
        self._file.flush()

    def end_step(self, step: int) -> None:
        dataset = self._dataset
        extras = dataset.extras[step] if dataset.extras else {}
        if not self._is_root:
            self._file.end_step(None, {}, [] if self._is_openpmd else [partial(self._fides.put_coordinates, step)])
        elif self._is_openpmd:
            for series in dataset.variables.values():
                if series.is_static and step not in series.steps:  # Each iteration must have its own records.
                    self.put(series, 0, Box.from_shape(series.shape), series.read(0))
            attrs = _make_openpmd_attributes(lay_out_iteration(dataset, step, extras), step)
            self._file.end_step(None, attrs, extras.values())
        else:
            writers: list[Callable[[BpWriter], None]] = list(extras.values())
            writers.append(partial(self._fides.put_coordinates, step))
            time = None if self._times is None else self._times[step]
            self._file.end_step(time, self._fides.attrs | self._collect_attributes(step), writers)

    def _collect_attributes(self, step: int) -> NativeAttributes:
        """Return the attributes at `step` by path."""
        overrides = read_step_attributes(self._dataset, step)
        global_attrs = self._dataset.attrs | overrides.get(GLOBAL_OWNER, {})
        attrs = expand_group_keys({key: value for key, value in global_attrs.items() if key != ENCODINGS})
        attrs |= {ENCODINGS: global_attrs[ENCODINGS]} if ENCODINGS in global_attrs else {}
        for name, series in self._dataset.variables.items():
            if not series.is_auxiliary and series.find_step_index(step) is not None:
                own_attrs = series.attrs | overrides.get(name, {})
                attrs |= {f"{name}/{key}": value for key, value in own_attrs.items() if key != SHAPE_VARIABLE}
        return attrs

    def close(self) -> None:
        self._file.close()
