"""Checks every stored byte of a run, including those that no step needs."""

import functools
from collections.abc import Callable
from pathlib import Path

from insitu_sr import _core
from insitu_sr.core.step_ranges import format_steps
from insitu_sr.storage.session_files import find_session_directories
from insitu_sr.storage.session_index import CorruptIndexError, SessionIndex, list_indexed_entries
from insitu_sr.storage.step_entry import ScannedEntry
from insitu_sr.storage.step_index import StepIndex, read_session

type Check = Callable[[], list[str]]  # It returns a sentence for each problem.

_ATTRIBUTE_STEPS = 0, 1, _core.KEYFRAME_INTERVAL


def list_checks(path: Path) -> list[Check]:
    """Return independent checks that together cover the Writer's output at `path`, in the same order in any process.

    They find the records without the index, and so also check the packet headers and the hidden steps.
    """
    checks: list[Check] = []
    for number, directory in find_session_directories(path).items():
        session = read_session(directory, use_index=False)
        checks.append(functools.partial(_check_headers, number, session))
        checks.append(functools.partial(_check_index, number, directory))
        for name, entries in session.entries.items():
            scanned_entries = (entry for entry in entries if isinstance(entry, ScannedEntry))
            checks += (functools.partial(_check_entry, number, name, entry) for entry in scanned_entries)
    return checks


def _check_entry(session_number: int, name: str, entry: ScannedEntry) -> list[str]:
    cause = entry.find_corruption()
    return [f"{name!r} is corrupt at step {entry.session_step} of session {session_number}: {cause}"] if cause else []


def _check_headers(session_number: int, session: StepIndex) -> list[str]:
    corrupt_steps = set(session.incomplete_steps)
    for name, stored_steps in session.attribute_steps.items():
        steps = [entry.session_step for entry in session.entries[name]] if name else range(len(session.times))
        corrupt_steps |= {steps[index] for index in _ATTRIBUTE_STEPS if index < len(steps)} - stored_steps
    if not corrupt_steps:
        return []
    return [f"session {session_number} has corrupt or missing packets at steps {format_steps(sorted(corrupt_steps))}"]


def _check_index(session_number: int, directory: Path) -> list[str]:
    index = SessionIndex(directory)
    try:
        for step in index.steps:
            for entry in list_indexed_entries(index, step).values():
                entry.check_chunks()
    except CorruptIndexError:
        pass
    else:
        if index.is_intact:
            return []
    return [
        f"the index of session {session_number} is corrupt or does not match its data files. Reading does not need it: "
        f"delete {_core.STEP_INDEX_FILE_NAME} and {_core.BLOCK_INDEX_FILE_NAME} in {directory}"
    ]
