import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from run_helpers import REPOSITORY_ROOT, read_run, write_downsampled
from synthetic_data import generate_fronts

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.models import pretrained
from insitu_sr.training import fine_tuning

PRETRAINING_PROGRAM = """
import dataclasses, pathlib, simulate, pretrain, simulations
from insitu_sr.core.progress import ignore_progress
simulate.SIZES = {2: 32}
directory = pathlib.Path()
for simulation in simulations.SIMULATIONS:
    simulate.save_simulation(directory, simulation, 2, 0)
for scale in pretrain.BASE_SCALE, 2:
    preset = dataclasses.replace(pretrain.PLANS[2, scale][1], iterations=3)
    pretrain.pretrain_generator(directory, directory, 2, scale, 8, preset, ignore_progress)
"""


def test_released_weights_never_change_and_are_small():
    digests = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in pretrained.WEIGHTS_DIRECTORY.iterdir()
    }
    assert digests == json.loads((REPOSITORY_ROOT / "tests/data/pretrained-1.json").read_text())
    assert (
        max(sum(path.stat().st_size for path in pretrained.WEIGHTS_DIRECTORY.glob(f"{n}d-*")) for n in (1, 2, 3)) < 2e6
    )


@pytest.mark.parametrize("scale", [2, 3, 4, 5, 8, (4, 6)])
@pytest.mark.parametrize("shape", [(128, 160), (48, 48, 64)])
def test_pretrained_model_beats_spline_at_any_scale(shape, scale):
    series = generate_fronts(4, shape)
    write_downsampled("run.bp", series, scale=(*scale, 5)[: len(shape)] if isinstance(scale, tuple) else scale)
    assert compute_psnr(series, read_run("run.bp", "pretrained")) > compute_psnr(series, read_run("run.bp")) + 0.2


def test_no_fit_neither_trains_nor_caches(run_cli, cache_directory, monkeypatch):
    write_downsampled("run.bp", generate_fronts(20))
    monkeypatch.setattr(fine_tuning, "run_training", lambda *_: pytest.fail("it fitted"))
    assert "pretrained-1" in run_cli("reconstruct run.bp --no-fit -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), read_run("run.bp", "pretrained-1"))
    assert not cache_directory.exists()


@pytest.mark.parametrize("wavelength", [11, 12, 16])
def test_spline_is_selected_for_component_where_weights_are_worse(wavelength):
    t, y, x = np.ogrid[:12, :64, :256]
    pulse = np.exp(-(((x - 90 - 5 * t) / 40) ** 2) - ((y - 32) / 10) ** 2) * np.sin(
        2 * np.pi * (x - 5 * t) / wavelength
    )
    series = np.stack([pulse, generate_fronts(12, (64, 256))], 1).astype(np.float32)
    selected, spline = read_run(write_downsampled("run.bp", series), "pretrained"), read_run("run.bp")
    assert compute_psnr(series[:, 0], selected[:, 0]) >= compute_psnr(series[:, 0], spline[:, 0])
    assert compute_psnr(series[:, 1], selected[:, 1]) > compute_psnr(series[:, 1], spline[:, 1]) + 0.2


def test_spline_is_selected_with_too_few_samples():
    np.testing.assert_array_equal(
        read_run(write_downsampled("run.bp", generate_fronts(1, (32, 32))), "pretrained"), read_run("run.bp")
    )


def test_follow_selects_weights_once_samples_show_gain(run_cli):
    write_downsampled("run.bp", generate_fronts(20))
    run_cli("reconstruct run.bp --follow -o live.npy")
    np.testing.assert_allclose(np.load("live.npy")[-1], read_run("run.bp", "pretrained")[-1], atol=1e-5)
    assert not np.allclose(np.load("live.npy")[-1], read_run("run.bp")[-1], atol=1e-3)


def test_spline_is_selected_for_trilinear_filter():
    with insitu_sr.open(write_downsampled("run.bp", generate_fronts(2), filter="trilinear"), "pretrained") as run:
        assert run["u"].estimate().method == "spline"


@pytest.mark.heavy
def test_pretraining_is_deterministic(tmp_path):
    for directory in "ab":
        (tmp_path / directory).mkdir()
        paths = os.pathsep.join([str(REPOSITORY_ROOT / "pretraining"), str(REPOSITORY_ROOT)])
        subprocess.run(
            [sys.executable, "-c", PRETRAINING_PROGRAM],
            cwd=directory,
            env=os.environ | {"PYTHONPATH": paths},
            check=True,
        )
    write_downsampled("run.bp", generate_fronts(2), scale=2)
    np.testing.assert_array_equal(read_run("run.bp", "a/2d-x2.safetensors"), read_run("run.bp", "b/2d-x2.safetensors"))
