"""Lays out a step of a dataset as an openPMD iteration, for either output format."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from insitu_sr.core import openpmd
from insitu_sr.core.attribute_tree import NativeAttributes, expand_group_keys, restore_attributes
from insitu_sr.core.attributes import DEFAULT_GRID_GEOMETRY, RESERVED_PREFIX, Attributes, get_origin_and_spacing
from insitu_sr.core.geometry import Shape
from insitu_sr.formats.auxiliary import GLOBAL_OWNER, read_step_attributes, read_step_shape
from insitu_sr.formats.dataset import Dataset

_RECORD_PATH_KEYS = ("meshesPath", "particlesPath")  # Each names a group that every iteration must have.


class Iteration(NamedTuple):
    """One iteration. Its paths have no leading slash and no number."""

    number: int
    shapes: dict[str, Shape]  # By variable name, without padding.
    attrs: NativeAttributes  # By path, including those of the root.
    groups: set[str]  # The paths of the groups, of which constant components are one kind.


def is_openpmd_dataset(dataset: Dataset) -> bool:
    """Return whether `dataset` came from an openPMD series."""
    return openpmd.is_openpmd(dataset.attrs) and openpmd.SNAPSHOT.replace("/", ":") in dataset.attrs


def lay_out_iteration(dataset: Dataset, step: int, extra_names: Collection[str] = ()) -> Iteration:
    """Return `step` of `dataset`. `extra_names` are the datasets that the caller writes besides its variables."""
    overrides = read_step_attributes(dataset, step)
    global_attrs = expand_group_keys(dataset.attrs | overrides.get(GLOBAL_OWNER, {}))
    # A key that still has colons belongs to a group that exists only at other steps.
    attrs = {path: value for path, value in global_attrs.items() if not path.startswith(f"{openpmd.BASE_GROUP}:")}
    number = int(attrs.pop(openpmd.SNAPSHOT, step))
    shapes = {}
    variable_attrs = {}
    for name, series in dataset.variables.items():
        step_index = 0 if series.is_static else series.find_step_index(step)
        if step_index is not None and not series.is_auxiliary:
            shapes[name] = read_step_shape(dataset, series, step_index)
            variable_attrs[name] = series.attrs | overrides.get(name, {})
            own_attrs = restore_attributes(variable_attrs[name]).items()
            attrs |= {
                f"{name.lstrip('/')}/{key}": value for key, value in own_attrs if key not in DEFAULT_GRID_GEOMETRY
            }
    source_attrs = dict(attrs)
    for name, shape in shapes.items():
        attrs |= _update_geometry(source_attrs, name.lstrip("/"), shape, variable_attrs[name])
    dataset_paths = {name.lstrip("/") for name in [*shapes, *extra_names]}
    constant_paths = {path.removesuffix("/value") for path in attrs if path.endswith("/value")}
    groups = {openpmd.BASE_GROUP} | constant_paths
    groups.update(f"{openpmd.BASE_GROUP}/{attrs[key].strip('/')}" for key in _RECORD_PATH_KEYS if key in attrs)
    for path in dataset_paths | constant_paths:
        groups.update(path[:index] for index, character in enumerate(path) if character == "/")
    owners = {"", *groups, *dataset_paths}  # A record without any selected component is left out.
    attrs = {
        path: value
        for path, value in attrs.items()
        if (parts := path.rpartition("/"))[0] in owners and not parts[2].startswith(RESERVED_PREFIX)
    }
    return Iteration(number, shapes, attrs, groups - dataset_paths)


def _update_geometry(attrs: NativeAttributes, path: str, shape: Shape, variable_attrs: Attributes) -> NativeAttributes:
    """Return the entries of `attrs` that change because the component `path` is cropped or resampled to `shape`."""
    mesh = openpmd.find_mesh(attrs, path)
    declared = openpmd.get_geometry(attrs, path, shape)
    source = get_origin_and_spacing(declared, len(shape))
    target = get_origin_and_spacing(variable_attrs, len(shape))
    if not (mesh and declared and source and target):
        return {}
    changes: NativeAttributes = {
        key: np.array(shape, np.uint64)  # A constant component has the shape of the others.
        for key in attrs
        if key.startswith(f"{mesh}/") and key.endswith("/shape")
    }
    if np.array_equal(source, target):
        return changes
    order = openpmd.get_axis_order(attrs, mesh)
    axis_count = np.size(attrs[f"{mesh}/gridSpacing"])
    old_origin, old_spacing, new_origin, new_spacing = (values[-axis_count:][order] for values in (*source, *target))
    return changes | {
        f"{mesh}/gridSpacing": new_spacing,
        f"{mesh}/gridGlobalOffset": np.ravel(attrs.get(f"{mesh}/gridGlobalOffset", 0.0)) + (new_origin - old_origin),
        f"{path}/position": np.resize(attrs.get(f"{path}/position", 0.0), axis_count) * old_spacing / new_spacing,
    }
