"""The rules of the openPMD standard, which are the same in HDF5 and in BP.

A record keeps its path without the iteration's number, as in the standard's variable-based encoding.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from insitu_sr.core.attribute_tree import NativeAttributes, OwnedAttributes, split_by_owner
from insitu_sr.core.attributes import AXES, COMPONENT_AXES, LOSSLESS, Attributes, as_attribute
from insitu_sr.core.geometry import Array, Shape
from insitu_sr.core.step_times import parse_times

BASE_GROUP = "data"  # The standard fixes basePath to /data/%T/.
SNAPSHOT = f"{BASE_GROUP}/snapshot"  # The attribute that holds the iteration's number.
GROUP_TABLE = "__openPMD_groups"  # openPMD-api's BP attributes that give the last step at which each group existed.
BOOLEAN_MARKER = "__is_boolean__"  # The prefix of openPMD-api's BP attributes that mark another one as boolean.
_ITERATION_PATH = re.compile(rf"(/?{BASE_GROUP})/(\d+)(/.*)?")


def is_openpmd(attribute_names: Collection[str]) -> bool:
    """Return whether a file whose root has `attribute_names` declares that it follows the standard."""
    return all(name in attribute_names or f"/{name}" in attribute_names for name in ("openPMD", "basePath"))


def split_iteration(path: str) -> tuple[int | None, str]:
    """Return the number of the iteration that `path` is in, or None, and `path` without that number."""
    match = _ITERATION_PATH.fullmatch(path)
    return (int(match[2]), match[1] + (match[3] or "")) if match else (None, path)


def group_by_iteration[T](by_path: Mapping[str, T]) -> dict[int | None, dict[str, T]]:
    """Group the entries of `by_path` by the results of `split_iteration`."""
    groups: dict[int | None, dict[str, T]] = defaultdict(dict)
    for path, value in by_path.items():
        number, shared_path = split_iteration(path)
        groups[number][shared_path] = value
    return groups


def describe_iteration(
    by_path: Mapping[str, Any], shapes: Mapping[str, Shape], number: int, series_names: Collection[str]
) -> OwnedAttributes:
    """Return the attributes of one iteration by owner, with each mesh component's origin, spacing and axes.

    Args:
        by_path: The attributes of the root and of the iteration, with no number in their paths.
        shapes: The shape of each of the iteration's datasets.
        number: The iteration's number, unless the attribute `snapshot` gives it.
        series_names: The datasets that are variables. The attributes of the others are global.
    """
    attrs = {path.lstrip("/"): _decode_text(value) for path, value in by_path.items()}
    attrs[SNAPSHOT] = np.uint64(np.ravel(attrs.get(SNAPSHOT, number))[0])
    for name, shape in shapes.items():
        path = name.lstrip("/")
        attrs.pop(f"{path}/shape", None)  # BP cannot delete these if the component was constant in an earlier step.
        attrs.pop(f"{path}/value", None)
        if 0 in shape:  # The standard's constant component can be empty, unlike a variable.
            attrs |= {f"{path}/shape": np.array(shape, np.uint64), f"{path}/value": 0.0}
    names = {name.lstrip("/"): name for name in series_names if name in shapes and 0 not in shapes[name]}
    by_owner = split_by_owner(attrs, names)
    particles_prefix = f"{BASE_GROUP}/{str(attrs.get('particlesPath', 'particles')).strip('/')}/"
    for path, name in names.items():
        by_owner[path] |= (
            {LOSSLESS: 1} if path.startswith(particles_prefix) else get_geometry(attrs, path, shapes[name])
        )
    return {names.get(owner, owner): owner_attrs for owner, owner_attrs in by_owner.items()}


def _decode_text(value: Any) -> Any:
    return as_attribute(value) if np.asarray(value).dtype.kind == "S" else value


def find_mesh(attrs: NativeAttributes, path: str) -> str | None:
    """Return the path of the mesh record of the component `path`. A scalar record is its own component."""
    return next((mesh for mesh in (path, path.rpartition("/")[0]) if f"{mesh}/gridSpacing" in attrs), None)


def get_axis_order(attrs: NativeAttributes, mesh: str) -> slice:
    """Return the slice that converts between the order of the lists of `mesh` and that of the stored axes."""
    return slice(None, None, -1 if attrs.get(f"{mesh}/dataOrder") == "F" else 1)


def get_geometry(attrs: NativeAttributes, path: str, shape: Shape) -> Attributes:
    """Return the origin, spacing and axes of the component `path` of `shape`, in the file's own length unit."""
    if (mesh := find_mesh(attrs, path)) is None:
        return {}
    order = get_axis_order(attrs, mesh)
    spacing, offset, position, labels = (
        np.ravel(attrs.get(key, 0.0))[order]
        for key in (f"{mesh}/gridSpacing", f"{mesh}/gridGlobalOffset", f"{path}/position", f"{mesh}/axisLabels")
    )
    mode_axis_count = len(shape) - len(spacing)  # The geometry thetaMode has a leading axis of azimuthal modes.
    if mode_axis_count < 0 or any(values.dtype.kind not in "iuf" for values in (spacing, offset, position)):
        return {}
    offset, position = (values if len(values) == len(spacing) else values[:1] for values in (offset, position))
    origin = offset.astype(float) + position.astype(float) * spacing.astype(float)
    geometry: Attributes = {
        "origin": (*[0.0] * mode_axis_count, *origin.tolist()),
        "spacing": (*[1.0] * mode_axis_count, *spacing.astype(float).tolist()),
    }
    if mode_axis_count:
        geometry[COMPONENT_AXES] = tuple(range(mode_axis_count))
    elif labels.dtype.kind == "U" and len(set(labels)) == len(shape):
        geometry[AXES] = tuple(labels.tolist())
    return geometry


def find_times(by_step: Sequence[OwnedAttributes]) -> Array | None:
    """Return the times of the iterations that `describe_iteration` described, or None if the writer set none."""
    global_attrs = [step_attrs[""] for step_attrs in by_step]
    times = parse_times([attrs.get(f"{BASE_GROUP}:time", np.nan) for attrs in global_attrs], len(by_step))
    has_defaults = all(attrs.get(f"{BASE_GROUP}:dt", 1) == 1 for attrs in global_attrs) or len(by_step) > 1
    is_unset = times is not None and has_defaults and not times.any() and get_iteration_numbers(by_step).any()
    return None if is_unset else times


def get_iteration_numbers(by_step: Sequence[OwnedAttributes]) -> Array:
    """Return the numbers of the iterations that `describe_iteration` described."""
    return np.array([step_attrs[""][SNAPSHOT.replace("/", ":")] for step_attrs in by_step], np.float64)
