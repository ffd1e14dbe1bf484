"""Opens the output of the Writer or of the operator plugin as a run. Only the latter imports ADIOS2."""

from contextlib import closing
from pathlib import Path

from insitu_sr import _core
from insitu_sr.storage.stored_run import StoredRun


def is_run(path: Path) -> bool:
    """Return whether the Writer or the operator plugin wrote `path`."""
    if _core.is_run(path):
        return True
    from insitu_sr.storage.operator_run import is_operator_compressed

    return is_operator_compressed(path)


def open_run(path: Path, session: int | None = None) -> StoredRun:
    """Open the run at `path`, without the sessions after `session` if that is given."""
    if _core.is_run(path) or not is_run(path):
        return StoredRun.open(path, session)
    from insitu_sr.storage.operator_run import OperatorRun

    return OperatorRun(path, session)


def find_lost_steps(path: Path) -> list[int]:
    """Return the lost steps of the run at `path`. Any other input has none."""
    if not is_run(path):
        return []
    with closing(open_run(path)) as run:
        return run.lost_steps
