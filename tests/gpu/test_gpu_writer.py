"""The quality codec on a CUDA device. `make test-gpu` also runs some of these under compute-sanitizer."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from device_writing import DEVICE_CASES, DeviceCase, check_case, emulate_device, generate_smooth, write_case
from quality_helpers import assert_psnr
from run_helpers import read_run, write_run
from synthetic_data import compute_rms, generate_waves

import insitu_sr
from insitu_sr import Writer, _core
from insitu_sr.core.filesystem import get_disk_bytes

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


def copy_to_gpu(array):
    return torch.from_numpy(array).cuda()


def copy_with_ghost_cells(array):
    """Return a GPU view of `array` whose axes are reversed in memory, inside a larger allocation."""
    inner = copy_to_gpu(np.pad(array.T, 1, constant_values=np.nan).copy())[(slice(1, -1),) * array.ndim]
    return inner.permute(*reversed(range(array.ndim)))


@pytest.mark.parametrize("name", DEVICE_CASES)
def test_gpu_run_equals_host_backend_run(name):
    case = DEVICE_CASES[name]()
    actual = check_case(write_case(Path("gpu.bp"), case, copy_to_gpu), case)
    with emulate_device():
        expected = read_run(write_case(Path("cpu.bp"), case))
    assert get_disk_bytes(Path("gpu.bp")) == pytest.approx(get_disk_bytes(Path("cpu.bp")), rel=0.01)
    if "max_relative_error" not in case.options:  # The GPU's logarithm may round differently.
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("name", ["masked", "fine_float64", "ratio"])
def test_strides_and_capture_change_no_value(name, asynchronous):
    case = DEVICE_CASES[name]()
    actual = read_run(write_case("strided.bp", case, copy_with_ghost_cells, asynchronous=asynchronous))
    np.testing.assert_array_equal(actual, read_run(write_case("packed.bp", case, copy_to_gpu)))


def test_more_tile_groups_than_multiprocessors():
    row_count = 4 * torch.cuda.get_device_properties().multi_processor_count + 5
    series = np.tile(generate_smooth(2, (row_count, 2**13)), 8)
    case = DeviceCase(series, {"psnr": 50})
    result = read_run(write_case("run.bp", case, copy_to_gpu, threads=4))
    assert (np.square(result - series).mean((1, 2)) <= np.ptp(series, (1, 2)) ** 2 * 1e-5).all()


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("uses_interface", [False, True])
def test_put_is_ordered_on_caller_stream(asynchronous, uses_interface):
    series = generate_waves(4, (40, 48, 44))
    sources, busy = copy_to_gpu(series), torch.rand(4096, 4096, device="cuda")
    block, stream = torch.zeros_like(sources[0]), torch.cuda.Stream()
    interface = block.__cuda_array_interface__ | {"version": 3, "stream": stream.cuda_stream}
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), Writer("run.bp", psnr=60, asynchronous=asynchronous) as writer:
        for source in sources:
            for _ in range(5):
                busy = busy @ busy
            block.copy_(source)
            with writer.step():
                writer.put("u", SimpleNamespace(__cuda_array_interface__=interface) if uses_interface else block)
            block.zero_()
    assert_psnr(series, read_run("run.bp"), 60)


def test_whole_numbers_are_detected_on_device():
    labels = np.round(3 * generate_waves(2, (40, 48, 44)))
    np.testing.assert_array_equal(read_run(write_run("labels.bp", copy_to_gpu(labels))), labels)
    labels[:, 5, 6, 7] = 0.5
    assert_psnr(labels, read_run(write_case("run.bp", DeviceCase(labels, {}), copy_to_gpu)), 40)


def test_full_gpu_falls_back_to_host_encoder():
    series = generate_smooth(2, (128, 256, 256))
    device_series = copy_to_gpu(series)
    write_run("first.bp", device_series, psnr=0)  # It allocates the scratch memory of the statistics.
    fallback_count = _core.get_device_counters()["fallbacks"]
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device="cuda")
    try:
        result = read_run(write_run("run.bp", device_series), device="cpu")
    finally:
        del ballast
        torch.cuda.empty_cache()
    assert _core.get_device_counters()["fallbacks"] == fallback_count + 2
    assert (np.square(result - series).mean((1, 2, 3)) <= np.ptp(series, (1, 2, 3)) ** 2 * 1e-4).all()


def test_gpu_run_is_denoised_on_gpu_as_on_cpu():
    case = DeviceCase(generate_waves(4, (40, 48, 44), sharpness=2), {"psnr": 55})
    expected = read_run(write_case("run.bp", case, copy_to_gpu), None, device="cpu")[2]
    with insitu_sr.open("run.bp", device="cuda") as run:
        actual = run["u"].read(2, device="cuda").cpu().numpy()
    assert compute_rms(actual - expected) < 0.1 * compute_rms(expected - case.series[2])
