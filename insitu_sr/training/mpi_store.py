"""A rendezvous for `torch.distributed` over MPI. TCPStore listens without authentication, and FileStore needs flock."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch.distributed import Store  # type: ignore[attr-defined]


class MpiStore(Store):
    """A key-value store that every rank replicates. Creating and closing it are collective over `comm`.

    It supports what Gloo and NCCL need to connect: each key is set once, by one rank, and read by the others.
    It has no timeouts, since MPI ends the job when a rank fails.
    """

    def __init__(self, comm: Any) -> None:
        super().__init__()
        self._comm = comm.Dup()  # Its messages cannot match a receive of the caller.
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: str | bytes) -> None:
        """Store `value` under `key` on every rank."""
        self._values[key] = value.encode() if isinstance(value, str) else value
        other_ranks = (rank for rank in range(self._comm.size) if rank != self._comm.rank)
        requests = [self._comm.isend((key, self._values[key]), rank) for rank in other_ranks]
        for request in requests:
            while not request.test()[0]:
                if self._comm.iprobe():  # The receiver may be sending too, and a large send is not buffered.
                    self._receive_entry()

    def get(self, key: str) -> bytes:
        """Wait for `key`, and return its value."""
        self.wait([key])
        return self._values[key]

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        """Block until all `keys` are set. `timeout` is ignored."""
        while not self.check(keys):
            self._receive_entry()

    def check(self, keys: Sequence[str]) -> bool:
        """Return whether this rank has received all `keys`. It makes no MPI call, as NCCL polls it from a thread."""
        return all(key in self._values for key in keys)

    def close(self) -> None:
        """Free the communicator."""
        self._comm.Free()

    def _receive_entry(self) -> None:
        key, value = self._comm.recv()
        self._values[key] = value
