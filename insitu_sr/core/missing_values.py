"""Missing values, as the core's MissingRule defines them: NaN, infinities, masked entries and declared markers."""

import math

import numpy as np

from insitu_sr import _core
from insitu_sr.core.attributes import Attributes, flatten_attribute
from insitu_sr.core.geometry import Array

FILL_ATTRIBUTE = _core.FILL_VALUE_ATTRIBUTE
_MIN_OUTLIER_DISTANCE = 1000  # In multiples of the range of the inliers.


def get_missing_rule(attrs: Attributes, extra_marker: float | None = None) -> _core.MissingRule:
    """Return the rule of a variable with the attributes `attrs`, in which `extra_marker` is missing too."""
    arrays = {name: flatten_attribute(value) for name, value in attrs.items()}
    numbers = {name: array.astype(float).tolist() for name, array in arrays.items() if array.dtype.kind in "iuf"}
    if extra_marker is not None:
        numbers.setdefault(FILL_ATTRIBUTE, []).append(extra_marker)
    return _core.MissingRule(numbers)


def find_missing(values: Array, attrs: Attributes) -> Array:
    """Return where `values`, of a variable with the attributes `attrs`, are missing. Outliers are not."""
    return _apply_rule(get_missing_rule(attrs), values)


def fill_masked(values: Array, fill_value: float) -> Array:
    """Return the masked array `values` with `fill_value` in its masked entries. Integers must hold it exactly."""
    kind = values.dtype.kind
    if kind == "b":
        raise TypeError("a boolean array cannot mark its masked entries: convert it to int8 and give fill_value")
    if kind in "iu":
        limits = np.iinfo(values.dtype)
        if math.isnan(fill_value):
            raise TypeError(f"a masked {values.dtype} array needs fill_value or a _FillValue attribute")
        if not (fill_value.is_integer() and abs(fill_value) < 2**53 and limits.min <= fill_value <= limits.max):
            raise ValueError(f"the fill value {fill_value:g} must be an integer below 2^53 that {values.dtype} holds")
    return np.ma.filled(values, fill_value)


def find_masked(field: Array, rule: _core.MissingRule) -> Array:
    """Return the mask of the points of `field`, of up to three axes, that training and interpolation must not use.

    They are missing by `rule`, or are outliers of which one is over 1000 times the inliers' range from the inliers.
    """
    mask = _apply_rule(rule, field)
    low, high = _core.compute_inlier_range(field, rule)
    outliers = ~mask & ((field < low) | (field > high))
    if low < high and outliers.any():
        half_distance = float(np.abs(field[outliers] / 2 - low / 2).max())  # Halved, so that it cannot overflow.
        if half_distance / (_MIN_OUTLIER_DISTANCE / 2) > high - low:
            mask |= outliers
    return mask


def _apply_rule(rule: _core.MissingRule, values: Array) -> Array:
    dtype = np.float32 if values.dtype.char in "ef" else np.float64
    missing: Array = rule.find_missing(np.asarray(values, dtype, order="C"))
    missing |= np.ma.getmask(values)
    return missing


def inpaint_masked(field: Array, mask: Array) -> Array:
    """Return `field` with the points of `mask` interpolated smoothly from the others."""
    if not mask.any():
        return field
    values = np.ascontiguousarray(np.where(mask, np.nan, field), np.float64)
    _core.inpaint(values)
    return values.astype(field.dtype, copy=False)
