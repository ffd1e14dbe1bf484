"""Reads packets, frames and records from a session's data files. See docs/format.md."""

import functools
import json
import mmap
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from insitu_sr import _core
from insitu_sr.core.attributes import Attributes, extract_attributes
from insitu_sr.core.compression import decompress_zstd

RUN_PACKET_NAME = ""  # The variable name in packets that describe the run itself.
CHECKSUM = struct.Struct("<I")

_COMPRESSED_FRAME, _BUNDLE_FRAME, _PLAIN_FRAME = range(3)
_MAX_FRAME_HEADER_SIZE = 12
_MAX_UNPAGED_RECORD_SIZE = 8 << 10
_MAX_RESIDENT_BYTES = 4 << 20  # Of the pages that a scan has passed.
_CACHED_BUNDLE_COUNT = 2 * _core.KEYFRAME_INTERVAL  # A block's history takes one bundle for each step.


def read_attributes(packet: _core.Packet) -> Attributes:
    """Return the attributes in the header of `packet`."""
    return extract_attributes(json.loads(packet.attributes)) if packet.attributes else {}


def scan_packets(path: Path, start: int = 0, stop: int = sys.maxsize) -> Iterator[_core.Packet]:
    """Yield the intact packet headers of the file `path` that begin from the byte `start` and before `stop`."""
    if min(stop, path.stat().st_size) <= start:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        released_offset = start
        while packet := _core.Packet.find(contents, start, stop):
            yield packet
            start = packet.offset + packet.size
            if start - released_offset > _MAX_RESIDENT_BYTES:
                contents.madvise(mmap.MADV_DONTNEED)
                released_offset = start


def read_range(path: Path, offset: int, size: int) -> bytes:
    """Return `size` bytes of the file `path` from `offset`, and read no others. Raise ValueError if it is too short."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        parts = []
        stop = offset + size
        while offset < stop:
            parts.append(os.pread(descriptor, stop - offset, offset))
            if not parts[-1]:
                raise ValueError(f"{path.name} is truncated: it ends before byte {stop}")
            offset += len(parts[-1])
        return b"".join(parts)
    finally:
        os.close(descriptor)


class DataSource(NamedTuple):
    """The data file at `path`. If `packet` is given, its header must still be there."""

    path: Path
    packet: _core.Packet | None = None

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`."""
        if self.packet:
            checksum = read_range(self.path, self.packet.offset - CHECKSUM.size, CHECKSUM.size)
            if checksum != CHECKSUM.pack(self.packet.checksum):
                raise OSError(f"{self.path} has been replaced since it was opened")
        return read_range(self.path, offset, size)


class FrameLocation(NamedTuple):
    """The body of a frame in a data file, and for a bundle, the index of one of its records."""

    offset: int
    size: int
    kind: int
    bundle_index: int = 0


class RecordReader:
    """Reads the records of one session. It keeps the latest bundles, since their blocks are read one at a time."""

    def __init__(self) -> None:
        self._read_bundle = functools.lru_cache(_CACHED_BUNDLE_COUNT)(_read_bundle)

    def read_bytes(self, source: DataSource, location: FrameLocation) -> bytes:
        """Return all bytes of the record at `location` of `source`."""
        offset, size, kind, bundle_index = location
        if kind == _BUNDLE_FRAME:
            return self._read_bundle(source, offset, size)[bundle_index]
        body = source.read(offset, size)
        return decompress_zstd(body) if kind == _COMPRESSED_FRAME else body

    def read_record(self, source: DataSource, location: FrameLocation) -> _core.Record:
        """Return the record at `location` of `source`. A large one reads its pages only when they are needed."""
        if location.kind != _PLAIN_FRAME or location.size <= _MAX_UNPAGED_RECORD_SIZE:
            return _core.Record(self.read_bytes(source, location))
        return _core.Record.open(lambda offset, size: source.read(location.offset + offset, size), location.size)

    def scan_records(
        self, source: DataSource, packet: _core.Packet, errors: list[str]
    ) -> Iterator[tuple[FrameLocation, _core.Record]]:
        """Yield each intact record of `packet` in `source`, and append the cause of any corruption to `errors`."""
        for frame in _scan_frames(source, packet, errors):
            try:
                is_bundle = frame.kind == _BUNDLE_FRAME
                for index in range(len(self._read_bundle(source, frame.offset, frame.size)) if is_bundle else 1):
                    location = FrameLocation(frame.offset, frame.size, frame.kind, index)
                    yield location, self.read_record(source, location)
            except _core.UnsupportedVersionError:
                raise
            except ValueError as error:
                errors.append(str(error))


def _read_bundle(source: DataSource, offset: int, size: int) -> list[bytes]:
    return _core.split_bundle(decompress_zstd(source.read(offset, size)))


def _scan_frames(source: DataSource, packet: _core.Packet, errors: list[str]) -> Iterator[FrameLocation]:
    if packet.is_single_record:
        yield FrameLocation(packet.offset, packet.size, _PLAIN_FRAME)
        return
    offset = packet.offset
    stop = packet.offset + packet.size
    while offset < stop:
        try:
            header = source.read(offset, min(_MAX_FRAME_HEADER_SIZE, stop - offset))
            header_size, size, kind = _core.read_frame_header(header)
        except ValueError as error:
            errors.append(str(error))
            return
        offset += header_size
        if not 0 < size <= stop - offset:
            errors.append(f"corrupt frame: its size is {size}, and its packet has {stop - offset} more bytes")
            return
        yield FrameLocation(offset, size, kind)
        offset += size
