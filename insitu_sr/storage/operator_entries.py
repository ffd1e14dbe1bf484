"""The steps of the variables in the operator plugin's output, whose blocks are read through ADIOS2."""

import functools
import math
import os
import tempfile
import threading
from collections.abc import Callable

import numpy as np

from insitu_sr import _core
from insitu_sr.adios.bp_reader import BpReader
from insitu_sr.adios.bp_series import StoredStep
from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.storage.step_entry import RecordLoader, StepEntry, collect_corruption

# The first byte of a payload. Any other value marks a record in C order.
RAW_TAG = b"r"
FORTRAN_TAG = b"f"
LOST_TAG = b"l"


def _encode_lossless(values: Array, global_layout: _core.Layout, start: Shape) -> _core.Record:
    encoder = _core.BlockEncoder(global_layout.select_block(start, values.shape), exact=False, fill_value=np.nan)
    return _core.Record(encoder.encode(_core.ArrayView(values), 0, 0.0))


class PayloadSpool:
    """A temporary file of the payloads that were read, since ADIOS2 zeroes a full block for each that it reads."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # It also guards the run's BpReaders.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def append(self, payload: bytes) -> tuple[int, int]:
        """Store `payload`, and return its offset and size."""
        with self.lock:
            return self._file.seek(0, os.SEEK_END), self._file.write(payload)

    def read(self, offset: int, size: int) -> bytes:
        """Return the payload of `size` bytes at `offset`."""
        with self.lock:
            self._file.seek(offset)
            return self._file.read(size)

    def close(self) -> None:
        """Delete the file."""
        self._file.close()


class _OperatorEntry(StepEntry):
    """A variable with the global `layout` at `step`. By default it is one block."""

    def __init__(self, step: int, layout: _core.Layout) -> None:
        super().__init__(step)
        self._layout = layout

    def get_layout(self) -> _core.Layout:
        return self._layout

    def get_block_limits(self) -> Array:
        return np.array([((0,) * len(self._layout.shape), self._layout.shape)], np.int64)

    def _make_loaders(self, block_numbers: list[int], boxes: list[Box]) -> list[RecordLoader]:
        return [functools.partial(self._read_block, box) for box in boxes]

    def _read_block(self, box: Box) -> _core.Record:
        raise NotImplementedError


class TextEntry(_OperatorEntry):
    """One step of a text variable that is not in the file."""

    def __init__(self, step: int, layout: _core.Layout, text: str) -> None:
        super().__init__(step, layout)
        self._text = text

    def _read_block(self, box: Box) -> _core.Record:
        padded = bytearray(self._text.encode().ljust(box.size, b"\0"))
        return _encode_lossless(np.frombuffer(padded, np.uint8), self._layout, box.start)


class UncompressedEntry(_OperatorEntry):
    """One step of a variable that the plugin did not downsample, which is `stored` in the file of `get_reader`."""

    def __init__(
        self,
        step: int,
        layout: _core.Layout,
        get_reader: Callable[[], BpReader],
        stored: StoredStep,
        spool: PayloadSpool,
    ) -> None:
        super().__init__(step, layout)
        self._get_reader = get_reader
        self._stored = stored
        self._spool = spool

    def get_stored_bytes(self) -> int:
        return math.prod(self._layout.shape) * self._layout.dtype.itemsize

    def _read_block(self, box: Box) -> _core.Record:
        try:
            with self._spool.lock:
                values = self._get_reader().read_array(self._stored.name, self._stored.step, box.shape)
        except OSError as error:
            raise ValueError(error) from None
        return _encode_lossless(values, self._layout, box.start)


class CompressedEntry(UncompressedEntry):
    """One step of a variable that the plugin downsampled. Only the payloads of the requested blocks are read."""

    @functools.cached_property
    def _limits(self) -> Array:
        with self._spool.lock:
            boxes = self._get_reader().get_block_boxes(self._stored.name, self._stored.step)
        limits = np.array([(box.start, box.stop) for box in boxes if box.size], np.int64)
        return limits.reshape(-1, 2, len(self._layout.shape))

    @functools.cached_property
    def _spooled_payloads(self) -> dict[Box, tuple[int, int]]:
        return {}

    def get_block_limits(self) -> Array:
        return self._limits

    def _spool_payload(self, box: Box) -> tuple[int, int]:
        with self._spool.lock:
            if box not in self._spooled_payloads:
                try:
                    payload = self._get_reader().read_payload(self._stored.name, self._stored.step, box.start)
                except OSError as error:
                    raise ValueError(f"the block at {box.start} is missing: {error}") from None
                self._spooled_payloads[box] = self._spool.append(payload or b"")
            return self._spooled_payloads[box]

    def get_stored_bytes(self) -> int:
        byte_count = 0
        for box in self.select_blocks().loaders:
            with collect_corruption([]):
                byte_count += self._spool_payload(box)[1]
        return byte_count

    def get_fill_value(self) -> float | None:
        return next(self.iter_records())[1].fill_value

    def _read_block(self, box: Box) -> _core.Record:
        layout = self._layout
        payload = self._spool.read(*self._spool_payload(box))
        tag, body = payload[:1], payload[1:]
        if tag == RAW_TAG:
            return _encode_lossless(np.frombuffer(body, layout.dtype).reshape(box.shape), layout, box.start)
        if tag == LOST_TAG:
            raise ValueError(f"the plugin could not read the block at {box.start} at write time")
        if tag != FORTRAN_TAG and (count := _core.Record(body).layout.count) != box.shape:
            raise ValueError(f"the block at {box.start} has the shape {box.shape}, but its record has {count}")
        return _core.Record.from_operator_block(body, layout.select_block(box.start, box.shape))
