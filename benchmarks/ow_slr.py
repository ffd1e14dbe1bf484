"""OW-SLR beside its baselines, at equal training time on one core each, with --preset cpu.

    python benchmarks/ow_slr.py series DIRECTORY ionization_2d.h5 --minutes 4
    python benchmarks/ow_slr.py series DIRECTORY fingers.h5 --minutes 4 --networks ow-slr liif --scales 2 3 4
    python benchmarks/ow_slr.py images DIRECTORY --minutes 4

A series is tested on its last 30%, downsampled by cell means. The images are scikit-image's,
downsampled by bicubic interpolation, and those tested are never trained on. srcnn and edsr are
trained for ×4, so they are tested only there.
"""

import argparse
import shutil
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
from protocol import make_output, print_row, run_in_parallel

from insitu_sr.analysis.metrics import compute_psnr, convert_to_psnr
from insitu_sr.core.geometry import Array, Box
from insitu_sr.formats.dataset import select_single_variable
from insitu_sr.formats.images import read_image
from insitu_sr.formats.registry import open_dataset
from insitu_sr.models.loading import load_upscaler
from insitu_sr.models.protocols import Upscaler
from insitu_sr.reader.resampling import TargetGrid
from insitu_sr.training.datasets import count_training_steps
from insitu_sr.training.degradation import IMAGE_FILTER, degrade_field
from insitu_sr.workflows.upscale_series import make_upscale_function

TRAINING_IMAGES = (
    "astronaut.png",
    "brick.png",
    "coffee.png",
    "grass.png",
    "moon.png",
    "motorcycle_left.png",
    "rocket.jpg",
    "text.png",
)
TEST_IMAGES = ("camera.png", "chelsea.png", "coins.png", "gravel.png", "ihc.png")


def degrade_and_restore(upscaler: Upscaler, fields: Array, scale: float, filter: str) -> Array:
    """Downsample each of `fields` by `scale` with `filter`, and return them as restored by `upscaler`."""
    coarse_shape = [round(length / scale) for length in fields.shape[1:]]
    target = TargetGrid(Box.from_shape(coarse_shape), fields.shape[1:])
    upscale_window = make_upscale_function(upscaler, target, "the test data")
    result = np.empty_like(fields)
    for field, out in zip(fields, result, strict=True):
        coarse = degrade_field(field, coarse_shape, filter)
        upscale_window((coarse, coarse, coarse), out)
    return result


def compute_image_psnr(upscaler: Upscaler, image: Array, scale: float) -> float:
    """Return the PSNR of `upscaler` at `scale` on `image`, whose values are from 0 to 1."""
    image = image[:, : image.shape[1] // 4 * 4, : image.shape[2] // 4 * 4]
    result = degrade_and_restore(upscaler, image, scale, IMAGE_FILTER).clip(0, 1)
    return convert_to_psnr(float(np.square(result - image).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["series", "images"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("series", type=Path, nargs="?")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--networks", nargs="+", default=["ow-slr", "liif", "edsr", "srcnn"])
    parser.add_argument("--scales", type=float, nargs="+", default=[2, 2.4, 3, 3.9, 4, 5])
    args = parser.parse_args()
    if (args.table == "series") != (args.series is not None):
        parser.error("`series` takes a file, and `images` takes none")
    args.directory.mkdir(parents=True, exist_ok=True)

    if args.series:
        input_path = args.series
        with open_dataset(input_path) as dataset:
            series = select_single_variable(dataset.variables, None, input_path)
            truth = np.stack([series.read(step) for step in range(count_training_steps(len(series)), len(series))])

        def measure_psnr(upscaler: Upscaler, scale: float) -> float:
            return compute_psnr(truth, degrade_and_restore(upscaler, truth, scale, "mean"))
    else:
        data_directory = Path(str(files("skimage.data")))
        input_path = args.directory / "images"
        input_path.mkdir(exist_ok=True)
        for name in TRAINING_IMAGES:
            shutil.copy(data_directory / name, input_path)
        images = [read_image(data_directory / name).channels for name in TEST_IMAGES]

        def measure_psnr(upscaler: Upscaler, scale: float) -> float:
            return float(np.mean([compute_image_psnr(upscaler, image, scale) for image in images]))

    def make_model(arch: str) -> Path:
        path = args.directory / f"{input_path.stem}-{arch}-{args.minutes}.safetensors"
        return make_output(path, "train", input_path, "--arch", arch, "--preset", "cpu", "--minutes", args.minutes)

    model_paths = run_in_parallel([partial(make_model, arch) for arch in args.networks])
    print_row("PSNR, dB", *(f"×{scale:g}" for scale in args.scales))
    for upscaler in [*map(load_upscaler, model_paths), load_upscaler("bicubic"), load_upscaler("cubic")]:
        cells = [
            f"{measure_psnr(upscaler, scale):.2f}" if upscaler.scale is None or scale == upscaler.scale[0] else ""
            for scale in args.scales
        ]
        print_row(upscaler.name, *cells)


if __name__ == "__main__":
    main()
