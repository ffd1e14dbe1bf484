"""Reads the operator plugin's output as a run: one BP file, or a directory with a BP file for each step."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from insitu_sr import _core
from insitu_sr.adios.bp_reader import BpReader
from insitu_sr.adios.bp_series import BpStep, StoredStep, extract_numbers, is_global_numeric, read_steps
from insitu_sr.adios.bp_writer import BpWriter
from insitu_sr.core import openpmd
from insitu_sr.core.attribute_tree import OwnedAttributes, merge_first_values, serialize_changes
from insitu_sr.core.attributes import COORDINATE, STEP_ATTRIBUTES, STRINGS, TEXT, record_attribute_types
from insitu_sr.core.filesystem import is_bp_directory
from insitu_sr.core.geometry import Shape
from insitu_sr.storage.frames import RUN_PACKET_NAME
from insitu_sr.storage.operator_entries import (
    FORTRAN_TAG,
    LOST_TAG,
    RAW_TAG,
    CompressedEntry,
    PayloadSpool,
    TextEntry,
    UncompressedEntry,
)
from insitu_sr.storage.step_index import StepIndex
from insitu_sr.storage.stored_run import StoredRun

_MAX_OPEN_FILES = 8


def _list_bp_files(path: Path) -> list[Path]:
    if is_bp_directory(path):
        return [path]
    if not path.is_dir():
        return []
    files = [file for file in path.glob("*.bp*") if is_bp_directory(file) and not file.name.endswith(".sr.bp")]
    return sorted(files, key=lambda file: (extract_numbers(file.stem), file.name))


def _read_global_layout(reader: BpReader, name: str) -> _core.Layout | None:
    """Return the layout of the variable `name` from its last block's record, or None if it is not downsampled."""
    if not is_global_numeric(reader, name) or reader.get_dtype(name).kind != "f":
        return None
    for step in range(reader.get_variable(name).Steps()):
        shape = reader.get_shape(name, step)
        if len(shape) < 2 or 0 in shape:
            return None
        payload = reader.read_payload(name, step, tuple(length - 1 for length in shape))
        if payload is None or payload[:1] == RAW_TAG:
            return None
        if payload[:1] != LOST_TAG:
            layout = _core.Record(payload[1:]).layout
            boxes = reader.get_block_boxes(name, step)
            has_block_shape = any(box.stop == shape and box.shape == layout.count for box in boxes)
            _check_order(reader, name, payload[:1], has_block_shape)
            return layout if layout.shape == shape else _resize_layout(layout, shape)
    return None


def _check_order(reader: BpReader, name: str, tag: bytes, has_block_shape: bool) -> None:
    """`order=c` suits a Fortran program too, if its ADIOS2 gave the plugin row-major dimensions."""
    actual_order = "fortran" if tag == FORTRAN_TAG else "c"
    expected_order = "fortran" if reader.is_reversed(name) else "c"
    if actual_order != expected_order and not (actual_order == "c" and has_block_shape):
        raise ValueError(
            f"{name!r} was reduced with order={actual_order}, but its file needs order={expected_order}: "
            "correct the plugin's config and write it again"
        )


def _resize_layout(layout: _core.Layout, shape: Shape) -> _core.Layout:
    """Apply the options of `layout` to a grid of `shape`. A block of a joined array does not know its position."""
    scale = str(max(layout.scale))
    if _core.resolve_layout({"scale": scale}, layout.dtype, layout.shape).scale != layout.scale:
        scale = ",".join(map(str, layout.scale))
    periodic = ",".join("true" if layout.periodic_mask >> axis & 1 else "false" for axis in range(len(shape)))
    return _core.resolve_layout({"scale": scale, "periodic": periodic}, layout.dtype, shape)


def is_operator_compressed(path: Path) -> bool:
    """Return whether the operator plugin downsampled a variable of `path`, or of the first BP file in it."""
    files = _list_bp_files(path)
    if not files:
        return False
    with closing(BpReader(files[0])) as reader:
        for name in reader.names:
            with suppress(OSError):  # The variable may use an operator that this ADIOS2 lacks.
                if _read_global_layout(reader, name):
                    return True
    return False


def _add_attributes(step_index: StepIndex, by_step: list[OwnedAttributes]) -> None:
    """Store the first value of each attribute of `by_step` in `step_index`, and a variable with those that change."""
    for owner, attrs in merge_first_values(by_step).items():
        step_index.attrs[owner or RUN_PACKET_NAME] = record_attribute_types(attrs)
    if texts := serialize_changes(by_step):
        layout = _core.resolve_layout({"scale": "1"}, np.dtype(np.uint8), (max(map(len, texts)),))
        step_index.attrs[STEP_ATTRIBUTES] = {TEXT: STRINGS, COORDINATE: 1}
        for step, text in enumerate(texts):
            step_index.add_entry(STEP_ATTRIBUTES, TextEntry(step, layout, text))


class OperatorRun(StoredRun):
    """The plugin's output at `path`, whose only `session` is 0.

    Variables that are not series, such as strings, local arrays and arrays that change shape, are in `extras`.
    """

    def __init__(self, path: Path, session: int | None) -> None:
        if session:
            raise ValueError(f"{path} has no session {session!r}: it was written through the plugin")
        self._spool = PayloadSpool()
        self._open_reader = lru_cache(maxsize=_MAX_OPEN_FILES)(BpReader)
        self._layouts: dict[str, _core.Layout | None] = {}  # None for a variable that is not a series.
        times, steps = self._scan_files(path)
        for file, step in steps:
            for name, stored in step.variables.items():
                self._update_layout(name, self._open_reader(file), *stored)
        series_names = {name for name, layout in self._layouts.items() if layout}
        by_step = [step.assign_attributes(self._open_reader(file), series_names) for file, step in steps]
        if steps and all(step.iteration is not None for _, step in steps):
            iteration_times = openpmd.find_times(by_step)
            times = (openpmd.get_iteration_numbers(by_step) if iteration_times is None else iteration_times).tolist()
        step_index = StepIndex(list(map(float, times)))
        extras: list[dict[str, Callable[[BpWriter], None]]] = [{} for _ in times]
        for run_step, (file, step) in enumerate(steps):
            get_reader = partial(self._open_reader, file)
            for name, stored in step.variables.items():
                layout = self._layouts[name]
                if layout is None:
                    extras[run_step][name] = partial(_copy_step, get_reader, stored, name)
                    continue
                make_entry = CompressedEntry if layout.is_downsampled else UncompressedEntry
                entry = make_entry(run_step, layout, get_reader, stored, self._spool)
                step_index.add_entry(name, entry)
        _add_attributes(step_index, by_step)
        super().__init__(path, step_index)
        self.extras = extras

    def _scan_files(self, path: Path) -> tuple[list[float], list[tuple[Path, BpStep]]]:
        """Return the times, and each step with its file, over all BP files at `path`."""
        times: list[float] = []
        steps = []
        for file in _list_bp_files(path):
            file_steps, file_times = read_steps(self._open_reader(file))
            times += range(len(times), len(times) + len(file_steps)) if file_times is None else file_times.tolist()
            steps += [(file, step) for step in file_steps]
        return times, steps

    def _update_layout(self, name: str, reader: BpReader, stored_name: str, step: int) -> None:
        """The variable `name` is a series if its blocks cover the same shape at every step."""
        shape = reader.get_shape(stored_name, step)
        layout = self._layouts.get(name)
        if name not in self._layouts and is_global_numeric(reader, stored_name) and all(shape):
            layout = _read_global_layout(reader, stored_name)
            if layout is None:
                layout = _core.resolve_layout({"scale": "1"}, reader.get_dtype(stored_name), shape)
        is_covered = not shape or sum(box.size for box in reader.get_block_boxes(stored_name, step)) == math.prod(shape)
        self._layouts[name] = layout if layout and layout.shape == shape and is_covered else None

    def close(self) -> None:
        """Make later reads fail, and delete the spool file."""
        super().close()
        self._spool.close()


def _copy_step(get_reader: Callable[[], BpReader], stored: StoredStep, name: str, output: BpWriter) -> None:
    get_reader().copy_step(output, stored.name, stored.step, name)
