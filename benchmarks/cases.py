"""The kinds of input and the quality modes on which interfaces.py and bindings.py time the writer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from insitu_sr.core.geometry import Array

# The edges of a 3D block. The second is past the size from which the default effort is "fast".
SIZES = 64, 168
STEP_COUNT = 4
MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "psnr=60": {"psnr": 60},
    "psnr=0": {"psnr": 0},
    "ratio": {"ratio": 100},
    "bound": {"max_error": "0.1%"},
    "relative": {"max_relative_error": 0.05},
    "lossless": {"max_error": 0},
}


@dataclass(frozen=True)
class Case:
    """One kind of input."""

    ndim: int = 3
    dtype: str = "float32"
    ghost_width: int = 0
    is_fortran_order: bool = False
    component_count: int = 1  # Interleaved, on the last axis.
    is_masked: bool = False
    scale: int = 4

    def get_edge(self, size: int) -> int:
        """Return the edge of a block with about `size`³ points."""
        return round(float(size ** (3 / self.ndim)))

    def iterate_blocks(self, series: Array, size: int) -> Iterator[Array]:
        """Yield steps of the 3D `series`, mirrored to about `size`³ points. In 2D, its planes lie side by side.

        One buffer is reused, as a simulation's would be.
        """
        edge = self.get_edge(size)
        padded_shape = (*[edge + 2 * self.ghost_width] * self.ndim, self.component_count)
        buffer = np.zeros(padded_shape, self.dtype, order="F" if self.is_fortran_order else "C")
        block = buffer[(slice(self.ghost_width, self.ghost_width + edge),) * self.ndim]
        mask = np.hypot(*np.ogrid[:edge, :edge]) < 0.6 * edge
        for values in series[-STEP_COUNT:]:
            tile = values if self.ndim == 3 else np.vstack([np.hstack(list(row)) for row in np.split(values, 8)])
            padding = [(0, max(edge - length, 0)) for length in tile.shape]
            block[...] = np.pad(tile, padding, "symmetric")[(slice(edge),) * self.ndim][..., None]
            block[..., mask & self.is_masked, :] = np.nan
            yield block if self.component_count > 1 else block[..., 0]


CASES = {
    "3D float32": Case(),
    "2D": Case(ndim=2),
    "float64": Case(dtype="float64"),
    "ghost cells": Case(ghost_width=2),
    "Fortran order": Case(is_fortran_order=True),
    "interleaved": Case(component_count=2),
    "masked": Case(is_masked=True),
    "scale=5": Case(scale=5),
}
