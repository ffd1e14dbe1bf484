"""The denoising network's invariances and constraints, which hold for any weights, and its training recipe."""

import importlib

import numpy as np
import pytest
import torch
from run_helpers import REPOSITORY_ROOT
from synthetic_data import compute_rms, generate_waves

from insitu_sr.models.denoising.denoiser import Denoiser, DenoiserConfig
from insitu_sr.models.denoising.denoiser_inference import apply_corrections, predict_corrections, store_denoised
from insitu_sr.models.protocols import DecodedTile

CPU = torch.device("cpu")


def create_network(ndim):
    torch.manual_seed(0)
    network = Denoiser(DenoiserConfig(ndim, (8, 8, 8), (3, 1, 1)))
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return network


def create_tile(shape, offset=0.0, unit=1.0, seed=0, fill_value=np.nan):
    *triple, innovation = np.random.default_rng(seed).standard_normal((4, *shape)).clip(-1, 1)
    triple = tuple((values + offset) * unit for values in triple)
    value_range = (offset - 1) * unit, (offset + 1) * unit
    header = 0.3 * unit, 0.1 * unit, 0, False
    return DecodedTile(triple, innovation.astype(np.float32), unit, header, value_range, fill_value)


def denoise_tiles(network, tiles):
    results = np.stack([tile.triple[1] for tile in tiles])
    store_denoised(apply_corrections(predict_corrections(network, tiles, CPU), 1.0, tiles), results)
    return results


@pytest.mark.parametrize("unit", [1e-300, 1.0, 1e290])
def test_offset_and_unit_cancel(unit):
    network = create_network(2)
    expected = denoise_tiles(network, [create_tile((21, 18))])
    actual = denoise_tiles(network, [create_tile((21, 18), 1e8, unit)])
    np.testing.assert_allclose(actual / unit - 1e8, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("shape", [(131,), (9, 30), (2, 9, 17)])
def test_correction_keeps_the_sum_the_range_and_masked_points(shape):
    tile = create_tile(shape)
    decoded = tile.triple[1]
    decoded[..., 3:6] = np.nan
    (result,) = denoise_tiles(create_network(len(shape)), [tile])
    assert np.nanstd(result - decoded) > 1e-3
    np.testing.assert_array_equal(np.isnan(result), np.isnan(decoded))
    assert np.nanmax(np.abs(result)) <= 1
    assert np.nansum(result) == pytest.approx(np.nansum(decoded), abs=1e-4)


def test_no_value_becomes_the_fill_value():
    network = create_network(2)
    fill_value = denoise_tiles(network, [create_tile((16, 16))])[0, 5, 5]
    tile = create_tile((16, 16), fill_value=fill_value)
    assert denoise_tiles(network, [tile])[0, 5, 5] == tile.triple[1][5, 5] != fill_value


def test_batch_equals_single_tiles_and_leaves_a_constant_tile_unchanged():
    network = create_network(3)
    tiles = [create_tile((8, 11, 9), seed=seed, unit=10.0**seed) for seed in range(3)]
    tiles[1].triple[1][...] = 5.0
    results = denoise_tiles(network, tiles)
    np.testing.assert_allclose(results, [denoise_tiles(network, [tile])[0] for tile in tiles], atol=1e-3, rtol=0)
    assert (results[1] == 5).all()


def test_recipe_codes_simulated_clips_and_computes_gradients(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "pretraining")
    preparation, training = map(importlib.import_module, ("prepare_denoiser_data", "train_denoiser"))
    series = generate_waves(3, (2, 24, 28), sharpness=2)
    decoded, innovations, headers = preparation.encode_and_decode(series, 50, "best", 32)
    assert compute_rms(decoded - series) == pytest.approx(np.ptp(series) * 10**-2.5, rel=0.2)
    assert 1 < headers[:, 0].min() / compute_rms(decoded - series) < 30
    assert innovations.any((1, 2, 3)).tolist() == [False, True, True]

    for simulate in set(preparation.SCHEDULE[-3:]):
        frame = next(simulate(preparation.Space(2, 32, seed=0, frame_rate=3)))
        assert all(field.isfinite().all() and field.std() > 0 for field in frame.values())

    fields = [torch.from_numpy(generate_waves(preparation.FRAME_COUNT, (32, 32), sharpness=2))]
    preparation.save_file(preparation.create_shard(fields, 2, 2, np.random.default_rng(0)), tmp_path / "shard")
    network = Denoiser(DenoiserConfig(2, (8, 8, 8), (1, 1, 1)))
    batch = training.CropSampler([tmp_path / "shard"], (4, 16, 16), "cpu").sample_batch()
    training.compute_loss(network, batch)[0].backward()
    assert network.head.weight.grad.abs().sum() > 0
