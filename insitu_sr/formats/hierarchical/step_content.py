"""Builds a dataset from the arrays and attributes of each of its steps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from insitu_sr.core import openpmd
from insitu_sr.core.attribute_tree import OwnedAttributes, merge_first_values
from insitu_sr.core.geometry import Array, format_shape
from insitu_sr.formats.auxiliary import GLOBAL_OWNER, add_step_attributes, get_padded_shape, pad_array, pad_series
from insitu_sr.formats.dataset import Dataset, Series, make_dataset
from insitu_sr.formats.reduction_rules import is_grid_field


def join_steps(
    arrays: Sequence[dict[str, Series]],
    attrs: Sequence[OwnedAttributes],
    times: Array | None,
    unread_names: Sequence[str],
) -> Dataset:
    """Return the dataset with `times` and `unread_names` whose step `i` has `arrays[i]` and `attrs[i]`.

    Each of the arrays is a series of one step. Those that change their shape are padded.
    """
    first_attrs = merge_first_values(attrs)
    is_openpmd = openpmd.is_openpmd(first_attrs[GLOBAL_OWNER])
    if is_openpmd and times is None:
        times = openpmd.find_times(attrs)
        times = openpmd.get_iteration_numbers(attrs) if times is None and len(attrs) > 1 else times
    parts_by_name: dict[str, dict[int, Series]] = defaultdict(dict)
    for step, step_arrays in enumerate(arrays):
        for name, part in step_arrays.items():
            parts_by_name[name][step] = part
    variables: dict[str, Series] = {}
    for name, parts in parts_by_name.items():
        first, *others = parts.values()
        first = replace(first, attrs=first_attrs[name] | first.attrs)
        variables |= _concatenate_parts(list(parts), [first, *others], pads_fields=is_openpmd)
    dataset = make_dataset(variables, times, first_attrs[GLOBAL_OWNER], unread_names)
    owners = {GLOBAL_OWNER, *variables}
    by_step = [{owner: step_attrs[owner] for owner in step_attrs if owner in owners} for step_attrs in attrs]
    return add_step_attributes(dataset, by_step[: len(dataset.times)])


def _concatenate_parts(steps: list[int], parts: list[Series], pads_fields: bool) -> dict[str, Series]:
    first = parts[0]
    shapes = [part.shape for part in parts]
    for step, part in zip(steps, parts, strict=True):
        is_pad_allowed = len(part.shape) == len(first.shape) and (pads_fields or not is_grid_field(first))
        if part.dtype != first.dtype or (part.shape != first.shape and not is_pad_allowed):
            raise ValueError(
                f"{first.name!r} changes its shape or type from {format_shape(first.shape)} {first.dtype} to "
                f"{format_shape(part.shape)} {part.dtype} at step {step}: select other variables with --var"
            )
    series = replace(first, steps=steps, read=lambda index: parts[index].read(0), read_box=None)
    if first.is_text:  # The padding of a string is zeros in any case.
        shape = get_padded_shape(shapes)
        return {first.name: replace(series, shape=shape, read=lambda index: pad_array(series.read(index), shape))}
    if len(set(shapes)) > 1 or 0 in first.shape:
        return pad_series(series, shapes)
    if first.read_box:
        series = replace(series, read_box=lambda index, box: parts[index].read_part(0, box))
    return {first.name: series}
