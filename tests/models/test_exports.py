import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from run_helpers import read_run, write_downsampled, write_run
from synthetic_data import generate_fronts

from insitu_sr.core.geometry import Box, Grid
from insitu_sr.models.serialization import load_model

RUN_EXPORT_PROGRAM = """
import sys, numpy, torch
sys.modules["insitu_sr"] = None
path, *names = sys.argv[1:]
generator = torch.jit.load(path) if path.endswith(".pt") else torch.export.load(path).module()
for name in names:
    numpy.save(name, generator(torch.from_numpy(numpy.load(name))).detach())
"""


@pytest.fixture(params=[".pt2", pytest.param(".pt", marks=pytest.mark.heavy)])
def suffix(request):
    return request.param


@pytest.fixture
def run_python(suffix):
    """Run Python, with a torch that has TorchScript if the suffix needs one."""
    overrides = {"PYTHONPATH": os.environ["TORCHSCRIPT_PATH"]} if suffix == ".pt" else {}
    return lambda *arguments: subprocess.run([sys.executable, *arguments], env=os.environ | overrides, check=True)


@pytest.mark.parametrize("arch", ["compact", pytest.param("doubleunet", marks=pytest.mark.heavy)])
def test_export_matches_model_at_two_sizes_without_insitu_sr(run_cli, run_python, arch, suffix):
    np.save("u.npy", 300 + 20 * generate_fronts(8, (32, 32, 32)))
    run_cli(f"train u.npy -o model --arch {arch} --preset cpu --iterations 10")
    run_python("-m", "insitu_sr", "export", "model", "-o", f"generator{suffix}")
    windows = {
        "small.npy": 300 + 20 * generate_fronts(3, (5, 8, 6)),
        "large.npy": 300 + 20 * generate_fronts(3, (13, 10, 17)),
    }
    for name, window in windows.items():
        np.save(name, window)
    run_python("-c", RUN_EXPORT_PROGRAM, f"generator{suffix}", *windows)
    for name, window in windows.items():
        expected = np.empty([4 * n for n in window.shape[1:]], np.float32)
        grid = Grid(expected.shape, (4, 4, 4), "mean", (False,) * 3)
        load_model(Path("model"))[0].restore_box(tuple(window), grid, Box.from_shape(grid.shape)).store(expected)
        np.testing.assert_allclose(np.load(name), expected, atol=1e-3)


def test_reconstruct_accepts_exported_model(run_cli, run_python, suffix):
    series = generate_fronts(8, (48, 64))
    np.save("u.npy", series)
    run_cli("train u.npy -o model --iterations 30")
    write_downsampled("run.bp", series)
    run_python("-m", "insitu_sr", "export", "model", "-o", f"generator{suffix}")
    run_python("-m", "insitu_sr", "reconstruct", "run.bp", "--model", f"generator{suffix}", "-o", "result.npy")
    np.testing.assert_allclose(np.load("result.npy"), read_run("run.bp", "model"), atol=1e-4)


@pytest.mark.heavy
def test_reconstruct_accepts_exported_denoiser(run_python, suffix):
    write_run("run.bp", generate_fronts(12, (60, 77)), psnr=55)
    run_python("-m", "insitu_sr", "export", "denoiser-2d", "-o", f"denoiser{suffix}")
    run_python("-m", "insitu_sr", "reconstruct", "run.bp", "--model", f"denoiser{suffix}", "-o", "result.npy")
    expected = read_run("run.bp", None)
    assert np.abs(expected - read_run("run.bp")).max() > 1e-3
    np.testing.assert_allclose(np.load("result.npy"), expected, atol=1e-5)


def test_unsupported_export_is_rejected(run_cli, monkeypatch):
    monkeypatch.delattr(torch.jit, "trace", raising=False)
    np.save("u.npy", generate_fronts(8, (48, 64)))
    run_cli("train u.npy -o model --iterations 1")
    message = run_cli("export model -o generator.pt", expect_failure=True)
    assert ".pt2" in message
    assert "[torchscript]" in message
    assert "must end in .pt2" in run_cli("export model -o generator.onnx", expect_failure=True)
    run_cli("train u.npy -o continuous --arch ow-slr --preset cpu --iterations 1")
    assert "cannot be exported" in run_cli("export continuous -o generator.pt2", expect_failure=True)
    assert not list(Path().glob("generator*"))
