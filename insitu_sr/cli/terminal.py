"""Progress and results on the terminal. Names from users' files are printed as plain text."""

import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from insitu_sr.core.progress import Progress, ignore_progress
from insitu_sr.parallel.communicator import Communicator, get_communicator, initialize_communicator


def initialize_ranks() -> Communicator:
    """Return the communicator of mpiexec or srun, and discard the standard output of all ranks but rank 0."""
    communicator = initialize_communicator()
    if communicator.rank:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return communicator


@contextmanager
def progress_display() -> Iterator[Progress]:
    """Yield a callback that draws progress bars on a terminal, or prints a line for each 10% to a log."""
    if get_communicator().rank:
        yield ignore_progress
        return
    if not sys.stderr.isatty():
        logged_percents: dict[str, int] = {}

        def log_progress(task: str, fraction: float) -> None:
            percent = 10 * math.floor(10 * fraction)
            if logged_percents.get(task) != percent:
                logged_percents[task] = percent
                print(f"{task}: {percent}%", file=sys.stderr, flush=True)

        yield log_progress
        return

    from rich import console
    from rich import progress as bars

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TaskProgressColumn()
    with bars.Progress(*columns, bars.TimeRemainingColumn(), console=console.Console(stderr=True)) as display:
        task_ids: dict[str, bars.TaskID] = {}

        def draw_progress(task: str, fraction: float) -> None:
            if task not in task_ids:
                task_ids[task] = display.add_task(task, total=1)
            display.update(task_ids[task], completed=fraction)

        yield draw_progress


def print_json(value: object) -> None:
    """Print `value` as strict JSON, in which NaN and infinity are null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print `rows` in left-aligned columns. The first row is the header."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
