"""`demo`: the example simulation on two ranks, reconstructed and compared with the truth."""

import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.core.filesystem import atomic_output, check_output, get_disk_bytes
from insitu_sr.core.geometry import Array
from insitu_sr.core.progress import Progress
from insitu_sr.formats.dataset import select_single_variable
from insitu_sr.formats.registry import open_dataset
from insitu_sr.parallel.communicator import SERIAL
from insitu_sr.reader.run import Run
from insitu_sr.workflows.reconstruct import ReconstructionRequest, get_default_output, reconstruct_file

RANK_COUNT = 2


@dataclass(frozen=True)
class DemoResult:
    """The size and accuracy of the demo's run."""

    full_bytes: int
    stored_bytes: int
    psnr_by_method: dict[str, float]
    image_path: Path

    @property
    def ratio(self) -> float:
        return self.full_bytes / self.stored_bytes


def find_mpiexec() -> str:
    """Return the path of mpiexec. This environment's comes first, since mpi4py loads that MPI before any other."""
    path = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if path is None:
        raise FileNotFoundError("there is no mpiexec: load your cluster's MPI, or `pip install mpich`")
    return path


def run_demo(directory: Path, size: int, step_count: int, force: bool, progress: Progress) -> DemoResult:
    """Simulate `step_count` steps on a grid of `size` cells along x, and reconstruct them. Report to `progress`.

    The run, the reconstruction and an image go to `directory`. `force` replaces existing ones.
    """
    directory.mkdir(parents=True, exist_ok=True)
    run_path = directory / "run.bp"
    image_path = directory / "comparison.png"
    output_path = get_default_output(run_path)
    for path in (run_path, output_path, image_path):
        check_output(path, force)
    truth = _run_simulation(run_path, size, step_count, force, progress)

    reconstruct_file(run_path, output_path, ReconstructionRequest(), force, progress, SERIAL)
    with open_dataset(output_path) as dataset:
        series = select_single_variable(dataset.variables, None, output_path)
        reconstructed = np.stack([series.read(step) for step in range(len(series))])
    with Run(run_path, "spline", progress) as run:
        coarse = run[series.name].coarse[:]
        decoded = run[series.name][:]

    results = {"decoded": decoded, "with the generator": reconstructed}
    scores = {name: compute_psnr(truth, result) for name, result in results.items()}
    panels = {"coarse grid": coarse} | {f"{name}, {scores[name]:.1f} dB": result for name, result in results.items()}
    with atomic_output(image_path, force) as temporary_path:
        _draw_comparison(panels | {"truth": truth}, temporary_path)
    return DemoResult(truth.nbytes, get_disk_bytes(run_path), scores, image_path)


def _run_simulation(run_path: Path, size: int, step_count: int, force: bool, progress: Progress) -> Array:
    task = f"Simulating on {RANK_COUNT} ranks"
    progress(task, 0.0)
    with atomic_output(run_path, force) as temporary_path, TemporaryDirectory() as scratch_directory:
        truth_path = Path(scratch_directory, "truth.npy")
        solver = [sys.executable, "-m", "mpi4py", "-m", "insitu_sr.examples.convection", str(temporary_path.absolute())]
        options = ["--size", str(size), "--steps", str(step_count), "--truth", str(truth_path)]
        command = [find_mpiexec(), "-n", str(RANK_COUNT), *solver, *options]
        if status := subprocess.run(command, cwd=scratch_directory).returncode:
            raise ChildProcessError(f"the simulation under mpiexec failed with status {status}")
        progress(task, 1.0)
        return np.asarray(np.load(truth_path))


def _draw_comparison(panels: dict[str, Array], path: Path) -> None:
    """Draw the vertical slice with the highest variance, at the middle step."""
    step = len(panels["truth"]) // 2
    truth = panels["truth"][step]
    y_index = int(truth.var(axis=(0, 2)).argmax())
    limit = float(np.abs(truth[:, y_index]).max())
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    for axes, (title, series) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        section = series[step][:, y_index * series.shape[2] // truth.shape[1]]
        axes.imshow(section.T, origin="lower", cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=100)
