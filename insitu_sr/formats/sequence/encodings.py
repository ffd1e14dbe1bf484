"""Gives one meaning to stored numbers whose attributes differ between members: dates and missing values."""

from collections.abc import Sequence

import numpy as np

from insitu_sr.core.attributes import PACKING, TIME_NAME, Attributes, flatten_attribute
from insitu_sr.core.geometry import Array
from insitu_sr.core.missing_values import FILL_ATTRIBUTE, find_missing
from insitu_sr.formats.auxiliary import GLOBAL_OWNER
from insitu_sr.formats.sequence.catalog import Catalog, MemberSummary

type TimeEncoding = tuple[str, str]  # the attributes `units` and `calendar`

TIME_PREFIX = f"{TIME_NAME}."
_MISSING_KEYS = (FILL_ATTRIBUTE, "missing_value", "valid_range", "valid_min", "valid_max")


def _get_time_encoding(attrs: Attributes, prefix: str = "") -> TimeEncoding:
    return str(attrs.get(f"{prefix}units", "")), str(attrs.get(f"{prefix}calendar", "standard"))


def unify_member_times(catalog: Catalog, summaries: Sequence[MemberSummary]) -> tuple[list[Array], TimeEncoding | None]:
    """Return the times of each of `summaries` in one encoding, and that encoding if any time was converted."""
    times = [summary.times for summary in summaries]
    encodings = {
        index: encoding
        for index, summary in enumerate(summaries)
        if (encoding := _get_time_encoding(catalog.get_attributes(summary, GLOBAL_OWNER), TIME_PREFIX))[0]
    }
    distinct_encodings = sorted(set(encodings.values()))
    if len(distinct_encodings) < 2:
        return times, None
    if not all(" since " in units for units, _ in distinct_encodings):
        listed = " and ".join(repr(units) for units, _ in distinct_encodings[:3])
        raise ValueError(f"the files count time in {listed}, which are not all dates: reduce them apart")
    from insitu_sr.formats.cf.times import unify_times  # it imports xarray

    converted_times, encoding = unify_times([times[index] for index in encodings], list(encodings.values()))
    for index, converted in zip(encodings, converted_times, strict=True):
        times[index] = converted
    return times, encoding


class ValueConverter:
    """Converts the values of the variable `name` in each of `summaries`, of which the first is the earliest.

    `time_encoding` is that of the joined times, if they were converted.

    Attributes:
        dtype: The type of the converted values.
        converts_dates: Whether the members count its dates in different units.
        is_needed: Whether `convert_values` changes more than the type.
        overrides: The attributes that describe the converted values. None removes one.
    """

    def __init__(
        self, catalog: Catalog, summaries: Sequence[MemberSummary], name: str, time_encoding: TimeEncoding | None
    ) -> None:
        self._catalog = catalog
        self._name = name
        first = summaries[0]
        self._first_attrs = catalog.get_attributes(first, name)
        self.dtype = np.result_type(*{summary.layouts[name].dtype for summary in summaries})
        self.overrides: dict[str, object] = {}
        self._target_encoding: TimeEncoding | None = None
        encodings = {self._get_encoding(summary) for summary in summaries}
        if len(encodings) > 1 and all(" since " in units for units, _ in encodings):
            follows_time = self._get_encoding(first) == self._get_axis_encoding(first)
            self._target_encoding = (time_encoding if follows_time else None) or self._get_encoding(first)
            self.dtype = np.dtype(np.float64)
            self.overrides = {"calendar": self._first_attrs.get("calendar")}
            self.overrides["units"] = self._target_encoding[0] if "units" in self._first_attrs else None
        markers = {
            repr([catalog.get_attributes(summary, name).get(key) for key in _MISSING_KEYS]) for summary in summaries
        }
        if len({catalog.get_attributes(summary, name).get(PACKING) for summary in summaries}) > 1:
            self.overrides[PACKING] = None
        self.converts_dates = self._target_encoding is not None
        self.is_needed = self.converts_dates or len(markers) > 1
        if self.is_needed and self.dtype.kind == "f":
            self.overrides |= dict.fromkeys(_MISSING_KEYS) | {FILL_ATTRIBUTE: np.nan}
        elif self.is_needed:
            self.overrides |= {key: self._first_attrs.get(key) for key in _MISSING_KEYS}

    def _get_axis_encoding(self, summary: MemberSummary) -> TimeEncoding:
        return _get_time_encoding(self._catalog.get_attributes(summary, GLOBAL_OWNER), TIME_PREFIX)

    def _get_encoding(self, summary: MemberSummary) -> TimeEncoding:
        """The bounds of the times inherit their units and calendar."""
        attrs = self._catalog.get_attributes(summary, self._name)
        global_attrs = self._catalog.get_attributes(summary, GLOBAL_OWNER)
        if self._name not in (global_attrs.get(f"{TIME_PREFIX}{key}") for key in ("bounds", "climatology")):
            return _get_time_encoding(attrs)
        units, calendar = self._get_axis_encoding(summary)
        return _get_time_encoding({"units": units, "calendar": calendar} | attrs)

    def convert_values(self, summary: MemberSummary, values: Array) -> Array:
        """Return `values`, which the member of `summary` holds, as the joined variable holds them."""
        if not self.is_needed or not values.size:
            return values.astype(self.dtype, copy=False)
        attrs = self._catalog.get_attributes(summary, self._name)
        is_missing = find_missing(np.atleast_1d(values), attrs).reshape(values.shape)
        result = values.astype(self.dtype)
        if self._target_encoding:
            from insitu_sr.formats.cf.times import convert_dates  # it imports xarray

            result[~is_missing] = convert_dates(values[~is_missing], self._get_encoding(summary), self._target_encoding)
        if self.dtype.kind == "f":
            result[is_missing & np.isfinite(values)] = np.nan
            return result
        marker = self._first_attrs.get(FILL_ATTRIBUTE, self._first_attrs.get("missing_value"))
        if marker is not None:
            result[is_missing] = flatten_attribute(marker)[0]
        if not np.array_equal(find_missing(np.atleast_1d(result), self._first_attrs).reshape(values.shape), is_missing):
            raise ValueError(
                f"the integers {self._name!r} in {summary.member.name} cannot take the first file's markers of "
                "missing values: select other variables with --var"
            )
        return result
