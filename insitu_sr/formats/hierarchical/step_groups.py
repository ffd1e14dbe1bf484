"""HDF5 files with a numbered group or dataset for each step: finds those names, and writes them back."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import h5py

from insitu_sr.core.attribute_tree import (
    expand_group_keys,
    parse_attributes,
    restore_attributes,
    serialize_attributes,
)
from insitu_sr.core.attributes import RESERVED_PREFIX, TIME_NAME, Attributes, flatten_attribute
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.step_times import TIME
from insitu_sr.formats.auxiliary import read_step_attributes, read_step_shape
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.empty_variables import list_empty_variables
from insitu_sr.formats.file_sequence import parse_numbered_name
from insitu_sr.formats.hierarchical import hdf5_definitions
from insitu_sr.formats.hierarchical.hdf5_definitions import remove_reserved
from insitu_sr.formats.hierarchical.hdf5_items import restore_dimensions

STEP_PATH = f"{RESERVED_PREFIX}step_path"  # The variable's path, with _PLACEHOLDER instead of a step's label.
STEP_GROUPS = f"{RESERVED_PREFIX}step_groups"  # The result of `describe_step` for each step.
OUTER_GROUPS = f"{RESERVED_PREFIX}outer_groups"  # The JSON of the attributes outside the steps.

_PLACEHOLDER = "%T"
_LABEL = f"{RESERVED_PREFIX}label"  # A step's number, as its path spells it.
_TIME = f"{RESERVED_PREFIX}step_time"
_STEP_STEMS = re.compile(r"(?i)|t|time|(time_?)?step|iter(ation)?|cycle|frame|snap(shot)?|dump|out(put)?|plt")
_SUBDOMAIN_STEMS = re.compile(r"(?i).*(level|block|rank|proc|patch|domain|grid|species|chunk|tile)s?")
_MIN_SEQUENCE_LENGTH = 10  # so many numbered names are steps; fewer may be components such as u1, u2 and u3


class StepLink(NamedTuple):
    """The path of an object that belongs to one step."""

    number: float
    label: str
    variable_name: str  # the path without the step
    template: str  # the path with _PLACEHOLDER instead of `label`

    @property
    def path(self) -> str:
        return self.template.replace(_PLACEHOLDER, self.label)


def find_step_links(links: list[str]) -> dict[str, StepLink]:
    """Return those of `links` that are steps, or lie inside one. Each link must follow its parent."""
    names = {link: name for link in links if (name := parse_numbered_name(link.rpartition("/")[2]))}
    sibling_counts = Counter((link.rpartition("/")[0], name.stem) for link, name in names.items())
    steps: dict[str, StepLink] = {}
    for link in links:
        parent, separator, base_name = link.rpartition("/")
        if step := steps.get(parent):
            variable_name = f"{step.variable_name}/{base_name}".lstrip("/")
            steps[link] = step._replace(variable_name=variable_name, template=f"{step.template}/{base_name}")
        elif name := names.get(link):
            count = sibling_counts[parent, name.stem]
            is_padded = len(name.digits) > 2
            label = name.digits if name.digits in base_name else base_name  # A date's digits are not contiguous.
            template = parent + separator + _PLACEHOLDER.join(base_name.rsplit(label, 1))
            is_sequence = count >= _MIN_SEQUENCE_LENGTH or (count > 1 and is_padded)
            if _STEP_STEMS.fullmatch(name.stem) and (len(name.stem) != 1 or count > 3 or is_padded):
                steps[link] = StepLink(name.number, label, parent, template)
            elif is_sequence and not _SUBDOMAIN_STEMS.fullmatch(name.stem):
                steps[link] = StepLink(name.number, label, parent + separator + name.stem, template)
    return steps


def describe_step(label: str, time: float, attrs: Attributes) -> str:
    """Return the entry of STEP_GROUPS for the step with `label` and `time`, whose groups have `attrs`."""
    return serialize_attributes(attrs | {_LABEL: label, _TIME: time})


def find_step_groups(dataset: Dataset) -> list[Attributes] | None:
    """Return what `describe_step` recorded for each step of `dataset`, or None if a step or a variable has no path."""
    if any(not (s.is_static or s.is_auxiliary or STEP_PATH in s.attrs) for s in dataset.variables.values()):
        return None
    by_time: dict[object, list[Attributes]] = defaultdict(list)
    for entry in flatten_attribute(dataset.attrs.get(STEP_GROUPS, ()))[::-1]:
        attrs = parse_attributes(str(entry))
        by_time[attrs[_TIME]].append(attrs)
    groups = [by_time[time].pop() for time in dataset.times.tolist() if by_time[time]]
    return groups if len(groups) == len(dataset.times) else None


class StepGroupWriter:
    """Writes each step of `dataset` to `file` at the paths that it had, with its entry of `groups`."""

    def __init__(self, file: h5py.File, dataset: Dataset, groups: list[Attributes]) -> None:
        self._file = file
        self._dataset = dataset
        self._groups = groups

    def _get_path(self, name: str, attrs: Attributes, step: int) -> str:
        return str(attrs.get(STEP_PATH, name)).replace(_PLACEHOLDER, str(self._groups[step][_LABEL]))

    def define_variables(self) -> None:
        """Create all datasets and attributes."""
        times = self._dataset.exact_times
        for step in range(len(times)):
            self._define_step(step, times)
        self._define_attributes(parse_attributes(str(self._dataset.attrs[OUTER_GROUPS])))

    def _define_step(self, step: int, times: Array) -> None:
        dataset, file = self._dataset, self._file
        overrides = read_step_attributes(dataset, step)
        stored_items = []
        for name, series in dataset.variables.items():
            path = self._get_path(name, series.attrs, step)
            step_index = series.find_step_index(step)
            if not series.is_auxiliary and path not in file and (series.is_static or step_index is not None):
                shape = read_step_shape(dataset, series, step_index or 0)
                step_series = replace(series, shape=shape, attrs=series.attrs | overrides.get(name, {}))
                stored_items.append(hdf5_definitions.define_variable(file, path, step_series, None))
        time_path = self._get_path(str(dataset.attrs.get(TIME_NAME, "")), dataset.time_attrs, step)
        if time_path and time_path not in file:
            stored = file.create_dataset(time_path, data=times[step] if STEP_PATH in dataset.time_attrs else times)
            hdf5_definitions.write_attributes(stored, remove_reserved(restore_attributes(dataset.time_attrs)))
        for stored in stored_items:
            restore_dimensions(stored)
            for key in stored.attrs.keys() - remove_reserved(dict.fromkeys(stored.attrs)).keys():
                del stored.attrs[key]
        self._define_attributes(self._groups[step])

    def _define_attributes(self, attrs: Attributes) -> None:
        for variable in list_empty_variables(attrs):
            hdf5_definitions.define_empty_variable(self._file, variable)
        by_path = {
            path: value
            for path, value in remove_reserved(expand_group_keys(attrs)).items()
            if not path.endswith(f"/{TIME}") or path.removesuffix(f"/{TIME}") in self._file  # It may not be selected.
        }
        hdf5_definitions.write_attribute_tree(self._file, by_path)

    def put(self, series: Series, step: int, box: Box, values: Array) -> None:
        """Write `values` to `box` of `series` at `step`, or at all steps that have it if it is static."""
        if not series.is_auxiliary:
            steps = range(len(self._groups)) if series.is_static else [step]
            for path in dict.fromkeys(self._get_path(series.name, series.attrs, step) for step in steps):
                hdf5_definitions.write_box(self._file[path], box, values)

    def end_step(self, step: int) -> None:
        """Do nothing, since `define_variables` has created all steps."""
