"""These need a CUDA device. `make test-gpu` also runs them under compute-sanitizer."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import DOWNSAMPLED, read_run, write_downsampled
from synthetic_data import compute_rms, generate_fronts, generate_waves, split_into_blocks

import insitu_sr
from insitu_sr import Writer, downsample
from insitu_sr.adios import operator_config
from insitu_sr.adios.bindings import bindings
from insitu_sr.adios.bp_reader import BpReader
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.models.compact import Compact

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


def copy_to_gpu(array):
    return torch.from_numpy(array).cuda()


def write_converted(path, series, convert, splits=None, **options):
    shape = series.shape[1:]
    with Writer(path, mode="w", **DOWNSAMPLED | options) as writer:
        for values in map(convert, series):
            with writer.step():
                for box in split_into_blocks(shape, splits):
                    writer.put("u", values[box.slices], shape, box.start)
    return path


@given(st.data(), st.sampled_from([np.float32, np.float64]), st.sampled_from(["mean", "trilinear"]))
def test_kernel_downsampling_matches_cpu_for_any_view(data, dtype, filter_name):
    shape = data.draw(st.lists(st.sampled_from([1, 5, 8, 16, 23, 64]), min_size=1, max_size=3))
    scale = [data.draw(st.sampled_from([1, 2, 3, 4, 4, 5, 8])) for _ in shape]
    ghost_width, order = data.draw(st.integers(0, 4)), data.draw(st.permutations(range(len(shape))))
    padded = np.random.default_rng(0).normal(size=[n + 2 * ghost_width for n in shape]).astype(dtype)
    inner = tuple(slice(ghost_width, ghost_width + n, data.draw(st.integers(1, 2))) for n in shape)
    actual = downsample(copy_to_gpu(padded)[inner].permute(order), scale, filter_name)
    assert actual.is_cuda
    expected = downsample(padded[inner].transpose(order), scale, filter_name)
    np.testing.assert_allclose(actual.cpu(), expected, atol=20 * np.finfo(dtype).eps)


def test_kernel_keeps_nan_huge_values_components_and_large_cells():
    values = np.full((3, 64, 64, 64), 3e38, np.float32)
    values[1], values[2, 5, 6, 7] = 0.1 + generate_waves(1, (64, 64, 64))[0] / 1000, np.nan
    for scale in (1, 4, 4, 4), (1, 64, 64, 64):
        expected = downsample(values.astype(np.float64), scale)
        np.testing.assert_allclose(downsample(copy_to_gpu(values), scale).cpu(), expected, rtol=2e-6)


def test_kernel_takes_cupy_arrays_with_negative_strides():
    cupy = pytest.importorskip("cupy")
    series = generate_waves(3, (30, 41, 36))
    actual = downsample(cupy.asarray(series[0])[::-1, :, ::-1])
    assert isinstance(actual, cupy.ndarray)
    np.testing.assert_allclose(actual.get(), downsample(series[0, ::-1, :, ::-1]), atol=1e-6)
    for options in {"exact": True}, {"max_error": 0}:
        actual = read_run(write_converted("gpu.bp", series, lambda values: cupy.asarray(values)[::-1], **options))
        np.testing.assert_allclose(actual, read_run(write_downsampled("cpu.bp", series[:, ::-1], **options)), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("filter_name", ["mean", "trilinear"])
@pytest.mark.parametrize("mask_value", [None, np.nan, 1e20, "mixed"])
def test_kernel_run_matches_cpu_run(dtype, filter_name, mask_value):
    series = generate_waves(3, (40, 46, 70), dtype=dtype, sharpness=1).clip(0)
    if mask_value is not None:
        series[:, :13, 7:, 29:] = -np.inf if mask_value == "mixed" else mask_value
        series[1, 30, 5, 3:9] = np.nan if mask_value == "mixed" else mask_value
    copy_column_major = lambda values: copy_to_gpu(values.T.copy()).permute(2, 1, 0)  # noqa: E731
    for convert in copy_to_gpu, copy_column_major:
        paths = [
            write_converted(name, series, converter, [[17], [], [32]], filter=filter_name, exact=True)
            for name, converter in {"gpu.bp": convert, "cpu.bp": np.asarray}.items()
        ]
        np.testing.assert_allclose(*map(read_run, paths), atol=2e-5)
        with insitu_sr.open(paths[0], "spline") as gpu, insitu_sr.open(paths[1], "spline") as cpu:
            actual, expected = gpu["u"].estimate(), cpu["u"].estimate()
        assert (actual.rmse, actual.gradient_share) == pytest.approx((expected.rmse, expected.gradient_share), rel=1e-3)


def test_kernel_sketches_tiles_of_large_grid():
    series = generate_waves(4, (100, 90, 96), sharpness=2)
    with insitu_sr.open(write_converted("run.bp", series, copy_to_gpu), "spline") as run:
        assert run["u"].estimate().psnr == pytest.approx(compute_psnr(series, run["u"][:]), abs=1)


@pytest.mark.parametrize("bound", [0.01, "0.1%"])
def test_kernel_holds_error_bound(bound):
    series = generate_waves(3, (30, 41, 36))
    result = read_run(write_converted("run.bp", series, copy_to_gpu, [[11], [], []], max_error=bound))
    assert 0 < np.abs(result - series).max() <= (0.01 if bound == 0.01 else 0.001 * np.ptp(series))


def test_kernel_keeps_integers_and_scalars_and_rejects_other_types():
    labels = torch.arange(600, device="cuda").reshape(20, 30).T
    with Writer("run.bp") as writer, writer.step():
        writer.put("u", labels)
        writer.put("flags", labels > 77)
        writer.put("energy", torch.tensor(1.5, device="cuda", requires_grad=True))
        for dtype in torch.float16, torch.bfloat16, torch.complex64:
            with pytest.raises(TypeError, match="the type must be"):
                writer.put("bad", labels.to(dtype))
    with insitu_sr.open("run.bp") as run:
        np.testing.assert_array_equal(run["u"][0], labels.cpu())
        np.testing.assert_array_equal(run["flags"][0], (labels > 77).cpu())
        assert run["energy"][0] == 1.5


def test_launch_waits_for_caller_stream():
    values, busy = copy_to_gpu(generate_waves(1, (64, 64, 64))[0]), torch.rand(8192, 8192, device="cuda")
    delayed_values = torch.zeros_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), Writer("run.bp", exact=True) as writer, writer.step():
        for _ in range(5):
            busy = busy @ busy
        delayed_values.copy_(values)
        coarse = downsample(delayed_values)
        writer.put("u", delayed_values)
    torch.cuda.synchronize()
    assert torch.equal(coarse, downsample(values))
    np.testing.assert_allclose(read_run("run.bp", coarse=True)[0], coarse.cpu(), atol=1e-6)


def test_gpu_fit_is_deterministic_and_matches_cpu(cache_directory):
    series = generate_fronts(24, (48, 48, 64))
    write_downsampled("run.bp", series, periodic=[1])
    first = read_run("run.bp", None, device="cuda")
    assert compute_psnr(series, first) > compute_psnr(series, read_run("run.bp")) + 0.5
    assert compute_rms(read_run("run.bp", None, device="cpu") - first) < 0.1 * compute_rms(
        first - series
    )  # under 0.05 dB
    for path in cache_directory.iterdir():
        path.unlink()
    np.testing.assert_array_equal(read_run("run.bp", None, device="cuda"), first)


@pytest.mark.parametrize("arch", ["compact", "doubleunet", "ssr-tvd", "srresnet", "ow-slr", "liif", "edsr", "srcnn"])
def test_every_generator_trains_on_gpu_and_matches_cpu(run_cli, arch):
    series = generate_fronts(6, (40, 48, 44))
    np.save("u.npy", series)
    run_cli(f"train u.npy -o model --arch {arch} --preset cpu --iterations 5 --device cuda")
    write_downsampled("run.bp", series[:2])
    assert compute_rms(read_run("run.bp", "model", device="cuda") - read_run("run.bp", "model", device="cpu")) < 2e-4


@pytest.mark.parametrize("arch", ["compact", "doubleunet"])
@pytest.mark.parametrize("suffix", [".pt2", ".pt"])
def test_exported_model_reconstructs_on_gpu(run_cli, arch, suffix):
    if suffix == ".pt" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    series = generate_fronts(12, (40, 48, 44))
    np.save("u.npy", series)
    run_cli(f"train u.npy -o model --arch {arch} --preset cpu --iterations 60")
    run_cli(f"export model -o generator{suffix}")
    write_converted("run.bp", series[:2], copy_to_gpu)
    run_cli(f"reconstruct run.bp -o result.npy --model generator{suffix} --device cuda")
    assert compute_rms(np.load("result.npy") - read_run("run.bp", "model", device="cpu")) < 1e-4


def test_out_of_memory_reduces_tile_size(run_cli, monkeypatch):
    np.save("u.npy", generate_fronts(12, (40, 48, 44)))
    run_cli("train u.npy -o model --iterations 20")
    write_downsampled("run.bp", generate_waves(1, (256, 256, 256)))
    expected, tiles, original_method = read_run("run.bp", "model"), [], Compact.restore_box
    monkeypatch.setattr(Compact, "restore_box", lambda *args: tiles.append(args[-1].size) or original_method(*args))
    torch.cuda.empty_cache()
    byte_limit = torch.cuda.memory_reserved() + (150 << 20)
    torch.cuda.set_per_process_memory_fraction(byte_limit / torch.cuda.get_device_properties().total_memory)
    try:
        np.testing.assert_allclose(read_run("run.bp", "model"), expected, atol=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert min(tiles) < expected.size


@pytest.mark.parametrize("shape", [(30, 41, 36), (500,)])
def test_plugin_accepts_device_pointer(monkeypatch, shape):
    monkeypatch.setenv("ADIOS2_PLUGIN_PATH", str(operator_config.PLUGIN_DIRECTORY))
    Path("adios2.xml").write_text(
        operator_config.format_xml_config("output", ["u", "v"], {"order": "c", "exact": "true"})
    )
    values = generate_waves(1, shape)[0]
    device_values, adios_object = copy_to_gpu(values), bindings.ADIOS("adios2.xml")
    # PyPI's ADIOS2 has no CUDA, so the device pointer is wrapped in a NumPy array that only the plugin reads.
    device_view = np.ctypeslib.as_array((ctypes.c_float * values.size).from_address(device_values.data_ptr())).reshape(
        shape
    )
    io = adios_object.DeclareIO("output")
    engine = io.Open("out.bp", bindings.Mode.Write)
    for name, array in {"u": device_view, "v": values}.items():
        engine.Put(
            io.DefineVariable(name, values, list(shape), [0] * len(shape), list(shape)),
            array,
            bindings.Mode.Sync,
        )
    engine.Close()
    file = BpReader(Path("out.bp"))
    assert (len(file.read_payload("u", 0, (0,) * len(shape))) < values.nbytes / 20) == (len(shape) > 1)
    np.testing.assert_allclose(file.read_array("u", 0, shape), file.read_array("v", 0, shape), atol=1e-5)
