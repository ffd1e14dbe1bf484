"""One variable at one step: which blocks it has, where their records are, and their summary."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box
from insitu_sr.storage.frames import DataSource, FrameLocation, RecordReader

type RecordLoader = Callable[[], _core.Record]  # It raises ValueError if the record is corrupt.

ALL_BLOCKS_MISSING = "all of its blocks are missing"
_LOST_REPEATED_RECORD = "the earlier step whose values it repeats is lost"


class BlockSelection(NamedTuple):
    """The blocks that overlap a box, and why they do not cover it, if so."""

    loaders: dict[Box, RecordLoader]
    error: str | None


@contextmanager
def collect_corruption(errors: list[str]) -> Iterator[None]:
    """Suppress an error that reports corrupt bytes, and append its message to `errors`."""
    try:
        yield
    except _core.UnsupportedVersionError:
        raise
    except ValueError as error:
        errors.append(str(error))


class StepEntry:
    """A variable at `session_step`. This class stands for a step that is missing, and subclasses have blocks.

    A method raises ValueError if what it needs is corrupt or missing.
    """

    def __init__(self, session_step: int) -> None:
        self.session_step = session_step
        self.step = session_step  # In the run, once the session has been merged.
        # All of the variable's entries in the same session, including hidden ones, and this entry's index in them.
        self.session_entries: Sequence[StepEntry] = ()
        self.index = 0
        self.verified_history_length: int | None = None  # The result of `verify_records` for all blocks.
        self._summary: tuple[_core.StepSummary, bool] | None = None

    def get_history(self, length: int) -> Sequence["StepEntry"]:
        """Return up to `length` preceding entries of the session, oldest first. They may be hidden."""
        return self.session_entries[max(self.index - length, 0) : self.index]

    def get_stored_bytes(self) -> int:
        """Return the size of this entry's records on disk."""
        return 0

    def get_layout(self) -> _core.Layout:
        """Return the layout of one block."""
        raise ValueError(ALL_BLOCKS_MISSING)

    def get_fill_value(self) -> float | None:
        """Return the fill value that the records declare. Only the plugin's do."""
        return None

    def get_block_limits(self) -> Array:
        """Return the blocks as [block, start or stop, axis]."""
        raise ValueError(ALL_BLOCKS_MISSING)

    def _make_loaders(self, block_numbers: list[int], boxes: list[Box]) -> list[RecordLoader]:
        raise NotImplementedError

    def _explain_missing_blocks(self, covered_count: int, expected_count: int) -> str:
        return f"some of its blocks are missing: they cover {covered_count} of {expected_count} values"

    def select_blocks(self, box: Box | None = None) -> BlockSelection:
        """Return the blocks that overlap `box`, by default all. A repeat record loads as the record that it repeats."""
        loaders, error = self.select_stored_blocks(box)
        resolve = self._resolve_repeat
        return BlockSelection({key: functools.partial(resolve, key, load) for key, load in loaders.items()}, error)

    def _resolve_repeat(self, block_box: Box, load_record: RecordLoader) -> _core.Record:
        record = load_record()
        if not record.is_repeat:
            return record
        errors: list[str] = []
        with collect_corruption(errors):
            loaders = self._get_repeated_entry(record).select_stored_blocks(block_box).loaders
            if block_box in loaders and not (repeated := loaders[block_box]()).is_repeat:
                return repeated
        raise ValueError(_LOST_REPEATED_RECORD)

    def _get_repeated_entry(self, record: _core.Record) -> "StepEntry":
        if record.steps_since_keyframe > self.index:
            raise ValueError(_LOST_REPEATED_RECORD)
        return self.session_entries[self.index - record.steps_since_keyframe]

    def select_stored_blocks(self, box: Box | None = None) -> BlockSelection:
        """Return the blocks that overlap `box`, by default all, with their records as they are stored."""
        grid_box = Box.from_shape(self.get_layout().shape)
        box = grid_box if box is None else box & grid_box
        limits = self.get_block_limits()
        block_numbers, covered_count = _core.find_overlapping_blocks(limits, box.start, box.stop)
        boxes = [Box(tuple(start), tuple(stop)) for start, stop in limits[block_numbers].tolist()]
        error = None if covered_count == box.size else self._explain_missing_blocks(covered_count, box.size)
        return BlockSelection(dict(zip(boxes, self._make_loaders(block_numbers, boxes), strict=True)), error)

    def iter_records(self, box: Box | None = None) -> Iterator[tuple[Box, _core.Record]]:
        """Yield the box and the record of each block that overlaps `box`, by default all."""
        loaders, error = self.select_blocks(box)
        if error:
            raise ValueError(error)
        for block_box, load_record in loaders.items():
            yield block_box, load_record()

    def verify_records(self, box: Box | None = None) -> int:
        """Check every byte of the records that overlap `box`, and return their largest `steps_since_keyframe`."""
        steps_since_keyframe = 0
        for _, record in self.iter_records(box):
            record.verify()
            steps_since_keyframe = max(steps_since_keyframe, record.steps_since_keyframe)
        if box is None:
            self.verified_history_length = steps_since_keyframe
        return steps_since_keyframe

    def is_intact(self, box: Box | None = None) -> bool:
        """Return whether `verify_records` accepts `box`."""
        errors: list[str] = []
        if self.verified_history_length is None:
            with collect_corruption(errors):
                self.verify_records(box)
        return not errors

    def get_summary(self, rule: _core.MissingRule) -> tuple[_core.StepSummary, bool]:
        """Return the summary of the intact blocks under `rule`, and whether no block is known to be lost."""
        if self._summary is None:
            self._summary = self._read_summary(rule)
        return self._summary

    def _read_summary(self, rule: _core.MissingRule) -> tuple[_core.StepSummary, bool]:
        loaders, error = self.select_blocks()
        errors = [error] if error else []
        summary = _core.StepSummary()
        for load_record in loaders.values():
            with collect_corruption(errors):
                summary.merge(_core.StepSummary.from_record(load_record(), rule))
        if errors and not summary.block_count:
            raise ValueError(errors[0])
        summary.resolve_generator_ranges()
        return summary, not errors


class WrittenEntry(StepEntry):
    """An entry that the Writer wrote at `time`, in a step of `variable_count` variables."""

    def __init__(self, session_step: int, time: float, variable_step: int, variable_count: int) -> None:
        super().__init__(session_step)
        self.time = time
        self.variable_step = variable_step  # The number of earlier steps of the session that have the variable.
        self.variable_count = variable_count


class _ScannedBlocks(NamedTuple):
    layout: _core.Layout | None
    limits: Array
    locations: Array  # For each block, the index of its packet and then its FrameLocation.
    errors: list[str]


class ScannedEntry(WrittenEntry):
    """An entry that was found without the index, in `packets`. Its first use reads the head of each record."""

    def __init__(self, packets: list[tuple[Path, _core.Packet]], reader: RecordReader) -> None:
        first = packets[0][1]
        super().__init__(first.session_step, first.time, first.variable_step, first.variable_count)
        self.packets = packets
        self._reader = reader

    @functools.cached_property
    def _blocks(self) -> _ScannedBlocks:
        first_layout = None
        extents = []
        locations = []
        errors: list[str] = []
        for packet_index, location, record in self._scan_records(errors):
            layout = record.layout
            first_layout = first_layout or layout
            extents.append((layout.start, layout.count))
            locations.append((packet_index, *location))
        limits = np.array(extents, np.int64).cumsum(1) if extents else np.empty(0, np.int64)
        return _ScannedBlocks(first_layout, limits, np.array(locations, np.int64), errors)

    def _scan_records(self, errors: list[str]) -> Iterator[tuple[int, FrameLocation, _core.Record]]:
        for packet_index, (path, packet) in enumerate(self.packets):
            for location, record in self._reader.scan_records(DataSource(path, packet), packet, errors):
                yield packet_index, location, record

    @property
    def has_corrupt_frames(self) -> bool:
        return bool(self._blocks.errors)

    def get_stored_bytes(self) -> int:
        return sum(packet.size for _, packet in self.packets)

    def get_layout(self) -> _core.Layout:
        if self._blocks.layout is None:
            raise ValueError(next(iter(self._blocks.errors), ALL_BLOCKS_MISSING))
        return self._blocks.layout

    def get_block_limits(self) -> Array:
        self.get_layout()
        return self._blocks.limits

    def _make_loaders(self, block_numbers: list[int], boxes: list[Box]) -> list[RecordLoader]:
        return [
            functools.partial(self._reader.read_record, DataSource(*self.packets[packet_index]), FrameLocation(*row))
            for packet_index, *row in self._blocks.locations[block_numbers].tolist()
        ]

    def _explain_missing_blocks(self, covered_count: int, expected_count: int) -> str:
        return next(iter(self._blocks.errors), None) or super()._explain_missing_blocks(covered_count, expected_count)

    def _read_summary(self, rule: _core.MissingRule) -> tuple[_core.StepSummary, bool]:
        with collect_corruption([]):
            if repeated_entry := self._find_repeated_entry():
                return repeated_entry.get_summary(rule)
        return super()._read_summary(rule)

    def _find_repeated_entry(self) -> StepEntry | None:
        """Return the earlier entry that all of this entry's blocks repeat, if there is one."""
        loaders, error = self.select_stored_blocks()
        entries = set()
        for load_record in loaders.values():
            if not (record := load_record()).is_repeat:
                return None
            entries.add(self._get_repeated_entry(record))
        return entries.pop() if len(entries) == 1 and not error else None

    def find_corruption(self) -> str | None:
        """Read every byte of the packets once, and return the first fault or None."""
        errors: list[str] = []
        covered_count = expected_count = 0
        for _, _, record in self._scan_records(errors):
            covered_count += math.prod(record.layout.count)
            expected_count = math.prod(record.layout.shape)
            with collect_corruption(errors):
                record.verify()
        if not covered_count:
            errors.append(ALL_BLOCKS_MISSING)
        elif covered_count != expected_count:
            errors.append(super()._explain_missing_blocks(covered_count, expected_count))
        return next(iter(errors), None)


def is_step_complete(entries: Sequence[ScannedEntry]) -> bool:
    """Return whether `entries` hold intact records of all blocks of all variables of their step."""
    return all(entry.variable_count == len(entries) and not entry.find_corruption() for entry in entries)
