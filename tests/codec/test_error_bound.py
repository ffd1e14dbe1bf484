import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from run_helpers import DOWNSAMPLED, read_run, write_run
from synthetic_data import compute_rms, decompositions, generate_waves

import insitu_sr
from insitu_sr import _core
from insitu_sr.core.filesystem import get_disk_bytes
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.serialization import build_generator, save_model


def compute_max_error(series, result):
    return np.abs(result.astype(np.longdouble) - series).max()


@settings(max_examples=150)
@given(decompositions(), st.sampled_from([np.float32, np.float64]), st.data())
def test_bound_holds_for_any_magnitude_down_to_type_precision(decomposition, dtype, data):
    (shape, splits), limits = decomposition, np.finfo(dtype)
    magnitude = data.draw(
        st.sampled_from([limits.smallest_subnormal * 99, limits.tiny, 1e-20, 1, 1e20, limits.max / 2])
    )
    offset = data.draw(st.sampled_from([0, 0.999]))
    noise = np.random.default_rng(0).uniform(-1, 1, (3, *shape)) * data.draw(st.sampled_from([0, 1e-3, 0.5]))
    unit = (generate_waves(3, shape, dtype=np.float64, sharpness=2) / 2 + noise) * (1 - offset) + offset
    series = (unit * float(magnitude) * 2).astype(dtype)
    bound = float(magnitude) * data.draw(
        st.sampled_from([1, 1e-2, 1e-4, 1e-6, *(float(limits.eps) * n for n in (9, 1, 0.3))])
    )
    result = read_run(write_run("run.bp", series, splits, scale=(4,) * len(shape), max_error=bound), None)
    assert result.dtype == dtype
    assert compute_max_error(series, result) <= bound
    assert series.min() <= result.min() <= result.max() <= series.max()


def test_relative_bound_uses_global_range_of_each_step(run_cli):
    series = generate_waves(3, (40, 44, 36), dtype=np.float64) * np.array([1, 50, 0.01])[:, None, None, None]
    series[:, :17] /= 100
    for splits in None, [[17], [], [9]]:
        with insitu_sr.open(write_run("run.bp", series, splits, max_error="0.1%")) as run:
            for step, values in enumerate(series):
                assert run["u"].max_error(step) == pytest.approx(np.ptp(values) / 1000)
                assert 0.5 < compute_max_error(values, run["u"][step]) / run["u"].max_error(step) <= 1
    recorded = json.loads(run_cli("info run.bp --json"))["variables"]["u"]["max_error"]
    assert recorded == pytest.approx(np.ptp(series[1]) / 1000)


def test_buffer_may_be_reused_after_put_with_relative_bound():
    values, buffer = generate_waves(1, (32, 32))[0], np.empty((16, 32), np.float32)
    with insitu_sr.Writer("run.bp", max_error="1%") as writer, writer.step():
        for start in 0, 16:
            buffer[...] = values[start : start + 16]
            writer.put("u", buffer, values.shape, (start, 0))
    assert compute_max_error(values, read_run("run.bp")[0]) <= np.ptp(values) / 100


def test_relative_bound_uses_range_over_all_ranks(run_mpi):
    series = generate_waves(3, (30, 40))
    series[:, :10], series[:, 10:20] = np.nan, series[:, 10:20] / 100
    np.save("in.npy", series)
    run_mpi(4, "write_decomposed", "in.npy", "run.bp", "[[10, 20], []]", '{"max_error": "0.1%"}')
    with insitu_sr.open("run.bp") as run:
        assert run["u"].max_error(1) == pytest.approx(np.ptp(series[1, 10:]) / 1000)
        assert compute_max_error(series[:, 10:], run["u"][:, 10:]) <= run["u"].max_error()


def test_bound_holds_with_adversarial_generator_on_each_instruction_set(isa, tmp_path):
    series = generate_waves(4, (30, 41, 36), sharpness=2)
    write_run("run.bp", series, max_error=0.003)
    with insitu_sr.Writer("run.bp", mode="a", **DOWNSAMPLED) as writer, writer.step():
        writer.put("u", series[0])
    adversarial_model = build_generator(ModelConfig("compact", (4, 4, 4), "mean"))
    torch.nn.init.uniform_(adversarial_model.head.weight, -3, 3, torch.Generator().manual_seed(0))
    save_model(adversarial_model, {}, tmp_path / "model")
    result = read_run("run.bp", "model")
    _core.select_isa("portable")
    spline_result = read_run("run.bp")
    np.testing.assert_array_equal(spline_result[:4], result[:4])
    assert compute_max_error(series, result[:4]) <= 0.003
    # The appended step has no bound, so it shows that the generator runs and is harmful.
    assert compute_rms(result[4] - series[0]) > 1.5 * compute_rms(spline_result[4] - series[0])


def test_temporal_prediction_reduces_bytes():
    series = generate_waves(16, (48, 48, 48), sharpness=0.5)
    series_bytes = get_disk_bytes(Path(write_run("run.bp", series, max_error=0.001)))
    assert series_bytes < 0.7 * 16 * get_disk_bytes(Path(write_run("one.bp", series[:1], max_error=0.001)))


def test_reduce_applies_bound_and_reconstruct_reports_it(run_cli):
    series = generate_waves(3, (30, 40))
    np.save("u.npy", series)
    run_cli("reduce u.npy run.bp --max-error 0.0125")
    assert "0.0125" in run_cli("reconstruct run.bp -o out.npy")
    assert compute_max_error(series, np.load("out.npy")) <= 0.0125
    with insitu_sr.open("run.bp") as run:
        np.testing.assert_allclose(run["u"].coarse[1], insitu_sr.downsample(series[1]), atol=0.0125)


@pytest.mark.parametrize("bound", [-1, np.nan, np.inf, "tight", "-1%", "%", True, [1, 2]])
def test_invalid_bound_is_rejected(bound):
    with pytest.raises(ValueError, match="max_error must be"):
        insitu_sr.Writer("run.bp", max_error=bound)
