"""Stores text, attributes that change and shapes that change as ordinary lossless variables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from insitu_sr.core.attribute_tree import serialize_changes
from insitu_sr.core.attributes import (
    AXES,
    COORDINATE,
    SHAPE_VARIABLE,
    STEP_ATTRIBUTES,
    STRINGS,
    TEXT,
    Attributes,
    extract_attributes,
    flatten_attribute,
    restore_attribute_types,
)
from insitu_sr.core.geometry import Array, Shape
from insitu_sr.formats.dataset import Dataset, Series, make_auxiliary_series
from insitu_sr.formats.read_options import make_series

type StepAttributes = Mapping[str, Attributes]  # by owner: a variable's name, or GLOBAL_OWNER

GLOBAL_OWNER = ""


def encode_text(strings: Any) -> Array:
    """Return the array `strings`, of str or bytes, as uint8 with one more axis that holds zero-padded UTF-8."""
    array = np.asarray(strings, object)
    items = [item if isinstance(item, bytes) else str(item).encode(errors="replace") for item in array.flat]
    padded = np.array(items, bytes)
    return padded.view(np.uint8).reshape(*array.shape, padded.itemsize)


def decode_text(values: Array) -> Array:
    """Return the strings along the last axis of the uint8 array `values`, as an object array of str."""
    rows = values.reshape(-1, values.shape[-1])
    strings = [row.tobytes().rstrip(b"\0").decode(errors="replace") for row in rows]
    return np.array(strings, object).reshape(values.shape[:-1])


def make_text_series(
    name: str, strings: Any, time_axis: int | None, attrs: Attributes, is_static: bool = False
) -> Series:
    """Return the text variable `name` of the array `strings`. The other parameters are those of `make_series`."""
    text_attrs: Attributes = {**attrs, TEXT: STRINGS, COORDINATE: 1}
    if AXES in attrs:
        text_attrs[AXES] = (*map(str, flatten_attribute(attrs[AXES])), f"{name}_bytes")
    return replace(make_series(name, encode_text(strings), time_axis, text_attrs, is_static), read_box=None)


def get_padding_value(dtype: np.dtype[Any]) -> float:
    """Return the value that pads an array of `dtype`."""
    return np.nan if dtype.kind == "f" else 0


def pad_array(values: Array, shape: Shape) -> Array:
    """Return `values` padded to `shape` at the end of each axis."""
    if values.shape == shape:
        return values
    padded = np.full(shape, get_padding_value(values.dtype), values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def get_padded_shape(shapes: Sequence[Shape]) -> Shape:
    """Return the smallest shape that is not empty and contains each of `shapes`."""
    return tuple(max(*lengths, 1) for lengths in zip(*shapes, strict=True))


def pad_series(series: Series, shapes: Sequence[Shape]) -> dict[str, Series]:
    """Return, by name, `series` padded to one shape and the variable that holds `shapes`, those of its steps."""
    shape = get_padded_shape(shapes)
    shape_name = f"{SHAPE_VARIABLE}.{series.name.strip('/').replace('/', ':')}"
    padded = replace(
        series,
        shape=shape,
        read=lambda step_index: pad_array(series.read(step_index), shape),
        read_box=None,
        attrs=series.attrs | {SHAPE_VARIABLE: shape_name},
    )
    shape_series = make_auxiliary_series(shape_name, np.array(shapes, np.int64), series.steps)
    return {series.name: padded, shape_name: shape_series}


def read_step_shape(dataset: Dataset, series: Series, step_index: int) -> Shape:
    """Return the shape of `series`, a variable of `dataset`, at `step_index` without its padding."""
    shapes = dataset.variables.get(str(series.attrs.get(SHAPE_VARIABLE, ""))) if series.shape else None
    shape_index = shapes.find_step_index(series.steps[step_index]) if shapes else None
    if shapes is None or shape_index is None:
        return series.shape
    return tuple(shapes.read(shape_index).tolist())


def add_step_attributes(dataset: Dataset, by_step: Sequence[StepAttributes]) -> Dataset:
    """Return `dataset` with those attributes of `by_step`, which has an entry for each step, that change."""
    if not (texts := serialize_changes(by_step)):
        return dataset
    steps = range(len(texts))
    shape = (max(map(len, texts)),)  # The JSON is ASCII.
    series = Series(
        STEP_ATTRIBUTES,
        shape,
        np.dtype(np.uint8),
        steps,
        lambda step: pad_array(encode_text(texts[step]), shape),
        {TEXT: STRINGS, COORDINATE: 1},
    )
    return replace(dataset, variables=dataset.variables | {STEP_ATTRIBUTES: series})


def read_step_attributes(dataset: Dataset, step: int) -> dict[str, Attributes]:
    """Return, by owner, the values at `step` of the attributes of `dataset` that change between steps."""
    series = dataset.variables.get(STEP_ATTRIBUTES)
    if series is None or (step_index := series.find_step_index(step)) is None:
        return {}
    by_owner = json.loads(decode_text(series.read(step_index)).item())
    return {owner: restore_attribute_types(extract_attributes(attrs)) for owner, attrs in by_owner.items()}
