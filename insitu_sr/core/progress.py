"""Progress callbacks. The library prints nothing unless it is given one."""

from collections.abc import Callable, Iterator, Sequence

# Called with a task's description and its completed fraction.
type Progress = Callable[[str, float], None]


def ignore_progress(task: str, fraction: float) -> None:
    """Discard `task` and `fraction`. This is the default `Progress`."""


def track_progress[T](items: Sequence[T], task: str, progress: Progress) -> Iterator[T]:
    """Yield `items`, and report the completed fraction of `task` to `progress`."""
    for index, item in enumerate(items):
        progress(task, index / len(items))
        yield item
    progress(task, 1.0)
