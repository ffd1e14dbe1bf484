"""The fused downsampling kernel, and the validation of its arguments."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from insitu_sr import _core
from insitu_sr.core.array_interop import as_readable_array, empty_like, make_array_view
from insitu_sr.core.geometry import Shape

type Scale = int | Sequence[int]

_FILTERS = _core.Filter.__members__


def downsample(array: Any, scale: Scale = 4, filter: str = "mean") -> Any:
    """Downsample an array by an integer factor on each axis, in one pass and without a copy.

    Args:
        array: A float32 or float64 array. A torch or CuPy array on a GPU is downsampled there, on the
            current stream, and the result has the same library.
        scale: One factor, or one for each axis. If it does not divide an axis, the last cell is partial.
        filter: "mean" averages each coarse cell, and "trilinear" interpolates at its centre.

    >>> downsample(np.arange(10.0), scale=4).tolist()
    [1.5, 5.5, 8.5]
    """
    values = as_readable_array(array)
    factors = validate_scale(scale)
    if isinstance(factors, int):
        factors = (factors,) * values.ndim
    device_view = None if isinstance(values, np.ndarray) else make_array_view(values)
    dtype = (device_view or values).dtype
    if dtype.char not in "fd":
        raise TypeError(f"only float32 and float64 can be downsampled, not {dtype}")
    if device_view is None:
        return _core.downsample(values, factors, parse_filter(filter))
    coarse_shape = tuple(-(-length // factor) for length, factor in zip(values.shape, factors, strict=False))
    result = empty_like(values, coarse_shape)
    _core.downsample_into(device_view, factors, parse_filter(filter), make_array_view(result))
    return result


def validate_integers(name: str, values: Sequence[int]) -> Shape:
    """Return `values` as a tuple of 64-bit integers. Errors refer to the parameter `name`."""
    try:
        integers = tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name} must be a sequence of integers, not {values!r}") from None
    if any(abs(integer) >= 2**63 for integer in integers):
        raise ValueError(f"{name} {integers} is too large for 64-bit integers")
    return integers


def validate_scale(scale: Scale) -> int | Shape:
    """Return `scale` as one factor for all axes, or as a tuple with one for each axis."""
    if type(scale) is int and 1 <= scale <= _core.MAX_SCALE:  # This fast path matters for small arrays.
        return scale
    try:
        is_scalar = not np.iterable(scale)
        factors = validate_integers("scale", np.atleast_1d(scale).tolist())
    except (TypeError, ValueError):
        raise TypeError(f"scale must be an integer, or one integer for each axis, not {scale!r}") from None
    _core.check_scale(factors)
    return factors[0] if is_scalar else factors


def parse_filter(name: str) -> _core.Filter:
    """Return the downsampling filter called `name`."""
    if not isinstance(name, str) or name not in _FILTERS:
        raise ValueError(f"filter must be {' or '.join(map(repr, _FILTERS))}, not {name!r}")
    return _FILTERS[name]
