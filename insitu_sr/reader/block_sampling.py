"""A seeded sample of a step's blocks, whose cost does not grow with their number."""

from contextlib import suppress

import numpy as np

from insitu_sr.core.geometry import Box
from insitu_sr.storage.stored_run import LostStepError, Records, StoredVariable


def read_sampled_records(variable: StoredVariable, step: int, max_count: int) -> Records:
    """Return the intact records among at most `max_count` random blocks of `variable` at `step`."""
    records: Records = {}
    with suppress(LostStepError):
        limits = variable.get_block_limits(step)
        limits = limits[np.lexsort(limits[:, 0].T)]  # The sample must not depend on the order of the ranks.
        indices = np.random.default_rng(step).permutation(len(limits))[:max_count]
        for start, stop in limits[np.sort(indices)].tolist():
            box = Box(tuple(start), tuple(stop))
            with suppress(LostStepError):
                records[box] = variable.read_record(step, box)
    return records
