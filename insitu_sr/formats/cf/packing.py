"""Packs values into the integers that their file had, where that keeps the run's error guarantee.

xarray unpacks them. Its encoder is not used, since it wraps a lossy value that lies outside the integers' range.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from insitu_sr.core.attribute_tree import parse_attributes
from insitu_sr.core.attributes import PACKING, Attributes, flatten_attribute
from insitu_sr.core.geometry import Array
from insitu_sr.core.missing_values import FILL_ATTRIBUTE
from insitu_sr.core.options import Options
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.parallel.communicator import Communicator

SCALE_KEYS = ("scale_factor", "add_offset")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
MARKER_KEYS = (FILL_ATTRIBUTE, "missing_value")
PACKING_KEYS = (*SCALE_KEYS, *RANGE_KEYS, *MARKER_KEYS, "_Unsigned")
DTYPE_KEY = "dtype"

_DEFAULT_PSNR = 40
_MIN_LEVELS_PER_TOLERANCE = 9  # Rounding then lowers the PSNR by less than 0.005 dB.


@dataclass(frozen=True)
class Packing:
    """Integers of `dtype`, with those `attrs` of their file that are among PACKING_KEYS."""

    dtype: np.dtype[np.integer]
    attrs: Attributes

    @classmethod
    def find(cls, series: Series) -> Self | None:
        """Return the packing that the attributes of `series` record, if any."""
        if PACKING not in series.attrs or series.dtype.kind != "f":
            return None
        attrs = parse_attributes(str(series.attrs[PACKING]))
        return cls(np.dtype(str(attrs.pop(DTYPE_KEY))), attrs)

    def _get_number(self, key: str, default: float) -> float:
        return float(flatten_attribute(self.attrs.get(key, default))[0])

    @property
    def step(self) -> float:
        """The distance between two adjacent unpacked values."""
        return abs(self._get_number("scale_factor", 1))

    @property
    def _value_dtype(self) -> np.dtype[np.integer]:
        kinds: dict[object, str] = {"true": "u", "false": "i"}
        return np.dtype(f"{kinds.get(self.attrs.get('_Unsigned'), self.dtype.kind)}{self.dtype.itemsize}")

    def compute_levels(self, values: Array) -> Array:
        """Return the unpacked `values` in packed units, without rounding."""
        levels: Array = np.asarray(values, np.float64) - self._get_number("add_offset", 0)
        return levels / self._get_number("scale_factor", 1)

    def compute_round_off(self, dtype: np.dtype[np.floating]) -> float:
        """Return an upper limit of the error of unpacking to `dtype`."""
        magnitude = abs(self._get_number("add_offset", 0)) + self.step * 2 ** (8 * self.dtype.itemsize - 1)
        return float(float(np.finfo(dtype).eps) * magnitude)

    def pack_values(self, values: Array) -> Array:
        """Return the nearest integers to `values`. NaN becomes a marker, and no other value does."""
        markers = [
            marker
            for key in MARKER_KEYS
            for marker in flatten_attribute(self.attrs.get(key, ())).astype(self.dtype).view(self._value_dtype).tolist()
        ]
        limits = np.iinfo(self._value_dtype)
        levels = self.compute_levels(values).clip(limits.min, limits.max)
        result = np.rint(levels)
        for marker in markers:
            lower = next(level for level in range(marker, limits.min - 2, -1) if level not in markers)
            upper = next(level for level in range(marker, limits.max + 2) if level not in markers)
            is_lower = (lower >= limits.min) & ((levels - lower < upper - levels) | (upper > limits.max))
            result = np.where(result == marker, np.where(is_lower, lower, upper), result)
        return np.nan_to_num(result, nan=[*markers, 0][0]).astype(self._value_dtype).view(self.dtype)


def plan_packing(
    dataset: Dataset, options_by_name: dict[str, Options], communicator: Communicator
) -> tuple[Dataset, dict[str, Options]]:
    """Return `dataset` and `options_by_name` as `reduce` writes them. It is collective over `communicator`.

    Rounding to the file's integers adds an error. An absolute bound is tightened until it holds after rounding too.
    If the rounding could break any other target, a variable loses its packing, so that the outputs hold floats.
    """
    variables, options_by_name = dict(dataset.variables), dict(options_by_name)
    for name, series in dataset.variables.items():
        if packing := Packing.find(series):
            if options := communicator.run_on_root(partial(_select_options, series, packing, options_by_name[name])):
                options_by_name[name] = options
            else:
                variables[name] = replace(series, attrs={k: v for k, v in series.attrs.items() if k != PACKING})
    return replace(dataset, variables=variables), options_by_name


def _select_options(series: Series, packing: Packing, options: Options) -> Options | None:
    """Return the options with which `series` meets `options` after `packing` too, or None if there are none."""
    values = series.read(0)
    levels = packing.compute_levels(values[np.isfinite(values)])
    margin = 2 * packing.compute_round_off(series.dtype)
    # The values of a lossy output that has kept the attribute lie between the levels.
    if not margin < packing.step / 4 or np.any(np.abs(levels - np.rint(levels)) * packing.step > margin):
        return None
    if options.max_error is not None and "%" not in str(options.max_error):
        bound = float(options.max_error)
        # An error below a whole number of levels stays within it, even where rounding has to avoid a marker.
        level_count = max((bound - margin) // packing.step, 0.5)
        return replace(options, max_error=min(bound, level_count * packing.step - margin))
    if options.exact or options.max_error or options.max_relative_error or options.value_range:
        return None
    is_lossless = options.scale == 1 and options.psnr is None and options.ratio is None
    min_level_count = _MIN_LEVELS_PER_TOLERANCE * 10 ** ((_DEFAULT_PSNR if options.psnr is None else options.psnr) / 20)
    return options if is_lossless or (levels.size and np.ptp(levels) >= min_level_count) else None
