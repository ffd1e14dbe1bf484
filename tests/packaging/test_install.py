"""A wheel built from the sdist, outside the checkout, and the limits that the build declares."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from run_helpers import REPOSITORY_ROOT

WRITE_PROGRAM = """
import importlib.util, numpy, insitu_sr
assert importlib.util.find_spec("torch") is None
with insitu_sr.Writer("run.bp") as writer, writer.step():
    writer.put("u", numpy.eye(40))
"""


def test_pip_and_cmake_share_adios2_upper_limit():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
    (limit,) = re.findall(
        r"OR ADIOS2_VERSION VERSION_GREATER_EQUAL ([\d.]+)", (REPOSITORY_ROOT / "cmake/library.cmake").read_text()
    )
    for requirements in project["build-system"]["requires"], project["project"]["dependencies"]:
        (requirement,) = (item for item in requirements if item.startswith("adios2"))
        assert requirement.endswith(f",<{limit}")


@pytest.mark.parametrize(
    ("supported", "expected"),
    [
        ("50 52 60 70 72 75 80 86 90", "70-real;80-real;90"),
        ("75 80 86 90 100 110 103 120 121", "75-real;80-real;90-real;100-real;110-real;120"),
    ],
)
def test_default_cuda_architectures_cover_each_major_version(supported, expected):
    Path("nvcc").write_text(f"#!/bin/sh\nprintf 'sm_%s\\n' {supported}\n")
    Path("nvcc").chmod(0o755)
    script = f"include({REPOSITORY_ROOT}/cmake/cuda_architectures.cmake)\nlist_cuda_architectures(./nvcc result)\n"
    Path("script.cmake").write_text(script + 'message("${result}")')
    cmake = shutil.which("cmake", path=sysconfig.get_path("scripts")) or "cmake"
    assert subprocess.run([cmake, "-P", "script.cmake"], capture_output=True, text=True).stderr.strip() == expected


@pytest.mark.heavy
def test_wheel_writes_without_torch_and_runs_demo_with_torch():
    def run_command(*arguments, **overrides):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        return subprocess.run(
            arguments, env=environment | overrides, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    shutil.copytree(
        REPOSITORY_ROOT, "source", ignore=shutil.ignore_patterns(".*", "build", "demo", "*.so", "*.egg-info")
    )
    unoptimised = {"INSITU_SR_CUDA": "0", "CMAKE_ARGS": "-DCMAKE_CXX_FLAGS_RELEASE=-O0"}  # -O3 takes minutes
    run_command(sys.executable, "-m", "build", "source", "--outdir", "dist", **unoptimised)
    shutil.rmtree("source")
    run_command(sys.executable, "-m", "venv", "fresh")
    run_command("fresh/bin/pip", "install", "--quiet", "--no-deps", *Path("dist").glob("*.whl"))
    run_command("fresh/bin/pip", "install", "--quiet", "--no-deps", "adios2", "mpi4py", "numpy", "zstandard")
    run_command("fresh/bin/python", "-c", WRITE_PROGRAM)

    # A .pth file adds the other libraries, but not the editable install among them.
    (packages,) = Path("fresh").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run_command("fresh/bin/pip", "install", "--quiet", "--ignore-installed", "mpich")
    assert "comparison.png" in run_command("fresh/bin/insitu-sr", "demo", "--size", "32", "--steps", "8")
    run_command("fresh/bin/insitu-sr", "evaluate", "demo/run.bp", "demo/run.sr.bp", "--report", "report.html")
