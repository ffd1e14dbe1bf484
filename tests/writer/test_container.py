import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.storage.frames import scan_packets

READ_BLOCKS = """
import sys, adios2
with adios2.Stream("run.bp", "r") as stream:
    for _ in stream.steps():
        for block_id in range(len(stream.engine.blocks_info("packets", stream.current_step()))):
            sys.stdout.buffer.write(stream.read("packets", block_id=block_id).tobytes())
"""


def write_noise(sizes, **options):
    """Write one lossless array of random bytes for each of `sizes`, and check each as soon as its step ends."""
    arrays = {f"u{size}": np.random.default_rng(size).integers(256, size=size, dtype="u1") for size in sizes}
    with insitu_sr.Writer("run.bp", **options) as writer:
        for step, size in enumerate(sizes):
            with writer.step():
                writer.put(f"u{size}", arrays[f"u{size}"])
            with insitu_sr.open("run.bp", "spline") as run:
                assert (len(run.times), run.lost_steps) == (step + 1, [])
                np.testing.assert_array_equal(run[f"u{size}"][-1], arrays[f"u{size}"])


def list_packets(path):
    contents = path.read_bytes()
    return [
        (packet.session_step, packet.name, contents[packet.offset :][: packet.size]) for packet in scan_packets(path)
    ]


def test_small_steps_have_little_overhead():
    step_count = 300
    with insitu_sr.Writer("run.bp") as writer:
        for values in generate_waves(step_count, (16, 16)):
            with writer.step():
                writer.put("u", values)
    body_bytes = sum(packet.size for packet in scan_packets(Path("run.bp/data.0")))
    total_bytes = sum(path.stat().st_size for path in Path("run.bp").iterdir())
    assert total_bytes - body_bytes < 1500 + 14 * step_count


@pytest.mark.parametrize("engine_parameters", [{}, {"StripeSize": "4096"}], ids=["default", "padded"])
def test_adios2_reads_every_packet_of_small_and_large_steps(engine_parameters):
    sizes = [101, 50_001, 50_001, 50_001, 103, 300_001, 300_001, 105, 107]
    write_noise(sizes, engine_parameters=engine_parameters)
    blocks = subprocess.run([sys.executable, "-c", READ_BLOCKS], capture_output=True, check=True).stdout
    packets = list_packets(Path("run.bp/data.0"))
    assert [step for step, name, _ in packets if name] == list(range(len(sizes)))
    Path("blocks").write_bytes(blocks)
    assert list_packets(Path("blocks")) == packets


def test_truncated_tail_of_unclosed_run_is_lost_unless_unfinished():
    with insitu_sr.Writer("live.bp") as writer:
        for step in range(4):
            step_count = Path("live.bp/step_count").read_bytes()
            with writer.step():
                writer.put("u", np.full(100, step))
        Path("run.bp").mkdir()
        for path in Path("live.bp").iterdir():
            Path("run.bp", path.name).write_bytes(path.read_bytes())
    Path("run.bp/data.0").write_bytes(Path("run.bp/data.0").read_bytes()[:-5])
    with insitu_sr.open("run.bp", "spline") as run:
        assert (len(run.times), run.lost_steps) == (4, [3])
    Path("run.bp/step_count").write_bytes(step_count)  # The state after a kill during the last step.
    with insitu_sr.open("run.bp", "spline") as run:
        assert (len(run.times), run.lost_steps) == (3, [])


def test_times_round_trip_bit_for_bit():
    times = np.array([-0.0, 1, 7, 2**28 - 1, 2**28, 2**28 + 1, 2**53, 0.25, 0.1, -3, 5e-324, 1e300, -1e300, 0])
    with insitu_sr.Writer("run.bp") as writer:
        for time in times:
            with writer.step(time=time):
                writer.put("u", 1.0)
    with insitu_sr.open("run.bp", "spline") as run:
        assert run.times.tobytes() == times.tobytes()
