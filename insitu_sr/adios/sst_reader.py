"""Reads SST streams."""

from collections.abc import Iterator, Mapping

import numpy as np

from insitu_sr.adios.bindings import bindings
from insitu_sr.core.filesystem import translate_errors
from insitu_sr.core.geometry import Array

# With a timeout, SST crashes or deadlocks if a step arrives as its timer expires. It also discards the steps that it
# has received if the writer dies.
_NO_TIMEOUT = -1.0


class SstReader:
    """A reader of the stream `stream_name`, with the SST engine's `parameters`."""

    def __init__(self, stream_name: str, parameters: Mapping[str, str]) -> None:
        self._stream_name = stream_name
        self._adios = bindings.ADIOS()
        self._io = self._adios.DeclareIO("insitu-sr")
        self._io.SetEngine("SST")
        self._io.SetParameters(dict(parameters))

    def connect(self) -> None:
        """Connect to the stream's writer."""
        with translate_errors(f"connect to {self._stream_name}"):
            self._engine = self._io.Open(self._stream_name, bindings.Mode.Read)

    def iter_blocks(self, name: str) -> Iterator[Array]:
        """Yield the blocks of the local int8 array `name`, step by step, until the writer closes the stream."""
        with translate_errors(f"read {self._stream_name}"):
            while True:
                status = self._engine.BeginStep(bindings.StepMode.Read, _NO_TIMEOUT)
                if status == bindings.StepStatus.EndOfStream:
                    break
                if status != bindings.StepStatus.OK:
                    raise OSError("the writer has died")
                variable = self._io.InquireVariable(name)
                for block_index, info in enumerate(self._engine.BlocksInfo(name, self._engine.CurrentStep())):
                    values = np.empty(int(info["Count"]), np.int8)
                    variable.SetBlockSelection(block_index)
                    self._engine.Get(variable, values, bindings.Mode.Sync)
                    yield values
                self._engine.EndStep()
            self._engine.Close()
