"""Finds a run's sessions and data files, and reads what ADIOS2's md.idx says about them. See docs/format.md."""

import os
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from insitu_sr import _core
from insitu_sr.storage.frames import CHECKSUM, read_range

_BP_ENTRY_HEADER = struct.Struct("<cQ")  # The entry's type and size.
_BP_NUMBER = struct.Struct("<Q")
_BP_LEADING_NUMBER_COUNT = 3  # In the entries `s` and `w`, before one number for each rank.
_STEP_COUNT_SIZE = 4  # In bytes, without its checksum.


class BpStep(NamedTuple):
    """The offsets in md.idx of the contents of a step's entry `s`, and of the entry `w` that applies to it."""

    positions_offset: int
    file_numbers_offset: int


def find_session_directories(path: Path) -> dict[int, Path]:
    """Return the directory of each session of the run at `path`, by its number."""
    return {0: path} | _core.list_numbered_entries(path, _core.SESSION_PREFIX)


def find_data_files(directory: Path) -> list[Path]:
    """Return the data files of the session in `directory`."""
    return list(_core.list_numbered_entries(directory, "data.").values())


def read_optional_file(path: Path) -> bytes:
    """Return the contents of `path`, or no bytes if it is not a file."""
    return path.read_bytes() if path.is_file() else b""


def count_finished_steps(directory: Path, bp_steps: list[BpStep] | None = None) -> int:
    """Return the number of steps that every rank has written to `directory`, or fewer if its metadata is corrupt.

    `bp_steps` are the result of `list_bp_steps`, if the caller has it.
    """
    contents = read_optional_file(directory / _core.STEP_COUNT_FILE_NAME)
    count, checksum = contents[:_STEP_COUNT_SIZE], contents[_STEP_COUNT_SIZE:]
    stored_count = int.from_bytes(count, "little") if checksum == CHECKSUM.pack(zlib.crc32(count)) else 0
    return max(stored_count, len(list_bp_steps(directory) if bp_steps is None else bp_steps))


def list_bp_steps(directory: Path) -> list[BpStep]:
    """Return the ADIOS2 steps of the session in `directory`. Each holds at least one finished step."""
    path = directory / "md.idx"
    if not path.is_file():
        return []
    steps = []
    file_numbers_offset = 0
    with path.open("rb", buffering=0) as file:
        file_size = os.fstat(file.fileno()).st_size
        offset = _core.BP_INDEX_HEADER_SIZE
        while offset < file_size:
            header = os.pread(file.fileno(), _BP_ENTRY_HEADER.size, offset)
            if len(header) < _BP_ENTRY_HEADER.size:
                break
            entry_type, entry_size = _BP_ENTRY_HEADER.unpack(header)
            offset += len(header)
            if entry_type == b"w":
                file_numbers_offset = offset
            if entry_type == b"s" and offset + entry_size <= file_size:
                steps.append(BpStep(offset, file_numbers_offset))
            offset += entry_size
    return steps


def locate_rank_data(directory: Path, step: BpStep, rank: int) -> tuple[Path, int]:
    """Return the data file in `directory` and the offset at which `rank` wrote `step`. md.idx has no checksums."""
    rank_offset = (_BP_LEADING_NUMBER_COUNT + rank) * _BP_NUMBER.size
    position, file_number = (
        _BP_NUMBER.unpack(read_range(directory / "md.idx", offset + rank_offset, _BP_NUMBER.size))[0] for offset in step
    )
    return directory / f"data.{file_number}", position
