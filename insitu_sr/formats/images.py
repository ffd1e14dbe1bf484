"""PNG, TIFF, BMP and JPEG through OpenCV, which also supports 16-bit colour."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from insitu_sr.core.geometry import Array

JPEG_SUFFIXES = (".jpg", ".jpeg")
TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".png", ".bmp", *TIFF_SUFFIXES, *JPEG_SUFFIXES)

# More readers support deflate than LZW, OpenCV's default.
_TIFF_PARAMETERS = [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_ADOBE_DEFLATE]


@dataclass(frozen=True)
class RasterImage:
    """An image's pixels, and their type in the file."""

    channels: Array  # [channels, rows, columns] in float32, where an integer type's maximum is 1
    dtype: np.dtype[Any]


def list_images(directory: Path) -> list[Path]:
    """Return the image files in `directory`, sorted by name. Hidden files are left out."""
    paths = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)


def read_image(path: Path) -> RasterImage:
    """Read the file `path`, which must hold one image with finite values."""
    # The first flags apply a photograph's EXIF orientation, and the last keeps an alpha channel.
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH if path.suffix.lower() in JPEG_SUFFIXES else cv2.IMREAD_UNCHANGED
    data = np.fromfile(path, np.uint8)
    try:
        pages = cv2.imdecodemulti(data, flags)[1]
    except cv2.error:
        pages = []
    if not pages:
        raise ValueError(f"{path} is not a readable PNG, TIFF, BMP or JPEG image")
    if len(pages) > 1:
        raise ValueError(f"{path} holds {len(pages)} images, not one")
    pixels = np.moveaxis(np.atleast_3d(pages[0]), -1, 0)
    if not np.isfinite(pixels).all():
        raise ValueError(f"{path} holds NaN or infinity")
    return RasterImage(np.divide(pixels, _get_white_level(pixels.dtype), dtype=np.float32), pixels.dtype)


def check_image_format(path: Path, image: RasterImage) -> None:
    """Raise ValueError if the format of `path` would lose the bit depth or transparency of `image`."""
    suffix = path.suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise ValueError(f"{path.name} must end in one of {', '.join(IMAGE_SUFFIXES)}")
    supported_types = (np.uint8, np.uint16) if suffix == ".png" else (np.uint8,)
    if suffix not in TIFF_SUFFIXES and image.dtype not in supported_types:
        raise ValueError(f"{suffix} cannot hold {image.dtype} pixels: write a .tif")
    if suffix in JPEG_SUFFIXES and len(image.channels) == 4:
        raise ValueError(f"{suffix} cannot hold transparency: write a .png")


def write_image(path: Path, image: RasterImage) -> None:
    """Write `image` in the format that the suffix of `path` names."""
    pixels = np.moveaxis(image.channels, 0, -1) * np.float32(_get_white_level(image.dtype))
    if image.dtype.kind != "f":
        pixels = pixels.round().clip(np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    parameters = _TIFF_PARAMETERS if path.suffix.lower() in TIFF_SUFFIXES else []
    is_encoded, data = cv2.imencode(path.suffix, np.ascontiguousarray(pixels, image.dtype), parameters)
    if not is_encoded:
        raise ValueError(f"{path.suffix} cannot hold an image of {pixels.shape[1]} × {pixels.shape[0]} pixels")
    path.write_bytes(data.data)


def _get_white_level(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)
