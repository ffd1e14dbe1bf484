import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from run_helpers import has_spline_accuracy, read_run, write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr import Writer
from insitu_sr.storage.frames import scan_packets

SERIES = generate_waves(12, (32, 36))


def append_steps(steps, series=SERIES, get_time=float, **options):
    with Writer("run.bp", mode="a", **options) as writer:
        for step in steps:
            with writer.step(time=get_time(step)):
                writer.put("u", series[step])


def test_append_creates_or_continues_run_with_default_times():
    for steps in range(5), range(0), range(5, 12):
        append_steps(steps, get_time=lambda _: None)
    with insitu_sr.open("run.bp") as run:
        assert run.times.tolist() == list(range(12))
        assert has_spline_accuracy(SERIES, run["u"][:])


@pytest.mark.parametrize(
    ("get_first_time", "get_second_time"),
    [(float, float), (lambda n: n * 0.1, lambda n: n / 10 + 1e-12), (lambda n: 1e9 - n, lambda n: 1e9 - n)],
    ids=["plain", "different rounding", "backwards"],
)
def test_restart_hides_only_repeated_steps(get_first_time, get_second_time, caplog):
    append_steps(range(8), get_time=get_first_time, max_error=0)
    assert not caplog.records
    append_steps(range(5, 7), -SERIES, get_time=get_second_time, max_error=0)
    assert caplog.text.count("now hidden: read them with session=0") == 1
    with insitu_sr.open("run.bp") as run:
        np.testing.assert_allclose(run.times, list(map(get_first_time, range(8))), atol=1e-9)
        np.testing.assert_array_equal(run["u"][:], [*SERIES[:5], *-SERIES[5:7], SERIES[7]])
    np.testing.assert_array_equal(read_run("run.bp", session=0), SERIES[:8])


@pytest.mark.parametrize(
    ("sessions", "expected_times"),
    [
        ([[1.7e9], [1.7e9 + 0.5], [1.7e9 + 1]], None),
        ([[0, 2e9], [2e9 + 1]], None),
        ([[1e-15], [2e-15]], None),
        ([[0, 1], [1 + 1e-7]], None),
        ([[0, 2, 4], [1, 3]], None),
        ([[0, 1, 2, 3, 0, 1], [2, 3]], None),
        ([[0, 1, 2, 0, 1], [1, 2]], [0, 1, 2, 0, 1, 2]),
        ([[0, 1, 2, 3], [0.5, 1, 1.5, 2]], [0, 0.5, 1, 1.5, 2, 3]),
        ([[3, 2, 1], [2, 0]], [3, 2, 1, 0]),
        ([[0.1, 0.2], [float(np.float32(0.2)), 0.3]], [0.1, float(np.float32(0.2)), 0.3]),
    ],
)
def test_appended_times_are_ordered(sessions, expected_times):
    """With no `expected_times`, nothing is repeated, so all steps stay in the order of writing."""
    for times in sessions:
        append_steps(range(len(times)), get_time=times.__getitem__)
    with insitu_sr.open("run.bp", "spline") as run:
        assert run.times.tolist() == (expected_times or [time for times in sessions for time in times])


def test_default_time_is_distinct_after_large_time():
    append_steps([0], get_time=lambda _: 1.7e18)
    append_steps([1, 2], get_time=lambda _: None)
    assert len(read_run("run.bp")) == 3


@pytest.mark.parametrize("options", [{}, {"max_error": 0.01}])
def test_steps_predicted_from_hidden_steps_keep_their_values(options):
    append_steps(range(12), **options)
    expected = read_run("run.bp", coarse=True)
    append_steps([3, 5, 7], -SERIES, **options)
    kept_steps = [step for step in range(12) if step not in (3, 5, 7)]
    np.testing.assert_array_equal(read_run("run.bp", coarse=True)[kept_steps], expected[kept_steps])
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_array_equal(run["u"].coarse[8], expected[8])
        np.testing.assert_allclose(run["u"].coarse[5], -expected[5], atol=0.1 * np.ptp(expected))


def test_append_of_another_variable_hides_nothing():
    append_steps(range(3), max_error=0)
    with Writer("run.bp", mode="a") as writer, writer.step(time=1):
        writer.put("energy", 2.5)
    with insitu_sr.open("run.bp", "spline") as run:
        assert (run.times.tolist(), run["energy"].times.tolist()) == ([0, 1, 2], [1])
        np.testing.assert_array_equal(run["u"][:], SERIES[:3])


def test_append_does_not_relabel_earlier_steps():
    def append_step(run_attrs, **options):
        with Writer("run.bp", mode="a", attrs=run_attrs) as writer, writer.step():
            writer.put("u", SERIES[0], **options)

    append_step({"job": 1, "time_units": "s"}, fill_value=-9, attrs={"units": "K", "spacing": [1, 2], "a": '",:]}'})
    for run_attrs, options, message in [
        ({}, {"fill_value": -9, "attrs": {"units": "degC"}}, "'units' of variable 'u' is \"K\" .* \"degC\""),
        ({}, {"fill_value": -9, "attrs": {"scale_factor": 2}}, "'scale_factor' .* is none"),
        ({}, {"fill_value": 0}, "'_FillValue' .* is -9"),
        ({}, {}, "'_FillValue' .* none here"),
        ({"time_units": "h"}, {"fill_value": -9}, "'time_units' of the run"),
    ]:
        with pytest.raises(ValueError, match=message):
            append_step(run_attrs, **options)
    append_step({"job": 2}, fill_value=-9, attrs={"spacing": [1.0, 2.0], "a": '",:]}', "long_name": "heat"})
    with insitu_sr.open("run.bp", "spline") as run:
        assert (len(run.times), run.attrs["job"], run["u"].attrs["units"]) == (2, 1, "K")


@pytest.mark.parametrize("keeps_marker", [False, True])
def test_missing_session_is_a_lost_step(keeps_marker):
    for first_step in 0, 2, 4:
        append_steps([first_step, first_step + 1])
    if keeps_marker:
        for path in Path("run.bp/append.1").glob("[!i]*"):
            path.unlink()
    else:
        shutil.rmtree("run.bp/append.1")
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_array_equal(run.times, [0, 1, np.nan, 4, 5])
        assert (run.lost_steps, run["u"].times.tolist()) == ([2], [0, 1, 4, 5])


def test_restart_from_time_zero_keeps_existing_files(run_cli):
    append_steps(range(12))
    expected = read_run("run.bp")
    files = {path: path.read_bytes() for path in Path("run.bp").iterdir()}
    append_steps(range(2))
    assert all(path.read_bytes() == data for path, data in files.items())
    summary = json.loads(run_cli("info run.bp --json"))
    assert (summary["steps"], summary["sessions"], summary["hidden_steps"]) == (12, 2, 2)
    assert "2 steps are hidden" in run_cli("info run.bp")
    run_cli("reconstruct run.bp --session 0 --model spline -o old.npy")
    np.testing.assert_array_equal(np.load("old.npy"), expected)
    assert "has no session 2" in run_cli("info run.bp --session 2", expect_failure=True)


def test_append_with_different_rank_count(run_mpi):
    write_run("run.bp", SERIES[:5], [[13], []])
    np.save("in.npy", SERIES[5:])
    run_mpi(3, "write_decomposed", "in.npy", "run.bp", "[[], [9, 20]]", '{"mode": "a"}')
    assert has_spline_accuracy(SERIES, read_run("run.bp"))


def test_append_to_corrupt_run_replaces_lost_steps():
    append_steps(range(8))
    data = Path("run.bp/data.0")
    data.write_bytes(data.read_bytes()[: list(scan_packets(data))[-3].offset + 1])
    append_steps(range(3, 12))
    with insitu_sr.open("run.bp") as run:
        assert run.lost_steps == []
        assert has_spline_accuracy(SERIES, run["u"][:])


def test_incompatible_append_is_rejected_without_changes():
    append_steps(range(3))
    with pytest.raises(ValueError, match=r"continued .* scale \(4, 4\) and \(2, 2\)"):
        append_steps(range(3), scale=2)
    with pytest.raises(ValueError, match=r"continued .* dtype float32 and float64"):
        append_steps(range(3), SERIES.astype(float))
    assert len(read_run("run.bp")) == 3
    Path("notes").mkdir()
    Path("notes/document").write_text("user data")
    with pytest.raises(ValueError, match="not an insitu-sr run"):
        Writer("notes", mode="a")
    assert Path("notes/document").read_text() == "user data"
