"""Appends an SST stream's packets to a file: python -m insitu_sr.storage.sst_receiver STREAM FILE INTERFACE

It is a separate process, so that slow reconstruction cannot delay it, and so that it can be killed if SST hangs.
It exits with status 0 only if the writer closed the stream.
"""

import fcntl
import os
import select
import signal
import sys
from pathlib import Path

from insitu_sr import _core
from insitu_sr.adios.sst_reader import SstReader


def _exit_with_parent() -> None:
    """Make SIGIO terminate this process when the parent closes its end of the standard input pipe.

    A thread cannot wait for that, since ADIOS2 holds the GIL while it blocks.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([sys.stdin], [], [], 0)[0]:  # The pipe was already closed.
        os._exit(1)


def receive_stream(stream_name: str, spool_path: str, interface: str) -> None:
    """Append the packets of `stream_name`, received on the network `interface`, to the file `spool_path`."""
    _exit_with_parent()
    reader = SstReader(stream_name, _core.get_sst_parameters() | {"NetworkInterface": interface})
    _core.open_on_interface(interface, reader.connect)
    with Path(spool_path).open("ab", buffering=0) as spool:
        for block in reader.iter_blocks(_core.PACKET_VARIABLE):
            spool.write(block.data)


if __name__ == "__main__":
    try:
        receive_stream(*sys.argv[1:])
    except (OSError, ValueError) as error:
        print(error, flush=True)
        os._exit(1)
