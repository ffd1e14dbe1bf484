"""Lists a run's steps, from its sessions' indices and packet headers.

A session is the output of one Writer. Its packets are self-describing, so the count of finished steps only
distinguishes a step that was lost from one that was never finished.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from insitu_sr import _core
from insitu_sr.core.attributes import Attributes
from insitu_sr.storage.frames import RUN_PACKET_NAME, read_attributes
from insitu_sr.storage.session_files import find_data_files, find_session_directories
from insitu_sr.storage.session_index import SessionIndex, group_packets, list_indexed_entries
from insitu_sr.storage.step_entry import ScannedEntry, StepEntry, WrittenEntry, is_step_complete


@dataclass
class StepIndex:
    """The steps of one session, or of several that were merged. The time of a step without packets is NaN."""

    times: list[float] = field(default_factory=list)
    entries: dict[str, list[StepEntry]] = field(default_factory=lambda: defaultdict(list))
    attrs: dict[str, Attributes] = field(default_factory=lambda: defaultdict(dict))
    incomplete_steps: list[int] = field(default_factory=list)  # At each, all packets of some variable are missing.
    hidden_step_count: int = 0  # The steps that later sessions have repeated.
    # For a single session, the steps at which each variable's attributes were found.
    attribute_steps: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    fixed_count: int = 0  # The steps up to a missing session, which no later session may repeat.

    def add_entry(self, name: str, entry: StepEntry) -> None:
        """Append `entry` to the variable `name` of a single session."""
        entries = self.entries[name]
        entry.session_entries = entries
        entry.index = len(entries)
        entries.append(entry)


class SessionMerger:
    """Moves the steps of `session`, which may still grow, into `run_index`. See csrc/format/container/step_merger.hpp.

    Only the values that the session repeats are hidden.
    """

    def __init__(self, run_index: StepIndex, session: StepIndex) -> None:
        self.has_started = False  # Until then, the steps of `run_index` may still move.
        self._run_index = run_index
        self._session = session
        self._fixed_count = run_index.fixed_count
        self._merger = _core.StepMerger(run_index.times[run_index.fixed_count :])
        self._added_count = 0
        self._run_steps: list[int] = []  # For each of the session's merged steps.
        self._merged_counts: dict[str, int] = defaultdict(int)  # For each variable, its merged entries.
        # The earlier steps whose new position is not yet determined.
        self._earlier_times: dict[int, float] = {}
        self._earlier_entries: dict[int, dict[str, StepEntry]] = defaultdict(dict)
        self._earlier_incomplete_steps: set[int] = set()

    def merge_steps(self, is_final: bool) -> None:
        """Move every step whose position is determined. `is_final` states that the session has no more."""
        for time in self._session.times[self._added_count :]:
            self._merger.add_step(time)
        self._added_count = len(self._session.times)
        if is_final:
            self._merger.finish()
        steps = self._merger.take_steps()
        if not self.has_started and (steps or is_final):
            self._detach_steps(self._fixed_count + self._merger.get_prefix_length())
            self.has_started = True
        for name, attrs in self._session.attrs.items():
            self._run_index.attrs[name] = attrs | self._run_index.attrs[name]  # Earlier sessions take precedence.
        for earlier_index, session_step in steps:
            self._add_step(None if earlier_index is None else self._fixed_count + earlier_index, session_step)

    def _detach_steps(self, first_step: int) -> None:
        run_index = self._run_index
        self._earlier_times = dict(enumerate(run_index.times[first_step:], first_step))
        del run_index.times[first_step:]
        while run_index.incomplete_steps and run_index.incomplete_steps[-1] >= first_step:
            self._earlier_incomplete_steps.add(run_index.incomplete_steps.pop())
        for name, entries in run_index.entries.items():
            while entries and entries[-1].step >= first_step:
                entry = entries.pop()
                self._earlier_entries[entry.step][name] = entry

    def _add_step(self, earlier_step: int | None, session_step: int | None) -> None:
        run_index = self._run_index
        run_step = len(run_index.times)
        earlier_entries = {} if earlier_step is None else self._earlier_entries.pop(earlier_step, {})
        if session_step is None:
            assert earlier_step is not None
            run_index.times.append(self._earlier_times[earlier_step])
            is_incomplete = earlier_step in self._earlier_incomplete_steps
        else:
            run_index.times.append(self._session.times[session_step])
            position = bisect.bisect_left(self._session.incomplete_steps, session_step)
            is_incomplete = session_step in self._session.incomplete_steps[position : position + 1]
            self._run_steps.append(run_step)
            repeated_names = self._move_entries(session_step) & earlier_entries.keys()
            run_index.hidden_step_count += bool(repeated_names)
            earlier_entries = {name: entry for name, entry in earlier_entries.items() if name not in repeated_names}
        if is_incomplete:
            run_index.incomplete_steps.append(run_step)
        for name, entry in earlier_entries.items():
            entry.step = run_step
            run_index.entries[name].append(entry)

    def _move_entries(self, session_step: int) -> set[str]:
        """Move the session's entries up to `session_step`, and return the names of those at that step."""
        names = set()
        for name, entries in self._session.entries.items():
            while (count := self._merged_counts[name]) < len(entries) and entries[count].step <= session_step:
                entry = entries[count]
                if entry.step == session_step:
                    names.add(name)
                entry.step = self._run_steps[entry.step]
                self._run_index.entries[name].append(entry)
                self._merged_counts[name] += 1
        return names


def read_step_index(path: Path, last_session: int | None = None, run_index: StepIndex | None = None) -> StepIndex:
    """Merge the sessions of the run at `path`, up to `last_session`, into `run_index` or else into a new index.

    Consecutive missing sessions appear as one lost step.
    """
    run_index = run_index or StepIndex()
    directories = find_session_directories(path)
    end = (max(directories) if last_session is None else last_session) + 1
    numbers = [number for number, directory in directories.items() if number < end and not _is_emptied(directory)]
    expected_number = 0
    for number in [*numbers, end]:
        if number > expected_number:
            run_index.incomplete_steps.append(len(run_index.times))
            run_index.times.append(math.nan)
            run_index.fixed_count = len(run_index.times)
        if number < end:
            SessionMerger(run_index, read_session(directories[number])).merge_steps(is_final=True)
        expected_number = number + 1
    return run_index


def _is_emptied(directory: Path) -> bool:
    """Return whether a session that was opened has lost its index and its data files."""
    return _core.is_run(directory) and not (directory / "md.idx").exists() and not find_data_files(directory)


def read_session(directory: Path, use_index: bool = True) -> StepIndex:
    """Return the steps of the single session in `directory`. Without `use_index`, all are found in its data files."""
    session = StepIndex()
    index = SessionIndex(directory, use_index)
    steps: dict[int, Mapping[str, WrittenEntry]] = {
        step.session_step: list_indexed_entries(index, step) for step in index.steps
    }
    scanned_steps: dict[int, dict[str, ScannedEntry]] = {}
    empty_step_times: dict[int, float] = {}  # For the steps without any put.
    for step, groups in sorted(group_packets(index.iter_packets()).items()):
        for name, packets in groups.items():
            for _, packet in packets:
                if packet.attributes:
                    session.attrs[name] |= read_attributes(packet)
                    session.attribute_steps[name].add(step)
                if not packet.variable_count:
                    empty_step_times[step] = packet.time
            if name != RUN_PACKET_NAME and step not in steps:
                scanned_steps.setdefault(step, {})[name] = ScannedEntry(packets, index.reader)
    steps |= scanned_steps
    last_step = max(steps, default=-1)
    if last_step >= index.finished_count and not is_step_complete(list(scanned_steps.get(last_step, {}).values())):
        del steps[last_step]
    for step in range(max(index.finished_count, max([*steps, *empty_step_times], default=-1) + 1)):
        entries = steps.get(step, {})
        session.times.append(next((entry.time for entry in entries.values()), empty_step_times.get(step, math.nan)))
        is_missing = not entries and step not in empty_step_times
        if is_missing or any(entry.variable_count != len(entries) for entry in entries.values()):
            session.incomplete_steps.append(step)
        for name, entry in entries.items():
            add_lost_entries(session, name, entry.variable_step)
            session.add_entry(name, entry)
    for name, variable_entries in session.entries.items():
        was_in_every_step = len(variable_entries) == variable_entries[-1].step + 1
        if was_in_every_step and len(variable_entries) in session.incomplete_steps:
            add_lost_entries(session, name, len(session.times))
    return session


def add_lost_entries(session: StepIndex, name: str, entry_count: int) -> None:
    """Pad the variable `name` of `session` to `entry_count` entries, so that its later steps keep their numbers."""
    entries = session.entries[name]
    if len(entries) < entry_count:
        last_step = entries[-1].session_step if entries else -1
        later_steps = [step for step in session.incomplete_steps if step > last_step]
        for step in later_steps[: entry_count - len(entries)]:
            session.add_entry(name, StepEntry(step))
