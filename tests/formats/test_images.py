from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from synthetic_data import generate_waves

from insitu_sr.formats.images import RasterImage, read_image, write_image


def generate_pixels(channels, dtype=np.uint8, shape=(40, 30)):
    values = np.stack(
        [generate_waves(1, shape, seed, sharpness=0.5)[0] * 0.4 + 0.5 for seed in range(channels)], -1
    ).squeeze()
    return (values * np.iinfo(dtype).max).astype(dtype)


def resize_bicubic(image, size):
    planes = torch.from_numpy(np.atleast_3d(image).astype(float)).movedim(-1, 0)[None]
    return torch.nn.functional.interpolate(planes, size, mode="bicubic")[0].movedim(0, -1).squeeze().numpy()


@pytest.mark.parametrize(
    ("suffix", "channels", "dtype"),
    [
        *((s, c, np.uint8) for s in ("png", "tif", "bmp", "JPG") for c in (1, 3)),
        ("png", 4, np.uint8),
        ("png", 1, np.uint16),
        ("tiff", 1, np.uint16),
    ],
)
def test_each_format_keeps_its_channels_and_depth(run_cli, suffix, channels, dtype):
    Image.fromarray(generate_pixels(channels, dtype)).save(f"in.{suffix}")
    assert "117 × 156" in run_cli(f"upscale in.{suffix} --model bicubic --scale 3.9 -o out.{suffix}")
    with Image.open(f"in.{suffix}") as small, Image.open(f"out.{suffix}") as large:
        assert large.mode == small.mode
        errors = np.abs(np.asarray(large) - resize_bicubic(np.asarray(small), (156, 117)))
    assert errors.mean() < 2 if suffix == "JPG" else errors.max() < 0.6


def test_colour_keeps_16_bits_through_png_and_tiff(run_cli):
    image = generate_pixels(3, np.uint16)
    tifffile.imwrite("in.tif", image, photometric="rgb")
    run_cli("upscale in.tif --model bicubic --scale 2 -o between.png")
    run_cli("upscale between.png --model linear --scale 1 -o out.tif")
    np.testing.assert_allclose(tifffile.imread("out.tif"), resize_bicubic(image, (80, 60)), atol=0.6)
    assert "cannot hold uint16" in run_cli("upscale in.tif --model bicubic -o out.jpg", expect_failure=True)


def test_exif_orientation_is_applied(run_cli):
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(generate_pixels(3)).save("in.jpg", exif=tags)
    assert "80 × 60" in run_cli("upscale in.jpg --model bicubic --scale 2 -o out.png")


@pytest.mark.parametrize("arch", ["ow-slr", "liif", "srcnn", "edsr"])
def test_directory_of_mixed_images_trains_model(run_cli, arch):
    Path("scans").mkdir()
    Image.fromarray(generate_pixels(3)).save("scans/a.png")
    Image.fromarray(generate_pixels(1, np.uint16, (33, 50))).save("scans/b.tif")
    Path("scans/notes.txt").write_text("not an image")
    Path("scans/._a.png").write_text("not an image")
    run_cli(f"train scans -o model --arch {arch} --preset cpu --iterations 40")
    run_cli("upscale scans/a.png --model model -o out.png")
    with Image.open("out.png") as large:
        assert np.abs(np.asarray(large) - resize_bicubic(generate_pixels(3), (160, 120))).mean() < 8
    is_fixed_scale = arch in ("srcnn", "edsr")
    assert ("integer factors" if is_fixed_scale else "195 × 129") in run_cli(
        "upscale scans/b.tif --model model --scale 3.9 -o out.tif", expect_failure=is_fixed_scale
    )


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("upscale invalid.png --model bicubic -o out.png", "not a readable"),
        ("upscale empty.png --model bicubic -o out.png", "not a readable"),
        ("upscale missing.png --model bicubic -o out.png", "No such file"),
        ("upscale stack.tif --model bicubic -o out.tif", "holds 5 images"),
        ("upscale transparent.png --model bicubic -o out.jpg", "cannot hold transparency"),
        ("upscale transparent.png --model bicubic -o out.gif", "must end in"),
        ("upscale transparent.png --model bicubic -o invalid.png", "--force"),
        ("upscale transparent.png --model bicubic --scale 1000 -o out.png", "past the limit"),
        ("train nothing -o model --arch ow-slr", "no PNG, TIFF, BMP or JPEG"),
        ("train one -o model", "pass --arch ow-slr"),
    ],
)
def test_invalid_input_is_rejected_without_output(run_cli, command_line, message):
    Path("invalid.png").write_text("invalid")
    Path("empty.png").touch()
    tifffile.imwrite("stack.tif", np.zeros((5, 8, 8), np.uint8))
    Image.fromarray(generate_pixels(4)).save("transparent.png")
    for directory in ("nothing", "one"):
        Path(directory).mkdir()
    write_image(Path("one/a.png"), RasterImage(read_image(Path("transparent.png")).channels[:1], np.dtype(np.uint8)))
    before = set(Path().iterdir())
    assert message in run_cli(command_line, expect_failure=True)
    assert set(Path().iterdir()) == before
