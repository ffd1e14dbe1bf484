"""A region equals the same points of the whole step, and costs only the blocks and tile groups around it."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from run_helpers import corrupt_file, read_run, write_downsampled, write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.pretrained import get_weights_path
from insitu_sr.models.serialization import build_generator, save_model
from insitu_sr.reader import tiling

WEIGHTS = get_weights_path(2, 4)  # A model file is used without a comparison with the spline.


def get_decoded_part_count(variable):
    return variable.reconstructor.series.decoded_part_count


@pytest.mark.parametrize("model", ["spline", "cubic", WEIGHTS], ids=["spline", "cubic", "network"])
@pytest.mark.parametrize("options", [{}, {"periodic": True}, {"lossless_steps": [1]}], ids=str)
def test_upscaled_region_equals_whole_step(model, options, monkeypatch):
    series = generate_waves(3, (201, 223))
    series[:, 150:, 160:] = np.nan
    expected = read_run(write_downsampled("run.bp", series, [[51, 102], [70, 141]], **options), model)
    spans = [slice(0, 9), slice(37, 62), slice(99, 100), slice(140, 170), slice(-7, None)]
    with insitu_sr.open("run.bp", model) as run:
        for index, key in enumerate((row, column) for row in spans for column in spans):
            np.testing.assert_allclose(run["u"][index % 3, *key], expected[index % 3, *key], atol=2e-5)
        monkeypatch.setattr(tiling, "REGION_CELLS", 400)
        np.testing.assert_allclose(run["u"][2], expected[2], atol=2e-5)


def test_region_of_network_without_receptive_radius_equals_whole_step(monkeypatch):
    save_model(build_generator(ModelConfig("srresnet", (4, 4), "mean", {"width": 4})), {}, Path("model"))
    monkeypatch.setattr(tiling, "TILE_CELLS", 64)
    monkeypatch.setattr(tiling, "REGION_CELLS", 256)
    with insitu_sr.open(write_downsampled("run.bp", generate_waves(1, (128, 50))), "model") as run:
        np.testing.assert_allclose(run["u"][0, 55:70, 20:31], run["u"][0][55:70, 20:31], atol=1e-6)


@pytest.mark.parametrize("options", [{"psnr": 60}, {"psnr": 0, "periodic": True}], ids=["detail", "coarse"])
def test_coarse_and_resampled_regions_equal_whole_step(options):
    write_run("run.bp", generate_waves(1, (2, 150, 163)), [[], [50, 101], [77]], **options)
    with insitu_sr.open("run.bp", "tricubic") as run:
        coarse = run["u"].coarse
        np.testing.assert_array_equal(coarse[0, 1, 10:14, 17:22], coarse[0][1, 10:14, 17:22])
        tripled = run["u"].regrid(scale=12)[0]
        for row, column in (3, 160), (75, 77), (147, 2):
            values = run["u"].at(0, [row, column])
            np.testing.assert_allclose(values, tripled[:, 3 * row + 1, 3 * column + 1], atol=1e-5)


def test_random_access_decodes_from_preceding_keyframe():
    expected = read_run(write_downsampled("run.bp", generate_waves(200, (16, 16))))
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_array_equal(run["u"][164], expected[164])
        assert get_decoded_part_count(run["u"]) == 5
        for step in (64, 63, 199, 0, 31, 30):
            np.testing.assert_array_equal(run["u"][step], expected[step])


def test_point_series_decodes_one_tile_group_of_a_block():
    expected = read_run(write_run("run.bp", np.tile(generate_waves(3, (128, 128)), (8, 8))))
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_allclose(run["u"][:, 700, 300], expected[:, 700, 300], atol=1e-6)
        assert get_decoded_part_count(run["u"]) == 3


@pytest.mark.parametrize("options", [{}, {"psnr": 0}], ids=["detail", "coarse"])
def test_requests_on_a_large_grid_allocate_nothing_global(options):
    """The coarse grid alone would take 34 MB."""
    waves = generate_waves(1, (512, 512))[0]
    with insitu_sr.Writer("run.bp", **options) as writer, writer.step():
        for index in np.ndindex(16, 16):
            block = waves if index == (8, 8) else np.zeros_like(waves)
            writer.put("u", block, (8192, 8192), np.multiply(index, 512).tolist())
    with insitu_sr.open("run.bp", "spline") as run:
        variable = run["u"]
        tracemalloc.start()
        region = variable[0, 4200:4264, 4200:4264]
        coarse = variable.coarse[0, 1050:1066, 1050:1066]
        probe = variable.at(0, [4200, 4200])
        zoom = variable.regrid(scale=12, region=np.s_[4200:4210, 4200:4210])[0]
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert get_decoded_part_count(variable) <= 9
    assert peak_bytes < 16e6
    np.testing.assert_allclose(region, waves[104:168, 104:168], atol=0.05 * np.ptp(waves))
    np.testing.assert_allclose(coarse, insitu_sr.downsample(region), atol=1e-5)
    np.testing.assert_allclose([probe, zoom[1, 1]], region[0, 0], atol=1e-5)


@pytest.mark.parametrize("options", [{"psnr": 90}, {"psnr": 0, "exact": True}], ids=["detail", "coarse"])
def test_corrupt_block_fails_only_reads_of_its_points(options):
    series = generate_waves(1, (3 * 256, 256)) + np.random.default_rng(0).normal(0, 0.01, (768, 256)).astype("f4")
    options = {name: value for name, value in options.items() if value}
    expected = read_run(write_run("run.bp", series, [[256, 512], []], **options))
    corrupt_file("run.bp/data.0", 0.5)
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_allclose(run["u"][0, :200], expected[0, :200], atol=1e-5)
        np.testing.assert_allclose(run["u"][0, 512:], expected[0, 512:], atol=0.1 * np.ptp(series))
        with pytest.raises(ValueError, match="is lost"):
            run["u"][0, 250:260]
