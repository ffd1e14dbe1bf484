"""The shared thread pool. One thread per tile uses the cores better than all threads on one tile."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

MAX_WORKERS = 8  # With more cores, torch uses several threads in each worker.
_POOL_LOCK = threading.Lock()  # Starting a pool temporarily changes torch's process-wide thread count.


def get_process_cpu_count() -> int:
    """Return the number of CPUs in this process's affinity mask."""
    if sys.version_info >= (3, 13):
        return os.process_cpu_count() or 1
    return len(os.sched_getaffinity(0))


def get_core_count() -> int:
    """Return the number of cores to use: torch's thread count, else OMP_NUM_THREADS, else all available."""
    if "torch" in sys.modules:
        import torch  # This waits if another thread is still importing it.

        with _POOL_LOCK:
            return torch.get_num_threads()
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() and int(setting) else get_process_cpu_count()


def get_worker_count() -> int:
    """Return the number of threads that `parallel_map` uses."""
    return min(get_core_count(), MAX_WORKERS)


@functools.cache
def _get_pool(core_count: int, has_torch: bool, process_id: int) -> ThreadPoolExecutor:
    """`process_id` is part of the cache key, since a forked process needs a new pool."""
    worker_count = min(core_count, MAX_WORKERS)
    pool = ThreadPoolExecutor(worker_count)
    start_barrier = threading.Barrier(worker_count)

    def set_worker_thread_count(_: int) -> None:
        sys.modules["torch"].get_num_threads()  # The first call in a thread resets the count, so it must come first.
        sys.modules["torch"].set_num_threads(core_count // worker_count)
        start_barrier.wait()

    if has_torch:
        list(pool.map(set_worker_thread_count, range(worker_count)))
        sys.modules["torch"].set_num_threads(core_count)  # This is also the default for later threads.
    return pool


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function` of each of `items`, in order, computed in the thread pool."""
    has_torch = "torch" in sys.modules
    if len(items) < 2 or (core_count := get_core_count()) == 1:
        return list(map(function, items))
    with _POOL_LOCK:
        pool = _get_pool(core_count, has_torch, os.getpid())
    return list(pool.map(function, items))
