"""The rendezvous of distributed training."""

import subprocess
import sys

from insitu_sr.workflows.demo import find_mpiexec

# The values are too large for MPI to buffer, and both ranks set theirs before either reads.
PROGRAM = """
from mpi4py import MPI
from mpi4py.util import pkl5
from insitu_sr.training.mpi_store import MpiStore
from torch.distributed import PrefixStore

comm = pkl5.Intracomm(MPI.COMM_WORLD)
store = MpiStore(comm)
client = PrefixStore("group", store)  # It calls the store from C++, as Gloo and NCCL do.
client.set(str(comm.rank), bytes([comm.rank]) * 3_000_000)
client.wait(["0", "1"])
assert client.check(["0", "1"]) and not client.check(["2"])
assert [client.get(key) for key in "01"] == [bytes([rank]) * 3_000_000 for rank in range(2)]
store.close()
"""


def test_ranks_exchange_large_values_without_deadlock():
    command = [find_mpiexec(), "-n", "2", sys.executable, "-m", "mpi4py", "-c", PROGRAM]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
