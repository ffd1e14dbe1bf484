import math

import numpy as np
import pytest
import scipy.ndimage
import torch
from synthetic_data import generate_waves

from insitu_sr import downsample
from insitu_sr.core.geometry import Box, Grid
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.baselines.ssr_tvd import create_strided_discriminator
from insitu_sr.models.discriminator import create_contracting_discriminator
from insitu_sr.models.doubleunet import ABLATIONS, SelfAttentionBlock, TransformAndAttention, TransformBlock
from insitu_sr.models.layers import create_convolution
from insitu_sr.models.loading import load_upscaler
from insitu_sr.models.serialization import build_generator, load_model, save_model
from insitu_sr.reader.tiling import upscale_field

SMALL_OPTIONS = {
    "doubleunet": {"width": 4},
    "ssr-tvd": {"width": 2},
    "srresnet": {"width": 4, "blocks": 2, "end_kernel": 3},
}


def build_small_model(arch, scale=(4, 4, 4), **options):
    return build_generator(ModelConfig(arch, scale, "trilinear", SMALL_OPTIONS[arch] | options))


def reconstruct_field(upscaler, coarse, shape, scale, periodic=False):
    grid, out = Grid(shape, scale, "trilinear", (periodic,) * len(shape)), np.empty(shape)
    upscale_field(
        load_upscaler(upscaler) if isinstance(upscaler, str) else upscaler,
        (coarse,) * 3,
        grid,
        Box.from_shape(shape),
        out,
    )
    return out


def count_modules(module, module_type):
    return sum(isinstance(child, module_type) for child in module.modules())


def test_tricubic_is_exact_on_a_quadratic_away_from_edges():
    x, y, z = np.ogrid[:35, :45, :30]
    field = (x - 9) ** 2 + 0.5 * x * y - 2 * y * z + z**2 + 3.0 * y
    coarse, inner = downsample(field, 5, "trilinear"), (slice(7, -7),) * 3
    np.testing.assert_allclose(
        reconstruct_field("tricubic", coarse, field.shape, (5, 5, 5))[inner], field[inner], atol=2e-3
    )
    assert np.abs(reconstruct_field("linear", coarse, field.shape, (5, 5, 5)) - field)[inner].max() > 1


def test_tricubic_solves_lekien_and_marsdens_system():
    """One cell's 64 coefficients, from the values and seven derivatives at its eight corners."""
    coarse, rows, constraints = np.random.default_rng(0).normal(size=(4, 4, 4)), [], []
    powers = np.polynomial.polynomial
    for orders in np.ndindex(2, 2, 2):
        derivative = coarse
        for axis in np.flatnonzero(orders):
            derivative = np.gradient(derivative, axis=axis)
        for corner in np.ndindex(2, 2, 2):
            factors = [powers.polyval(c, powers.polyder(np.eye(4), o)) for c, o in zip(corner, orders, strict=True)]
            rows.append(np.einsum("i,j,k->ijk", *factors).ravel())
            constraints.append(derivative[tuple(np.add(corner, 1))])
    expected = powers.polygrid3d(*[np.arange(5) / 5] * 3, np.linalg.solve(rows, constraints).reshape(4, 4, 4))
    np.testing.assert_allclose(
        reconstruct_field("tricubic", coarse, (20,) * 3, (5,) * 3)[7:12, 7:12, 7:12], expected, atol=1e-5
    )


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("name", "order"), [("linear", 1), ("cubic", 3)])
def test_linear_and_cubic_agree_with_scipy(name, order, periodic):
    coarse, scale = np.random.default_rng(0).normal(size=(13, 16, 14)), (4, 5, 2)
    expected = scipy.ndimage.zoom(
        coarse, scale, order=order, grid_mode=True, mode="grid-wrap" if periodic else "reflect"
    )
    np.testing.assert_allclose(reconstruct_field(name, coarse, expected.shape, scale, periodic), expected, atol=1e-4)


def test_linear_uses_centre_of_partial_last_cell():
    ramp = np.arange(22.0)
    np.testing.assert_allclose(
        reconstruct_field("linear", downsample(ramp, 4), (22,), (4,))[2:21], ramp[2:21], atol=1e-5
    )


@pytest.mark.parametrize("arch", SMALL_OPTIONS)
@pytest.mark.parametrize(
    ("shape", "scale"),
    [((20, 23, 9), (4, 4, 4)), ((25, 10, 12), (5, 5, 5)), ((13, 20, 31), (4, 5, 6)), ((30, 17), (4, 4))],
)
def test_save_and_load_keep_result_for_any_scale_and_shape(arch, shape, scale, tmp_path):
    generator, coarse = build_small_model(arch, scale).eval(), downsample(generate_waves(1, shape)[0], scale)
    generator.value_range.copy_(torch.tensor([-3.0, 4.0]))
    save_model(generator, {}, tmp_path / "model")
    result = reconstruct_field(generator, coarse, shape, scale)
    assert np.isfinite(result).all()
    np.testing.assert_array_equal(reconstruct_field(load_model(tmp_path / "model")[0], coarse, shape, scale), result)


@pytest.mark.parametrize("ablation", [None, *ABLATIONS])
def test_untrained_doubleunet_is_near_trilinear_in_any_units(ablation):
    generator, coarse = (
        build_small_model("doubleunet", ablation=ablation).eval(),
        generate_waves(1, (6, 7, 8), dtype=np.float64)[0],
    )
    for unit, offset in [(0.3, 0), (1e-20, 0), (1e20, 1e23)]:
        actual, expected = (
            reconstruct_field(upscaler, unit * coarse + offset, (24, 28, 32), (4, 4, 4))
            for upscaler in (generator, "linear")
        )
        assert np.abs(actual - expected).max() < 0.1 * unit * np.ptp(coarse)


def test_stored_normalisation_applies_unless_data_range_differs_widely():
    generator = build_small_model("doubleunet")
    generator.value_range.copy_(torch.tensor([10.0, 30.0]))
    assert generator.compute_normalisation(12, 20) == generator.compute_normalisation(9, 31) == (20, 12.5)
    assert generator.compute_normalisation(0, 80) == (40, 50)
    assert generator.compute_normalisation(20, 21) == (20.5, 0.625)


@pytest.mark.parametrize(
    "build_network",
    [
        *(
            pytest.param(lambda a=a: build_small_model("doubleunet", (2, 2, 2), width=8, ablation=a), id=str(a))
            for a in (None, *ABLATIONS)
        ),
        pytest.param(lambda: build_small_model("ssr-tvd", (2, 2, 2)), id="ssr-tvd"),
        pytest.param(lambda: build_small_model("srresnet", (2, 2, 2)), id="srresnet"),
        pytest.param(lambda: create_contracting_discriminator(3, 3, 4), id="discriminator"),
        pytest.param(lambda: create_strided_discriminator(3, 3, 2), id="ssr-tvd's discriminator"),
    ],
)
def test_every_parameter_gets_a_gradient(build_network):
    torch.manual_seed(0)
    network = build_network()
    output = network(torch.randn(2, 3, 12, 12, 12))
    (output[-1] if isinstance(output, list) else output).square().mean().backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_architecture_and_ablations_match_paper():
    full = build_small_model("doubleunet")
    assert [len(path) for path in full.unet1.res_paths] == [len(path) for path in full.unet2.res_paths] == [1, 2, 3, 4]
    assert [(len(u.encoder.enlarging), len(u.encoder.contracting)) for u in (full.unet1, full.unet2)] == [
        (2, 2),
        (0, 4),
    ]
    levels = full.unet1.encoder(torch.zeros(1, 3, 8, 8, 8), [[n] * 3 for n in (32, 16, 8, 4, 2)])
    assert [level.shape[-1] for level in levels] == [32, 16, 8, 4, 2]
    module_types = TransformBlock, TransformAndAttention, SelfAttentionBlock
    assert {
        a: [count_modules(build_small_model("doubleunet", ablation=a), module_type) for module_type in module_types]
        for a in (None, *ABLATIONS)
    } == {
        None: [36, 6, 6],
        "TBwithoutRes": [36, 6, 6],
        "Conv4TB": [0, 6, 6],
        "NoSAB": [36, 0, 0],
        "ResBlocks4Bridges": [34, 4, 4],
        "SkipCon4ResPath": [16, 6, 6],
        "Multiply4Add": [36, 6, 6],
    }
    assert build_small_model("doubleunet", ablation="TBwithoutRes").unet2.decoder[0].shallow is None
    assert len(build_small_model("doubleunet", ablation="ResBlocks4Bridges").unet1.bridge) == 7


def test_attention_is_a_softmax_over_all_voxels():
    block, x = SelfAttentionBlock(4).eval(), torch.randn(1, 4, 2, 3, 2)
    voxels = x.reshape(4, 12).T
    weights = (block.query(voxels) @ block.key(voxels).T / math.sqrt(4)).softmax(1)
    torch.testing.assert_close(block(x), x + block.gain * (weights @ block.value(voxels)).T.reshape(x.shape))


def test_discriminator_returns_five_feature_maps():
    maps = create_contracting_discriminator(3, 3, 4)(torch.zeros(1, 3, 16, 16, 16))
    assert [tuple(m.shape[1:3]) for m in maps] == [(4, 16), (4, 8), (8, 4), (16, 2), (1, 2)]


def test_ssr_tvd_has_published_parameter_count():
    assert sum(
        p.numel() for p in build_generator(ModelConfig("ssr-tvd", (4, 4, 4), "mean")).parameters()
    ) == pytest.approx(13.8e6, rel=0.01)


def test_bfloat16_gradients_are_correct_on_grid_narrower_than_kernel():
    layer, x = create_convolution(3, 64, 32), torch.randn(2, 2, 2, 2, 64).movedim(-1, 1)
    (expected,) = torch.autograd.grad(layer(x).sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        total = layer(x).sum()
    torch.testing.assert_close(torch.autograd.grad(total, layer.weight)[0], expected, atol=0.1, rtol=0.05)


@pytest.mark.parametrize(("size", "shape"), [(3, (8, 8, 8)), (3, (3, 20, 15)), (5, (9, 10, 7)), (9, (11, 9, 12))])
def test_single_volume_convolution_matches_torch_with_gradients(size, shape):
    torch.manual_seed(0)
    layer, x = (
        create_convolution(3, 4, 6, size).double(),
        torch.randn(1, 4, *shape, dtype=torch.float64, requires_grad=True),
    )
    results = layer(x), torch.nn.functional.conv3d(x, layer.weight, layer.bias, padding=size // 2)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]) for y in results))
