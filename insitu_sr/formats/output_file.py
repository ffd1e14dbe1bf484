"""Writes to the files of HDF5, .npy and staged outputs."""

import io
import math
import os
from collections.abc import Buffer
from pathlib import Path

import numpy as np

from insitu_sr.core.geometry import Array, Box, Shape


def write_box(path: Path, offset: int, shape: Shape, box: Box, values: Array) -> None:
    """Write `values` to `box` of the C-ordered array of `shape` that starts at byte `offset` of the file `path`.

    Only the box's own bytes are written, so several processes may write to one file. It is created if necessary.
    """
    # The axes from `run_axis` on form runs that are contiguous in the file.
    run_axis = max((axis for axis, length in enumerate(shape) if box.shape[axis] < length), default=0)
    strides = [math.prod(shape[axis + 1 :]) * values.itemsize for axis in range(len(shape))]
    run_offsets = np.array(offset + sum(start * stride for start, stride in zip(box.start, strides, strict=True)))
    for axis in range(run_axis):
        run_offsets = np.add.outer(run_offsets, np.arange(box.shape[axis]) * strides[axis])
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    run_bytes = len(data) // run_offsets.size
    try:
        with io.FileIO(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "w") as file:
            for index, run_offset in enumerate(run_offsets.ravel().tolist()):
                run = data[index * run_bytes : (index + 1) * run_bytes]
                while run:
                    run = run[os.pwrite(file.fileno(), run, run_offset + run_bytes - len(run)) :]
    except OSError as error:
        raise OSError(f"cannot write {path.name}: {error.strerror}") from None


class DeferredErrorFile(io.FileIO):
    """Defers the first write error until `raise_write_error`.

    HDF5 must not see one: it drops the errors of buffered writes, and crashes at exit after a failed close.
    """

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self._write_error: OSError | None = None

    def write(self, data: Buffer, /) -> int:
        """Write all of `data`, or record the error."""
        remaining = view = memoryview(data).cast("B")
        try:
            while remaining and self._write_error is None:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self._write_error = error.with_traceback(None)
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        """Resize the file to `size` bytes, or record the error."""
        try:
            return super().truncate(size)
        except OSError as error:
            self._write_error = self._write_error or error.with_traceback(None)
            return size or 0

    def raise_write_error(self) -> None:
        """Raise OSError if any write has failed."""
        if error := self._write_error:
            raise OSError(f"cannot write {Path(str(self.name)).name}: {error.strerror}")
