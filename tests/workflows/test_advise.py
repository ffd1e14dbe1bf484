import json
import shlex

import h5py
import numpy as np
import pytest
from run_helpers import read_run
from synthetic_data import generate_waves

from insitu_sr.workflows import advise

SERIES = generate_waves(6, (96, 112), sharpness=2)


def apply_advice(run_cli, arguments):
    (line,) = (line for line in run_cli(f"advise {arguments}").splitlines() if line.startswith("insitu-sr reduce"))
    run_cli(line.removeprefix("insitu-sr"))
    return line


def test_advised_command_meets_ratio(run_cli):
    np.save("u.npy", SERIES)
    assert apply_advice(run_cli, "u.npy --ratio 20").endswith("--ratio=20")
    assert json.loads(run_cli("info run.bp --json"))["ratio"] >= 20


def test_every_field_and_component_meets_psnr(run_cli):
    noise = np.random.default_rng(0).random((3, 64, 64), np.float32)
    vectors = np.stack([1000 * SERIES[:3, :64, :64], noise], 1)
    with h5py.File("in.h5", "w") as file:
        file.update(u=vectors, v=noise, position=noise[..., :2], time=np.arange(3.0))
    assert list(json.loads(run_cli("advise in.h5 --json"))["variables"]) == ["u", "v"]
    apply_advice(run_cli, "in.h5 --psnr 70")
    run_cli("verify run.bp --against in.h5 --psnr 70")


def test_trials_cover_each_mode_and_sample_predicts_ratio(run_cli, monkeypatch):
    np.save("u.npy", SERIES)
    full = json.loads(run_cli("advise u.npy --json --ratio 10"))
    trials = {trial["setting"]: trial for trial in full["trials"]}
    assert {trial["option"] for trial in full["trials"]} >= {"psnr", "ratio", "max_error", "max_relative_error"}
    assert (40 <= trials["default"]["psnr"] < 41, 60 <= trials["psnr=60"]["psnr"] < 61) == (True, True)
    monkeypatch.setattr(advise, "MAX_STEP_POINTS", 8192)
    monkeypatch.setattr(advise, "MAX_SAMPLE_POINTS", 25_000)
    sampled = json.loads(run_cli("advise u.npy --json"))
    assert (sampled["chosen"]["setting"], sampled["sample"]) == ("default", "4 of 6 steps, in 4 boxes of 48 × 28")
    assert sampled["chosen"]["ratio"] == pytest.approx(trials["default"]["ratio"], rel=0.5)


def test_names_are_quoted_and_unreachable_target_fails(run_cli):
    np.save("$(u);.npy", SERIES[:2, :30, :40])
    line = run_cli("advise $(u);.npy --psnr 45.5").splitlines()[-2]
    assert line == shlex.join(["insitu-sr", "reduce", "$(u);.npy", "run.bp", "--psnr=45.5"])
    for targets in "--ratio 1e6", "--psnr 90 --ratio 4":
        assert "none of these settings" in run_cli(f"advise $(u);.npy {targets}", expect_failure=True)


def test_advised_setting_keeps_sum(run_cli):
    exponent = np.random.default_rng(0).normal(size=(2, 48, 48))
    density = 10 ** (8 * (exponent - exponent.max()) / np.ptp(exponent))
    np.save("u.npy", density)
    apply_advice(run_cli, "u.npy --psnr 60")
    np.testing.assert_allclose(read_run("run.bp").sum((1, 2)), density.sum((1, 2)), rtol=0.005)
