"""The asynchronous writer: capture, late errors, signals and exit, with one rank and with several."""

import json
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from run_helpers import read_run, write_run
from synthetic_data import generate_waves

import insitu_sr

SERIES = generate_waves(4, (40, 50))


def write_steps(writer, series, **options):
    for values in series:
        with writer.step():
            writer.put("u", values, **options)


@pytest.mark.parametrize(
    "select",
    [np.s_[...], np.s_[1:-1, 2:-2], np.s_[..., 1], np.s_[::-1, ::2], np.s_[3:4, :, :1], np.s_[:, 5:6, 2]],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "float64"])
def test_caller_may_overwrite_any_view_after_put(select, dtype):
    series = np.random.default_rng(0).integers(0, 3, (3, 14, 15, 3)).astype(dtype)
    buffer = np.empty_like(series[0], order="F" if dtype == "float64" else "C")
    with insitu_sr.Writer("run.bp", asynchronous=True, max_error=0) as writer:
        for values in series:
            with writer.step():
                buffer[...] = values
                writer.put("u", buffer[select])
                buffer[...] = 0
    np.testing.assert_array_equal(read_run("run.bp"), [values[select] for values in series])


def test_default_times_and_bytes_written_count_every_step():
    with insitu_sr.Writer("run.bp", asynchronous=True) as writer:
        write_steps(writer, SERIES)
    assert writer.bytes_written == sum(file.stat().st_size for file in Path("run.bp").iterdir())
    with insitu_sr.open("run.bp", "spline") as run:
        assert run.times.tolist() == [0, 1, 2, 3]


def test_exception_in_a_step_loses_only_that_step():
    with insitu_sr.Writer("run.bp", asynchronous=True, max_error=0.01) as writer:
        write_steps(writer, SERIES[:2])
        with suppress(KeyboardInterrupt), writer.step():
            writer.put("u", SERIES[2])
            raise KeyboardInterrupt
        write_steps(writer, SERIES[3:])
    np.testing.assert_allclose(read_run("run.bp"), SERIES[[0, 1, 3]], rtol=0, atol=0.01)


def test_error_of_the_worker_fails_the_next_step_or_closing():
    def write_impossible_step():
        with writer.step(time=7):
            writer.put("v", SERIES[0], ratio=1e6)

    writer = insitu_sr.Writer("run.bp", asynchronous=True, max_error=0.01)
    write_steps(writer, SERIES[:1])
    write_impossible_step()
    with pytest.raises(ValueError, match=r"the earlier step at time 7\.0 was not written: variable 'v': ratio"):
        write_steps(writer, SERIES[1:2])
    write_steps(writer, SERIES[2:])
    write_impossible_step()
    with pytest.raises(ValueError, match="was not written"):
        writer.close()
    np.testing.assert_allclose(read_run("run.bp"), SERIES[[0, 2, 3]], rtol=0, atol=0.01)


def test_error_of_the_worker_is_logged_if_another_is_raised(caplog):
    with suppress(ZeroDivisionError), insitu_sr.Writer("run.bp", asynchronous=True) as writer:
        write_steps(writer, SERIES[:1], ratio=1e6)
        raise ZeroDivisionError
    assert "the earlier step at time 0.0 was not written" in caplog.text


def test_write_error_of_the_worker_keeps_earlier_steps():
    series = np.random.default_rng(0).random((4, 200, 200))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(2.4 * series[0].nbytes), limits[1]))
    try:
        with (
            pytest.raises(OSError, match=r"time 2\.0 was not written"),
            insitu_sr.Writer("run.bp", asynchronous=True, max_error=0) as writer,
        ):
            write_steps(writer, series)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_array_equal(read_run("run.bp"), series[:2])


@pytest.mark.parametrize("ending", ["pass", "raise KeyboardInterrupt"])
def test_exit_without_close_writes_the_pending_step(ending):
    program = f"""
import numpy, insitu_sr
writer = insitu_sr.Writer("run.bp", asynchronous=True, threads=2, max_error=0)
for step in range(2):
    with writer.step():
        writer.put("u", numpy.full((500, 500), step, float))
{ending}
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert process.stderr.splitlines()[-1:] == ending.split()[1:]
    assert read_run("run.bp")[:, 0, 0].tolist() == [0, 1]


def test_several_ranks_decode_as_a_synchronous_run_under_mpi_thread_single(run_mpi, monkeypatch):
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", "single")
    series = generate_waves(4, (48, 60)) * np.float32([1, 5, 0.2, 1])[:, None, None]
    np.save("in.npy", series)
    qualities = [{}, {"max_error": "0.1%"}, {"max_error": 0}, {"ratio": 4}]
    run_mpi(3, "write_in_both_ways", "in.npy", json.dumps(qualities))
    for index in range(len(qualities)):
        np.testing.assert_array_equal(read_run(f"asynchronous{index}.bp"), read_run(f"synchronous{index}.bp"))
    np.testing.assert_array_equal(read_run("asynchronous0.bp"), read_run(write_run("serial.bp", series, [[17], []])))


def test_late_error_reaches_every_rank_and_finalize_writes_the_pending_step(run_mpi):
    assert run_mpi(2, "fail_asynchronously").stderr == ""
    for rank in range(2):
        assert "ValueError: the earlier step at time 1.0 was not written" in Path(f"error{rank}").read_text()
    with insitu_sr.open("run.bp", "spline") as run:
        assert (run.times.tolist(), list(run)) == ([0, 9], ["u"])
