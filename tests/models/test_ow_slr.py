import itertools
from pathlib import Path

import numpy as np
import pytest
import reference_ow_slr
import torch
from model_helpers import build_tiny_model
from run_helpers import read_run, write_downsampled
from synthetic_data import compute_piecewise_constant_rmse, compute_rms, generate_fronts, generate_waves

from insitu_sr import downsample
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.models import continuous_base
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.serialization import build_generator, load_model, save_model
from insitu_sr.reader import tiling
from insitu_sr.training.degradation import degrade_field
from insitu_sr.training.recipes.continuous import PAPER_PRESET


@pytest.mark.parametrize("cells", [(9, 7), (5, 8, 6), (1, 2), (2, 1, 3), (7,)])
def test_optimised_decoder_matches_reference(cells):
    torch.manual_seed(0)
    model, coarse, size = (
        build_tiny_model("ow-slr", len(cells)).double(),
        torch.randn(2, *cells).double(),
        torch.rand(len(cells)),
    )
    torch.nn.init.normal_(model.corner_weights)
    corners = torch.tensor(list(itertools.product(*[(-0.5, -0.01, 0, n - 1, n - 0.51) for n in cells])))
    positions = torch.cat([torch.rand(500, len(cells)) * torch.tensor(cells) - 0.5, corners]).double()
    fast = model.decode_queries(model.encode_cells(coarse), positions.expand(2, -1, -1), size.double())
    for features, values in zip(model.encoder(coarse[:, None]), fast, strict=True):
        reference = model.decoder(reference_ow_slr.compute_first_layer(model, features, positions, size.double()))
        torch.testing.assert_close(values, reference[:, 0], rtol=0, atol=1e-12)


def test_defaults_match_paper():
    model = build_generator(ModelConfig("ow-slr", (4, 4), "bicubic"))
    assert sum(p.numel() for p in model.encoder.parameters()) == 10 * 64 + 33 * (9 * 64 * 64 + 64)
    assert model.corner_weights.shape == (3, 64, 1, 2, 2)
    assert [layer.in_features for layer in model.decoder[1::2]] == [128] * 4
    assert (PAPER_PRESET.batch, PAPER_PRESET.crop, PAPER_PRESET.queries, PAPER_PRESET.learning_rate) == (
        16,
        48,
        1500,
        1e-4,
    )
    assert [PAPER_PRESET.compute_rate_factor(0, fraction) for fraction in (0.39, 0.41, 0.61, 0.71)] == pytest.approx(
        [1, 0.3, 0.09, 0.027]
    )


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("arch", ["ow-slr", "liif", "srcnn", "edsr"])
def test_every_parameter_gets_a_gradient(arch, ndim):
    torch.manual_seed(0)
    model, coarse = build_tiny_model(arch, ndim), torch.randn(2, *[5] * ndim)
    if arch in ("srcnn", "edsr"):
        output = model(coarse[:, None])
    else:
        output = model.decode_queries(model.encode_cells(coarse), 4 * torch.rand(2, 50, ndim), torch.rand(ndim))
    output.square().mean().backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_liif_is_continuous_across_cells():
    model = build_tiny_model("liif", 2)
    positions = torch.tensor([[[edge + side, 2.3] for side in (-1e-4, 1e-4)] for edge in (1.0, 1.5)])
    values = model.decode_queries(model.encode_cells(torch.randn(1, 5, 5).expand(2, -1, -1)), positions, torch.ones(2))
    torch.testing.assert_close(values[:, 0], values[:, 1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("arch", ["ow-slr", "liif", "srcnn", "edsr"])
@pytest.mark.parametrize("periodic", [False, True])
def test_result_is_independent_of_tile_and_chunk_size(arch, periodic, monkeypatch):
    save_model(build_tiny_model(arch, 2), {}, Path("model"))
    expected = read_run(write_downsampled("run.bp", generate_waves(1, (121, 96)), periodic=periodic), "model")
    monkeypatch.setattr(tiling, "TILE_CELLS", 49)
    monkeypatch.setattr(continuous_base, "CPU_QUERY_CHUNK", 100)
    np.testing.assert_allclose(read_run("run.bp", "model"), expected, atol=1e-5)


@pytest.mark.parametrize("filter_name", ["mean", "trilinear"])
def test_integer_degradation_matches_downsample(filter_name):
    fine = generate_waves(1, (12, 20, 18))[0]
    np.testing.assert_allclose(
        degrade_field(fine, (4, 5, 9), filter_name), downsample(fine, (3, 4, 2), filter_name), atol=1e-5
    )


def test_fractional_degradation_averages_by_area():
    fine = generate_waves(1, (12, 36))[0]
    np.testing.assert_allclose(
        degrade_field(fine, (5, 15), "mean"), downsample(np.kron(fine, np.ones((5, 5))), 12), atol=1e-5
    )


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["u.npy", "run.bp"])
def test_one_set_of_weights_beats_bicubic_at_several_scales_on_unseen_data(run_cli, source):
    np.save("u.npy", generate_fronts())
    write_downsampled("run.bp", generate_fronts())
    run_cli(f"train {source} -o model --arch ow-slr --preset cpu --iterations 450")
    assert load_model(Path("model"))[0].scale is None
    unseen = generate_fronts(2, seed=3)
    for scale in (2, 3, (4, 3)):
        np.save("coarse.npy", downsample(unseen[:, :120, :156], (1, *np.broadcast_to(scale, 2))))
        for model in "model", "bicubic":
            run_cli(f"reconstruct coarse.npy --model {model} --shape 120,156 -o {model}.npy --force")
        model_psnr, bicubic_psnr = (
            compute_psnr(unseen[:, :120, :156], np.load(f"{model}.npy")) for model in ("model", "bicubic")
        )
        assert model_psnr > bicubic_psnr + 0.3
    write_downsampled("unseen.bp", unseen, filter="trilinear")
    assert "trained for the mean filter" in run_cli("reconstruct unseen.bp --model model", expect_failure=True)


@pytest.mark.parametrize("preset", ["paper", "cpu"])
def test_training_in_3d_updates_every_parameter(run_cli, preset):
    series = generate_waves(3, (12, 14, 16))
    np.save("u.npy", series)
    write_downsampled("run.bp", series, scale=3)
    for iterations in 1, 2:
        run_cli(f"train u.npy -o model{iterations} --arch ow-slr --preset {preset} --iterations {iterations} --width 8")
    first, second = (dict(load_model(Path(name))[0].named_parameters()) for name in ("model1", "model2"))
    assert all(parameter.isfinite().all() for parameter in second.values())
    assert [name for name in first if torch.equal(first[name], second[name])] == []
    result = read_run("run.bp", "model2")
    assert not np.array_equal(result, read_run("run.bp", "model1"))
    assert compute_rms(result - series) < 1.25 * compute_piecewise_constant_rmse(series, (3, 3, 3))
