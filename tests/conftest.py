import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from run_helpers import REPOSITORY_ROOT

from insitu_sr import _core
from insitu_sr.cli.main import main
from insitu_sr.workflows.demo import find_mpiexec

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Give each test its own working directory and an empty cache."""
    monkeypatch.setenv("INSITU_SR_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture(params=_core.get_supported_isas())
def isa(request):
    _core.select_isa(request.param)
    yield request.param
    _core.select_isa(_core.get_supported_isas()[-1])


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Run a command line, and return its stdout.

    With `expect_failure` or `return_stderr`, return the exit status and stderr instead, unless `return_stdout` is set.
    """

    def run_command(command_line, expect_failure=False, return_stderr=False, return_stdout=False):
        monkeypatch.setattr(sys, "argv", ["insitu-sr", *command_line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        assert bool(exit_info.value.code) == expect_failure, (exit_info.value.code, stderr)
        return f"{exit_info.value.code} {stderr}" if (expect_failure or return_stderr) and not return_stdout else stdout

    return run_command


@pytest.fixture(params=["gathered", pytest.param("parallel", marks=pytest.mark.heavy)])
def run_mpi(request):
    """Run a function of mpi_programs.py under mpiexec, with PyPI's serial ADIOS2 or with an MPI build."""
    python, mpiexec = sys.executable, find_mpiexec()
    if request.param == "parallel":
        assert "PARALLEL_ENV" in os.environ, "`make test-all` builds the ADIOS2 that this test needs"
        python, mpiexec = (Path(os.environ["PARALLEL_ENV"], "bin", name) for name in ("python", "mpiexec"))
    open_mpi_settings = {  # Open MPI needs these in a container with few cores.
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }

    def run_program(rank_count, program, *args, expect_failure=False):
        process = subprocess.run(
            [
                mpiexec,
                "-n",
                str(rank_count),
                python,
                REPOSITORY_ROOT / "tests/support/mpi_programs.py",
                request.param,
                program,
                *args,
            ],
            env=os.environ | open_mpi_settings | {"PYTHONPATH": str(REPOSITORY_ROOT)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert bool(process.returncode) == expect_failure, process.stdout + process.stderr
        return process

    return run_program
