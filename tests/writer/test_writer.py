import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import DOWNSAMPLED, has_spline_accuracy, read_run, write_downsampled, write_run
from synthetic_data import (
    compute_piecewise_constant_rmse,
    compute_rms,
    decompositions,
    generate_waves,
    split_into_blocks,
)

import insitu_sr
from insitu_sr import Writer, downsample
from insitu_sr.analysis.metrics import compute_psnr
from insitu_sr.core.geometry import Box

FIELD = generate_waves(1, (24, 20))[0]


@given(decompositions(), st.sampled_from(["mean", "trilinear"]), st.integers(2, 7), st.booleans())
def test_coarse_grid_is_independent_of_decomposition(decomposition, filter_name, factor, exact):
    shape, splits = decomposition
    series, scale = generate_waves(2, shape, dtype=np.float64), (factor, 4, 5)[: len(shape)]
    coarse = read_run(
        write_downsampled("run.bp", series, splits, scale=scale, filter=filter_name, exact=exact), coarse=True
    )
    error = coarse - [downsample(values, scale, filter_name) for values in series]
    assert compute_rms(error) < 1e-14 + (0 if exact else 0.7 * compute_piecewise_constant_rmse(series, scale))


@pytest.mark.parametrize("exact", [False, True])
def test_block_outside_trilinear_support_is_readable(exact):
    """The filter reads rows 1 and 2 of each cell, so the first block has no coarse values."""
    series = generate_waves(3, (24, 20))
    write_downsampled("run.bp", series, [[1], []], filter="trilinear", exact=exact)
    expected = downsample(series, (1, 4, 4), "trilinear")
    np.testing.assert_allclose(read_run("run.bp", coarse=True), expected, atol=1e-6 if exact else 0.5)


@given(decompositions(), st.data())
def test_decomposition_check_matches_brute_force_count(decomposition, data):
    shape, splits = decomposition
    blocks = split_into_blocks(shape, splits)
    for _ in range(data.draw(st.integers(0, 2))):
        block_index, shift = data.draw(st.integers(0, len(blocks) - 1)), [data.draw(st.integers(-1, 1)) for _ in shape]
        blocks[block_index] = Box.from_extent(
            np.add(blocks[block_index].start, shift).tolist(), blocks[block_index].shape
        ) & Box.from_shape(shape)
    counts = np.zeros(shape, int)
    for block in blocks:
        counts[block.slices] += 1

    def write_blocks():
        with Writer("run.bp", mode="w") as writer, writer.step():
            for block in blocks:
                writer.put("u", counts[block.slices], shape, np.minimum(block.start, shape))

    if (counts == 1).all():
        write_blocks()
        np.testing.assert_array_equal(read_run("run.bp")[0], counts)
    else:
        with pytest.raises(ValueError, match="hole" if counts[counts != 1][0] == 0 else "overlap"):
            write_blocks()


def test_variables_have_their_own_settings_times_and_attributes():
    series = generate_waves(4, (24, 20, 30))
    attrs = {"units": "µm/s", "origin": (0.5, 1.0, -2.0), "level": 3, "tags": ("a", "b"), "one": (7,), "note": ""}
    with Writer("run.bp", scale=4, attrs={"code": "<b>x</b>"}) as writer:
        for step, values in enumerate(series):
            with writer.step(time=0.1 * step**2):
                writer.put("a", values, attrs=attrs)
                if step % 2:
                    writer.put("fields/b", values, scale=(4, 5, 6), filter="trilinear", exact=True)
    with insitu_sr.open("run.bp", "spline") as run:
        a, b = run["a"], run["fields/b"]
        assert (list(run), run.attrs, a.attrs, b.attrs) == (["a", "fields/b"], {"code": "<b>x</b>"}, attrs, {})
        assert (a.scale, a.shape, b.shape) == ((4, 4, 4), series.shape, (2, 24, 20, 30))
        assert (b.run_steps.tolist(), b.times.tolist()) == ([1, 3], [0.1, 0.1 * 9])
        np.testing.assert_array_equal(b.coarse[1], downsample(series[3], (4, 5, 6), "trilinear"))


@pytest.mark.parametrize(
    "value",
    [
        np.float32(0.1),
        0.1,
        2**62 + 1,
        True,
        FIELD > 0,
        (FIELD * 99).astype(np.int16).T,
        np.ones((3, 3)) / 7,
        FIELD[0, :5],
    ],
)
def test_scalars_integers_and_tiny_arrays_are_bit_exact(value):
    with Writer("run.bp") as writer, writer.step():
        writer.put("u", value)
    assert read_run("run.bp", None).dtype == np.asarray(value).dtype
    assert read_run("run.bp", None)[0].tobytes() == np.asarray(value).tobytes()


def test_lossless_steps_and_variables_are_bit_exact():
    series = generate_waves(5, (30, 26))
    with Writer("run.bp") as writer:
        for step, values in enumerate(series):
            with writer.step(lossless=step == 2):
                writer.put("u", values)
                writer.put("kept", values[::-1, 1:-1], lossless=True)
    with insitu_sr.open("run.bp", "spline") as run:
        np.testing.assert_array_equal(run["kept"][:], series[:, ::-1, 1:-1])
        assert [np.array_equal(run["u"][step], series[step]) for step in range(5)] == [0, 0, 1, 0, 0]
        assert has_spline_accuracy(series, run["u"][:])
        np.testing.assert_allclose(run["u"].coarse[2], downsample(series[2]), atol=1e-6)


def test_failed_first_step_does_not_define_variables():
    with Writer("run.bp", attrs={"big": 2**40, "flag": True, "tiny": 1e-300}) as writer:
        with pytest.raises(ValueError, match="hole"), writer.step():
            writer.put("u", FIELD, (48, 20), (0, 0))
        with writer.step():
            writer.put("u", FIELD)
    with insitu_sr.open("run.bp") as run:
        assert (run["u"].shape, run.attrs) == ((1, 24, 20), {"big": 2**40, "flag": 1, "tiny": 1e-300})


@pytest.mark.parametrize("value", [0.0, -7.3, 3e38])
def test_constant_field_is_exact(value):
    series = np.full((2, 20, 21, 22), value, np.float32)
    np.testing.assert_array_equal(read_run(write_run("run.bp", series, [[7], [], [9]], scale=5), None), series)


@pytest.mark.parametrize("axis", [1, 4])
def test_components_on_short_axis_are_coded_independently(axis):
    units = np.array([1e-12, 1, 1e9], np.float32)
    components = [generate_waves(3, (24, 28, 32), seed) * unit for seed, unit in enumerate(units)]
    splits = [[], [10], []]
    splits.insert(axis - 1, [1])
    result = read_run(write_downsampled("run.bp", np.stack(components, axis), splits))
    for index, component in enumerate(components):
        np.testing.assert_array_equal(
            result.take(index, axis), read_run(write_downsampled("one.bp", component, [[], [10], []]))
        )


def test_short_axis_is_downsampled_only_with_per_axis_scale():
    series = generate_waves(1, (11, 12, 40))
    assert read_run(write_downsampled("run.bp", series), coarse=True).shape == (1, 11, 3, 10)
    assert read_run(write_downsampled("run.bp", series, scale=(4, 4, 4)), coarse=True).shape == (1, 3, 3, 10)


def test_put_accepts_any_memory_layout_and_retains_no_reference():
    padded = np.asfortranarray(np.pad(FIELD, 2))
    with Writer("run.bp", **DOWNSAMPLED) as writer, writer.step():
        writer.put("u", padded[2:-2, 2:-2])
        padded[...] = 0
    np.testing.assert_allclose(read_run("run.bp"), read_run(write_downsampled("plain.bp", FIELD[None])), atol=1e-5)


def test_decomposition_may_change_between_steps():
    series = generate_waves(6, (40, 40))
    with Writer("run.bp") as writer:
        for step, values in enumerate(series):
            with writer.step():
                writer.put("u", values[:0], values.shape)
                for box in split_into_blocks(values.shape, [[(13, 13, 22)[step % 3]], []]):
                    writer.put("u", values[box.slices], values.shape, box.start)
    assert (
        compute_psnr(series, read_run("run.bp")) > compute_psnr(series, read_run(write_run("plain.bp", series))) - 0.5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"block": FIELD.astype(np.float16)}, "not float16"),
        ({"block": "text"}, "the type must be"),
        ({"shape": (24, 20, 2)}, "differ in their number of axes"),
        ({"shape": (48, 20)}, "needs start"),
        ({"start": (0, 0)}, "start needs shape"),
        ({"shape": (24, 20), "start": (1, 0)}, "lies outside"),
        ({"shape": (24, 20), "start": (0,)}, "one entry for each axis"),
        ({"shape": (24.0, 20.0)}, "shape must be a sequence of integers"),
        ({"shape": (2**40, 2**40), "start": (0, 0)}, "past the limit"),
        ({"shape": (48, 20), "start": (0, 0)}, "leave a hole"),
        ({"scale": (4, 4, 4)}, "one entry for each axis"),
        ({"scale": 65}, "from 1 to 64"),
        ({"periodic": (2,)}, "names an axis"),
        ({"attrs": {"a": object()}}, "attribute 'a' must be"),
        ({"name": ""}, "name must be"),
        ({"name": "u"}, "overlap"),
        ({"name": "u", "block": FIELD.astype(float)}, "dtype float32 and float64"),
        ({"name": "u", "scale": 2}, r"scale \(4, 4\) and \(2, 2\)"),
    ],
)
def test_invalid_put_names_cause_and_loses_only_its_step(arguments, message):
    def write_step(writer, extra):
        with writer.step():
            writer.put("u", FIELD)
            if extra:
                writer.put(**{"name": "v", "block": FIELD} | extra)

    with Writer("run.bp") as writer:
        write_step(writer, None)
        with pytest.raises((TypeError, ValueError), match=message):
            write_step(writer, arguments)
        write_step(writer, None)
    assert has_spline_accuracy(np.stack([FIELD] * 2), read_run("run.bp"))


def test_out_of_order_calls_are_rejected():
    with Writer("run.bp") as writer:
        with pytest.raises(ValueError, match="inside `with"):
            writer.put("u", FIELD)
        with writer.step(), pytest.raises(ValueError, match="nested"), writer.step():
            pass
        with pytest.raises(ValueError, match="finite number"), writer.step(time=float("nan")):
            pass
    with pytest.raises(ValueError, match="is closed"), writer.step():
        pass


def test_overwrite_requires_mode_w_and_a_bp_file():
    write_run("run.bp", FIELD[None])
    with pytest.raises(FileExistsError, match="mode='w'"):
        Writer("run.bp")
    with pytest.raises(ValueError, match="scale"):
        Writer("run.bp", mode="w", scale=-1)
    with pytest.raises(ValueError, match="mode must be"):
        Writer("run.bp", mode="r")
    with pytest.raises(IsADirectoryError, match="not a BP file"):
        Writer(".", mode="w")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        Writer("missing/run.bp")
    assert len(read_run("run.bp")) == 1


def test_writing_imports_neither_torch_nor_mpi_and_adios2_still_imports():
    program = """
import sys, numpy, insitu_sr
with insitu_sr.Writer("run.bp") as writer, writer.step():
    writer.put("u", numpy.random.rand(16, 16))
assert not {"torch", "mpi4py"} & set(sys.modules)
import adios2
with adios2.FileReader("run.bp") as file:
    print(sorted(file.available_variables()))
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert process.stdout.strip() == "['packets']"
    assert not Path("run.bp/profiling.json").exists()
