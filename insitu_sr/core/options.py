"""The options of `Writer` and `put`, converted to the strings that the core parses for every binding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from insitu_sr.core.downsampling import Scale, validate_scale

type Periodic = bool | int | Sequence[int] | Sequence[bool]


@dataclass(frozen=True)
class Options:
    """An option that is None keeps its inherited value."""

    scale: Scale | None = None
    filter: str | None = None
    exact: bool | None = None
    periodic: Periodic | None = None
    max_error: float | str | None = None
    fill_value: float | None = None
    psnr: float | None = None
    value_range: float | None = None
    effort: str | None = None
    ratio: float | None = None
    max_relative_error: float | None = None
    keyframe_interval: int | None = None

    def to_option_map(self) -> dict[str, str]:
        """Return the options that are set, as strings."""
        option_map = {}
        if self.scale is not None:
            option_map["scale"] = _format_list(validate_scale(self.scale))
        if self.filter is not None:
            option_map["filter"] = str(self.filter)
        if self.exact is not None:
            option_map["exact"] = str(bool(self.exact))
        if self.periodic is not None:
            if np.size(self.periodic) and np.asarray(self.periodic).dtype.kind not in "biu":
                raise TypeError(
                    f"periodic must be True, False, axis numbers or one flag per axis, not {self.periodic!r}"
                )
            option_map["periodic"] = _format_list(self.periodic)
        for key in ("max_error", "psnr", "value_range", "effort", "ratio", "max_relative_error", "keyframe_interval"):
            if (value := getattr(self, key)) is not None:
                option_map[key] = _format_scalar(value)
        if self.fill_value is not None:
            if np.ndim(self.fill_value) or np.asarray(self.fill_value).dtype.kind not in "iuf":
                raise TypeError(f"fill_value must be a number, not {self.fill_value!r}")
            option_map["fill_value"] = str(float(self.fill_value))
        return option_map


def _format_scalar(value: object) -> str:
    """A NumPy or torch scalar is first converted to Python's type, whose string is exact."""
    return str(value.tolist() if hasattr(value, "tolist") else value)


def _format_list(value: Any) -> str:
    """A comma follows each item, so that a list of length 1 differs from a scalar."""
    if not np.ndim(value):
        return _format_scalar(value)
    return "".join(f"{item}," for item in np.ravel(value).tolist())
