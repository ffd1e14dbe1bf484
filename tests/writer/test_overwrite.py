"""A writer replaces only BP files, excludes other writers, and keeps the old run if it cannot open."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from run_helpers import read_run, write_run
from synthetic_data import generate_waves

from insitu_sr import Writer
from insitu_sr.core.filesystem import check_output

SERIES = generate_waves(3, (16, 20))
LIMITED_WRITER = """
import resource, signal, sys, numpy, insitu_sr
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # as in a C program
hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
for byte_count in 0, 10, 70, 200, 512, 4096, 20_000:
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        with insitu_sr.Writer("run.bp", mode="a") as writer, writer.step():
            writer.put("noise", numpy.random.default_rng(0).random(10_000), lossless=True)
    except OSError as error:
        print(error)
"""


def list_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("mode", ["w", "a"])
def test_second_writer_is_rejected(mode):
    Path("alias.bp").symlink_to("run.bp")
    with Writer("run.bp", max_error=0) as writer:
        for values in SERIES:
            for path in "run.bp", "alias.bp":
                with pytest.raises(FileExistsError, match=f"{path}: another writer has it open"):
                    Writer(path, mode=mode)
            with writer.step():
                writer.put("u", values)
        with pytest.raises(FileExistsError, match="another writer"):
            check_output(Path("run.bp"), force=True)
    np.testing.assert_array_equal(read_run("run.bp"), SERIES)
    assert not list(Path().glob(".*"))


def test_heartbeat_detects_writer_whose_flock_is_invisible():
    write_run("run.bp", SERIES)
    lock_path, stop_event = Path(".run.bp.lock"), threading.Event()
    lock_path.write_text("another-node\n1\n")

    def send_heartbeats():
        while not stop_event.wait(0.05):
            lock_path.touch()

    thread = threading.Thread(target=send_heartbeats)
    thread.start()
    try:
        with pytest.raises(FileExistsError, match="another writer"):
            Writer("run.bp", mode="w")
    finally:
        stop_event.set()
        thread.join()
    os.utime(lock_path, (0, 0))
    Writer("run.bp", mode="a").close()
    assert len(read_run("run.bp")) == 3


@pytest.mark.parametrize(
    "files",
    [
        {"target": "thesis"},
        {"target/insitu_sr.48213": "", "target/notes.txt": "notes"},
        {"target/insitu_sr.1": "batch log"},
        {"target/insitu_sr.1": "", "target/notes.txt": "notes"},
        {"target/md.idx": "an index of Markdown files", "target/data.0": "data"},
        {"target/.gitkeep": ""},
    ],
)
def test_overwrite_keeps_non_bp_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    expected = list_files()
    with pytest.raises(OSError, match=r"will not .*replace"):
        Writer("target", mode="w")
    assert list_files() == expected


@pytest.mark.parametrize("mode", ["w", "a"])
def test_failed_open_keeps_old_run(mode):
    write_run("run.bp", SERIES)
    expected = list_files()
    with pytest.raises(OSError, match="cannot write"):
        Writer("run.bp", mode=mode, engine_parameters={"NumAggregators": "many"})
    assert list_files() == expected
    assert not Path("run.bp/append.1").exists()


def test_run_renamed_by_killed_writer_is_recovered():
    Path(write_run("run.bp", SERIES)).rename(".run.bp.replaced")
    Path("run.bp").mkdir()
    Writer("run.bp", mode="a").close()
    assert len(read_run("run.bp")) == 3


def test_write_error_at_any_size_is_an_os_error():
    expected = read_run(write_run("run.bp", SERIES))
    result = subprocess.run([sys.executable, "-B", "-c", LIMITED_WRITER], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("cannot write")) == (0, 7), result.stdout + result.stderr
    np.testing.assert_array_equal(read_run("run.bp"), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine_parameters": {"asyncwrite": "Guided"}}, "asyncwrite=Guided is not supported"),
        ({"engine_parameters": {"BurstBufferPath": "buffer"}}, "BurstBufferPath"),
        ({"engine": "SST", "disk": False, "engine_parameters": {"QueueFullPolicy": "Discard"}}, "QueueFullPolicy"),
        ({"timeout": 0}, "timeout must be a positive number"),
        ({"timeout": "soon"}, "timeout must be a positive number"),
    ],
)
def test_unsafe_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        Writer("run.bp", **options)
    assert not list_files()


def test_size_based_aggregation_gives_a_readable_run():
    parameters = {"AggregationType": "DataSizeBased", "AsyncWrite": False}
    np.testing.assert_array_equal(
        read_run(write_run("run.bp", SERIES, max_error=0, engine_parameters=parameters)), SERIES
    )
