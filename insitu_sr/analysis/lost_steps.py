"""Finds the lost steps within a range, without reading the rest of the run."""

from collections.abc import Callable, Iterable

import numpy as np

from insitu_sr.core.attributes import STATIC
from insitu_sr.storage.stored_run import StoredRun, StoredVariable


def select_step_indices(variable: StoredVariable, run_steps: range) -> range:
    """Return the step indices of `variable` whose values hold at `run_steps`."""
    start, stop = np.searchsorted(variable.run_steps, (run_steps.start, run_steps.stop)).tolist()
    return range(1) if STATIC in variable.attrs else range(start, stop)


def find_lost_steps(
    run: StoredRun, names: Iterable[str], run_steps: range, is_lost: Callable[[StoredVariable, int], bool]
) -> list[int]:
    """Return those of `run_steps` that are incomplete in `run`, or at which `is_lost` holds for one of `names`."""
    lost_steps = {step for step in run.incomplete_steps if step in run_steps}
    for variable in map(run.variables.__getitem__, names):
        lost_indices = [index for index in select_step_indices(variable, run_steps) if is_lost(variable, index)]
        lost_steps.update(variable.run_steps[lost_indices].tolist())
    return sorted(lost_steps)
