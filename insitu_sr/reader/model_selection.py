"""Selects the pretrained weights or the spline for each field of a run, without a fit."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from insitu_sr.models.compact import Compact
from insitu_sr.models.protocols import Upscaler
from insitu_sr.models.spline import Spline
from insitu_sr.models.torch_settings import isolate_torch_settings
from insitu_sr.reader.block_sampling import read_sampled_records
from insitu_sr.reader.estimation.error_sketches import SQUARED_ERROR, compare_step_sketches
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.storage.stored_run import LostStepError, Records, StoredVariable
from insitu_sr.training.datasets import RunDataset, TooFewSamplesError
from insitu_sr.training.recipes.compact import find_improved_fields, make_examples

MAX_SAMPLE_POINTS = 1 << 20  # For each field.
MAX_DECODED_CELLS = 1 << 24  # For the samples.
COMPARED_STEP_COUNT = 8
MAX_COMPARED_CELLS = 1 << 20  # In the blocks whose error sketches are compared, unless one block has more.


@isolate_torch_settings()
def select_upscalers(generator: Upscaler, variable: StoredVariable) -> Sequence[Upscaler]:
    """Return, for each field of `variable`, `generator` if it beats the spline on the samples, and else the spline."""
    if not isinstance(generator, Compact):
        return [generator] * variable.field_count
    dataset = RunDataset(variable, MAX_SAMPLE_POINTS * variable.field_count, MAX_DECODED_CELLS)
    try:
        examples = make_examples(dataset.iterate_samples(), generator.to_tensor, min_count=1)
        fields = set(find_improved_fields(generator, examples))
    except TooFewSamplesError:
        fields = set()
    if fields:
        fields -= _find_degraded_fields(generator, variable, dataset.steps)
    return [generator if field in fields else Spline() for field in range(variable.field_count)]


def _sample_blocks(variable: StoredVariable, steps: list[int]) -> dict[int, Records]:
    """Return the intact records of a seeded sample of the blocks, for each of a few of `steps`."""
    block_cell_count = variable.coarse_cell_count / variable.get_summary(steps[0]).block_count
    block_count = max(math.floor(MAX_COMPARED_CELLS / block_cell_count), 1)
    steps = steps[:: math.ceil(len(steps) / min(COMPARED_STEP_COUNT, block_count))]
    return {step: read_sampled_records(variable, step, block_count // len(steps)) for step in steps}


def _find_degraded_fields(generator: Upscaler, variable: StoredVariable, steps: list[int]) -> set[int]:
    """A few samples can miss the region that holds most of the error. The sketches of `steps` cover more of it."""
    step_records = _sample_blocks(variable, steps)
    records = [record for records in step_records.values() for record in records.values()]
    error_unit = max((sketch.range_width for record in records for sketch in record.read_error_sketches()), default=1.0)
    reconstructors = [_create_fixed_reconstructor(variable, upscaler) for upscaler in (generator, Spline())]
    excess_errors = np.zeros(variable.field_count)
    for step, sampled_records in step_records.items():
        with suppress(LostStepError):
            generator_sums, spline_sums = (
                compare_step_sketches(reconstructor, step, error_unit, sampled_records)
                for reconstructor in reconstructors
            )
            excess_errors += (generator_sums - spline_sums)[:, SQUARED_ERROR]
    return set(np.flatnonzero(excess_errors > 0).tolist())


def _create_fixed_reconstructor(variable: StoredVariable, upscaler: Upscaler) -> Reconstructor:
    return Reconstructor(variable, upscaler, lambda: ([upscaler] * variable.field_count, None))
