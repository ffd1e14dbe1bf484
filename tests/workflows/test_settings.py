"""The quality options of `reduce` and `plugin`, `--set`, and what `reduce` stores losslessly."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from operator_helpers import read_with_adios2, write_with_adios2
from run_helpers import read_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.core.filesystem import get_disk_bytes

SERIES = generate_waves(4, (48, 56), sharpness=2)
DENSITY = np.exp(4 * SERIES)


def compute_worst_psnr(actual, expected):
    rmse = np.sqrt(np.mean(np.square(actual.astype(float) - expected), (1, 2)))
    return (20 * np.log10(np.ptp(expected, (1, 2)) / rmse)).min()


def reduce_variables(run_cli, options, **variables):
    with h5py.File("in.h5", "w") as file:
        file.update(variables | {"time": np.arange(4.0)})
    run_cli(f"reduce in.h5 run.bp {options}")
    run_cli("verify run.bp --against in.h5")
    with insitu_sr.open("run.bp", "spline") as run:
        return {name: variable[:] for name, variable in run.items()}


@pytest.mark.parametrize(("options", "target"), [("", 40), ("--scale 8", 40), ("--psnr 65 --effort fast", 65)])
def test_reduce_and_info_print_true_errors(run_cli, options, target):
    np.save("u.npy", SERIES)
    outputs = run_cli(f"reduce u.npy run.bp {options}"), run_cli("info run.bp")
    actual = read_run("run.bp")
    errors = actual.astype(float) - SERIES
    gradient_norms = [np.hypot(*(np.linalg.norm(np.diff(x, axis=axis)) for axis in (1, 2))) for x in (errors, SERIES)]
    assert target <= compute_worst_psnr(actual, SERIES) < target + 1
    for output in outputs:
        psnr, l2_error, gradient_error = map(float, re.search(r"u +(\S+) \(step \d\) +(\S+) +(\S+)", output).groups())
        assert psnr == pytest.approx(compute_worst_psnr(actual, SERIES), abs=0.15)
        assert l2_error == pytest.approx(np.linalg.norm(errors) / np.linalg.norm(SERIES), rel=0.03)
        assert gradient_error == pytest.approx(gradient_norms[0] / gradient_norms[1], rel=0.25)


def test_ratio_limits_run_size(run_cli):
    np.save("u.npy", series := generate_waves(8, (128, 128), sharpness=2))
    run_cli("reduce u.npy run.bp --ratio 30")
    assert 30 <= series.nbytes / get_disk_bytes(Path("run.bp")) < 36
    run_cli("verify run.bp --against u.npy")


def test_value_range_and_keyframe_interval_reach_writer(run_cli):
    actual = reduce_variables(run_cli, "--psnr 60 --value-range 10 --keyframe-interval 2", u=SERIES)["u"]
    assert 0.008 < np.sqrt(np.mean(np.square(actual - SERIES), (1, 2))).max() <= 0.01
    with insitu_sr.open("run.bp", "spline") as run:
        records = [record for step in range(4) for record in run.stored.variables["u"].read_records(step).values()]
    assert [record.steps_since_keyframe for record in records] == [0, 1, 0, 1]


def test_each_variable_gets_its_last_matching_rule(run_cli):
    fields = {"flow/u": SERIES, "flow/v": -SERIES, "a:[0]": SERIES, "rho": DENSITY, "p": SERIES, "q": SERIES}
    rules = "--set flow/*:psnr=70 --set flow/v:psnr=55 --set rho:max-relative-error=0.05 --set a:[0]:max_error=0"
    actual = reduce_variables(run_cli, f"--max-error 0.2 {rules} --set q:psnr=0", **fields)
    assert 70 <= compute_worst_psnr(actual["flow/u"], SERIES) < 71
    assert 55 <= compute_worst_psnr(actual["flow/v"], -SERIES) < 56
    assert 0.01 < np.abs(actual["rho"] / DENSITY - 1).max() <= 0.05
    assert 0.02 < np.abs(actual["p"] - SERIES).max() <= 0.2 < np.abs(actual["q"] - SERIES).max()
    np.testing.assert_array_equal(actual["a:[0]"], SERIES)


def test_only_exact_name_makes_table_lossy(run_cli):
    table = np.random.default_rng(0).random((4, 500, 3))
    variables = {"u": SERIES, "position": table, "line": SERIES[:, 0]}
    actual = reduce_variables(run_cli, "--set *:psnr=50 --set line:max_error=0.1", **variables)
    np.testing.assert_array_equal(actual["position"], table)
    assert 0 < np.abs(actual["line"] - SERIES[:, 0]).max() <= 0.1


def test_repeated_array_is_lossless_beside_changing_one(run_cli):
    terrain = np.stack([SERIES[0]] * 4)
    late = np.stack([*terrain[:3], SERIES[1]])
    actual = reduce_variables(run_cli, "", terrain=terrain, late=late)
    np.testing.assert_array_equal(actual["terrain"], terrain)
    assert compute_worst_psnr(actual["late"], late) < 50
    assert compute_worst_psnr(reduce_variables(run_cli, "--force", terrain=terrain)["terrain"], terrain) < 50


@pytest.mark.parametrize("command", ["reduce u.npy run.bp", "plugin --io output --var u --order c"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set v*:psnr=60", "'v*:psnr=60' matches no variable: there are u"),
        ("--set u:pnsr=60", "there is no key 'pnsr': the keys are psnr,"),
        ("--set psnr=60", "--set takes PATTERN:KEY=VALUE"),
        ("--set u:psnr=high", "--set 'u:psnr=high': the value must be a number"),
        ("--set u:effort=slow", "--set 'u:effort=slow': effort must be"),
        ("--set u:psnr=60 --set u:ratio=10", "contradict each other for 'u'"),
        ("--set u:psnr=60 --set *:psnr=40", "give the more general pattern first"),
        ("--set u:psnr=60 --set u:exact=true", "contradict each other"),
        ("--psnr 60 --ratio 10", "give only one"),
        ("--max-error 1 --max-relative-error 0.1", "give only one"),
        ("--ratio 10 --value-range 1", "value_range"),
        ("--max-error 1 --set u:value_range=1", "value_range"),
        ("--psnr nan", "psnr must be"),
        ("--ratio 0.5", "ratio must be"),
        ("--keyframe-interval 0", "keyframe_interval must be"),
    ],
)
def test_invalid_setting_names_cause_and_creates_no_file(run_cli, command, options, message):
    np.save("u.npy", SERIES)
    assert message in run_cli(f"{command} {options}", expect_failure=True)
    assert list(Path().iterdir()) == [Path("u.npy")]


@pytest.mark.parametrize("file_format", ["xml", "yaml"])
def test_plugin_config_gives_each_variable_its_quality(run_cli, file_format):
    def write_density(stream, step):
        stream.write("rho", DENSITY[step], [48, 56], [0, 0], [48, 56])

    options = f"--var u --var rho --psnr 60 --set r*:max_relative_error=0.05 --format {file_format}"
    Path(config := f"adios2.{file_format}").write_text(run_cli(f"plugin --io output --order c {options}"))
    write_with_adios2("out.bp", SERIES, [[20], []], config, write_density)
    actual = {name: np.stack([read_with_adios2("out.bp", name, step) for step in range(4)]) for name in ("u", "rho")}
    assert 60 <= compute_worst_psnr(actual["u"], SERIES) < 62
    assert 0.01 < np.abs(actual["rho"] / DENSITY - 1).max() <= 0.05


def test_plugin_rejects_rules_that_it_cannot_apply(run_cli):
    assert "--set needs --format" in run_cli("plugin --order c --format json --set *:psnr=60", expect_failure=True)
    assert "must be absolute" in run_cli("plugin --io o --var u --order c --set u:max_error=1%", expect_failure=True)
    config = json.loads(run_cli("plugin --order c --format json --ratio 50"))
    assert float(config["adios2"]["dataset"]["operators"][0]["parameters"]["ratio"]) == 50
