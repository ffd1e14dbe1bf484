"""Launcher detection, and HDF5's file locks."""

import fcntl
import os
import subprocess
import sys

import h5py
import pytest
from synthetic_data import generate_waves

from insitu_sr.parallel.launcher import Launch, detect_launch
from insitu_sr.workflows.demo import find_mpiexec

SLURM_STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
SLURM_SHELL = SLURM_STEP | {"SLURM_PTY_PORT": "1"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, None),
        (SLURM_STEP, Launch(0, 4)),
        (SLURM_SHELL, None),
        (SLURM_SHELL | {"PMI_SIZE": "4", "PMI_RANK": "0"}, None),
        (SLURM_SHELL | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"}, None),
        (SLURM_SHELL | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "prterun-node-7@1"}, Launch(0, None)),
        (SLURM_SHELL | {"PMI_SIZE": "2", "PMI_RANK": "0", "MPI_LOCALNRANKS": "2"}, Launch(0, 2)),
        (SLURM_SHELL | {"PMI_SIZE": "4", "OMPI_COMM_WORLD_SIZE": "2"}, Launch(0, 2)),
        (SLURM_STEP | {"PMI_PORT": "node:1", "PMI_ID": "1", "MPI_LOCALNRANKS": "2"}, Launch(1, None)),
        ({"PMIX_RANK": "3"}, Launch(3, None)),
        ({"PALS_RANKID": "2"}, Launch(2, None)),
        ({"PMI_SIZE": "1", "PMI_RANK": "0"}, None),
    ],
)
def test_launch_is_detected(environment, expected):
    assert detect_launch(environment) == expected


@pytest.mark.parametrize("has_terminal", [True, False])
def test_nested_srun_differs_from_its_shell_by_its_standard_input(has_terminal):
    descriptors = os.openpty() if has_terminal else os.pipe()
    with subprocess.Popen(["sleep", "60"], stdin=descriptors[1]) as task:
        launch = detect_launch(SLURM_SHELL | {"SLURM_TASK_PID": str(task.pid)})
        task.kill()
    for descriptor in descriptors:
        os.close(descriptor)
    assert launch == (None if has_terminal else Launch(0, 4))


def test_ranks_join_under_mpiexec_in_a_slurm_shell():
    program = "from insitu_sr.parallel import communicator; assert communicator.initialize_communicator().size == 2"
    command = [find_mpiexec(), "-n", "2", sys.executable, "-c", program]
    assert subprocess.run(command, env=os.environ | SLURM_SHELL, timeout=120).returncode == 0


def test_locked_input_is_rejected(run_cli):
    with h5py.File("in.h5", "w") as file:
        file["u"] = generate_waves(2, (24, 28))
    with open("in.h5") as locked_file:  # noqa: PTH123
        fcntl.flock(locked_file, fcntl.LOCK_EX)
        assert "open for writing" in run_cli("reduce in.h5 run.bp", expect_failure=True)
    run_cli("reduce in.h5 run.bp")
