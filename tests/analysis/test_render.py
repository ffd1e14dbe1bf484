from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import torch
from matplotlib import colormaps
from PIL import Image
from run_helpers import write_run
from synthetic_data import generate_waves

from insitu_sr.analysis.raycast import REFERENCE_LAYER_COUNT, Camera, TransferFunction, cast_rays
from insitu_sr.analysis.render import LINE_HEIGHT


def march_rays(volume, spacing, camera, transfer, size):
    """Render by ray marching with a small fixed step."""
    half = np.multiply(volume.shape, spacing) / 2
    radius, (right, down, forward) = np.linalg.norm(half), camera.compute_basis()
    offsets = (np.arange(size) - (size - 1) / 2) * 2 * radius / (size * camera.zoom)
    colour, transmittance = np.zeros((size, size, 3)), np.ones((size, size, 1))
    for distance in np.linspace(-radius, radius, 400):
        points = offsets[:, None, None] * down + offsets[:, None] * right + distance * forward
        value = scipy.ndimage.map_coordinates(volume, ((points + half) / spacing - 0.5).T, order=1, mode="nearest").T
        alpha = (1 - (1 - np.interp(value, *np.transpose(transfer.opacity))) ** (REFERENCE_LAYER_COUNT / 400)) * (
            np.abs(points) <= half
        ).all(-1)
        colour += transmittance * alpha[..., None] * colormaps[transfer.colormap](value)[..., :3]
        transmittance *= 1 - alpha[..., None]
    return colour + transmittance


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB")).astype(int)


@pytest.mark.parametrize(
    "camera", [Camera(), Camera(200, -60, 1.5), Camera(100, 10, up=2), Camera(0, 0, up=1)], ids=str
)
def test_ray_casting_agrees_with_plain_ray_marching(camera):
    volume, spacing = generate_waves(1, (14, 20, 26), sharpness=0.7)[0] / 2 + 0.5, (2, 1, 1.2)
    actual = cast_rays(torch.from_numpy(volume), spacing, camera, TransferFunction(), 40).numpy()
    errors = np.abs(actual - march_rays(volume, spacing, camera, TransferFunction(), 40))
    assert errors.mean() < 0.003
    assert errors.max() < 0.06


def test_image_is_upright_and_not_mirrored():
    """Seen from the far end of axis 1 with axis 0 up, axis 2 of a right-handed grid points right."""
    volume = torch.zeros(16, 16, 16)
    volume[12:, :, 12:] = 1
    rows, columns = torch.nonzero(cast_rays(volume, (1, 1, 1), Camera(0, 0), TransferFunction(), 32).amin(-1) < 0.9).T
    assert rows.max() < 16
    assert columns.min() > 16


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_image_matches_cpu_image():
    volume = torch.from_numpy(generate_waves(1, (20, 24, 28), sharpness=1)[0] / 2 + 0.5)
    images = [
        cast_rays(volume.to(device), (1, 1, 1), Camera(), TransferFunction(), 64).cpu() for device in ("cpu", "cuda")
    ]
    torch.testing.assert_close(*images, atol=0.02, rtol=0)


def test_2d_frames_share_one_colour_scale(run_cli):
    series = np.zeros((3, 16, 32))
    series[:, :8] = np.array([1, 2, 4])[:, None, None]
    np.save("flat.npy", series)
    run_cli("render flat.npy -o flat.gif --size 64 --colormap viridis")
    with Image.open("flat.gif") as movie:
        assert (movie.n_frames, movie.width) == (3, 64)
        for frame, fraction in enumerate((0.25, 0.5, 1.0)):
            movie.seek(frame)
            top, bottom = (movie.convert("RGB").getpixel((30, LINE_HEIGHT + row)) for row in (4, 28))
            np.testing.assert_allclose([top, bottom], colormaps["viridis"]([fraction, 0.0], bytes=True)[:, :3], atol=12)


def test_comparison_shows_truth_results_and_difference_insets(run_cli):
    truth = generate_waves(2, (20, 24, 28))
    np.save("truth.npy", truth)
    write_run("run.bp", truth)
    run_cli(
        "render truth.npy run.bp --truth truth.npy --label same --label $\\result{ -o all.png --size 100 --steps 0:2"
    )
    image = read_pixels("all.png")
    assert image.shape == (2 * (LINE_HEIGHT + 100) + LINE_HEIGHT // 2 + LINE_HEIGHT, 300, 3)
    reference, identical, actual = np.split(image[LINE_HEIGHT : LINE_HEIGHT + 100], 3, axis=1)
    np.testing.assert_array_equal(identical[:60], reference[:60])
    assert (identical[66:98, 66:98] == 255).all()
    assert (actual[66:98, 66:98] < 200).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o x.mp4", "must end in .png or .gif"),
        ("-o x.png --colormap rainbows", "not one of matplotlib's"),
        ("-o x.png --opacity 0:0,2:1", "points from 0 to 1"),
        ("-o x.png --limits 3:1", "lower first"),
        ("-o x.png --zoom 0", "zoom above 0"),
        ("-o x.png --device cuda:99", "no device cuda:99"),
        ("-o x.png --steps :", "a row for each step"),
        ("-o x.png --label a --label b", "give 1 labels"),
    ],
)
def test_invalid_options_are_rejected(run_cli, options, message):
    np.save("u.npy", generate_waves(20, (8, 8, 8)))
    assert message in run_cli(f"render u.npy {options}", expect_failure=True)
    assert [path.name for path in Path().iterdir()] == ["u.npy"]
