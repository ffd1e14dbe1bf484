"""Presents a run as a lazy Dataset, which the file formats can write."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from insitu_sr import _core
from insitu_sr.core.attributes import COORDINATE, SHAPE_VARIABLE, STEP_ATTRIBUTES, TEXT, restore_attribute_types
from insitu_sr.formats.auxiliary import add_step_attributes, read_step_attributes
from insitu_sr.formats.dataset import Dataset, Series, select_variables
from insitu_sr.models.protocols import Interpolator
from insitu_sr.reader.coordinates import resample_coordinates
from insitu_sr.reader.resampling import Factors, TargetGrid
from insitu_sr.reader.run import Run
from insitu_sr.reader.variable import ResampledVariable, Variable
from insitu_sr.storage.stored_run import LostStepError

_COARSE_CHUNK_CELLS = 16


def as_dataset(
    run: Run,
    names: Sequence[str] = (),
    *,
    scale: Factors | None = None,
    shape: Sequence[int] | None = None,
    region: Sequence[slice] | None = None,
) -> Dataset:
    """Return the variables `names` of `run`, by default all, with its coordinates.

    `scale`, `shape` and `region` select the grid, as in `Variable.regrid`.
    """
    readable_names = run.get_readable_names()
    coordinate_names = [name for name in readable_names if COORDINATE in run[name].attrs and name not in names]
    views = {
        name: resample_variable(run[name], scale, shape, region)
        for name in select_variables(dict.fromkeys(readable_names), names, run.path)
        if name not in coordinate_names
    }
    variables = {name: as_series(run[name], view) for name, view in views.items()}
    targets = [(variables[name], view.target) for name, view in views.items() if isinstance(view, ResampledVariable)]
    variables |= resample_coordinates([as_series(run[name], run[name]) for name in coordinate_names], targets)
    dataset = Dataset(variables, run.times, restore_attribute_types(run.attrs), () if names else run.stored.extras)
    if targets and STEP_ATTRIBUTES in variables:
        return _resample_step_attributes(run, dataset, {series.name: target for series, target in targets})
    return dataset


def _resample_step_attributes(run: Run, dataset: Dataset, targets: dict[str, TargetGrid]) -> Dataset:
    """Return `dataset` with each step's geometry, such as a moving window's origin, on the grids `targets`."""
    lost_steps = set(run[STEP_ATTRIBUTES].run_steps[run[STEP_ATTRIBUTES].lost_steps].tolist())
    by_step = [{} if step in lost_steps else read_step_attributes(dataset, step) for step in range(len(dataset.times))]
    for step_attrs in by_step:
        for name in step_attrs.keys() & targets.keys():
            step_attrs[name] = targets[name].transform_attributes(
                restore_attribute_types(run[name].attrs) | step_attrs[name]
            )
    variables = {name: series for name, series in dataset.variables.items() if name != STEP_ATTRIBUTES}
    return add_step_attributes(replace(dataset, variables=variables), by_step)


def resample_variable(
    variable: Variable, scale: Factors | None, shape: Sequence[int] | None, region: Sequence[slice] | None
) -> Variable | ResampledVariable:
    """Return `variable.regrid(scale, shape, region)`, or `variable` if it has no grid or all three are None."""
    has_grid = variable.ndim > 1 and TEXT not in variable.attrs and SHAPE_VARIABLE not in variable.attrs
    if not has_grid or (scale is None and shape is None and region is None):
        return variable
    try:
        return variable.regrid(scale, shape, region)
    except ValueError as error:
        raise ValueError(f"variable {variable.name!r}: {error}") from None


def as_series(variable: Variable, view: Variable | ResampledVariable) -> Series:
    """Return `view`, which is `variable` or that on another grid, as a series with the boundaries of its chunks."""
    steps = variable.run_steps.tolist()
    attrs = restore_attribute_types(view.attrs)
    series = Series(variable.name, view.shape[1:], view.dtype, steps, lambda step: view[step, ...], attrs)
    if not variable.scale or series.is_text:
        return replace(series, restart_indices=range(0, len(steps), _core.KEYFRAME_INTERVAL))
    reconstructor = variable.reconstructor
    keyframes, boundaries = variable.chunk_grid
    is_coarse = reads_neighbours = False
    with suppress(LostStepError):
        summary = reconstructor.variable.get_summary(len(steps) // 2)
        is_coarse = summary.has_coarse_fields
        is_denoised = summary.is_denoisable and reconstructor.denoised is not None
        reads_neighbours = is_denoised or (is_coarse and not isinstance(reconstructor.model, Interpolator))
    axis_boundaries: Sequence[Sequence[int]] = boundaries
    if is_coarse:  # Upscaling costs far more than decoding a block's coarse grid again.
        axis_boundaries = [
            sorted({*indices, *(range(0, indices[-1], _COARSE_CHUNK_CELLS * factor) if factor > 1 else ())})
            for indices, factor in zip(boundaries, variable.scale, strict=True)
        ]
    if isinstance(view, ResampledVariable):
        axis_boundaries = view.target.map_boundaries(axis_boundaries)
    # A generator reads the previous step, which for a keyframe is the end of the previous interval.
    restart_indices = [keyframe + reads_neighbours for keyframe in keyframes if keyframe]
    return replace(
        series, read_box=view.read_box, axis_boundaries=axis_boundaries, restart_indices=[0, *restart_indices]
    )
