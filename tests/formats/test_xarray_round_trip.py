"""Generated xarray datasets come back identical from `reduce --max-error 0` and `reconstruct`."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")

SIZES = {"level": 3, "y": 13, "x": 17}
DTYPES = ["float32", "float64", "int8", "int32", "int64", "uint16", "uint64", "bool", "str", "bytes", "date"]
TEXT = st.text('ab é"\\<=:', max_size=5)
ATTRIBUTES = st.dictionaries(
    st.sampled_from(["title", "DX", "option 1", "a=b"]),
    TEXT
    | st.sampled_from([np.int32(-7), np.float32(0.1), np.uint8(200), np.uint64(2**64 - 1), 2**62 + 1, 0.1])
    | st.sampled_from([np.int16([1, 2]), np.float32([0.5, 1e20]), ["first", "second"]]),
    max_size=3,
)


def generate_values(rng, dtype, shape):
    if dtype == "date":
        return np.datetime64("2001-01-01", "ns") + rng.integers(0, 10**17, shape).astype("m8[ns]")
    if dtype in ("str", "bytes"):
        strings = np.array(["", "né", "a longer label"])[rng.integers(0, 3, shape)]
        return np.array(strings, object) if dtype == "str" else np.strings.encode(strings)
    if dtype.startswith("float"):
        return np.where(rng.random(shape) < 0.1, np.nan, rng.standard_normal(shape)).astype(dtype)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


@st.composite
def generate_datasets(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    time_kind = draw(st.sampled_from(["nanoseconds", "noleap", "float32", "int16", "unlabelled", "scalar", "absent"]))
    step_count = draw(st.integers(1, 3))
    sizes = SIZES | ({} if time_kind in ("scalar", "absent") else {"time": step_count})
    times = {
        "nanoseconds": np.datetime64("2020-01-01", "ns") + (1 + 333_333_333 * np.arange(step_count)).astype("m8[ns]"),
        "noleap": xarray.date_range("0001-02-28", periods=step_count, calendar="noleap", use_cftime=True),
        "float32": np.arange(step_count, dtype="f4") / 10,
        "int16": np.arange(step_count, dtype="i2") * 7,
        "scalar": np.datetime64("2020-01-01T06", "ns"),
    }
    coords = {"time": times[time_kind]} if time_kind in times else {}
    optional_coords = {
        "x": np.linspace(0, 1, sizes["x"]) ** 2,
        "level": np.array(["top", "middle", "bottom"], object),
        "latitude": (("y", "x"), rng.random((sizes["y"], sizes["x"]))),
    }
    coords |= {name: values for name, values in optional_coords.items() if draw(st.booleans())}
    dims = draw(st.permutations(list(sizes)))
    variables = {"u": (dims, generate_values(rng, "float32", [sizes[name] for name in dims]), draw(ATTRIBUTES))}
    for index in range(draw(st.integers(0, 3))):
        dims = draw(st.lists(st.sampled_from(list(sizes)), unique=True, max_size=3))
        values = generate_values(rng, draw(st.sampled_from(DTYPES)), [sizes[name] for name in dims])
        variables[f"v{index}"] = dims, values, draw(ATTRIBUTES)
    dataset = xarray.Dataset(variables, coords, draw(ATTRIBUTES))
    if "time" in sizes and draw(st.booleans()):
        dataset.encoding["unlimited_dims"] = {"time"}
    return dataset


def get_attribute_types(dataset):
    owners = {"": dataset, **dataset.variables}
    return {
        (name, key): np.asarray(value).dtype for name, owner in owners.items() for key, value in owner.attrs.items()
    }


def make_dataset_of_all_types():
    rng = np.random.default_rng(0)
    variables = {
        f"{dtype}_{len(dims)}": (dims, generate_values(rng, dtype, [2, 13, 17][: len(dims)]))
        for dtype in DTYPES
        for dims in [(), ("time",), ("time", "y", "x")]
    }
    return xarray.Dataset(variables, {"time": [0.5, 1.5]})


@pytest.mark.parametrize(("source", "target"), [("nc", "nc"), ("nc", "zarr"), ("zarr", "zarr"), ("zarr", "nc")])
@settings(max_examples=10, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(dataset=generate_datasets())
def test_generated_dataset_is_identical_after_round_trip(run_cli, source, target, dataset):
    assert_round_trip(run_cli, source, target, dataset)


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_every_type_is_identical_after_round_trip(run_cli, suffix):
    assert_round_trip(run_cli, suffix, suffix, make_dataset_of_all_types())


def assert_round_trip(run_cli, source, target, dataset):
    directory = Path(tempfile.mkdtemp(dir="."))
    input_path, output_path = directory / f"in.{source}", directory / f"out.{target}"
    if source == "nc":
        dataset.to_netcdf(input_path)
    else:
        dataset.to_zarr(input_path, zarr_format=2)
    run_cli(f"reduce {input_path} {directory}/run.bp --max-error 0")
    run_cli(f"reconstruct {directory}/run.bp -o {output_path}")
    expected, actual = xarray.load_dataset(input_path), xarray.load_dataset(output_path)
    xarray.testing.assert_identical(actual, expected)
    for name, variable in expected.variables.items():
        assert variable.dtype.kind in "OUT" or actual[name].dtype == variable.dtype
    if source == target:
        assert get_attribute_types(actual) == get_attribute_types(expected)
        assert actual.encoding.get("unlimited_dims") == expected.encoding.get("unlimited_dims")
