"""Reads BP files with random access."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from insitu_sr.adios.bindings import bindings
from insitu_sr.adios.bp_writer import BpWriter
from insitu_sr.adios.operator_config import PLUGIN_DIRECTORY, PLUGIN_LIBRARY, PLUGIN_PARAMETERS
from insitu_sr.core.attributes import Attributes, as_attribute
from insitu_sr.core.filesystem import is_bp_directory, translate_errors
from insitu_sr.core.geometry import Array, Box, Shape

_BP3_FOOTER_SIZE = 56
_ENGINE_PARAMETERS = {"OpenTimeoutSecs": "0.2", "BeginStepPollingFrequencySecs": "0.05", "Threads": "1"}
_STEP_TIMEOUT_SECONDS = 1.0
_NUMPY_TYPE_NAMES = {"float": "float32", "double": "float64", "char": "int8"}
_COMPLEX_TYPES = {"float complex": np.complex64, "double complex": np.complex128}
_PayloadCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


def _is_bp3_file(path: Path) -> bool:
    """BP3 is a single file, whose footer starts with a version tag."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _BP3_FOOTER_SIZE, 0))
        return file.read().startswith(b"ADIOS-BP")


@cache
def _load_plugin() -> ctypes.CDLL:
    """Load the operator plugin. ADIOS2 keeps it loaded, so files that use it need no environment variable."""
    variable_name = "ADIOS2_PLUGIN_PATH"
    os.putenv(variable_name, str(PLUGIN_DIRECTORY))  # This leaves os.environ unchanged.
    try:
        with translate_errors("load the plugin"):
            bindings.ADIOS().DefineOperator("insitu-sr", "plugin", PLUGIN_PARAMETERS)
    finally:
        if variable_name in os.environ:
            os.putenv(variable_name, os.environ[variable_name])
        else:
            os.unsetenv(variable_name)
    return ctypes.CDLL(str(PLUGIN_LIBRARY))


def _parse_integers(text: str) -> list[int]:
    return [int(item) for item in text.split(",") if item.strip()]


def _read_attributes(io: Any) -> Attributes:
    attrs = {}
    for name, info in io.AvailableAttributes().items():
        attribute = io.InquireAttribute(name)
        if attribute.Type() == "long double":  # The bindings give this type only as text.
            values = [float(item) for item in info["Value"].strip("{}").split(",") if item.strip()]
        else:
            values = attribute.DataString() if attribute.Type() == "string" else attribute.Data()
        if (value := as_attribute(values[0] if attribute.SingleValue() else values)) is not None:
            attrs[name] = value
    return attrs


class BpReader:
    """The BP file at `path`. Each `step` parameter counts only the steps at which that variable was written."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        if not is_bp_directory(path) and not _is_bp3_file(path):
            raise ValueError(f"{path} is not an ADIOS2 BP directory")
        self._path = path
        self._action = f"read {path}"
        self._steps_by_variable: dict[str, list[int]] | None = None
        self._open_engine()

    def _open_engine(self) -> None:
        self._adios = bindings.ADIOS()
        self._io = self._adios.DeclareIO("insitu-sr")
        _load_plugin()
        self._io.SetParameters(_ENGINE_PARAMETERS)
        self._io.AddTransport("File", {"Library": "stdio"})  # POSIX blocks forever at the end of a truncated file.
        with translate_errors(self._action):
            self._engine = self._io.Open(str(self._path), bindings.Mode.ReadRandomAccess)
            self.names: list[str] = list(self._io.AvailableVariables())
        self._is_open = True

    def read_attributes(self) -> Attributes:
        """Return the last value of each attribute that has a supported type, by its full name."""
        return _read_attributes(self._io)

    def read_step_attributes(self, step_count: int) -> list[Attributes]:
        """Return the attributes as they are at each of the first `step_count` steps."""
        by_step: list[Attributes] = []
        for io in self._iter_stream_steps(step_count):
            attrs = _read_attributes(io)
            by_step.append(by_step[-1] if by_step and by_step[-1] == attrs else attrs)
        return by_step

    def _iter_stream_steps(self, step_count: int) -> Iterator[Any]:
        """Yield an IO at each step. Only streaming mode shows skipped steps and earlier values of attributes."""
        adios = bindings.ADIOS()
        io = adios.DeclareIO("steps")
        with translate_errors(self._action):
            stream = io.Open(str(self._path), bindings.Mode.Read)
            for _ in range(step_count):
                stream.BeginStep(bindings.StepMode.Read, _STEP_TIMEOUT_SECONDS)
                yield io
                stream.EndStep()
            stream.Close()

    def get_variable(self, name: str) -> Any:
        """Return ADIOS2's handle of the variable `name`."""
        if not self._is_open:
            raise ValueError(f"cannot {self._action}: it is closed")
        return self._io.InquireVariable(name)

    def get_dtype(self, name: str) -> np.dtype[Any]:
        """Return the dtype of the variable `name`, or `object` if it does not hold real numbers."""
        type_name = self.get_variable(name).Type().removesuffix("_t")
        type_name = _NUMPY_TYPE_NAMES.get(type_name, type_name)
        return np.dtype(type_name if re.fullmatch(r"(float|u?int)\d+", type_name) else object)

    def get_steps_by_variable(self) -> dict[str, list[int]]:
        """Return the file's steps at which each variable was written."""
        if self._steps_by_variable is None:
            self._steps_by_variable = self._scan_steps()
        return dict(self._steps_by_variable)

    def _scan_steps(self) -> dict[str, list[int]]:
        step_count = self._engine.Steps()
        if all(self.get_variable(name).Steps() == step_count for name in self.names):
            return {name: list(range(step_count)) for name in self.names}
        steps_by_variable: dict[str, list[int]] = {name: [] for name in self.names}
        for step, io in enumerate(self._iter_stream_steps(step_count)):
            for name in io.AvailableVariables():
                steps_by_variable[name].append(step)
        return steps_by_variable

    def read_scalars(self, name: str) -> Array:
        """Return the scalar variable `name` at each of its steps."""
        variable = self.get_variable(name)
        values = np.empty(variable.Steps(), self.get_dtype(name))
        variable.SetStepSelection((0, len(values)))
        return self._read_selection(variable, values)

    def read_string(self, name: str, step: int) -> str:
        """Return the string variable `name` at `step`."""
        return str(self._engine.Get(self._select_step(name, step), bindings.Mode.Sync))

    def get_shape(self, name: str, step: int) -> Shape:
        """Return the global shape of the variable `name` at `step`."""
        return tuple(self._select_step(name, step).Shape())

    def _select_step(self, name: str, step: int) -> Any:
        variable = self.get_variable(name)
        variable.SetStepSelection((step, 1))
        return variable

    def _get_blocks_info(self, name: str, step: int) -> list[dict[str, str]]:
        """In BP5, `BlocksInfo` counts the variable's steps. In BP3 and BP4, it counts the file's."""
        index = step if self._engine.Type() == "BP5Reader" else self.get_steps_by_variable()[name][step]
        return list(self._engine.BlocksInfo(name, index))

    def get_block_boxes(self, name: str, step: int) -> list[Box]:
        """Return the box of each block of the variable `name` at `step`. A local block starts at the origin."""
        boxes = []
        for info in self._get_blocks_info(name, step):
            count = _parse_integers(info["Count"])
            boxes.append(Box.from_extent(_parse_integers(info["Start"]) or [0] * len(count), count))
        return boxes

    def is_reversed(self, name: str) -> bool:
        """Return whether the variable `name` was written in Fortran order, so that its axes appear reversed."""
        return self._get_blocks_info(name, 0)[0]["IsReverseDims"] == "True"

    def read_payload(self, name: str, step: int, point: Shape) -> bytes | None:
        """Return the plugin's bytes for the block of `name` that contains `point` at `step`, or None if it has none."""
        payloads: list[bytes] = []
        callback = _PayloadCallback(lambda data, size: payloads.append(ctypes.string_at(data, size)))
        variable = self._select_step(name, step)
        variable.SetSelection((list(point), [1] * len(point)))
        _load_plugin().insitu_sr_capture(callback)
        try:
            self._read_selection(variable, np.zeros([1] * len(point), self.get_dtype(name)))
        finally:
            _load_plugin().insitu_sr_capture(None)
        return payloads[0] if payloads else None

    def copy_step(self, output: BpWriter, name: str, step: int, output_name: str) -> None:
        """Copy `step` of the variable `name`, of any type, block by block to `output_name` in `output`."""
        variable = self._select_step(name, step)
        if variable.Type() == "string":
            output.put_block(output_name, self.read_string(name, step), (), ())
            return
        shape = tuple(variable.Shape())
        dtype = _COMPLEX_TYPES.get(variable.Type(), self.get_dtype(name))
        is_local = variable.ShapeID() == bindings.ShapeID.LocalArray
        boxes = self.get_block_boxes(name, step) if shape or is_local else [Box((), ())]
        for block_index, box in enumerate(boxes):
            values = np.zeros(box.shape, dtype)
            if box.size:
                if box.shape and is_local:
                    variable.SetBlockSelection(block_index)
                elif box.shape:
                    variable.SetSelection((list(box.start), list(box.shape)))
                self._read_selection(variable, values)
            output.put_block(output_name, values, shape, box.start if shape else ())

    def read_array(self, name: str, step: int, shape: Shape, box: Box | None = None) -> Array:
        """Return the global array or scalar `name` at `step`, or its `box`. Raise ValueError unless it has `shape`."""
        variable = self._select_step(name, step)
        if (actual_shape := tuple(variable.Shape())) != shape:
            raise ValueError(f"{name!r} in {self._path} changes its shape from {shape} to {actual_shape}")
        box = Box.from_shape(shape) if box is None else box
        if shape:
            variable.SetSelection((list(box.start), list(box.shape)))
        return self._read_selection(variable, np.zeros(box.shape, self.get_dtype(name)))

    def _read_selection(self, variable: Any, out: Array) -> Array:
        try:
            with translate_errors(self._action):
                self._engine.Get(variable, out, bindings.Mode.Sync)
        except OSError:
            self.close()  # The engine would repeat the failed request with each later one, into freed memory.
            self._open_engine()
            raise
        return out

    def close(self) -> None:
        """Close the engine, if it is open."""
        if self._is_open:
            self._is_open = False
            with suppress(RuntimeError):
                self._engine.Close()
