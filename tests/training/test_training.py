import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from run_helpers import read_run, write_downsampled
from synthetic_data import generate_fronts, generate_waves

from insitu_sr import downsample
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.serialization import build_generator, load_model
from insitu_sr.training.recipes.adversarial import DoubleUNetRecipe
from insitu_sr.workflows.train import open_training_data

KILLED_AT_ITERATION_5 = """
import os, signal
from insitu_sr.cli.main import main
from insitu_sr.training import checkpoint

record = checkpoint.Checkpointer.record_iteration

def record_then_kill(self, iterations, *rest):
    checkpoint.CHECKPOINT_INTERVAL_SECONDS = 0 if iterations == 3 else 1e9
    record(self, iterations, *rest)
    if iterations == 5:
        os.kill(os.getpid(), signal.SIGKILL)

checkpoint.Checkpointer.record_iteration = record_then_kill
main()
"""


def read_losses(model):
    with Path(f"{model}.losses.csv").open() as file:
        return [{name: value for name, value in row.items() if name != "seconds"} for row in csv.DictReader(file)]


@pytest.mark.parametrize("arch", ["compact", "doubleunet", "ssr-tvd", "srresnet", "ow-slr"])
def test_resumed_training_equals_uninterrupted_training(run_cli, arch):
    np.save("u.npy", generate_waves(6, (96, 96)))
    command_line = f"train u.npy --arch {arch} --preset cpu --iterations 8 -o"
    run_cli(f"{command_line} uninterrupted")
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    process = subprocess.run(
        [sys.executable, "-c", KILLED_AT_ITERATION_5, *command_line.split(), "resumed"], env=os.environ | threads
    )
    assert (process.returncode, Path("resumed").exists(), len(read_losses("resumed"))) == (-9, False, 5)
    assert torch.load("resumed.checkpoint")["iterations"] == 3
    assert "other settings or data" in run_cli(f"{command_line} resumed --seed 1", expect_failure=True)
    assert "30%" in run_cli(f"{command_line} resumed", return_stderr=True).splitlines()[0]
    assert read_losses("resumed") == read_losses("uninterrupted")
    torch.testing.assert_close(
        *(load_model(Path(name))[0].state_dict() for name in ("resumed", "uninterrupted")), rtol=0, atol=0
    )
    assert not Path("resumed.checkpoint").exists()


def test_default_doubleunet_has_full_width_and_trains(run_cli):
    series = generate_waves(5, (16, 20, 18))
    np.save("u.npy", series)
    run_cli("train u.npy -o model --arch doubleunet --scale 4,5,6 --iterations 2")
    generator, notes = load_model(Path("model"))
    assert (notes["preset"], generator.unet1.head.in_features) == ("paper", 32)
    assert generator.value_range.tolist() == [series[:4].min(), series[:4].max()]
    terms = "adversarial spatial temporal voxel_distance spatial_discriminator temporal_discriminator"
    assert list(read_losses("model")[0]) == ["iteration", *terms.split()]
    write_downsampled("run.bp", series, scale=(4, 5, 6))
    assert compute_psnr(series, read_run("run.bp", "model")) == pytest.approx(
        compute_psnr(series, read_run("run.bp", "linear")), abs=2
    )


def test_one_iteration_moves_each_network_by_its_own_learning_rate():
    np.save("u.npy", generate_waves(5, (48, 48)))
    with open_training_data(Path("u.npy"), ReadOptions(), None, None) as source:
        generator = build_generator(ModelConfig("doubleunet", (4, 4), "mean", {"width": 4}))
        recipe = DoubleUNetRecipe(generator, source, DoubleUNetRecipe.presets["paper"], 0)
        networks = generator, *recipe.discriminators
        flatten = torch.nn.utils.parameters_to_vector
        before = [flatten(network.parameters()) for network in networks]
        recipe.run_iteration(0, 0.0, np.random.default_rng(0))
    update_sizes = [(flatten(n.parameters()) - b).abs().max().item() for n, b in zip(networks, before, strict=True)]
    assert update_sizes == pytest.approx([2e-4, 2e-5, 2e-5], rel=0.02)  # Adam's first step is its learning rate


@pytest.mark.parametrize("arch", ["compact", "doubleunet"])
def test_last_30_percent_of_series_is_never_read(run_cli, arch):
    series = generate_waves(10, (96, 96))
    series[7:] = np.nan
    np.save("u.npy", series)
    assert "after 12 iterations" in run_cli(f"train u.npy -o model --arch {arch} --preset cpu --iterations 12")
    series[6] = np.nan
    np.save("u.npy", series)
    assert "step 6 of 'u' holds only missing" in run_cli(
        f"train u.npy -o other --arch {arch} --preset cpu", expect_failure=True
    )


def test_time_limit_ends_training(run_cli):
    np.save("u.npy", generate_waves(4, (32, 32)))
    run_cli("train u.npy -o model --arch srresnet --preset cpu --minutes 0.005 --iterations 1000000")
    assert load_model(Path("model"))[1]["iterations"] == len(read_losses("model")) < 1000000


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["u.npy", "run.bp"])
def test_doubleunet_generalises_to_other_units(run_cli, source):
    np.save("u.npy", generate_fronts())
    write_downsampled("run.bp", generate_fronts())
    run_cli(f"train {source} -o model --arch doubleunet --preset cpu --iterations 200")
    other = 300 * generate_fronts(2, seed=5) + 1000
    write_downsampled("other.bp", other)
    assert compute_psnr(other, read_run("other.bp", "model")) > compute_psnr(other, read_run("other.bp", "linear"))


def test_coarse_series_is_upscaled_and_marked_as_unverified(run_cli):
    series = generate_fronts()
    np.save("u.npy", series)
    run_cli("train u.npy -o model --iterations 200")
    with h5py.File("coarse.h5", "w") as file:
        file["u"], file["energy"] = downsample(series[-5:], (1, 4, 4)), np.arange(5.0)
        file["u"].attrs.update(origin=[10.0, 0.0], spacing=[4.0, 8.0], units="K")
    assert "no error estimate" in run_cli("reconstruct coarse.h5 --model model -o network.h5")
    assert "Wrote coarse.sr.bp" in run_cli("reconstruct coarse.h5 --model cubic")
    with h5py.File("network.h5") as file:
        attrs, upscaled = dict(file["u"].attrs), file["u"][:]
        assert file["energy"][:].tolist() == [0, 1, 2, 3, 4]
    assert (attrs["origin"].tolist(), attrs["spacing"].tolist(), attrs["units"]) == ([8.5, -3], [1, 2], "K")
    assert attrs["error_estimate"].startswith("none")
    assert (
        compute_psnr(series[-5:], upscaled)
        > json.loads(run_cli("evaluate u.npy coarse.sr.bp --steps -5: --json"))["psnr"]
    )
    assert "pass --model" in run_cli("reconstruct coarse.h5 -o x.h5", expect_failure=True)
    assert "trained for scale 4 × 4" in run_cli(
        "reconstruct coarse.h5 -o x.h5 --model model --scale 2", expect_failure=True
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--arch doubleunet --ablation NoGAN", "choose from TBwithoutRes"),
        ("--arch ssr-tvd --ablation NoSAB", "ssr-tvd has no option ablation"),
        ("--arch doubleunet --preset tpu", "choose from paper, cpu"),
        ("--arch doubleunet --width 2", "at least 4"),
    ],
)
def test_invalid_options_are_rejected(run_cli, options, message):
    np.save("u.npy", generate_waves(4, (32, 32)))
    assert message in run_cli(f"train u.npy -o model {options}", expect_failure=True)
    assert [path.name for path in Path().iterdir()] == ["u.npy"]
