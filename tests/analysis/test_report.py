import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from run_helpers import write_downsampled
from synthetic_data import generate_waves

from insitu_sr.analysis.diagnostics import Diagnostics
from insitu_sr.analysis.evaluation import evaluate_series
from insitu_sr.core.progress import ignore_progress
from insitu_sr.formats.read_options import make_series

HTML_INJECTION = "<img src=x onerror=alert(1)>&$x^$"


def compute_diagnostics(truth, result):
    truth_series, result_series = (make_series("u", values, 0, {}) for values in (truth, result))
    evaluate_series(
        truth_series, result_series, ignore_progress, (diagnostics := Diagnostics(truth_series)).observe_step
    )
    return diagnostics.components["u"]


def test_spectrum_detects_cutoff_wavenumber():
    truth = np.random.default_rng(0).normal(size=(4, 96, 128))
    passband = np.hypot(*np.ix_(np.fft.fftfreq(96), np.fft.fftfreq(128))) < 0.2
    assert compute_diagnostics(
        truth, np.fft.ifft2(np.fft.fft2(truth) * passband).real
    ).trusted_wavenumber == pytest.approx(0.19, abs=0.015)
    assert compute_diagnostics(truth, truth).trusted_wavenumber == 0.5
    assert compute_diagnostics(truth, 0 * truth).trusted_wavenumber == 0


def test_trough_does_not_set_trusted_wavenumber():
    rng = np.random.default_rng(0)
    radius = np.hypot(*np.ix_(np.fft.fftfreq(96), np.fft.fftfreq(128)))
    spectrum = np.fft.fft2(rng.normal(size=(4, 96, 128))) * ((radius < 0.02) | (radius > 0.1))
    truth, noise = np.fft.ifft2(spectrum).real, 0.05 * rng.normal(size=spectrum.shape)
    result = np.fft.ifft2(spectrum * (radius < 0.2)).real + noise
    assert compute_diagnostics(truth, result).trusted_wavenumber == pytest.approx(0.19, abs=0.015)
    assert compute_diagnostics(truth, np.fft.ifft2(spectrum * (radius < 0.02)).real + noise).trusted_wavenumber < 0.05


def test_report_gives_each_variable_its_ratio(run_cli):
    with h5py.File("in.h5", "w") as file:
        file.update(zip("uv", np.random.default_rng(0).random((2, 4, 48, 48)), strict=True))
    run_cli("reduce in.h5 run.bp --max-error 0.1")
    run_cli("evaluate in.h5 run.bp --steps 1 --report report.html")
    ratios = [float(ratio) for ratio in re.findall(r"stored at ([\d.]+):1", Path("report.html").read_text())]
    assert ratios == pytest.approx([json.loads(run_cli("info run.bp --json"))["ratio"]] * 2, rel=0.05)


def test_gradients_drift_and_histogram_match_scaled_field():
    truth = 5 + generate_waves(2, (20, 24, 28), dtype=np.float64)
    diagnostics = compute_diagnostics(truth, 0.9 * truth)
    np.testing.assert_allclose(diagnostics.gradients[1] / diagnostics.gradients[1][0], [1, 0.81, 0.01])
    assert diagnostics.drift[1] == pytest.approx(-0.1)
    assert diagnostics.error_histogram.sum() == truth.size


def test_components_are_scored_by_their_own_range(run_cli):
    truth = np.stack([generate_waves(2, (64, 48), seed) * 1e4**seed for seed in range(3)], 1)[..., None]
    np.save("u.npy", truth)
    write_downsampled("run.bp", truth)
    components = json.loads(run_cli("evaluate u.npy run.bp --json"))["components"]
    assert [component["variable"] for component in components] == ["u[0]", "u[1]", "u[2]"]
    assert [component["range"] for component in components] == pytest.approx(np.ptp(truth, (0, 2, 3, 4)))
    estimated = json.loads(run_cli("info run.bp --json"))["variables"]["u"]["estimated_component_psnr"]
    assert min(component["psnr"] for component in components) > 28
    assert estimated == pytest.approx([component["psnr"] for component in components], abs=3)


@pytest.mark.parametrize(
    "series", [generate_waves(1, (50,)), np.ones((2, 13, 14)), np.arange(3.0)], ids=["1D", "flat", "scalar"]
)
def test_report_handles_degenerate_series(run_cli, series):
    np.save("u.npy", series)
    scores = json.loads(run_cli("evaluate u.npy u.npy --time-axis 0 --report report.html --json"))
    assert [(step["psnr"], step["max_error"]) for step in scores["steps"]] == [(None, 0)] * len(series)
    visible_text = re.sub(r"<(script|style)\b.*?</\1>|<[^>]*>", " ", Path("report.html").read_text(), flags=re.DOTALL)
    assert "inf dB" in visible_text
    assert not re.search(r"\b(nan|None)\b", visible_text)
    assert "--force" in run_cli("evaluate u.npy u.npy --time-axis 0 --report report.html", expect_failure=True)


@pytest.mark.heavy
def test_slider_works_offline_and_names_are_escaped(run_cli):
    from playwright.sync_api import sync_playwright

    series = generate_waves(5, (20, 24, 28), sharpness=2)
    series[:, :, :4] = np.nan
    with h5py.File("in.h5", "w") as file:
        file.create_dataset(HTML_INJECTION, data=series).attrs["units"] = "</script><script>alert(2)</script>"
    run_cli("reduce in.h5 run.bp")
    run_cli("evaluate in.h5 run.bp --report report.html")
    assert shutil.which("chromium"), "this test needs chromium on PATH"
    with sync_playwright() as playwright:
        offline_flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline_flags).new_page()
        page_events, requests = [], []
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda payload: page_events.append(payload))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report_url := Path("report.html").absolute().as_uri())
        before = [image.screenshot() for image in page.locator(".slice").all()]
        page.locator("input").press("ArrowRight")
        after = [image.screenshot() for image in page.locator(".slice").all()]
        assert [a != b for a, b in zip(before, after, strict=True)] == [True] * 3
        assert page.locator("output").inner_text().startswith("Step 3:")
        assert page.locator("h1").inner_text().startswith(HTML_INJECTION)
    assert not page_events
    assert [url for url in requests if not url.startswith("data:")] == [report_url]
