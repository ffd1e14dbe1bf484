"""`evaluate --report`: one self-contained HTML page."""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from insitu_sr.analysis.diagnostics import ERROR_BIN_EDGES, MAX_TRUSTED_ERROR_POWER, ComponentDiagnostics, Diagnostics
from insitu_sr.analysis.evaluation import Evaluation
from insitu_sr.core.geometry import Array, format_shape
from insitu_sr.formats.dataset import Series

_COLOR_COUNT = 255  # of a colour scale; the palette's last entry marks missing values
_MISSING_RGB = (160, 160, 160)
_VALUE_COLORMAP = "viridis"
_ERROR_COLORMAP = "RdBu_r"
_BLUE = "#1f62a8"
_ORANGE = "#d1600f"
_GREY = "#444444"


def describe_variable(
    evaluation: Evaluation, diagnostics: Diagnostics, truth: Series, ratio: float | None
) -> dict[str, Any]:
    """Return the page's content for the variable `truth`, from its `evaluation` and `diagnostics`.

    Its compression `ratio` is None unless the result is a run.
    """
    components = evaluation.components or [evaluation]
    return {
        "name": evaluation.variable,
        "units": truth.attrs.get("units"),
        "grid": format_shape(truth.shape),
        "step_count": len(truth),
        "ratio": ratio,
        "sections": [_describe_component(item, diagnostics.components[item.variable]) for item in components],
    }


def render_report(variables: Sequence[Mapping[str, Any]], truth_path: Path, result_path: Path) -> str:
    """Return the HTML that compares `result_path` with `truth_path`. `variables` come from `describe_variable`."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    ramp = np.linspace(0, 1, _COLOR_COUNT)[None]
    return environment.get_template("report.html").render(
        variables=variables,
        truth=truth_path.name,
        result=result_path.name,
        max_trusted_error_power=MAX_TRUSTED_ERROR_POWER,
        color_bars=[_encode_image(ramp, colormap) for colormap in (_VALUE_COLORMAP, _ERROR_COLORMAP)],
    )


def _describe_component(evaluation: Evaluation, diagnostics: ComponentDiagnostics) -> dict[str, Any]:
    truth_gradient, result_gradient, error_gradient = np.sum(list(diagnostics.gradients.values()), 0).tolist()
    errors = {step: actual - expected for step, (expected, actual) in diagnostics.slices.items()}
    error_limit = max((float(np.nanmax(np.abs(error), initial=0)) for error in errors.values()), default=0) or 1.0
    frames = [
        {
            "step": step,
            "psnr": f"{evaluation.steps[step].psnr:.1f}",
            "images": [
                *(_encode_image(values, _VALUE_COLORMAP) for values in slices),
                _encode_image(0.5 + errors[step] / error_limit / 2, _ERROR_COLORMAP),
            ],
        }
        for step, slices in diagnostics.slices.items()
    ]
    return {
        "evaluation": evaluation,
        "worst_step": min(evaluation.steps.items(), key=lambda item: item[1].psnr),
        "trusted_wavenumber": diagnostics.trusted_wavenumber,
        "gradient_error": math.sqrt(error_gradient / truth_gradient) if truth_gradient else 0.0,
        "gradient_energy_ratio": result_gradient / truth_gradient if truth_gradient else 1.0,
        "drift": max(map(abs, diagnostics.drift.values())),
        "plane": diagnostics.plane,
        "error_limit": error_limit * evaluation.error_unit,
        "frames": frames,
        "plots": _encode_plots(evaluation, diagnostics),
    }


def _encode_plots(evaluation: Evaluation, diagnostics: ComponentDiagnostics) -> dict[str, str]:
    scores = evaluation.steps.items()
    gradient_errors = {
        step: 100 * math.sqrt(error / truth) if truth else 0
        for step, (truth, _, error) in diagnostics.gradients.items()
    }
    draw_functions = {
        "PSNR, dB": partial(_draw_by_step, {step: score.psnr for step, score in scores}),
        "SSIM": partial(_draw_by_step, {step: score.ssim for step, score in scores}),
        "Maximum error": partial(_draw_by_step, {step: score.max_error for step, score in scores}),
        "Histogram of the error": partial(_draw_histogram, diagnostics.error_histogram),
        "Power spectra": partial(_draw_spectra, diagnostics),
        "Gradient error, %": partial(_draw_by_step, gradient_errors),
        "Relative error of the field's sum": partial(_draw_by_step, diagnostics.drift),
    }
    return {title: _encode_plot(draw) for title, draw in draw_functions.items()}


def _draw_by_step(values: Mapping[int, float], axes: Axes) -> None:
    axes.plot(list(values), list(values.values()), ".-", color=_BLUE)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_histogram(counts: Array, axes: Axes) -> None:
    used_bins = np.flatnonzero(counts)
    if used_bins.size:
        edges = ERROR_BIN_EDGES[used_bins[0] : used_bins[-1] + 2]
        density = counts[used_bins[0] : used_bins[-1] + 1] / np.diff(edges) / counts.sum()
        axes.stairs(density, 100 * edges, fill=True, color=_BLUE)
        axes.set(yscale="log", xlabel="result − truth, % of the range")


def _draw_spectra(diagnostics: ComponentDiagnostics, axes: Axes) -> None:
    wavenumbers, powers = diagnostics.spectra
    for power, label, color in zip(powers, ("truth", "result", "error"), (_GREY, _BLUE, _ORANGE), strict=True):
        if power.any():
            axes.loglog(wavenumbers, power, label=label, color=color)
    if powers.any():
        first_untrusted = max(diagnostics.trusted_wavenumber, wavenumbers[0])
        axes.axvspan(first_untrusted, 0.5, color=_ORANGE, alpha=0.1, label="not to be trusted")
        axes.legend(fontsize=8)
    axes.set_xlabel("cycles per grid point")


def _encode_plot(draw: Callable[[Axes], None]) -> str:
    figure = Figure(figsize=(4, 2.7))
    axes = figure.add_axes((0.17, 0.18, 0.79, 0.74))
    axes.grid(alpha=0.3)
    draw(axes)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    return _make_data_url(png)


def _encode_image(fractions: Array, colormap: str) -> str:
    """Return a data URL for `fractions`, from 0 to 1, in `colormap`. The first row is at the bottom."""
    color_indices = np.where(np.isnan(fractions), _COLOR_COUNT, (fractions.clip(0, 1) * (_COLOR_COUNT - 1)).round())
    image = Image.fromarray(color_indices[::-1].astype(np.uint8))
    colors = colormaps[colormap](np.linspace(0, 1, _COLOR_COUNT), bytes=True)[:, :3]
    image.putpalette([*colors.ravel().tolist(), *_MISSING_RGB])
    png = io.BytesIO()
    image.save(png, "png")
    return _make_data_url(png)


def _make_data_url(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
