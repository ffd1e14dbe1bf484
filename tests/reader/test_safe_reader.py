"""Threads, pickling, the caller's torch settings, cache keys and partial reads of a regridded series."""

import contextlib
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from run_helpers import read_run, write_downsampled, write_run
from synthetic_data import generate_fronts, generate_waves

import insitu_sr
from insitu_sr.models.serialization import load_model, save_model
from insitu_sr.reader import tiling
from insitu_sr.reader.estimation import error_estimate
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.storage import result_cache
from insitu_sr.training import fine_tuning
from insitu_sr.training.recipes import compact


@pytest.fixture
def short_fit(monkeypatch):
    monkeypatch.setattr(compact, "ITERATIONS_PER_SAMPLE", 1)


def test_threads_get_the_serial_results():
    write_downsampled("run.bp", generate_waves(6, (64, 64)), [[16, 32, 48]] * 2)
    readers = [
        lambda u, step: u[step, 10:40, 20:50],
        lambda u, step: u.coarse[step],
        lambda u, step: u.at(step, [[3.5, 60.25]]),
        lambda u, step: u.regrid(scale=3)[step, :9],
        lambda u, step: u.estimate(slice(step, step + 1)).rmse,
    ]
    tasks = [(reader, step) for reader in readers for step in range(6)]
    with insitu_sr.open("run.bp", "spline") as run:
        expected = [reader(run["u"], step) for reader, step in tasks]
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with insitu_sr.open("run.bp", "spline") as run, ThreadPoolExecutor(12) as pool:
            actual = list(pool.map(lambda task: task[0](run["u"], task[1]), tasks))
    finally:
        sys.setswitchinterval(switch_interval)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-5)


def test_threads_share_one_fit(short_fit, monkeypatch):
    write_downsampled("run.bp", generate_fronts())
    calls, train = [], fine_tuning.run_training
    monkeypatch.setattr(fine_tuning, "run_training", lambda *arguments: calls.append(1) or train(*arguments))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: insitu_sr.open("run.bp")["u"][7], range(3)))
    assert len(calls) == 1
    np.testing.assert_array_equal(results[1:], results[:-1])


def test_run_and_series_can_be_pickled(monkeypatch, tmp_path):
    write_run("run.bp", generate_waves(4, (32, 32)))
    with insitu_sr.open("run.bp", "spline", progress=lambda *_: None) as run:
        series = [run["u"], run["u"].coarse, run["u"].regrid(scale=3)]
        expected = [view[:] for view in series]
        pickled = pickle.dumps((run, series))
    with insitu_sr.Writer("run.bp", mode="a") as writer, writer.step(time=2):
        writer.put("u", np.zeros((32, 32), np.float32))
    monkeypatch.chdir(tmp_path.parent)
    copied_run, copied_series = pickle.loads(pickled)
    assert copied_series[0] is copied_run["u"]
    for view, expected_values in zip(copied_series, expected, strict=True):
        np.testing.assert_array_equal(view[:], expected_values)
    write_run(tmp_path / "run.bp", generate_waves(4, (32, 32), seed=1))
    with pytest.raises(OSError, match="replaced since it was pickled"):
        pickle.loads(pickled)


@contextlib.contextmanager
def set_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def set_fp32_precision():
    operators = torch.backends.mkldnn.conv, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv
    previous, requested = [operator.fp32_precision for operator in operators], ["bf16", "bf16", "ieee"]
    try:
        for operator, precision in zip(operators, requested, strict=True):
            operator.fp32_precision = precision
        yield
        assert [operator.fp32_precision for operator in operators] == requested
    finally:
        for operator, precision in zip(operators, previous, strict=True):
            operator.fp32_precision = precision


@pytest.mark.parametrize("model", [None, "pretrained"])
def test_result_is_independent_of_caller_torch_settings(model, short_fit, cache_directory):
    write_downsampled("run.bp", generate_fronts())

    def read_step():
        shutil.rmtree(cache_directory, ignore_errors=True)
        with insitu_sr.open("run.bp", model, device="cpu") as run:
            return run["u"][7]

    expected, rng_state = read_step(), torch.get_rng_state()
    assert not np.array_equal(expected, read_run("run.bp")[7])
    with torch.autocast("cpu"), torch.inference_mode(), set_default_dtype(torch.float64), set_fp32_precision():
        np.testing.assert_array_equal(read_step(), expected)
        assert torch.is_autocast_enabled("cpu")
    with torch.device("meta"), torch.no_grad(), set_default_dtype(torch.bfloat16):
        np.testing.assert_array_equal(read_step(), expected)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_code_digest_depends_on_source(monkeypatch, tmp_path):
    monkeypatch.setattr(result_cache, "PACKAGE_DIRECTORY", tmp_path)
    digests = []
    for source in "a = 1", "a = 2", "a = 1":
        (tmp_path / "module.py").write_text(source)
        digests.append(result_cache.get_code_digest.__wrapped__())
    assert digests[0] == digests[2] != digests[1]


def test_cache_key_depends_on_code_and_weights(short_fit, cache_directory, monkeypatch):
    write_downsampled("run.bp", generate_fronts())

    def estimate_error():
        with insitu_sr.open("run.bp") as run:
            return run["u"].estimate()

    first = estimate_error()
    with monkeypatch.context() as patch:
        patch.setattr(error_estimate, "_measure_error", lambda *_: pytest.fail("the estimate was not cached"))
        assert estimate_error().rmse == first.rmse
    (path,) = cache_directory.glob("*.safetensors")
    generator, notes = load_model(path)
    generator.head.weight.data *= -1
    save_model(generator, notes, path)
    assert estimate_error().rmse > 1.1 * first.rmse
    monkeypatch.setattr(result_cache, "get_code_digest", lambda: "other code")
    assert estimate_error().rmse == pytest.approx(first.rmse)


@pytest.mark.parametrize("model", ["spline", "tricubic"])
def test_indexing_a_regridded_series_computes_only_the_selection(model, monkeypatch):
    write_downsampled("run.bp", generate_waves(1, (2, 64, 80)), [[], [30], []])
    monkeypatch.setattr(tiling, "TILE_CELLS", 25)
    with insitu_sr.open("run.bp", model) as run:
        regridded = run["u"].regrid(shape=(2, 90, 131), region=np.s_[:, 3:60, 5:])
        full = regridded[0]
        np.testing.assert_allclose(regridded[0, 1, 17:70, 100:], full[1, 17:70, 100:], atol=1e-5)
        np.testing.assert_array_equal(run["u"].regrid(region=np.s_[:, 3:, 5:])[0, 1, 2:], run["u"][0, 1, 5:, 5:])
        sizes, read_box = [], Reconstructor.reconstruct_box
        monkeypatch.setattr(
            Reconstructor, "reconstruct_box", lambda *arguments: sizes.append(arguments[2].size) or read_box(*arguments)
        )
        value = run["u"].regrid(shape=(2, 64 * 801, 80 * 801))[0, 1, 30 * 801 + 400, 50 * 801 + 400]
        assert sum(sizes) < 2 * 30 * 30
        assert value == pytest.approx(run["u"].at(0, [30, 50])[1], abs=1e-4)
