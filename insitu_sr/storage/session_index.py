"""Reads a session's index, which leads from a variable, a step and a box to bytes. See docs/format.md.

The data files hold all that the index does. Whatever it lacks, or has lost to corruption, is found by scanning them.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Concatenate, NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.core.compression import decompress_zstd
from insitu_sr.core.geometry import Array, Box
from insitu_sr.storage.frames import DataSource, FrameLocation, RecordReader, read_range, scan_packets
from insitu_sr.storage.session_files import (
    count_finished_steps,
    find_data_files,
    list_bp_steps,
    locate_rank_data,
    read_optional_file,
)
from insitu_sr.storage.step_entry import BlockSelection, RecordLoader, ScannedEntry, StepEntry, WrittenEntry

type FilePacket = tuple[Path, _core.Packet]

_CACHED_CHUNK_COUNT = 4 * _core.KEYFRAME_INTERVAL  # A block's history takes a page table and a page for each step.


class CorruptIndexError(Exception):
    """A part of the index is corrupt or missing, or does not match the data files."""


class _Decomposition(NamedTuple):
    layout: _core.Layout
    limits: Array
    ranks: Array  # In ascending order.


class _PageTable(NamedTuple):
    """Each list ends with the total."""

    first_blocks: list[int]
    offsets: list[int]


@contextmanager
def _report_corrupt_index() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, FileNotFoundError) as error:
        raise CorruptIndexError(error) from None


def _parse_decomposition(chunk: bytes) -> _Decomposition:
    decomposition = _Decomposition(*_core.read_decomposition(chunk, decompress_zstd))
    decomposition.limits.flags.writeable = False
    return decomposition


def _parse_page_table(chunk: bytes) -> _PageTable:
    return _PageTable(*(list(itertools.accumulate(column, initial=0)) for column in _core.read_page_table(chunk)))


def _read_chunk[T](path: Path, parse: Callable[[bytes], T], offset: int, size: int) -> T:
    with _report_corrupt_index():
        return parse(read_range(path, offset, size))


def group_packets(packets: Iterable[FilePacket]) -> dict[int, dict[str, list[FilePacket]]]:
    """Return `packets` by their session step and their name."""
    groups: dict[int, dict[str, list[FilePacket]]] = defaultdict(dict)
    for path, packet in packets:
        groups[packet.session_step].setdefault(packet.name, []).append((path, packet))
    return groups


class SessionIndex:
    """The index of the session in `directory`. Without `use_index`, it lists no step, so that all are scanned."""

    def __init__(self, directory: Path, use_index: bool = True) -> None:
        self.directory = directory
        self.reader = RecordReader()
        self._marker_path = directory / f"{_core.MARKER_PREFIX}{_core.FORMAT_VERSION}"
        self._identity = self._get_identity()
        contents = read_optional_file(directory / _core.STEP_INDEX_FILE_NAME) if use_index else b""
        self._bp_steps = list_bp_steps(directory)  # Read after the index, so that a live run's are not behind it.
        self.finished_count = count_finished_steps(directory, self._bp_steps)
        self.steps, intact_size = _core.IndexedStep.parse_all(contents)
        entry_count = len(self.steps)
        while self.steps and not self._matches_data(self.steps[-1]):
            self.steps.pop()
        self.is_intact = intact_size == len(contents) and len(self.steps) == entry_count
        read_chunk = functools.partial(_read_chunk, directory / _core.BLOCK_INDEX_FILE_NAME)
        self._read_chunk = functools.lru_cache(_CACHED_CHUNK_COUNT)(read_chunk)
        self.find_rank_packet = functools.lru_cache(_CACHED_CHUNK_COUNT)(self._find_rank_packet)

    def _get_identity(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self._marker_path.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def check_unchanged(self) -> None:
        """Raise OSError if the session has been deleted or replaced."""
        if self._get_identity() != self._identity:
            raise OSError(f"{self.directory} has been replaced since it was opened")

    def read_chunk[T](self, parse: Callable[[bytes], T], offset: int, size: int) -> T:
        """Return the result of `parse` for the `size` bytes of the block index from `offset`."""
        result: T = self._read_chunk(parse, offset, size)
        return result

    def _find_first_packet(self, step: _core.IndexedStep, rank: int = 0) -> FilePacket:
        """Return the first packet of `step`, or if all ranks wrote, the first that `rank` did."""
        with _report_corrupt_index():
            if step.is_parallel:
                path, start = locate_rank_data(self.directory, self._bp_steps[step.session_step], rank)
                packet = next(scan_packets(path, start), None)
            else:
                path = self.directory / "data.0"
                packet = next(scan_packets(path, step.packets.offset, step.packets.offset + 1), None)
        if packet is None or packet.session_step != step.session_step:
            raise CorruptIndexError(f"step {step.session_step} is not at its offset in {path.name}")
        return path, packet

    def _matches_data(self, step: _core.IndexedStep) -> bool:
        """Return whether the data files hold `step`. They do not if they were truncated, or are another run's."""
        if not step.packets.size:  # Rank 0 wrote nothing.
            return step.session_step < len(self._bp_steps)
        with suppress(CorruptIndexError, ValueError):
            path, packet = self._find_first_packet(step)
            size = min(step.packets.size, _core.FINGERPRINTED_BYTES)
            last_bytes = read_range(path, packet.header_offset + step.packets.size - size, size)
            return _core.compute_fingerprint(packet.checksum, last_bytes) == step.fingerprint
        return False

    def iter_packets(self) -> Iterator[FilePacket]:
        """Yield the packets that opening needs: those with attributes, and those of the steps without an entry."""
        if self.steps and self.steps[0].is_parallel:
            is_complete = len(self.steps) == self.finished_count == len(self._bp_steps)
            ranges = [] if is_complete else self._list_whole_files()
        else:
            ranges = self._list_gaps() if self.steps else self._list_whole_files()
        for step in self.steps:
            if step.attribute_offsets:
                ranges += self._list_attribute_ranges(step)
        for path, start, stop in ranges:
            yield from ((path, packet) for packet in scan_packets(path, start, stop))

    def _list_whole_files(self) -> list[tuple[Path, int, int]]:
        return [(path, 0, sys.maxsize) for path in find_data_files(self.directory)]

    def _list_gaps(self) -> list[tuple[Path, int, int]]:
        path = self.directory / "data.0"
        gaps = []
        start = next_step = 0
        for step in self.steps:
            packets = step.packets
            if step.session_step > next_step:
                gaps.append((path, start, packets.offset))
            start = packets.offset + packets.size
            next_step = step.session_step + 1
        return [*gaps, (path, start, sys.maxsize)]

    def _list_attribute_ranges(self, step: _core.IndexedStep) -> list[tuple[Path, int, int]]:
        path, origin = self.directory / "data.0", step.packets.offset
        if step.is_parallel:
            try:
                path, packet = self._find_first_packet(step)
            except CorruptIndexError:
                return []  # Other steps repeat the attributes.
            origin = packet.header_offset
        return [(path, origin + offset, origin + offset + 1) for offset in step.attribute_offsets]

    def _find_rank_packet(self, step: _core.IndexedStep, name: str, rank: int, packet_number: int) -> ScannedEntry:
        """Return the blocks in one of the packets of the variable `name` that `rank` wrote at `step`."""
        path, first_packet = self._find_first_packet(step, rank)
        packets = scan_packets(path, first_packet.header_offset)
        step_packets = itertools.takewhile(lambda packet: packet.session_step == step.session_step, packets)
        variable_packets = (packet for packet in step_packets if packet.name == name and packet.size)
        packet = next(itertools.islice(variable_packets, packet_number, None), None)
        if packet is None:
            raise CorruptIndexError(f"rank {rank} lacks packet {packet_number} of {name!r} at step {step.session_step}")
        return ScannedEntry([(path, packet)], self.reader)

    @functools.cached_property
    def scanned_packets(self) -> dict[int, dict[str, list[FilePacket]]]:
        """All packets of the data files, by step and name."""
        files = find_data_files(self.directory)
        return group_packets((path, packet) for path in files for packet in scan_packets(path))


def _scan_if_index_is_corrupt[**Parameters, T](
    method: Callable[Concatenate[IndexedEntry, Parameters], T],
) -> Callable[Concatenate[IndexedEntry, Parameters], T]:
    """Make `method` fall back to the same method of the entry's `scanned_entry`."""

    def call_method(entry: IndexedEntry, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> T:
        try:
            return method(entry, *args, **kwargs)
        except CorruptIndexError:
            result: T = getattr(entry.scanned_entry, method.__name__)(*args, **kwargs)
            return result

    return call_method


class IndexedEntry(WrittenEntry):
    """`variable` at `step` of `index`, which has `variable_count` variables. It reads its chunks on demand."""

    def __init__(
        self, index: SessionIndex, step: _core.IndexedStep, variable: _core.IndexedVariable, variable_count: int
    ) -> None:
        super().__init__(step.session_step, step.time, variable.variable_step, variable_count)
        self._session_index = index
        self._indexed_step = step
        self._variable = variable

    @functools.cached_property
    def scanned_entry(self) -> StepEntry:
        """The same entry, rebuilt from the data files."""
        index = self._session_index
        index.check_unchanged()
        packets = index.scanned_packets[self.session_step].get(self._variable.name)
        return ScannedEntry(packets, index.reader) if packets else StepEntry(self.session_step)

    def get_stored_bytes(self) -> int:
        return self._variable.stored_bytes

    def _get_decomposition(self) -> _Decomposition:
        chunk = self._variable.decomposition
        return self._session_index.read_chunk(_parse_decomposition, chunk.offset, chunk.size)

    @_scan_if_index_is_corrupt
    def get_layout(self) -> _core.Layout:
        return self._get_decomposition().layout

    @_scan_if_index_is_corrupt
    def get_block_limits(self) -> Array:
        return self._get_decomposition().limits

    @_scan_if_index_is_corrupt
    def select_stored_blocks(self, box: Box | None = None) -> BlockSelection:
        self._session_index.check_unchanged()
        self._get_decomposition()  # The blocks' numbers must come from the index, and not from the scanned entry.
        return super().select_stored_blocks(box)

    def _read_summary(self, rule: _core.MissingRule) -> tuple[_core.StepSummary, bool]:
        self._session_index.check_unchanged()
        try:
            return self._read_stored_summary(), True
        except CorruptIndexError:
            return super()._read_summary(rule)

    def _read_stored_summary(self) -> _core.StepSummary:
        path = self._session_index.directory / _core.BLOCK_INDEX_FILE_NAME
        return _read_chunk(path, _core.StepSummary.parse, self._variable.summary.offset, self._variable.summary.size)

    def _make_loaders(self, block_numbers: list[int], boxes: list[Box]) -> list[RecordLoader]:
        if self._indexed_step.is_parallel:
            return list(map(self._make_rank_loader, block_numbers, boxes))
        index = self._session_index
        source = DataSource(index.directory / "data.0")
        locations = self._iter_locations(block_numbers)
        return [functools.partial(index.reader.read_record, source, location) for location in locations]

    def _iter_locations(self, block_numbers: Iterable[int]) -> Iterator[FrameLocation]:
        index = self._session_index
        table_offset = self._variable.summary.offset + self._variable.summary.size
        table_size = self._variable.page_table_size
        first_blocks, offsets = index.read_chunk(_parse_page_table, table_offset, table_size)
        for number in block_numbers:
            with _report_corrupt_index():
                page = bisect.bisect_right(first_blocks, number) - 1
                page_size = offsets[page + 1] - offsets[page]
                rows = index.read_chunk(_core.read_page, table_offset + table_size + offsets[page], page_size)
                location = FrameLocation(*rows[number - first_blocks[page]].tolist())
            yield location

    def _make_rank_loader(self, block_number: int, box: Box) -> RecordLoader:
        def load_record() -> _core.Record:
            try:
                entry: StepEntry = self._find_packet(block_number, box)
            except CorruptIndexError:
                entry = self.scanned_entry
            loaders, error = entry.select_stored_blocks(box)
            if box not in loaders:
                raise ValueError(error or f"the block at {box.start} is missing")
            return loaders[box]()

        return load_record

    def _find_packet(self, block_number: int, box: Box) -> ScannedEntry:
        """Return the blocks that share a packet with the block `box`, which has `block_number`."""
        ranks = self._get_decomposition().ranks
        rank = int(ranks[block_number])
        packet_number = (block_number - int(np.searchsorted(ranks, rank))) // _core.MAX_PACKET_BLOCK_COUNT
        entry = self._session_index.find_rank_packet(self._indexed_step, self._variable.name, rank, packet_number)
        if not entry.has_corrupt_frames and box not in entry.select_stored_blocks(box).loaders:
            raise CorruptIndexError(f"the packets of rank {rank} lack the block at {box.start}")
        return entry

    def check_chunks(self) -> None:
        """Raise CorruptIndexError unless all of this entry's chunks of the block index are intact."""
        block_count = len(self._get_decomposition().ranks)
        self._read_stored_summary()
        if not self._indexed_step.is_parallel:
            for _ in self._iter_locations(range(block_count)):
                pass


def list_indexed_entries(index: SessionIndex, step: _core.IndexedStep) -> dict[str, IndexedEntry]:
    """Return the entry of each variable at `step` of `index`."""
    variables = step.variables
    return {variable.name: IndexedEntry(index, step, variable, len(variables)) for variable in variables}
