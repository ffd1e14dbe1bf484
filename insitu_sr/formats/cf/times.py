"""Converts CF dates between units, with xarray's coder."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray

from insitu_sr.core.attributes import cast_exactly
from insitu_sr.core.geometry import Array

type TimeEncoding = tuple[str, str]  # the attributes `units` and `calendar`


@contextmanager
def _translate_date_errors(encodings: Sequence[TimeEncoding]) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # xarray warns when it selects cftime or finer units
            yield
    except (ValueError, TypeError, OverflowError, KeyError):
        examples = list({calendar: (units, calendar) for units, calendar in encodings}.values())
        examples = examples if len(examples) > 1 else list(dict.fromkeys(encodings))
        listed = " and ".join(f"{units!r} ({calendar} calendar)" for units, calendar in examples[:3])
        raise ValueError(f"the files count time in {listed}, which have no common unit: reduce them apart") from None


def _decode_dates(values: Array, encoding: TimeEncoding, use_cftime: bool | None = None) -> Array:
    variable = xarray.Variable("time", values, {"units": encoding[0], "calendar": encoding[1]})
    return xarray.coders.CFDatetimeCoder(use_cftime).decode(variable).values


def _encode_dates(dates: Array, encoding: TimeEncoding, dtype: type[Any]) -> tuple[Array, TimeEncoding]:
    """xarray selects finer units if `dtype` is an integer type that cannot count `dates` in those of `encoding`."""
    variable = xarray.Variable("time", dates, {}, {"units": encoding[0], "calendar": encoding[1], "dtype": dtype})
    encoded = xarray.coders.CFDatetimeCoder().encode(variable)
    return encoded.values.astype(dtype), (encoded.attrs["units"], encoding[1])


def unify_times(times: Sequence[Array], encodings: Sequence[TimeEncoding]) -> tuple[list[Array], TimeEncoding]:
    """Return the arrays `times`, which have the `encodings`, in one encoding, and that encoding.

    It is the earliest array's, with finer units if those would round a date.
    """
    with _translate_date_errors(encodings):
        use_cftime = None
        dates = [_decode_dates(*pair) for pair in zip(times, encodings, strict=True)]
        if any(array.dtype == object for array in dates):
            use_cftime = True
            dates = [_decode_dates(*pair, use_cftime) for pair in zip(times, encodings, strict=True)]
        earliest_index = min(range(len(dates)), key=lambda index: dates[index].min())
        all_dates = np.concatenate(dates)
        encoding, dtype = encodings[earliest_index], times[earliest_index].dtype
        values, _ = _encode_dates(all_dates, encoding, np.float64)
        if dtype.kind != "f" or not np.array_equal(_decode_dates(values, encoding, use_cftime), all_dates):
            values, encoding = _encode_dates(all_dates, encoding, np.int64)
    typed_values = cast_exactly(values, dtype)
    split_indices = np.cumsum([len(array) for array in times])[:-1]
    return np.split(values if typed_values is None else typed_values, split_indices), encoding


def convert_dates(values: Array, source: TimeEncoding, target: TimeEncoding) -> Array:
    """Return the 1D `values`, which have the encoding `source`, as float64 in the encoding `target`."""
    if source == target or not values.size:
        return values.astype(np.float64)
    with _translate_date_errors([source, target]):
        return _encode_dates(_decode_dates(values, source), target, np.float64)[0]
