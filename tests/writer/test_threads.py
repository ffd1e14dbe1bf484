"""Threads and the asynchronous writer change no byte, and large blocks are stored in parts."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from run_helpers import read_run, write_run
from synthetic_data import compute_rms, decompositions, generate_waves

import insitu_sr
from insitu_sr import _core

QUALITIES = [
    {},
    {"psnr": 60},
    {"psnr": 0},
    {"exact": True},
    {"ratio": 2},
    {"max_error": 0},
    {"max_error": 0.01},
    {"max_error": "0.1%"},
    {"max_error": "0.1%", "effort": "fast"},
    {"max_relative_error": 0.05},
]
LARGE_SHAPE = (2050, 2051)  # Just over the size from which a block is cut into parts.


def read_data_file(path):
    return Path(path, "data.0").read_bytes()


def count_blocks(path):
    with insitu_sr.open(path, "spline") as run:
        return [len(run["u"]._stored.find_blocks(step)) for step in range(len(run["u"]))]


@settings(max_examples=40)
@given(
    decompositions(),
    st.sampled_from([quality for quality in QUALITIES if "ratio" not in quality]),
    st.integers(2, 5),
    st.booleans(),
    st.sampled_from([np.float32, np.float64, np.int16]),
    st.sampled_from("CF"),
)
def test_bytes_are_independent_of_threads(decomposition, quality, thread_count, asynchronous, dtype, order):
    shape, splits = decomposition
    series = np.asarray(100 * generate_waves(3, shape, sharpness=1), dtype, order=order)
    if dtype != np.int16:
        series[1:, : shape[0] // 3] = np.nan
    write_run("serial.bp", series, splits, **quality)
    write_run("parallel.bp", series, splits, threads=thread_count, asynchronous=asynchronous, **quality)
    assert read_data_file("parallel.bp") == read_data_file("serial.bp")


@pytest.mark.parametrize("quality", QUALITIES, ids=str)
def test_bytes_of_tile_groups_and_components_are_independent_of_threads(quality):
    series = np.stack([generate_waves(2, (530, 40), seed) for seed in range(3)], axis=-1)
    for name, options in {"serial.bp": {}, "threads.bp": {"threads": 3}, "worker.bp": {"asynchronous": True}}.items():
        with insitu_sr.Writer(name, **quality, **options) as writer:
            for values in series:
                with writer.step():
                    writer.put("vector", values)
                    writer.put("reversed", values[::-1, :, 0])
                    for start in 0, 20:
                        writer.put("halves", values[:, start : start + 20, 1], values.shape[:2], (0, start))
    assert read_data_file("serial.bp") == read_data_file("threads.bp") == read_data_file("worker.bp")


def test_automatic_thread_count_follows_the_affinity():
    cores = os.sched_getaffinity(0)
    assert _core.parse_thread_count("auto") == len(cores)
    try:
        os.sched_setaffinity(0, {min(cores)})
        assert _core.parse_thread_count("auto") == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "all", 10**6, None])
def test_invalid_thread_count_is_rejected(threads):
    with pytest.raises(ValueError, match="threads must be 'auto' or an integer from 1"):
        insitu_sr.Writer("run.bp", threads=threads)
    assert not Path("run.bp").exists()


def test_repeated_block_is_an_overlap_with_threads():
    def write_block_twice():
        with insitu_sr.Writer("run.bp", threads=2) as writer, writer.step():
            for values in generate_waves(2, (30, 30)):
                writer.put("u", values)

    with pytest.raises(ValueError, match="overlap"):
        write_block_twice()


@pytest.fixture(scope="module")
def large_ramp():
    """Its parts have different ranges."""
    y, x = (np.linspace(0, 1, length, dtype=np.float32) for length in LARGE_SHAPE)
    return (y[:, None] ** 3 * (1.5 + np.sin(9 * x)) / 2.5)[None]


@pytest.mark.parametrize(
    ("transform", "options", "get_bound"),
    [
        (lambda ramp: ramp, {"max_error": 0}, lambda _: 0),
        (lambda ramp: (50 * ramp).astype(np.uint8), {}, lambda _: 0),
        (lambda ramp: np.round(50 * ramp), {}, lambda _: 0),
        (lambda ramp: ramp, {"max_error": "0.1%"}, lambda series: 0.001 * np.ptp(series)),
        (lambda ramp: 10 ** (-8 * ramp), {}, lambda series: np.minimum(series, 0.01 * np.ptp(series))),
    ],
    ids=["lossless", "integer type", "whole numbers", "percentage", "protected small values"],
)
def test_large_block_is_stored_in_parts_with_the_guarantee_of_the_whole(large_ramp, transform, options, get_bound):
    series = transform(large_ramp)
    write_run("serial.bp", series, **options)
    write_run("run.bp", series, threads=3, **options)
    assert read_data_file("run.bp") == read_data_file("serial.bp")
    assert count_blocks("run.bp") == [2]
    assert (np.abs(read_run("run.bp") - series) <= get_bound(series)).all()
    if "max_error" in options:
        with insitu_sr.open("run.bp", "spline") as run:
            assert run["u"]._stored.get_bound(0) == pytest.approx(get_bound(series))


def test_parts_follow_the_codec_from_step_to_step(large_ramp):
    series = np.concatenate([np.round(large_ramp), large_ramp, large_ramp, large_ramp])
    write_run("run.bp", series, lossless_steps=[2])
    assert count_blocks("run.bp") == [2, 1, 2, 1]
    errors = [compute_rms(step) for step in read_run("run.bp") - series]
    assert errors[0] == errors[2] == 0
    assert max(errors) <= 0.01
