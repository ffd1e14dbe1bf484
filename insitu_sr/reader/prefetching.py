"""Reads the next step's input on a background thread while steps are requested in order."""

import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from insitu_sr.core.geometry import Box
from insitu_sr.parallel.thread_pool import get_core_count

PREFETCH_POINT_COUNTS = range(1 << 21, 1 << 28)  # Fewer do not repay a thread, and more take too much memory.

_futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
# A forked process would inherit the locks that a background read holds, but not the thread that releases them.
os.register_at_fork(before=lambda: wait(list(_futures)))


class _Request[T](NamedTuple):
    step: int
    points: Box
    next_result: Future[T] | None


class Prefetcher[T]:
    """Tracks the last request for each field. It is not thread-safe."""

    def __init__(self) -> None:
        self._last_requests: dict[int, _Request[T]] = {}

    def read_step(self, read: Callable[[int], T], step: int, field: int, points: Box, step_count: int) -> T:
        """Return `read(step)`, which is the input for `points` of `field` in a series of `step_count` steps.

        If the field's last request was for the same points one step earlier, `read(step + 1)` is started.
        """
        last = self._last_requests.pop(field, None)
        is_sequential = last is not None and (last.step, last.points) == (step - 1, points)
        result = last.next_result.result() if last and is_sequential and last.next_result else read(step)
        next_result = None
        # The last step is excluded, since its window changes if the run grows.
        if is_sequential and step + 2 < step_count and points.size in PREFETCH_POINT_COUNTS and get_core_count() > 1:
            pool = ThreadPoolExecutor(1)
            next_result = pool.submit(read, step + 1)
            _futures.add(next_result)
            pool.shutdown(wait=False)
        self._last_requests[field] = _Request(step, points, next_result)
        return result
