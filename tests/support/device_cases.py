"""Runs on which reading into a tensor must agree with reading on the host, for the CPU and the GPU tests."""

from typing import NamedTuple

import numpy as np
from run_helpers import write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.models.pretrained import get_weights_path
from insitu_sr.reader.device import device_reading


class Case(NamedTuple):
    shape: tuple
    options: dict
    splits: list | None = None
    model: object = "spline"
    dtype: str = "f4"
    is_masked: bool = False
    uses_host: bool = False


CASES = {
    "cells in 3D": Case((70, 66, 65), {"psnr": 30}),
    "detail and components": Case((2, 60, 70), {"psnr": 70}, [[], [25], [33]], dtype="f8"),
    "masks and constant blocks": Case((120, 90), {"fill_value": 0.25}, [[20, 70], [45]], is_masked=True),
    "denoised": Case((96, 128), {"psnr": 50}, model="pretrained"),
    "bounded": Case((60, 70), {"max_error": 0.01}, uses_host=True),
    "lossless": Case((20, 30), {}, dtype="i4", uses_host=True),
    "spline": Case((24, 32, 28), {"psnr": 0, "periodic": [1]}, [[12], [], []]),
    "generator": Case((2, 64, 80), {"psnr": 0}, [[], [32], []], get_weights_path(2, 4)),
    "shared cells": Case((64, 80), {"psnr": 0}, [[30], []], is_masked=True, uses_host=True),
}


def write_case(name):
    """Write the run of the case `name`, and return its path."""
    case = CASES[name]
    series = generate_waves(5, case.shape, sharpness=1 if name == "cells in 3D" else 4).astype(case.dtype)
    if case.is_masked:
        series[:, :20] = -0.5
        series[:, 40:50, 30:60] = np.nan
        series[:, 55:60, 10:20] = 0.25
        series[:, 80:110, 8:40] = 0
    return write_run("run.bp", series, case.splits, **case.options)


def assert_device_matches_host(name, path, read_tensor, monkeypatch):
    """Compare `read_tensor(variable, step, region)` with indexing, and check where the values were computed."""
    case = CASES[name]
    uploads, upload_tensor = [], device_reading._upload_tensor
    monkeypatch.setattr(device_reading, "_upload_tensor", lambda *args: uploads.append(1) or upload_tensor(*args))
    with insitu_sr.open(path, case.model, device="cpu") as run:
        expected = run["u"][:]
    whole = tuple(slice(0, length) for length in case.shape)
    part = tuple(slice(length // 3, length - 1) for length in case.shape)
    # A GPU runs the networks in bfloat16.
    tolerance = 0 if name in ("bounded", "lossless") else 2e-5
    with insitu_sr.open(path, case.model) as run:
        for step, region in [*((step, whole) for step in range(5)), (2, part)]:
            tensor = read_tensor(run["u"], step, region)
            actual = tensor.cpu().numpy()
            assert actual.dtype == expected.dtype
            atol = tolerance if tensor.is_cpu or case.model == "spline" else 0.02
            np.testing.assert_allclose(actual, expected[step][region], rtol=0, atol=atol)
            for exact_value in (0, 0.25) if case.is_masked else ():
                np.testing.assert_array_equal(actual == exact_value, expected[step][region] == exact_value)
    assert bool(uploads) == case.uses_host
