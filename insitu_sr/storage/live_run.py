"""Reads a run while it is being written, from its files, its SST stream or both."""

import fcntl
import math
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from insitu_sr import _core
from insitu_sr.core.filesystem import BP_ACTIVE_FLAG_OFFSET, is_locked
from insitu_sr.storage.frames import RUN_PACKET_NAME, RecordReader, read_attributes, scan_packets
from insitu_sr.storage.session_files import count_finished_steps, find_data_files, find_session_directories
from insitu_sr.storage.session_index import FilePacket, group_packets
from insitu_sr.storage.step_entry import ScannedEntry, is_step_complete
from insitu_sr.storage.step_index import SessionMerger, StepIndex, add_lost_entries, read_step_index

type _StepPackets = dict[str, list[FilePacket]]  # By variable name.

POLL_SECONDS = 0.05


class WriterLostError(OSError):
    """The writer has died, or has produced no step within the timeout."""


class _WriterStatus(NamedTuple):
    has_stopped: bool
    error_message: str | None = None  # None if the writer is running or has closed the run.


class LiveRun:
    """The run being written at `path`. `step_index` grows as `iter_steps` is consumed.

    The stream, received on the network `interface`, delivers steps first, and the files hold any that it drops.
    `timeout` is the maximum number of seconds between steps.
    """

    def __init__(self, path: Path, interface: str, timeout: float) -> None:
        self.step_index = StepIndex()
        self._path = path
        self._interface = interface
        self._timeout = timeout
        self._spool = tempfile.NamedTemporaryFile(prefix="insitu-sr-")  # noqa: SIM115
        self._session_directory: Path | None = None
        self._receiver: subprocess.Popen[str] | None = None
        self._was_locked = False
        self._scan_offsets: dict[Path, int] = defaultdict(int)  # For each file, the end of the indexed steps.
        self._next_step = 0  # The session's first step that is not yet indexed.
        self._session = StepIndex()
        self._reader = RecordReader()
        self._merger: SessionMerger | None = None  # Created at the session's first step.

    def iter_steps(self) -> Iterator[int]:
        """Yield the run's number of each step, once the step is complete or lost."""
        yielded_count = 0
        last_step_time = time.monotonic()
        while True:
            self._connect_sources()
            status = self._get_writer_status()
            previous_next_step = self._next_step
            for _ in self._index_new_steps(is_final=status.has_stopped):
                merged_count = self._merge_steps(is_final=False)
                yield from range(yielded_count, merged_count)
                yielded_count = merged_count
            if status.has_stopped:
                yield from range(yielded_count, self._merge_steps(is_final=True))
                if status.error_message:
                    raise WriterLostError(status.error_message)
                return
            if self._next_step > previous_next_step:
                last_step_time = time.monotonic()
            elif time.monotonic() - last_step_time > self._timeout:
                raise WriterLostError(f"no step of {self._path} has come for {self._timeout:g} s (see --timeout)")
            else:
                time.sleep(POLL_SECONDS)

    def _merge_steps(self, is_final: bool) -> int:
        """Move the session's steps into `step_index`, and return how many of its steps have their final position."""
        if self._merger is None:
            if self._session_directory is not None and self._session_directory != self._path:
                session_number = int(self._session_directory.name.removeprefix(_core.SESSION_PREFIX))
                read_step_index(self._path, session_number - 1, self.step_index)
            self._merger = SessionMerger(self.step_index, self._session)
        self._merger.merge_steps(is_final)
        return len(self.step_index.times) if self._merger.has_started else 0

    def _connect_sources(self) -> None:
        """Start the stream's receiver and find the session's directory, as soon as each exists."""
        if self._receiver is None and Path(f"{self._path}.sst").exists():
            arguments = [str(self._path), self._spool.name, self._interface]
            self._receiver = subprocess.Popen(
                [sys.executable, "-P", "-m", "insitu_sr.storage.sst_receiver", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        has_data = any(path.stat().st_size for path in self._path.glob("data.0"))  # A run's marker precedes its data.
        if self._session_directory is None and not self._next_step and (has_data or _core.is_run(self._path)):
            _core.check_run(self._path)
            last_directory = list(find_session_directories(self._path).values())[-1]
            if _core.is_run(last_directory):
                self._session_directory = last_directory

    def _get_writer_status(self) -> _WriterStatus:
        if self._session_directory is None:
            return self._get_stream_status()
        was_locked = self._was_locked
        with next(self._session_directory.glob(f"{_core.MARKER_PREFIX}*")).open("rb") as marker:
            self._was_locked = is_locked(marker, fcntl.LOCK_SH)
        with (self._session_directory / "md.idx").open("rb") as bp_index:
            bp_index.seek(BP_ACTIVE_FLAG_OFFSET)
            if bp_index.read(1) == b"\0":
                return _WriterStatus(has_stopped=True)
        # The absence of a lock that was never seen proves nothing, since not every file system shares locks.
        if was_locked and not self._was_locked:
            return _WriterStatus(has_stopped=True, error_message=f"the writer of {self._path} has died")
        return _WriterStatus(has_stopped=False)

    def _get_stream_status(self) -> _WriterStatus:
        if self._receiver is None or self._receiver.poll() is None:
            return _WriterStatus(has_stopped=False)
        if self._receiver.returncode == 0:
            return _WriterStatus(has_stopped=True)
        assert self._receiver.stdout is not None
        cause = self._receiver.stdout.read().strip() or "the connection was lost"
        return _WriterStatus(has_stopped=True, error_message=f"the stream of {self._path} has failed: {cause}")

    def _index_new_steps(self, is_final: bool) -> Iterator[None]:
        """Add each new step that is complete or lost to the session's index, and yield after each."""
        directory = self._session_directory
        paths = [Path(self._spool.name), *(find_data_files(directory) if directory else ())]
        finished_count = count_finished_steps(directory) if directory and is_final else 0
        packets_by_path = {path: list(scan_packets(path, self._scan_offsets[path])) for path in paths}
        steps = group_packets((path, packet) for path, packets in packets_by_path.items() for packet in packets)
        last_step = max(steps, default=-1)
        while self._next_step <= max(last_step, finished_count - 1):
            complete_step = self._select_complete_source(steps[self._next_step])
            if complete_step is None and not self._is_next_step_lost(last_step, is_final, finished_count):
                break
            self._add_step(complete_step or steps[self._next_step], is_complete=complete_step is not None)
            yield
        for path, packets in packets_by_path.items():
            for packet in packets:
                may_be_partial = packet is packets[-1] and not is_final
                if packet.session_step >= self._next_step or may_be_partial:
                    break
                self._scan_offsets[path] = packet.offset + packet.size

    def _select_complete_source(self, step: _StepPackets) -> _StepPackets | None:
        """Return the packets of `step` from only the stream or only the files, if either has the complete step."""
        spool_path = Path(self._spool.name)
        for use_stream in True, False:
            selected = {}
            for name, all_packets in step.items():
                if packets := [(path, packet) for path, packet in all_packets if (path == spool_path) == use_stream]:
                    selected[name] = packets
            entries = [ScannedEntry(selected[name], self._reader) for name in selected if name != RUN_PACKET_NAME]
            if entries:
                if is_step_complete(entries):
                    return selected
            elif selected and selected[RUN_PACKET_NAME][0][1].variable_count == 0:
                return selected
        return None

    def _is_next_step_lost(self, last_step: int, is_final: bool, finished_count: int) -> bool:
        """Return whether the next step, which is incomplete, will remain so."""
        if self._session_directory is None or is_final:
            return self._next_step < max(last_step, finished_count)
        deadline_step = self._next_step + _core.KEYFRAME_INTERVAL
        return deadline_step < last_step and deadline_step < count_finished_steps(self._session_directory)

    def _add_step(self, step: _StepPackets, is_complete: bool) -> None:
        session = self._session
        entries = {name: ScannedEntry(packets, self._reader) for name, packets in step.items()}
        session.times.append(next((entry.time for entry in entries.values()), math.nan))
        if not is_complete:
            session.incomplete_steps.append(self._next_step)
        for name, entry in entries.items():
            for _, packet in entry.packets:
                session.attrs[name] |= read_attributes(packet)
            if name != RUN_PACKET_NAME:
                add_lost_entries(session, name, entry.variable_step)
                session.add_entry(name, entry)
        self._next_step += 1

    def close(self) -> None:
        """Kill the stream's receiver, and delete its spool file."""
        if self._receiver is not None:
            with self._receiver:
                self._receiver.kill()
        self._spool.close()
