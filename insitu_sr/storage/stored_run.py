"""A run's variables and their records, without decoding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from insitu_sr import _core
from insitu_sr.core.attributes import Attributes
from insitu_sr.core.geometry import Array, Box, Grid, Shape
from insitu_sr.core.missing_values import get_missing_rule
from insitu_sr.storage.frames import RUN_PACKET_NAME
from insitu_sr.storage.session_files import find_session_directories
from insitu_sr.storage.step_entry import StepEntry, collect_corruption
from insitu_sr.storage.step_index import StepIndex, read_step_index

type Records = dict[Box, _core.Record]  # The records of one variable at one step, by their block's box.
type FieldRanges = dict[int, tuple[float, float]]  # The minimum and maximum of each field.

_LOST_HISTORY = "an earlier step that predicts it is corrupt"


class LostStepError(ValueError):
    """A step is corrupt or missing, or is predicted from such a step."""


def make_grid(layout: _core.Layout) -> Grid:
    """Return the grid of the spatial axes of `layout`."""
    axes = layout.spatial_axes
    return Grid(
        tuple(layout.shape[axis] for axis in axes),
        tuple(layout.scale[axis] for axis in axes),
        layout.filter.name,
        tuple(bool(layout.periodic_mask >> axis & 1) for axis in axes),
    )


def iter_field_indices(layout: _core.Layout, box: Box) -> Iterator[tuple[int, Shape]]:
    """Yield the index of each field in `box` of a variable with `layout`, and its index on the box's component axes."""
    component_axes = [axis for axis in range(len(layout.shape)) if axis not in layout.spatial_axes]
    component_indices = np.ndindex(box.select_axes(component_axes).shape)
    return zip(layout.get_field_indices(box.start, box.shape), component_indices, strict=True)


def iter_field_views(layout: _core.Layout, array: Array, box: Box) -> Iterator[tuple[int, Array]]:
    """Yield the index and a view of each field in `array`, which covers `box` of a variable with `layout`."""
    spatial_axes = layout.spatial_axes
    components_first = np.moveaxis(array, spatial_axes, range(-len(spatial_axes), 0))
    return ((field, components_first[component]) for field, component in iter_field_indices(layout, box))


class RunHandle(Protocol):
    """What a variable needs from its run, which may be stored or live."""

    path: Path
    closed: bool

    @property
    def times(self) -> Sequence[float] | Array: ...


class StoredVariable:
    """The variable `name` of `run`, with its `attrs` and its step `entries`, a list that may still grow.

    Its steps count from 0, and `run_steps` maps them to the run's.
    """

    def __init__(self, run: RunHandle, name: str, entries: list[StepEntry], attrs: Attributes) -> None:
        self._run = run
        self._entries = entries
        self.path = run.path
        self.name = name
        self.attrs = attrs

    def __len__(self) -> int:
        return len(self._entries)

    @cached_property
    def run_steps(self) -> Array:
        return np.array([entry.step for entry in self._entries])

    @cached_property
    def times(self) -> Array:
        return np.take(self._run.times, self.run_steps)

    @cached_property
    def layout(self) -> _core.Layout:
        """One block's layout. All of it but the start and the count applies to every block."""
        return self._query_any_entry(lambda entry: entry.get_layout())

    @cached_property
    def missing_rule(self) -> _core.MissingRule:
        """The rule that the attributes declare. A plugin's fill_value parameter is in the records instead."""
        return get_missing_rule(self.attrs, self._query_any_entry(lambda entry: entry.get_fill_value()))

    def _query_any_entry[T](self, query: Callable[[StepEntry], T]) -> T:
        """Return the result of `query` for the first entry at which it meets no corruption."""
        self._check_open()
        errors: list[str] = []
        for entry in self._entries:
            with collect_corruption(errors):
                return query(entry)
        raise self.make_lost_step_error(0, errors[0])

    @cached_property
    def grid(self) -> Grid:
        return make_grid(self.layout)

    @property
    def field_count(self) -> int:
        return math.prod(self.layout.shape) // math.prod(self.grid.shape)

    @property
    def coarse_cell_count(self) -> int:
        """The number of coarse cells of all fields at one step."""
        return self.field_count * math.prod(self.grid.coarse_shape)

    @property
    def full_bytes(self) -> int:
        """The size of all steps at full resolution."""
        return len(self) * math.prod(self.layout.shape) * self.layout.dtype.itemsize

    def get_stored_bytes(self) -> int:
        """Return the size of all steps in the run."""
        return sum(entry.get_stored_bytes() for entry in self._entries)

    def _check_open(self) -> None:
        if self._run.closed:
            raise ValueError(f"cannot read {self.path}: it is closed")

    @contextmanager
    def _open_entry(self, step: int) -> Iterator[StepEntry]:
        """Yield the entry of `step`, and report any corruption that its use meets as a LostStepError."""
        self._check_open()
        errors: list[str] = []
        with collect_corruption(errors):
            yield self._entries[step]
        if errors:
            raise self.make_lost_step_error(step, errors[0])

    def get_session_position(self, step: int) -> tuple[int, int]:
        """Return an identifier of the session of `step`, and the number of the variable's earlier steps in it."""
        return id(self._entries[step].session_entries), self._entries[step].index

    def get_block_limits(self, step: int) -> Array:
        """Return the blocks of `step` as [block, start or stop, axis]."""
        with self._open_entry(step) as entry:
            return entry.get_block_limits()

    def find_blocks(self, step: int, box: Box | None = None) -> list[Box]:
        """Return the blocks of `step` that overlap `box`, by default all. A step without an index omits lost ones."""
        with self._open_entry(step) as entry:
            return list(entry.select_blocks(box).loaders)

    def read_records(self, step: int, box: Box | None = None) -> Records:
        """Return the records of `step` that overlap `box`, by default all. Raise LostStepError if one is lost."""
        with self._open_entry(step) as entry:
            return dict(entry.iter_records(box))

    def read_record(self, step: int, block_box: Box, steps_back: int = 0) -> _core.Record:
        """Return the record of the block `block_box`, `steps_back` entries before `step` in the same session."""
        with self._open_entry(step) as entry:
            if steps_back > entry.index:
                raise ValueError(_LOST_HISTORY)
            errors: list[str] = []
            with collect_corruption(errors):
                for box, record in entry.session_entries[entry.index - steps_back].iter_records(block_box):
                    if box == block_box:
                        return record
            cause = errors[0] if errors else f"it has no block from {block_box.start} to {block_box.stop}"
            raise ValueError(_LOST_HISTORY if steps_back else cause)

    def get_summary(self, step: int) -> _core.StepSummary:
        """Return the statistics of the records of `step`. A step without an index omits its corrupt blocks."""
        rule = self.missing_rule
        with self._open_entry(step) as entry:
            return entry.get_summary(rule)[0]

    def verify_block(self, step: int, block_box: Box) -> None:
        """Read all bytes of the block `block_box` at `step`, and raise LostStepError if any is corrupt."""
        with self._open_entry(step) as entry:
            entry.verify_records(block_box)

    def check_intact(self, step: int, box: Box | None = None) -> None:
        """Raise LostStepError if a record of `step` that overlaps `box`, or one that predicts it, is lost.

        It reads all bytes of those records. Without `box`, each entry is read only once.
        """
        with self._open_entry(step) as entry:
            if box is not None or entry.verified_history_length is None:
                history_length = entry.verify_records(box)
            else:
                history_length = entry.verified_history_length
            history = entry.get_history(history_length)
            if len(history) < history_length or not all(earlier.is_intact(box) for earlier in history):
                raise ValueError(_LOST_HISTORY)

    def is_lost(self, step: int, box: Box | None = None) -> bool:
        """Return whether `check_intact` fails for `step` and `box`."""
        try:
            self.check_intact(step, box)
        except LostStepError:
            return True
        return False

    def is_known_lost(self, step: int) -> bool:
        """Return whether the summaries show that `step` is lost. It reads records only where the index has none."""
        self._check_open()
        entry = self._entries[step]
        errors: list[str] = []
        with collect_corruption(errors):
            summary, is_complete = entry.get_summary(self.missing_rule)
            history = entry.get_history(summary.steps_since_keyframe)
            if is_complete and len(history) == summary.steps_since_keyframe:
                return not all(earlier.get_summary(self.missing_rule)[1] for earlier in history)
        return True

    @cached_property
    def lost_steps(self) -> list[int]:
        """The steps that are lost. Finding them reads all of the variable's records."""
        return [step for step in range(len(self)) if self.is_lost(step)]

    @cached_property
    def known_lost_steps(self) -> list[int]:
        """The steps for which `is_known_lost` holds."""
        return [step for step in range(len(self)) if self.is_known_lost(step)]

    def iter_summaries(self, steps: Iterable[int] | None = None) -> Iterator[tuple[int, _core.StepSummary]]:
        """Yield each of `steps`, by default all, that is not known to be lost, with its summary."""
        for step in itertools.filterfalse(self.is_known_lost, range(len(self)) if steps is None else steps):
            yield step, self.get_summary(step)

    @property
    def is_readable(self) -> bool:
        """Whether any keyframe has blocks that are not known to be lost."""
        errors: list[str] = []
        self._check_open()
        for entry in self._entries:
            with collect_corruption(errors):
                if not entry.get_summary(self.missing_rule)[0].steps_since_keyframe:
                    return True
        return False

    def needs_upscaling(self, step: int) -> bool:
        """Return whether any block at `step` stores only a coarse grid, from which a model restores its values."""
        return self.get_summary(step).has_coarse_fields

    @property
    def has_full_values(self) -> bool:
        """Whether any intact step decodes to full-resolution values, which take more memory than a coarse grid."""
        return not all(summary.has_coarse_fields for _, summary in self.iter_summaries())

    @property
    def has_coarse_fields(self) -> bool:
        """Whether any intact step `needs_upscaling`."""
        return any(summary.has_coarse_fields for _, summary in self.iter_summaries())

    def get_bound(self, step: int) -> float | None:
        """Return the absolute bound of all blocks at `step`: 0 if they are lossless, and None if any has none."""
        return self.get_summary(step).error_bound

    def get_field_bounds(self, step: int) -> dict[int, float | None]:
        """Return each field's absolute bound at `step`: 0 if the field is lossless, and None if it has no bound."""
        return self.get_summary(step).field_error_bounds

    def get_valid_ranges(self, step: int) -> FieldRanges:
        """Return the range of the valid values at `step` of each downsampled field that has any."""
        return self.get_summary(step).valid_ranges

    def get_max_bound(self, steps: Iterable[int]) -> float | None:
        """Return the maximum of `get_bound` over those of `steps` that are not lost, or None if any has no bound."""
        max_bound = 0.0
        for _, summary in self.iter_summaries(steps):
            if summary.error_bound is None:
                return None
            max_bound = max(max_bound, summary.error_bound)
        return max_bound

    def make_lost_step_error(self, step: int, cause: object) -> LostStepError:
        """Return the error that reports `step` as lost because of `cause`."""
        return LostStepError(f"step {step} of {self.name!r} in {self.path} is lost: {cause}")


class StoredRun:
    """The run at `path`, whose `step_index` was read from `session_count` sessions."""

    # For each step, the variables that are not series, each as a function that copies it to a BpWriter.
    extras: Sequence[Mapping[str, Callable[[Any], None]]] = ()

    @staticmethod
    def open(path: Path, session: int | None = None) -> StoredRun:
        """Open the Writer's output at `path`, without the sessions after `session` if that is given."""
        _core.check_run(path)
        session_count = max(find_session_directories(path)) + 1
        if session is not None and session not in range(session_count):
            raise ValueError(f"{path} has no session {session!r}: it has {session_count}, counted from 0")
        return StoredRun(path, read_step_index(path, session), session_count)

    def __init__(self, path: Path, step_index: StepIndex, session_count: int = 1) -> None:
        self.path = path
        self.closed = False
        self.session_count = session_count
        self.times = np.array(step_index.times)
        self.attrs = step_index.attrs[RUN_PACKET_NAME]
        self.hidden_steps = step_index.hidden_step_count
        self.incomplete_steps = step_index.incomplete_steps  # At each, all packets of some variable are missing.
        self.variables = {
            name: StoredVariable(self, name, entries, step_index.attrs[name])
            for name, entries in step_index.entries.items()
            if entries
        }
        if not self.variables:
            detail = f": all {len(self.times)} are lost" if self.incomplete_steps else ""
            raise ValueError(f"{path} holds no finished step{detail}")

    @property
    def lost_steps(self) -> list[int]:
        """The steps at which any variable is lost. Finding them reads all records."""
        return self._join_lost_steps(lambda variable: variable.lost_steps)

    @property
    def known_lost_steps(self) -> list[int]:
        """The steps at which any variable is known to be lost, without reading the records of indexed steps."""
        return self._join_lost_steps(lambda variable: variable.known_lost_steps)

    def _join_lost_steps(self, get_steps: Callable[[StoredVariable], list[int]]) -> list[int]:
        per_variable = (variable.run_steps[get_steps(variable)].tolist() for variable in self.variables.values())
        return sorted(set(self.incomplete_steps).union(*per_variable))

    def close(self) -> None:
        """Make later reads fail."""
        self.closed = True
