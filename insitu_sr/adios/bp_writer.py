"""Writes BP5 files and SST streams."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from insitu_sr.adios.bindings import bindings
from insitu_sr.core.filesystem import translate_errors
from insitu_sr.core.geometry import Array, Shape


class BpWriter:
    """An ADIOS2 engine that is open for writing. ADIOS2's errors are raised as OSError.

    Args:
        path: The file, or the stream's name.
        parameters: The engine's parameters.
        comm: An mpi4py communicator whose ranks write collectively, or None to write serially.
        engine: "BP5" or "SST".
        kept_step_count: If positive, append to the existing file after this many steps.
    """

    def __init__(
        self, path: Path, parameters: Mapping[str, str], comm: Any = None, engine: str = "BP5", kept_step_count: int = 0
    ) -> None:
        self._action = f"write {path}"
        self._variables: dict[str, Any] = {}
        engine_parameters = dict(parameters)
        mode = bindings.Mode.Write
        if kept_step_count:
            engine_parameters["AppendAfterSteps"] = str(kept_step_count)
            mode = bindings.Mode.Append
        with translate_errors(self._action):
            self._adios = bindings.ADIOS() if comm is None else bindings.ADIOS(comm)
            self._io = self._adios.DeclareIO("insitu-sr")
            self._io.SetEngine(engine)
            self._io.SetParameters(engine_parameters)
            self._io.AddTransport("File", {"Library": "POSIX"})
            self._engine = self._io.Open(str(path), mode)

    def define_attributes(self, attrs: Mapping[str, Any], prefix: str = "") -> None:
        """Define each of `attrs`, with `prefix` before its name. One that exists changes from the current step on."""
        for name, value in attrs.items():
            array = np.array(value)
            if array.dtype.kind == "S":
                array = np.strings.decode(array, "utf-8", "replace")
            elif array.dtype == bool:
                array = array.astype(np.uint8)
            array = array.ravel() if array.ndim else array
            self._io.RemoveAttribute(prefix + name)  # The bindings cannot define a modifiable attribute.
            self._io.DefineAttribute(prefix + name, array.tolist() if array.dtype.kind == "U" else array)

    def begin_step(self) -> None:
        """Begin an output step."""
        with translate_errors(self._action):
            self._engine.BeginStep()

    def put(self, name: str, values: Array, is_local: bool = False) -> None:
        """Write `values` as the entire variable `name`, or with `is_local`, as another block of a local array."""
        if is_local:
            self.put_block(name, values, (), ())
        else:
            self.put_block(name, values, values.shape, (0,) * values.ndim)

    def put_block(self, name: str, values: Array | str, shape: Shape, start: Shape, direct: bool = False) -> None:
        """Write `values` at `start` in the variable `name`, whose global `shape` may change between steps.

        A local array has an empty `shape` and `start`. With `direct`, the block goes to disk immediately,
        without a copy in ADIOS2's buffer.
        """
        with translate_errors(self._action):
            if isinstance(values, str):
                if name not in self._variables:
                    self._variables[name] = self._io.DefineVariable(name)
                self._engine.Put(self._variables[name], values)
                return
            selection = list(start), list(values.shape)
            values = np.require(values, requirements=["C", "W"])  # The bindings reject read-only arrays.
            if name not in self._variables:
                self._variables[name] = self._io.DefineVariable(name, values, list(shape), *selection)
            if shape:
                self._variables[name].SetShape(list(shape))
            if values.ndim:
                self._variables[name].SetSelection(selection)
            self._engine.Put(self._variables[name], values, bindings.Mode.Deferred if direct else bindings.Mode.Sync)
        if direct:
            self.flush()

    def flush(self) -> None:
        """Write the current step's buffered data to disk."""
        with translate_errors(self._action):
            self._engine.PerformDataWrite()

    def end_step(self) -> None:
        """End the current output step."""
        with translate_errors(self._action):
            self._engine.EndStep()

    def close(self) -> None:
        """Close the engine."""
        with translate_errors(self._action):
            self._engine.Close()
