"""Raw binary: one array in C order, whose shape and type the user gives."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from insitu_sr.core.geometry import Array, Shape, format_shape
from insitu_sr.formats.component_axes import find_grid_axes
from insitu_sr.formats.dataset import Dataset
from insitu_sr.formats.npy import wrap_unnamed_array
from insitu_sr.formats.read_options import ReadOptions

_MARKER_TYPES = ("<i4", ">i4", "<i8", ">i8")  # Of the length before and after each record of a Fortran file.
_SAMPLE_BYTES = 1 << 18
_TEXT_SAMPLE_BYTES = 1024
_MIN_DISTINCT_VALUES = 256
# The mean difference between the binary exponents of neighboring values. It is about 85 for random float32 bits.
_MAX_PLAUSIBLE_JUMP = 12
_MAX_SMOOTH_JUMP = 3


@contextmanager
def read_dataset(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    """Map the raw file `path` into memory.

    `options.shape` is that of one step. With four axes or a time axis, it may be that of the entire file.
    """
    shape = options.shape
    if not shape or min(shape) < 1 or not options.dtype:
        raise ValueError(f"{path} is raw binary, so it needs both a positive --shape and --dtype")
    byte_order, type_name = re.findall(r"^([<>]?)(.*)", options.dtype)[0]
    try:
        dtype = np.dtype(type_name).newbyteorder(byte_order or "<")
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind not in "biuf":
        raise ValueError(f"--dtype must be a type such as float32, or '>float64' if big-endian, not {options.dtype!r}")
    file_bytes = path.stat().st_size
    step_bytes = math.prod(shape) * dtype.itemsize
    description = f"{format_shape(shape)} {dtype.name} arrays"
    records = _find_fortran_records(path) if file_bytes else []
    data_records = [record for record in records if len(record) % step_bytes == 0]
    if records and (not data_records or any(len(r) > step_bytes and len(r) % step_bytes for r in records)):
        sizes = " and ".join(f"{size:,}" for size in sorted({len(record) for record in records})[-2:])
        raise ValueError(
            f"{path} has Fortran records of {sizes} bytes, which is no whole number of {description}: "
            "correct --shape or --dtype"
        )
    if not records and (file_bytes % step_bytes or not file_bytes):
        raise ValueError(
            f"{path} has {file_bytes:,} bytes, which is no whole number of {description}: "
            "correct --shape or --dtype, or restore the file if it is truncated"
        )
    offsets = [offset for record in data_records or [range(file_bytes)] for offset in record[::step_bytes]]
    contents = np.memmap(path, np.uint8, "r")
    steps = _StepArray(contents, offsets, shape, dtype)
    _check_dtype(path, steps[(len(offsets) // 2,)])
    if len(offsets) > 1:
        options = replace(options, time_axis="0")
    options = replace(options, is_sequence_member=options.is_sequence_member or len(shape) < 4)
    options = replace(options, is_time_first=options.is_time_first or len(shape) > 3)
    dataset = wrap_unnamed_array(path, steps if len(offsets) > 1 else steps[(0,)], options)
    has_headers = len(data_records) < len(records)
    yield replace(dataset, omissions=["Fortran records that are shorter than a step are not stored"] * has_headers)


def is_text_companion(path: Path, shape: Shape) -> bool:
    """Return whether `path` is text, such as XDMF or a log, whose size does not suit raw arrays of `shape`."""
    if not path.is_file() or path.stat().st_size % max(math.prod(shape), 1) == 0:
        return False
    with path.open("rb") as file:
        head = file.read(_TEXT_SAMPLE_BYTES).decode(errors="surrogateescape")
    return "".join(head[:-3].split()).isprintable()  # The sample may end inside a character.


class _StepArray:
    """An array whose steps of `step_shape` and `dtype` start at `offsets` in the bytes `contents`."""

    def __init__(self, contents: Array, offsets: list[int], step_shape: Shape, dtype: np.dtype[Any]) -> None:
        self._contents = contents
        self._offsets = offsets
        self.shape = (len(offsets), *step_shape)
        self.dtype = dtype

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        step: Array = np.ndarray(self.shape[1:], self.dtype, self._contents, self._offsets[index[0]])
        return np.asarray(step[index[1:]])


def _find_fortran_records(path: Path) -> list[range]:
    """Return the bytes of each record, if all of `path` is records with their length on both sides."""
    contents = np.memmap(path, np.uint8, "r")
    for marker_type in map(np.dtype, _MARKER_TYPES):
        width = marker_type.itemsize
        records = []
        offset = 0
        while len(marker := contents[offset : offset + width].tobytes()) == width:
            record = range(offset + width, offset + width + int(np.frombuffer(marker, marker_type)[0]))
            if not record or contents[record.stop : record.stop + width].tobytes() != marker:
                break
            records.append(record)
            offset = record.stop + width
        if offset == len(contents):
            return records
    return []


def _measure_exponent_jump(sample: bytes, dtype: np.dtype[Any], stride: int) -> float:
    """Return the mean difference of the exponents of values that are `stride` apart, or NaN if too few vary."""
    values = np.frombuffer(sample, dtype, len(sample) // dtype.itemsize)
    with np.errstate(invalid="ignore"):
        is_usable = np.isfinite(values) & (values != 0)
        exponents = np.frexp(values)[1]
    jumps = np.abs(exponents[stride:] - exponents[:-stride])[is_usable[stride:] & is_usable[:-stride]]
    has_variation = len(jumps) > 0 and len(np.unique(values[is_usable])) >= _MIN_DISTINCT_VALUES
    return float(jumps.mean()) if has_variation else math.nan


def _check_dtype(path: Path, step: Array) -> None:
    """Raise ValueError if the bytes of `step` are noise as its float type, and a field as another one."""
    dtype = step.dtype
    if dtype.kind != "f" or dtype.itemsize not in (4, 8):
        return
    values = step.reshape(-1)
    start = max(values.nbytes - _SAMPLE_BYTES, 0) // 16 * 8 // dtype.itemsize
    sample = values[start : start + _SAMPLE_BYTES // dtype.itemsize].tobytes()
    stride = 2 * math.prod(step.shape[max(find_grid_axes(step.shape), default=-1) + 1 :])  # It skips the components.
    other_width = np.dtype(f"{dtype.str[0]}f{12 - dtype.itemsize}")
    if _measure_exponent_jump(sample, dtype, stride) > _MAX_PLAUSIBLE_JUMP:
        candidates = [other_width, dtype.newbyteorder(), other_width.newbyteorder()]
    else:  # Two float32 values make a plausible float64, but the halves of a float64 have unrelated exponents.
        candidates, stride = [other_width] * (dtype.itemsize == 8), 1
    for candidate in candidates:
        if _measure_exponent_jump(sample, candidate, stride) < _MAX_SMOOTH_JUMP:
            option = f"'>{candidate.name}'" if candidate.str[0] == ">" else candidate.name
            raise ValueError(f"the bytes of {path} are not values of the given type: pass --dtype {option}")
