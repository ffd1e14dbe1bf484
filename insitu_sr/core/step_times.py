"""The simulation times of a series' steps."""

import numpy as np

from insitu_sr.core.geometry import Array

TIME = "time"  # The default name of the variable that holds them.


def parse_times(candidate: object, step_count: int) -> Array | None:
    """Return `candidate` as an array if it consists of `step_count` finite numbers, and otherwise None."""
    times = np.atleast_1d(np.asarray(candidate))
    is_valid = times.shape == (step_count,) and times.dtype.kind in "iuf" and np.isfinite(times).all()
    is_typed = times.dtype.kind in "iu" or times.dtype.name == "float32"
    return times.astype(times.dtype.name if is_typed else np.float64) if is_valid else None
