"""Interprets BP files as time series: their numeric variables, their steps, their attributes and their order."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from insitu_sr.adios.bindings import bindings
from insitu_sr.adios.bp_reader import BpReader
from insitu_sr.core import openpmd
from insitu_sr.core.attribute_tree import NativeAttributes, OwnedAttributes, split_by_owner
from insitu_sr.core.geometry import Array
from insitu_sr.core.step_times import TIME, parse_times

NUMBER_PATTERN = r"\d+(?:\.\d+)?(?:[eE][-+]\d+)?"  # A step number or a time in a file name.


class StoredStep(NamedTuple):
    """The arguments with which a BpReader finds one step of a variable."""

    name: str
    step: int


class BpStep(NamedTuple):
    """A step of a BP file, or an iteration of an openPMD series."""

    variables: dict[str, StoredStep]  # By the name that the variable has at every step.
    attrs: NativeAttributes  # By path.
    iteration: int | None = None  # Set for openPMD.

    def assign_attributes(self, reader: BpReader, series_names: Collection[str]) -> OwnedAttributes:
        """Return the attributes by owner. Those of variables of `reader` that are not in `series_names` are global."""
        if self.iteration is None:
            by_owner = split_by_owner(self.attrs, series_names)
            return {owner: attrs for owner, attrs in by_owner.items() if not owner or owner in self.variables}
        shapes = {name: reader.get_shape(*stored) for name, stored in self.variables.items()}
        return openpmd.describe_iteration(self.attrs, shapes, self.iteration, series_names)


def extract_numbers(text: str) -> list[float]:
    """Return the numbers in `text`, as the sort key of a file name."""
    return [float(digits) for digits in re.findall(NUMBER_PATTERN, text)]


def is_global_numeric(reader: BpReader, name: str) -> bool:
    """Return whether the variable `name` of `reader` is a global array or scalar of real numbers."""
    global_shape_ids = bindings.ShapeID.GlobalArray, bindings.ShapeID.GlobalValue
    return reader.get_dtype(name).kind != "O" and reader.get_variable(name).ShapeID() in global_shape_ids


def read_steps(
    reader: BpReader, is_ignored: Callable[[str], bool] = lambda _: False
) -> tuple[list[BpStep], Array | None]:
    """Return the steps of `reader`, and their times or None. Variables whose names `is_ignored` are left out.

    The times come from a scalar named `time` that is written at every step. It is then omitted from the variables.
    """
    steps_by_variable = {name: steps for name, steps in reader.get_steps_by_variable().items() if not is_ignored(name)}
    final_attrs = reader.read_attributes()
    is_openpmd = openpmd.is_openpmd(final_attrs)
    if is_openpmd and any(openpmd.split_iteration(name)[0] is not None for name in [*final_attrs, *reader.names]):
        return _split_iterations(list(steps_by_variable), final_attrs), None
    step_count = max((steps[-1] + 1 for steps in steps_by_variable.values()), default=0)
    times = None
    if (
        step_count > 0
        and len(steps_by_variable.get(TIME, ())) == step_count
        and reader.get_variable(TIME).SingleValue()
        and is_global_numeric(reader, TIME)
    ):
        times = parse_times(reader.read_scalars(TIME), step_count)
        del steps_by_variable[TIME]
    variables: list[dict[str, StoredStep]] = [{} for _ in range(step_count)]
    for name, steps in steps_by_variable.items():
        for index, step in enumerate(steps):
            variables[step][name] = StoredStep(name, index)
    by_step = reader.read_step_attributes(step_count) if step_count > 1 and final_attrs else [final_attrs] * step_count
    if is_openpmd:
        return [
            BpStep(variables[step], _select_active(attrs, variables[step], step), step)
            for step, attrs in enumerate(by_step)
        ], times
    first_attrs = dict(final_attrs)
    for attrs in reversed(by_step):
        first_attrs |= attrs
    return [BpStep(variables[step], first_attrs | attrs) for step, attrs in enumerate(by_step)], times


def _split_iterations(names: list[str], attrs: NativeAttributes) -> list[BpStep]:
    """In the group-based and file-based encodings, a path contains its iteration's number."""
    attrs_by_iteration = openpmd.group_by_iteration(_remove_internal(attrs))
    variables = openpmd.group_by_iteration({name: StoredStep(name, 0) for name in names})
    root_attrs = {path: value for path, value in attrs_by_iteration[None].items() if path != f"/{openpmd.SNAPSHOT}"}
    numbers = sorted(number for number in {*attrs_by_iteration, *variables} if number is not None)
    variables[numbers[0]] |= variables[None]
    return [BpStep(variables[number], root_attrs | attrs_by_iteration[number], number) for number in numbers]


def _select_active(attrs: NativeAttributes, variable_names: Collection[str], step: int) -> NativeAttributes:
    """Return `attrs` without those of groups that exist only at earlier steps, according to the group table."""

    def is_active(owner: str) -> bool:
        return not owner or owner in variable_names or attrs.get(openpmd.GROUP_TABLE + owner, step) == step

    return {path: value for path, value in _remove_internal(attrs).items() if is_active(path.rpartition("/")[0])}


def _remove_internal(attrs: NativeAttributes) -> NativeAttributes:
    """Return `attrs` without openPMD-api's bookkeeping, and with the values that it marks as booleans."""
    return {
        path: np.bool_(value) if openpmd.BOOLEAN_MARKER + path in attrs else value
        for path, value in attrs.items()
        if not path.startswith("__")
    }
