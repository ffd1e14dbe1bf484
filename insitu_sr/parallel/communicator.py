"""The MPI ranks among which a command distributes its work under mpiexec or srun."""

from __future__ import annotations

import functools
import os
import sys
import time
import traceback
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from insitu_sr.parallel.launcher import detect_launch
from insitu_sr.parallel.thread_pool import get_process_cpu_count

_MIN_POLL_SECONDS = 2e-5
_MAX_POLL_SECONDS = 0.05


def _wait_until(is_done: Callable[[], bool]) -> None:
    """Sleep between calls of `is_done`. A blocking MPI call would occupy a core, and would delay signal handlers."""
    start_time = time.monotonic()
    while not is_done():
        time.sleep(min(_MIN_POLL_SECONDS + (time.monotonic() - start_time) / 32, _MAX_POLL_SECONDS))


@dataclass(frozen=True)
class Communicator:
    """Collective operations over the mpi4py communicator `comm`. By default, one process without MPI."""

    comm: Any = None
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # The rank within the node.
    local_size: int = 1

    def split(self, color: int) -> Communicator:
        """Return the communicator of the ranks that pass the same `color`, in their present order."""
        if self.comm is None:
            return self
        comm = type(self.comm)(self.comm.Split(color, self.rank))
        return replace(self, comm=comm, rank=comm.rank, size=comm.size)

    def run_on_root[T](self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 and broadcast its result."""
        if self.comm is None:
            return function()
        result = function() if self.rank == 0 else None
        _wait_until(self.comm.Ibarrier().Test)
        return cast(T, self.comm.bcast(result))

    def allgather[T](self, value: T) -> list[T]:
        """Return the `value` of each rank, on every rank."""
        if self.comm is None:
            return [value]
        _wait_until(self.comm.Ibarrier().Test)
        return list(self.comm.allgather(value))

    def map_allgather[T, R](self, function: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
        """Call `function` on each rank's contiguous slice of `items`, and return all results on every rank."""
        start = len(items) * self.rank // self.size
        stop = len(items) * (self.rank + 1) // self.size
        return [result for rank_results in self.allgather(function(items[start:stop])) for result in rank_results]

    def iter_on_root[T](self, value: T) -> Iterator[T]:
        """Yield the `value` of each rank on rank 0, which receives each when it is needed. The others yield nothing."""
        if self.rank:
            _wait_until(lambda: self.comm.Iprobe(source=0))
            self.comm.recv(source=0)
            self.comm.send(value, dest=0)
            return
        yield value
        for source_rank in range(1, self.size):
            self.comm.send(None, dest=source_rank)
            _wait_until(functools.partial(self.comm.Iprobe, source=source_rank))
            yield self.comm.recv(source=source_rank)

    def shift[T](self, get_value: Callable[[], T], source_rank: int | None, target_rank: int | None) -> T | None:
        """Send `get_value()` to `target_rank`, and return what `source_rank` sends. Either rank may be None."""
        request = None if target_rank is None else self.comm.isend(get_value(), dest=target_rank)
        result = None if source_rank is None else self.comm.recv(source=source_rank)
        if request is not None:
            request.wait()
        return result

    @contextmanager
    def share_errors(self) -> Iterator[None]:
        """Synchronise the ranks at the end of the block, and raise on all of them the error of the lowest that failed.

        A collective call in the block must itself survive an error on one rank, as those of `Writer` do.
        """
        if self.comm is None:
            yield
            return
        from mpi4py import MPI

        error = None
        try:
            yield
        except Exception as local_error:
            error = local_error
            error.add_note(f"Raised on rank {self.rank}:\n{''.join(traceback.format_tb(error.__traceback__))}")
        failed_rank = array("q", [self.size if error is None else self.rank])
        _wait_until(self.comm.Iallreduce(MPI.IN_PLACE, failed_rank, MPI.MIN).Test)
        if failed_rank[0] < self.size:
            raise self.comm.bcast(error, root=failed_rank[0])

    def abort(self, status: int) -> None:
        """End all ranks with the exit `status`. They would otherwise deadlock after an error on this one."""
        if self.comm is not None:
            self.comm.Abort(status)
            os._exit(status)  # MPICH's MPI_Abort may return before the launcher has ended this process.


SERIAL = Communicator()
_communicator = SERIAL


def get_communicator() -> Communicator:
    """Return the result of `initialize_communicator`, or `SERIAL` if it has not been called."""
    return _communicator


@functools.cache
def initialize_communicator() -> Communicator:
    """Return the communicator of the ranks that run the same command. MPI is loaded only under a launcher.

    Call it before importing torch, since it sets OMP_NUM_THREADS to divide a node's cores among its ranks.
    """
    global _communicator
    launch = detect_launch(os.environ)
    if launch is None or os.environ.get("INSITU_SR_ALONE"):
        return _communicator
    from mpi4py import MPI
    from mpi4py.util import pkl5

    world = MPI.COMM_WORLD
    if launch.size not in (None, world.size) or launch.rank >= world.size:
        rank_count = launch.size or f"{launch.rank + 1} or more"
        raise OSError(f"{rank_count} ranks were started, but mpi4py sees {world.size}: use its own MPI's launcher")
    if world.size == 1:
        return _communicator
    if len(set(world.allgather((Path.cwd(), *sys.argv[1:])))) > 1:  # The ranks run independent commands.
        return _communicator
    node = world.Split_type(MPI.COMM_TYPE_SHARED)
    cpu_count = get_process_cpu_count()
    if cpu_count == os.cpu_count():  # The launcher has not bound this rank to a subset of the cores.
        os.environ.setdefault("OMP_NUM_THREADS", str(max(cpu_count // node.size, 1)))
    _communicator = Communicator(pkl5.Intracomm(world), world.rank, world.size, node.rank, node.size)
    return _communicator
