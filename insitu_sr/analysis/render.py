"""`render`: series side by side on one colour scale, as a PNG or a GIF."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from insitu_sr.analysis.metrics import compute_valid_ranges
from insitu_sr.analysis.raycast import COLOR_COUNT, Camera, TransferFunction, cast_rays
from insitu_sr.core.attributes import get_origin_and_spacing
from insitu_sr.core.geometry import Array, format_shape
from insitu_sr.core.progress import Progress, track_progress
from insitu_sr.core.separable_filter import normalise
from insitu_sr.formats.dataset import Series
from insitu_sr.parallel.devices import resolve_device

INSET_FRACTION = 0.36  # of a panel's width
MAX_PNG_ROWS = 16
LINE_HEIGHT = 22  # of a caption, in pixels
FONT_SIZE = 14
TEXT_MARGIN = 4


@dataclass(frozen=True)
class RenderStyle:
    """The options of `render_series`."""

    size: int = 512  # of a panel's side, in pixels
    camera: Camera = field(default_factory=Camera)
    transfer: TransferFunction = field(default_factory=TransferFunction)
    limits: tuple[float, float] | None = None  # of the colour scale; by default, the range of all that is drawn
    fps: float = 10.0
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.limits and not -np.inf < self.limits[0] < self.limits[1] < np.inf:
            raise ValueError(f"the colour scale's limits {self.limits} must be finite, with the lower first")


class _FieldRenderer:
    """Draws fields on the grid of `series`."""

    def __init__(self, series: Series, style: RenderStyle) -> None:
        axes = [axis for axis, length in enumerate(series.shape) if length > 1]
        if len(axes) not in (2, 3):
            raise ValueError(
                f"{series.name!r} is {format_shape(series.shape)}, but only 2D and 3D fields can be rendered"
            )
        geometry = get_origin_and_spacing(series.attrs, len(series.shape))
        spacing = geometry[1] if geometry and (geometry[1] > 0).all() else np.ones(len(series.shape))
        self._spacing = spacing[axes].tolist()
        self._style = style
        self._device = resolve_device(style.device)

    def draw_field(self, values: Array, low: float, high: float, size: int) -> Image.Image:
        """Return an image of `values`, at most `size` pixels a side, whose colours span `low` to `high`."""
        style = self._style
        fractions = normalise(values.squeeze(), low, (high - low) or 1.0)
        if fractions.ndim == 3:
            volume = torch.from_numpy(fractions).to(self._device)
            return _convert_to_image(cast_rays(volume, self._spacing, style.camera, style.transfer, size).cpu().numpy())
        color_indices = (np.nan_to_num(fractions).clip(0, 1) * (COLOR_COUNT - 1)).round().astype(int)
        colors = np.where(np.isnan(fractions)[..., None], 1, style.transfer.get_colors()[color_indices])
        extent = np.multiply(fractions.shape, self._spacing)
        height, width = np.maximum((extent * size / extent.max()).round(), 1).astype(int).tolist()
        resampling = Image.Resampling.NEAREST if size > max(fractions.shape) else Image.Resampling.BOX
        return _convert_to_image(colors).resize((width, height), resampling)


def _convert_to_image(rgb: Array) -> Image.Image:
    return Image.fromarray((rgb.clip(0, 1) * 255).round().astype(np.uint8))


def _concatenate_images(images: Sequence[Image.Image], is_horizontal: bool) -> Image.Image:
    return Image.fromarray(np.concatenate([np.asarray(image) for image in images], axis=int(is_horizontal)))


def _draw_caption(width: int, left_text: str, right_text: str = "") -> Image.Image:
    image = Image.new("RGB", (width, LINE_HEIGHT), "white")
    canvas = ImageDraw.Draw(image)
    font = ImageFont.load_default(FONT_SIZE)
    canvas.text((TEXT_MARGIN, LINE_HEIGHT // 2), " ".join(left_text.split()), "black", font, anchor="lm")
    canvas.text((width - TEXT_MARGIN, LINE_HEIGHT // 2), right_text, "black", font, anchor="rm")
    return image


def _make_error_series(series: Series, truth: Series) -> Series:
    def read_error(step_index: int) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(np.abs(np.subtract(series.read(step_index), truth.read(step_index), dtype=np.float64)))

    return replace(series, read=read_error)


def render_series(
    panels: Sequence[tuple[str, Series]], truth: Series | None, path: Path, style: RenderStyle, progress: Progress
) -> None:
    """Draw `panels`, labelled series with one grid and the same steps, to `path` in `style`. Report to `progress`.

    If there is a `truth`, it comes first, and each panel gets an inset of its absolute error.
    """
    suffix = path.suffix.lower()
    first = panels[0][1]
    if suffix not in (".png", ".gif"):
        raise ValueError(f"the output's name must end in .png or .gif, not {suffix!r}")
    if suffix == ".png" and len(first) > MAX_PNG_ROWS:
        raise ValueError(
            f"a PNG has a row for each step, up to {MAX_PNG_ROWS}, but {len(first)} are selected: "
            "select fewer with --steps, or write a .gif"
        )
    renderer = _FieldRenderer(truth or first, style)
    columns = [(label, series, truth and _make_error_series(series, truth)) for label, series in panels]
    all_errors = [errors for _, _, errors in columns if errors]
    if truth:
        columns.insert(0, ("truth", truth, None))
    low, high = style.limits or compute_valid_ranges([series for _, series, _ in columns])[0]
    max_error = compute_valid_ranges(all_errors)[0][1] if all_errors else None
    if np.isnan([low, max_error or 0]).any():
        raise ValueError(f"{first.name!r} has no finite value")

    def draw_panel(label: str, series: Series, errors: Series | None, step_index: int) -> Image.Image:
        image = renderer.draw_field(series.read(step_index), low, high, style.size)
        if errors and max_error is not None:
            inset = renderer.draw_field(errors.read(step_index), 0, max_error, round(INSET_FRACTION * style.size))
            ImageDraw.Draw(inset).rectangle((0, 0, inset.width - 1, inset.height - 1), outline="gray")
            image.paste(inset, (image.width - inset.width, image.height - inset.height))
        caption = _draw_caption(image.width, f"{label}, step {series.steps[step_index]}")
        return _concatenate_images([caption, image], is_horizontal=False)

    def draw_rows() -> Iterator[Image.Image]:
        for step_index in track_progress(range(len(first)), f"Rendering {first.name}", progress):
            yield _concatenate_images([draw_panel(*column, step_index) for column in columns], is_horizontal=True)

    def append_color_bar(rows: list[Image.Image]) -> Image.Image:
        width = rows[0].width
        color_bar = _convert_to_image(style.transfer.get_colors()[None]).resize((width, LINE_HEIGHT // 2))
        inset_note = "" if max_error is None else f"    (insets: absolute difference, 0 to {max_error:.3g})"
        caption = _draw_caption(width, f"{low:.4g}{inset_note}", f"{high:.4g}")
        return _concatenate_images([*rows, color_bar, caption], is_horizontal=False)

    if suffix == ".png":
        append_color_bar(list(draw_rows())).save(path)
    else:
        frames = (append_color_bar([row]) for row in draw_rows())
        next(frames).save(path, save_all=True, append_images=frames, duration=1000 / style.fps, loop=0)
