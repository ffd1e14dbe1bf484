"""Detects from the environment whether an MPI launcher started this process."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_RANK_VARIABLES = ("PALS_RANKID", "PMIX_RANK", "PMI_RANK", "PMI_ID")
# srun sets none of these. They come from Hydra, Open MPI's mpirun and PALS.
_MPIEXEC_VARIABLES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE", "PALS_RANKID")


@dataclass(frozen=True)
class Launch:
    """What the launcher states about this process."""

    rank: int
    size: int | None  # None if only MPI_Init reveals it


def detect_launch(environment: Mapping[str, str]) -> Launch | None:
    """Return the launch that `environment` describes, or None if this process is serial."""
    is_mpiexec = any(name in environment for name in _MPIEXEC_VARIABLES)
    is_mpiexec |= not environment.get("PMIX_NAMESPACE", "slurm").startswith("slurm")
    if not is_mpiexec and _is_slurm_shell(environment):
        return None
    # Under mpiexec, Slurm's task count is that of the enclosing shell or of the launcher's daemons.
    size = _get_integer(environment, *_SIZE_VARIABLES, *([] if is_mpiexec else ["SLURM_STEP_NUM_TASKS"]))
    rank = _get_integer(environment, *_RANK_VARIABLES)
    if size == 1 or (size is None and rank is None and "PMI_PORT" not in environment):
        return None
    return Launch(rank or 0, size)


def _get_integer(environment: Mapping[str, str], *names: str) -> int | None:
    return next((int(environment[name]) for name in names if environment.get(name, "").isdecimal()), None)


def _is_slurm_shell(environment: Mapping[str, str]) -> bool:
    """Whether the Slurm task is the shell of `srun --pty`, whose other tasks never run this command.

    A nested srun inherits SLURM_PTY_PORT, but its tasks have no terminal as their standard input.
    """
    if "SLURM_PTY_PORT" not in environment or environment.get("SLURM_PROCID", "0") != "0":
        return False
    with suppress(KeyError, OSError):
        return os.fspath(Path("/proc", environment["SLURM_TASK_PID"], "fd/0").readlink()).startswith("/dev/pts/")
    return True
