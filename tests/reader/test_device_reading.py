"""`Variable.read`, and the torch code that it runs on a GPU, here on the CPU."""

import numpy as np
import pytest
import torch
from device_cases import CASES, assert_device_matches_host, write_case
from run_helpers import write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.core.geometry import Box
from insitu_sr.reader import prefetching
from insitu_sr.reader.device import device_decoding


@pytest.mark.parametrize("name", CASES)
def test_torch_code_matches_host(name, monkeypatch):
    monkeypatch.setattr(device_decoding, "BATCH_POINTS", 1 << 19)
    monkeypatch.setattr(prefetching, "PREFETCH_POINT_COUNTS", range(1 << 30))
    monkeypatch.setattr(prefetching, "get_core_count", lambda: 2)

    def read_tensor(variable, step, region):
        box = Box(tuple(item.start for item in region), tuple(item.stop for item in region))
        out = torch.from_numpy(np.full(box.shape, 7, variable.dtype))
        variable._device_reader.reconstruct_box(step, box, out)
        return out

    assert_device_matches_host(name, write_case(name), read_tensor, monkeypatch)


@pytest.fixture
def variable():
    with insitu_sr.open(write_run("run.bp", generate_waves(2, (2, 30, 41)), [[], [17], []]), "spline") as run:
        yield run["u"]


def test_read_fills_arrays_and_tensors(variable):
    region = np.s_[:, 10:25, 3:]
    expected = variable[1][region]
    np.testing.assert_array_equal(variable.read(-1), variable[1])
    strided = np.zeros((38, 15, 4), np.float32).T[::2, ::-1]
    assert variable.read(1, region, out=strided) is strided
    np.testing.assert_array_equal(strided, expected)
    tensor = variable.read(1, region, device="cpu")
    np.testing.assert_array_equal(tensor.numpy(), expected)
    assert variable.read(0, region, out=tensor) is tensor
    np.testing.assert_array_equal(tensor.numpy(), variable[0][region])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"step": 2}, IndexError, "step 2 is out of bounds"),
        ({"region": np.s_[:, :31, :]}, ValueError, "outside the grid"),
        ({"out": np.zeros((2, 30, 41))}, ValueError, "must be float32 of shape"),
        ({"out": np.broadcast_to(np.float32(0), (2, 30, 41))}, ValueError, "must be writable"),
        ({"out": np.zeros((2, 30, 41), "f4"), "device": "cpu"}, TypeError, "must be a torch tensor"),
        ({"out": torch.zeros(2, 30, 40)}, ValueError, "must be torch.float32 of shape"),
        ({"out": torch.zeros(2, 30, 41, requires_grad=True)}, ValueError, "require a gradient"),
        ({"device": "cuda:99"}, ValueError, "no device cuda:99"),
    ],
)
def test_read_rejects_invalid_arguments(variable, arguments, error, message):
    with pytest.raises(error, match=message):
        variable.read(**{"step": 0} | arguments)
