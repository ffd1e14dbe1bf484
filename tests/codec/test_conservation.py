import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import has_spline_accuracy, read_run, write_downsampled, write_run
from synthetic_data import compute_rms, decompositions, generate_waves

import insitu_sr
from insitu_sr import downsample
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.serialization import build_generator, save_model


@given(decompositions(), st.sampled_from(["spline", "linear"]), st.booleans(), st.booleans())
def test_cell_means_sum_and_range_are_conserved(decomposition, model, exact, clipped):
    shape, splits = decomposition
    series, scale = (
        generate_waves(3, shape, dtype=np.float64, sharpness=3).clip(0 if clipped else -1),
        (4,) * len(shape),
    )
    write_downsampled("run.bp", series, splits, scale=scale, exact=exact)
    result = read_run("run.bp", model)
    means = downsample(result, (1, *scale))
    np.testing.assert_allclose(means, read_run("run.bp", coarse=True), atol=1e-12)
    assert not exact or np.allclose(means, downsample(series, (1, *scale)), rtol=0, atol=1e-12)
    for truth, reconstructed in zip(series, result, strict=True):
        assert reconstructed.mean() == pytest.approx(truth.mean(), abs=2e-7)
        assert truth.min() <= reconstructed.min() <= reconstructed.max() <= truth.max()


@pytest.mark.parametrize("weight", [3, 1e38])
def test_adversarial_generator_conserves_cell_means_and_range(weight, tmp_path):
    series = generate_waves(2, (30, 41, 36), sharpness=3).clip(0)
    adversarial_model = build_generator(ModelConfig("compact", (4, 4, 4), "mean"))
    torch.nn.init.uniform_(adversarial_model.head.weight, -weight, weight)
    save_model(adversarial_model, {}, tmp_path / "model")
    result = read_run(write_downsampled("run.bp", series), "model")
    np.testing.assert_allclose(downsample(result, (1, 4, 4, 4)), read_run("run.bp", coarse=True), atol=1e-5)
    assert 0 <= result.min() <= result.max() <= series.max()


@pytest.mark.parametrize("options", [{}, {"filter": "trilinear"}, {"max_error": 0.05}])
@pytest.mark.parametrize("constant", [0, 0.1, -287.15])
def test_constant_region_is_exact_in_complete_cells(constant, options):
    disturbance = generate_waves(3, (45, 46, 47), sharpness=1)
    inside = (
        np.linalg.norm(np.indices(disturbance.shape[1:]) - 20.0, axis=0) < np.array([9, 12, 15])[:, None, None, None]
    )
    series = (disturbance * inside + constant).astype(np.float32)
    is_constant = downsample(inside.astype(np.float32), (1, 4, 4, 4)) == 0
    is_constant = is_constant[np.ix_(range(3), *(np.arange(n) // 4 for n in disturbance.shape[1:]))]
    result = read_run(write_run("run.bp", series, [[18], [], []], **options))
    assert (result[is_constant] == np.float32(constant)).all()


def test_field_growing_from_zero_keeps_relative_error():
    amplitudes = np.array([0, *np.logspace(-12, 0, 39)], np.float32)[:, None, None]
    unit = generate_waves(40, (48, 48), sharpness=1)
    result = read_run(write_run("run.bp", unit * amplitudes), None)
    assert not result[0].any()
    assert max(map(compute_rms, result[1:] / amplitudes[1:] - unit[1:])) < 1.5 * compute_rms(
        read_run(write_run("unit.bp", unit)) - unit
    )


@pytest.mark.parametrize(
    ("shape", "splits", "scale"),
    [
        ((1, 40, 1, 36), None, 4),
        ((40, 1, 36), None, (4, 4, 4)),
        ((200,), [[1, 2, 3, 101]], 4),
        ((20, 22), [[1, 2, 3], [5, 6]], 4),
        ((20, 24, 28, 14), None, (4, 4, 4, 1)),
        ((3, 2), None, (8, 8)),
    ],
)
@pytest.mark.parametrize("bound", [None, 0.1])
def test_unusual_shapes_and_tiny_blocks_stay_accurate(shape, splits, scale, bound):
    series = generate_waves(3, shape)
    result = read_run(write_downsampled("run.bp", series, splits, scale=scale, max_error=bound), None)
    if bound:
        assert np.abs(result - series).max() <= bound
    else:
        reference_error = read_run(write_downsampled("reference.bp", series, scale=scale, exact=True)) - series
        assert compute_rms(result - series) < 1.25 * compute_rms(reference_error)
        assert np.abs(result - series).max() < 1.5 * np.abs(reference_error).max()


def test_intermittent_variable_keeps_irregular_times():
    series, times = generate_waves(7, (40, 40)), np.cumsum(np.random.default_rng(0).random(100) ** 4).tolist()
    with insitu_sr.Writer("run.bp") as writer:
        for step, time in enumerate(times):
            with writer.step(time=time):
                if step >= 35 and step % 10 == 5:
                    writer.put("u", series[step // 10 - 3], attrs={"units": "K"})
    with insitu_sr.open("run.bp") as run:
        assert (run.times.tolist(), run["u"].times.tolist(), run.lost_steps) == (times, times[35::10], [])
        assert run["u"].attrs == {"units": "K"}
        assert has_spline_accuracy(series, run["u"][:])
