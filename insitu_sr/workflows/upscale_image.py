"""`upscale`: one image, a colour channel at a time."""

from pathlib import Path

import numpy as np

from insitu_sr import _core
from insitu_sr.core.filesystem import atomic_output
from insitu_sr.core.geometry import Box, Shape
from insitu_sr.core.progress import Progress, track_progress
from insitu_sr.formats.images import RasterImage, check_image_format, read_image, write_image
from insitu_sr.models.loading import load_upscaler
from insitu_sr.reader.resampling import Factors, TargetGrid
from insitu_sr.workflows.upscale_series import make_upscale_function

MAX_PIXELS = 1 << 29


def upscale_image(
    input_path: Path, output_path: Path, model: str, scale: Factors | None, device: str, force: bool, progress: Progress
) -> Shape:
    """Upscale the image `input_path` by `scale` with `model` on `device`, and return the new rows and columns.

    It writes `output_path`, which `force` lets it replace, and reports to `progress`.
    """
    with atomic_output(output_path, force, input_path) as temporary_path:
        image = read_image(input_path)
        upscaler = load_upscaler(model, device)
        check_image_format(output_path, image)
        if scale is None:
            scale = upscaler.scale or _core.DEFAULT_SCALE
        target = TargetGrid.from_factors(Box.from_shape(image.channels.shape[1:]), scale)
        pixel_count = np.prod(target.shape)
        if pixel_count > MAX_PIXELS:
            raise ValueError(f"the result would have {pixel_count:,} pixels, past the limit of {MAX_PIXELS:,}")
        upscale_window = make_upscale_function(upscaler, target, str(input_path))
        result = np.empty((len(image.channels), *target.shape), np.float32)
        for channel_index in track_progress(range(len(result)), f"Upscaling {input_path.name}", progress):
            channel = image.channels[channel_index]
            upscale_window((channel, channel, channel), result[channel_index])
        write_image(temporary_path, RasterImage(result, image.dtype))
    return target.shape
