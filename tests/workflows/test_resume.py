"""A killed `reconstruct` resumes its partial output."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from run_helpers import read_output, read_run, record_reads, write_run
from synthetic_data import generate_waves

from insitu_sr.formats.output import dataset_writer
from insitu_sr.formats.output.partial_output import PartialOutput

KILL_AT_STEP_6 = """
import os
from insitu_sr.cli.main import main
from insitu_sr.formats.output import dataset_writer
from insitu_sr.reader.variable import Variable
dataset_writer.CHECKPOINT_SECONDS = 0
read_box = Variable.read_box
def read_or_kill(self, step, *args):
    if step == 6:
        os.kill(os.getpid(), {})
    return read_box(self, step, *args)
Variable.read_box = read_or_kill
main()
"""


def kill_command(command_line, signal_number=signal.SIGKILL):
    command = [sys.executable, "-c", KILL_AT_STEP_6.format(int(signal_number)), *command_line.split()]
    assert subprocess.run(command).returncode


@pytest.mark.parametrize(
    ("suffix", "signal_number"),
    [("bp", signal.SIGKILL), ("bp", signal.SIGTERM), ("h5", signal.SIGKILL), ("npy", signal.SIGTERM)],
)
def test_resumed_output_equals_uninterrupted_output(run_cli, monkeypatch, suffix, signal_number):
    write_run("run.bp", generate_waves(9, (30, 41)))
    command_line = f"reconstruct run.bp --model spline -o result.{suffix}"
    kill_command(command_line, signal_number)
    assert not Path(f"result.{suffix}").exists()
    reads = record_reads(monkeypatch)
    run_cli(command_line)
    assert [step for step, _ in reads] in [list(range(first, 9)) for first in (4, 5, 6)]  # Writes lag behind reads.
    np.testing.assert_array_equal(read_output(f"result.{suffix}"), read_run("run.bp"))
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(("counter", "expected_read_count"), [("piece_count", 6), ("step_count", 0)])
def test_staged_output_resumes_in_either_phase(run_cli, monkeypatch, counter, expected_read_count):
    write_run("run.bp", generate_waves(4, (40, 48)), [[20], []])
    for name, value in {"BOX_BYTES": 4000, "RESIDENT_BYTES": 4000, "CHECKPOINT_SECONDS": 0}.items():
        monkeypatch.setattr(dataset_writer, name, value)
    save_checkpoint = PartialOutput.save_checkpoint

    def save_and_interrupt(self, checkpoint):
        save_checkpoint(self, checkpoint)
        if getattr(checkpoint, counter) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(PartialOutput, "save_checkpoint", save_and_interrupt)
        run_cli("reconstruct run.bp --model spline", expect_failure=True)
    reads = record_reads(monkeypatch)
    run_cli("reconstruct run.bp --model spline")
    assert len(reads) == expected_read_count
    np.testing.assert_array_equal(read_output("run.sr.bp"), read_run("run.bp"))


@pytest.mark.parametrize("suffix", ["bp", "npy"])
def test_partial_output_of_another_run_is_not_resumed(run_cli, suffix):
    write_run("run.bp", generate_waves(9, (30, 41)))
    command_line = f"reconstruct run.bp --model spline -o result.{suffix}"
    kill_command(command_line)
    write_run("run.bp", generate_waves(9, (30, 41), seed=1))
    run_cli(command_line)
    np.testing.assert_array_equal(read_output(f"result.{suffix}"), read_run("run.bp"))
