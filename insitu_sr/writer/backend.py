"""The MPI, ADIOS2 and zstd calls that the core's writer makes through Python. See csrc/writer/backend.hpp."""

from __future__ import annotations

import atexit
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from insitu_sr import _core
from insitu_sr.adios.bindings import bindings
from insitu_sr.adios.bp_writer import BpWriter
from insitu_sr.core.compression import compress_zstd, decompress_zstd
from insitu_sr.core.geometry import Array
from insitu_sr.writer.interrupts import InterruptDeferral

if TYPE_CHECKING:
    from mpi4py import MPI

_POLL_INTERVAL_SECONDS = 0.001


class Backend:
    """Holds a private duplicate of the caller's communicator, or represents a single process without MPI."""

    supports_parallel_io = bool(bindings.is_built_with_mpi)
    relay_command = (sys.executable, "-P", "-m", "insitu_sr.writer.sst_relay")
    compress = staticmethod(compress_zstd)
    decompress = staticmethod(decompress_zstd)

    def __init__(self) -> None:
        self.comm: Any = None
        self.rank = 0
        self.size = 1
        self.timeout = _core.DEFAULT_TIMEOUT_SECONDS
        self.interrupts = InterruptDeferral()
        self._finalize_keyval: int | None = None
        self._timed_out_requests: list[tuple[MPI.Request, object]] = []  # Each with the buffer that it keeps alive.

    def connect(self, comm: MPI.Intracomm | None) -> None:
        """Duplicate `comm`. This is collective."""
        if comm is None:
            return
        from mpi4py import MPI
        from mpi4py.util import pkl5

        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise TypeError(f"comm must be an mpi4py intracommunicator, not {comm!r}")
        if comm.size > 1:
            if not self._wait_for_request(comm.Ibarrier(), None, None):  # Unlike Dup, it can be interrupted.
                self.check_interrupt()
            self.comm = pkl5.Intracomm(comm.Dup())
            self.rank = comm.rank
            self.size = comm.size

    def call_before_finalize(self, function: Callable[[], None]) -> None:
        """Call `function` at the start of `MPI.Finalize`, unless `free_communicator` comes first."""
        if self.comm is None:
            return
        from mpi4py import MPI

        def call_once(*_: object) -> None:
            if self._finalize_keyval is not None:
                self._finalize_keyval = None
                function()

        self._finalize_keyval = MPI.Comm.Create_keyval(delete_fn=call_once)
        MPI.COMM_SELF.Set_attr(self._finalize_keyval, None)

    def allreduce(self, values: Array, use_sum: bool, timeout_seconds: float | None) -> bool:
        """Replace `values` by their maximum over all ranks, or with `use_sum`, by their sum.

        Return False if `timeout_seconds` elapse first.
        """
        from mpi4py import MPI

        buffer = values.copy()  # A request that times out outlives `values`.
        request = self.comm.Iallreduce(MPI.IN_PLACE, buffer, MPI.SUM if use_sum else MPI.MAX)
        if not self._wait_for_request(request, buffer, timeout_seconds):
            return False
        values[:] = buffer
        return True

    def _wait_for_request(self, request: MPI.Request, buffer: object, timeout_seconds: float | None) -> bool:
        """Return whether `request` completes in `timeout_seconds`, or with None, in `timeout` after an interrupt."""
        if timeout_seconds is None:
            while self.interrupts.pending is None:
                if request.Test():
                    return True
                os.sched_yield()
        if _poll_request(request, self.timeout if timeout_seconds is None else timeout_seconds):
            return True
        if not self._timed_out_requests:
            atexit.register(self._abort_unless_completed, is_recoverable=timeout_seconds is not None)
        self._timed_out_requests.append((request, buffer))
        return False

    def _abort_unless_completed(self, is_recoverable: bool) -> None:
        """At exit, abort the job instead of hanging in MPI_Finalize, unless the other ranks have seen the timeout."""
        from mpi4py import MPI, run

        if MPI.Is_finalized():
            return
        first, *others = (request for request, _ in self._timed_out_requests)
        if not (is_recoverable and first.Test() and all(_poll_request(request, self.timeout) for request in others)):
            run.set_abort_status(1)

    def check_interrupt(self) -> None:
        """Raise the exception of a deferred signal handler, if there is one."""
        if self.interrupts.pending is not None:
            raise self.interrupts.pending

    def log_warning(self, message: str) -> None:
        """Log `message` to the logger "insitu_sr"."""
        logging.getLogger("insitu_sr").warning("insitu-sr: %s", message)

    def gather(self, local_data: Array) -> list[bytes]:
        """Return every rank's `local_data` on rank 0, and an empty list on the others."""
        return list(self.comm.gather(local_data.tobytes()) or [])

    def broadcast(self, local_data: Array) -> bytes:
        """Return the `local_data` of rank 0 on every rank."""
        return bytes(self.comm.bcast(local_data.tobytes()))

    def send(self, data: Array) -> None:
        """Send `data` to rank 0 synchronously."""
        self.comm.ssend(data.tobytes(), dest=0)

    def receive(self, source_rank: int) -> bytes:
        """Return the next message from `source_rank`."""
        return bytes(self.comm.recv(source=source_rank))

    def open_engine(self, path: Path, engine_type: str, parameters: Mapping[str, str], is_collective: bool) -> BpWriter:
        """Open `path` with ADIOS2's `engine_type` and `parameters`: on all ranks if `is_collective`, else on this."""
        return BpWriter(path, parameters, self.comm if is_collective else None, engine_type)

    def get_free_bytes(self, directory: Path) -> int:
        """Return the free space of the file system that holds `directory`."""
        return shutil.disk_usage(directory).free

    def free_communicator(self) -> None:
        """Free the duplicate communicator, unless a request on it is still pending."""
        if self._finalize_keyval is not None:
            from mpi4py import MPI

            keyval, self._finalize_keyval = self._finalize_keyval, None
            MPI.COMM_SELF.Delete_attr(keyval)
            MPI.Comm.Free_keyval(keyval)
        if self.comm is not None and not self._timed_out_requests:
            self.comm.Free()
        self.comm = None


def _poll_request(request: MPI.Request, timeout_seconds: float) -> bool:
    """Return whether `request` completes within `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_INTERVAL_SECONDS)
    return True
