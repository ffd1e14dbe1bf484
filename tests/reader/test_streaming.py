import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from run_helpers import DOWNSAMPLED, read_output, read_run, write_downsampled
from synthetic_data import generate_fronts

import insitu_sr
from insitu_sr.formats.registry import open_dataset
from insitu_sr.storage.frames import scan_packets
from insitu_sr.workflows.demo import find_mpiexec

TIMEOUT_SECONDS = 300  # It only ends a test that hangs, so no load comes near it.
SERIES = generate_fronts(12, (64, 80))
WRITER_PROGRAM = """
import os, sys, time, numpy, insitu_sr
from mpi4py import MPI
comm, series = MPI.COMM_WORLD, numpy.load("in.npy")
rows = numpy.array_split(numpy.arange(series.shape[1]), comm.size)[comm.rank]
with insitu_sr.Writer("run.bp", comm, **eval(sys.argv[1])) as writer:
    for step, values in enumerate(series):
        while os.path.exists(f"pause{step}"):
            time.sleep(0.01)
        with writer.step(time=step / 2):
            writer.put("u", values[rows], values.shape, (rows[0], 0), attrs={"units": "K"})
"""


@pytest.fixture
def start_process():
    """Start each process in its own process group, which is killed at teardown."""
    with ExitStack() as stack:

        def start_in_group(*command, **options):
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
            )
            stack.enter_context(process)
            watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
            watchdog.start()
            stack.callback(watchdog.cancel)
            stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
            return process

        yield start_in_group


def start_writer(start_process, rank_count=1, pause_step=None, **options):
    np.save("in.npy", SERIES)
    if pause_step is not None:
        Path(f"pause{pause_step}").touch()
    launcher = [find_mpiexec(), "-n", str(rank_count)] if rank_count > 1 else []
    return start_process(*launcher, sys.executable, "-c", WRITER_PROGRAM, repr(DOWNSAMPLED | options))


def start_reader(start_process, *options, output="live.bp"):
    return start_process(sys.executable, "-m", "insitu_sr", "reconstruct", "run.bp", "--follow", "-o", output, *options)


def start_receiver(start_process):
    wait_until(Path("run.bp.sst").exists)
    Path("spool").touch()
    arguments = "insitu_sr.storage.sst_receiver", "run.bp", "spool", "lo"
    return start_process(sys.executable, "-m", *arguments, stdin=subprocess.PIPE)


def wait_for_step(process, step):
    assert f"Restored step {step}\n" in iter(process.stdout.readline, ""), process.stderr.read()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_succeeds(process):
    assert process.wait() == 0, process.stderr.read()


def iterate_children(parent):
    """Yield the /proc directory of each child process."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"PPid:\t{parent.pid}\n" in (process / "status").read_text():
                yield process


def get_socket_states(writer):
    """Return the Linux state code of each TCP socket of the writer's relay, by inode."""
    socket_names = set()
    for process in iterate_children(writer):
        with suppress(OSError):
            socket_names |= {link.readlink().name for link in (process / "fd").iterdir()}
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
    return {row[9]: row[3] for row in rows if f"socket:[{row[9]}]" in socket_names}


@pytest.mark.parametrize("options", [{"engine": "SST", "disk": False}, {"engine": "SST"}, {}])
def test_following_two_ranks_matches_reconstructing_their_file(start_process, run_cli, options):
    np.save("u.npy", SERIES)
    run_cli("train u.npy -o model --iterations 20")
    writer, reader = (
        start_writer(start_process, 2, pause_step=6, **options),
        start_reader(start_process, "--model", "model"),
    )
    wait_for_step(reader, 4)  # one step behind, while the writer still runs
    Path("pause6").unlink()
    assert_succeeds(writer)
    assert_succeeds(reader)
    assert Path("run.bp").exists() == options.get("disk", True)
    np.testing.assert_allclose(
        read_output("live.bp"), read_run(write_downsampled("reference.bp", SERIES, [[32], []]), "model"), atol=1e-6
    )
    with open_dataset(Path("live.bp")) as dataset:
        assert (dataset.times[3], dataset.variables["u"].attrs["units"]) == (1.5, "K")


@pytest.mark.parametrize("options", [{"engine": "SST", "disk": False}, {"engine": "SST"}, {}])
def test_killed_writer_keeps_its_steps_and_reader_reports_it(start_process, options):
    writer, reader = start_writer(start_process, pause_step=6, **options), start_reader(start_process)
    wait_for_step(reader, 4)
    writer.kill()
    assert reader.wait() == 1
    assert re.search(r"(has died|was lost)\. live.bp holds the 6 steps", reader.stderr.read())
    np.testing.assert_allclose(
        read_output("live.bp"), read_run(write_downsampled("reference.bp", SERIES[:6]), "pretrained"), atol=1e-5
    )


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP, None])
@pytest.mark.parametrize("pause_step", [0, 6], ids=["while it connects", "later"])
def test_killed_stopped_or_absent_reader_loses_no_step(start_process, signal_number, pause_step):
    Path("pause6").touch()
    writer = start_writer(start_process, pause_step=0, engine="SST")
    wait_until(Path("run.bp.sst").exists)
    if signal_number:
        reader = start_reader(start_process)
        wait_until(lambda: "01" in get_socket_states(writer).values())
        time.sleep(0.2)
        if pause_step:
            Path("pause0").unlink()
            wait_for_step(reader, 4)
        os.killpg(reader.pid, signal_number)
    for path in Path().glob("pause*"):
        path.unlink()
    assert_succeeds(writer)
    np.testing.assert_array_equal(read_run("run.bp"), read_run(write_downsampled("reference.bp", SERIES)))
    assert not Path("run.bp.sst").exists()


@pytest.mark.parametrize("while_closing", [False, True])
def test_killed_reader_is_writer_error_without_disk(start_process, while_closing):
    writer, reader = start_writer(start_process, pause_step=6, engine="SST", disk=False), start_reader(start_process)
    wait_for_step(reader, 4)
    if while_closing:
        os.killpg(reader.pid, signal.SIGSTOP)
        Path("pause6").unlink()
        time.sleep(1)  # the last steps fit in SST's queue
    os.killpg(reader.pid, signal.SIGKILL)
    Path("pause6").unlink(missing_ok=True)
    assert writer.wait() == 1
    assert "its reader has gone, and there is no file" in writer.stderr.read()


def test_relay_crash_is_writer_error_without_disk(start_process):
    writer = start_writer(start_process, pause_step=6, engine="SST", disk=False)
    wait_for_step(start_reader(start_process), 4)
    for relay in iterate_children(writer):
        os.kill(int(relay.name), signal.SIGKILL)
    Path("pause6").unlink()
    assert writer.wait() == 1
    assert "SST has crashed, most likely because its reader has gone, and there is no file" in writer.stderr.read()


def test_receiver_survives_steps_that_arrive_while_it_is_descheduled(start_process):
    """SST's BeginStep with a timeout crashes or deadlocks if it finds both a new step and an expired timer."""
    for step in range(1, len(SERIES)):
        Path(f"pause{step}").touch()
    writer = start_writer(start_process, engine="SST", disk=False)
    receiver = start_receiver(start_process)

    def get_last_step():
        return max((packet.session_step for packet in scan_packets(Path("spool"))), default=-1)

    for step in range(1, len(SERIES)):
        wait_until(lambda step=step: receiver.poll() is not None or get_last_step() == step - 1)
        receiver.send_signal(signal.SIGSTOP)
        Path(f"pause{step}").unlink()
        time.sleep(0.25)
        receiver.send_signal(signal.SIGCONT)
    assert_succeeds(receiver)
    assert_succeeds(writer)
    assert get_last_step() == len(SERIES) - 1


@pytest.mark.parametrize("is_blocked", [False, True])
def test_receiver_exits_with_its_parent(start_process, is_blocked):
    start_writer(start_process, pause_step=1, engine="SST", disk=False)
    receiver = start_receiver(start_process)
    if is_blocked:
        wait_until(lambda: Path("spool").stat().st_size)
    receiver.stdin.close()
    assert receiver.wait() in (1, -signal.SIGIO)


def test_relay_inherits_no_descriptor():
    with socket.socket() as inheritable_socket:
        inheritable_socket.set_inheritable(True)
        socket_name = Path(f"/proc/self/fd/{inheritable_socket.fileno()}").readlink()
        with insitu_sr.Writer("run.bp", engine="SST"):
            children = iterate_children(SimpleNamespace(pid=os.getpid()))
            (relay,) = (child for child in children if "writer.sst_relay" in (child / "cmdline").read_text())
            targets = {link.name: link.readlink() for link in (relay / "fd").iterdir()}
    assert socket_name not in targets.values()
    assert targets["1"] == targets["2"] == Path(os.devnull)


def test_stream_listens_only_on_loopback():
    program = """
import socket
from insitu_sr import _core
from insitu_sr.adios.bp_writer import BpWriter
writers = []
parameters = {"RendezvousReaderCount": "0"}
_core.open_on_interface("lo", lambda: writers.append(BpWriter("run.bp", parameters, None, "SST")))
for descriptor in range(3, 100):
    try:
        candidate = socket.socket(fileno=descriptor)
    except OSError:
        continue
    if candidate.family == socket.AF_INET and candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        print(candidate.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16))
    candidate.detach()
writers[0].close()
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert set(process.stdout.split()) == {repr(b"lo\0")}
    with pytest.raises(OSError, match="no network interface 'nowhere'"):
        write_downsampled("other.bp", SERIES, engine="SST", engine_parameters={"NetworkInterface": "nowhere"})
    assert not Path("other.bp").exists()


def test_follow_reads_closed_and_appended_runs(run_cli):
    write_downsampled("run.bp", SERIES[:8])
    with insitu_sr.Writer("run.bp", mode="a", **DOWNSAMPLED) as writer:
        for step in range(5, 12):
            with writer.step(time=step):
                writer.put("u", -SERIES[step])
    with insitu_sr.Writer("run.bp", mode="a", **DOWNSAMPLED) as writer:
        for time_value in 6.5, 7:
            with writer.step(time=time_value):
                writer.put("u", SERIES[0])
    run_cli("reconstruct run.bp --follow --steps 2:11 --region 4:20,: -o live.npy")
    np.testing.assert_allclose(np.load("live.npy"), read_run("run.bp", "pretrained")[2:11, 4:20], atol=1e-5)
    assert "no step of none.bp has come for 0.1 s" in run_cli(
        "reconstruct none.bp --follow --timeout 0.1", expect_failure=True
    )
    assert not Path("none.sr.bp").exists()
    run_cli("reconstruct run.bp --model spline")
    assert "is not an insitu-sr run" in run_cli("reconstruct run.sr.bp --follow", expect_failure=True)
    with pytest.raises(FileExistsError, match="needs another name"):
        insitu_sr.Writer("run.bp", mode="w", engine="SST", disk=False)
