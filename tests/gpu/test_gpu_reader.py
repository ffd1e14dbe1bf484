"""`Variable.read` into CUDA tensors. tests/reader/test_device_reading.py runs the same code on the CPU."""

import numpy as np
import pytest
import torch
from device_cases import CASES, assert_device_matches_host, write_case

import insitu_sr

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@pytest.mark.parametrize("name", CASES)
def test_gpu_read_matches_host(name, monkeypatch):
    def read_tensor(variable, step, region):
        tensor = variable.read(step, region, device="cuda")
        assert tensor.is_cuda
        assert not tensor.is_inference()
        return tensor

    assert_device_matches_host(name, write_case(name), read_tensor, monkeypatch)


@pytest.mark.parametrize("name", ["cells in 3D", "spline", "bounded"])
def test_gpu_read_fills_a_strided_tensor_on_the_current_stream(name):
    with insitu_sr.open(write_case(name), "spline") as run, torch.cuda.stream(torch.cuda.Stream()):
        out = torch.zeros((*run["u"].shape[1:], 2), device="cuda")
        with torch.autocast("cuda"):
            run["u"].read(3, out=out[..., 1])
        np.testing.assert_allclose(out[..., 1].cpu(), run["u"][3], atol=2e-5)
        assert not out[..., 0].any()
