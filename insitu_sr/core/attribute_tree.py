"""Converts between the attributes of a hierarchical file, which are named by path, and those of a run."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from insitu_sr.core.attributes import (
    RESERVED_PREFIX,
    Attributes,
    extract_attributes,
    record_attribute_types,
    restore_attribute_types,
)

type NativeAttributes = dict[str, Any]  # As h5py gives them: values may be bytes, booleans or arrays with several axes.
type OwnedAttributes = dict[str, Attributes]  # By owner: a variable's name, or "" for the global attributes.

TREE_PREFIX = f"{RESERVED_PREFIX}attribute_"
PATHS = f"{TREE_PREFIX}paths"  # The original path of each global attribute that belonged to a group.
ENCODINGS = f"{TREE_PREFIX}encodings"  # "KEY=bytes", "KEY=bool" or "KEY=SHAPE" for each value that was converted.


def convert_attributes(native_attrs: Mapping[str, Any]) -> Attributes:
    """Return `native_attrs` as a run can store them. `restore_attributes` undoes the conversion."""
    values = dict(native_attrs)
    encodings = []
    for key, value in native_attrs.items():
        array = np.asarray(value)
        if array.dtype.kind in "Sb":
            encodings.append(f"{key}={'bool' if array.dtype == bool else 'bytes'}")
        if array.ndim > 1:
            encodings.append(f"{key}={','.join(map(str, array.shape))}")
            values[key] = array.ravel()
    return extract_attributes(values) | ({ENCODINGS: tuple(encodings)} if encodings else {})


def restore_attributes(attrs: Attributes) -> NativeAttributes:
    """Undo `convert_attributes` on `attrs`. A value that no longer suits its encoding stays as it is."""
    restored: NativeAttributes = {key: value for key, value in attrs.items() if key not in (ENCODINGS, PATHS)}
    for entry in np.asarray(attrs.get(ENCODINGS, ())).flat:
        key, _, encoding = str(entry).rpartition("=")
        if key not in restored:
            continue
        array = np.asarray(restored[key])
        shape = [int(length) for length in encoding.split(",") if length.isdecimal()]
        if encoding == "bytes" and array.dtype.kind == "U":
            restored[key] = np.strings.encode(array)[()]
        elif encoding == "bool" and array.dtype.kind == "i":
            restored[key] = array.astype(bool)[()]
        elif shape and np.prod(shape) == array.size:
            restored[key] = array.reshape(shape)
    return restored


def make_group_key(path: str) -> str:
    """Return the global attribute's name for `path`. Colons replace the slashes, which a name cannot contain."""
    return path.lstrip("/").replace("/", ":")


def split_by_owner(by_path: Mapping[str, Any], variable_names: Collection[str]) -> OwnedAttributes:
    """Assign the attributes `by_path` to `variable_names`. Those of groups and of the root become global."""
    by_owner: dict[str, NativeAttributes] = {owner: {} for owner in ("", *variable_names)}
    group_paths = []
    for path, value in by_path.items():
        owner, separator, key = path.rpartition("/")
        if not separator or (owner and owner in by_owner):
            by_owner[owner][key] = value
        else:
            is_taken = make_group_key(path) in by_path
            by_owner[""][path.replace("/", ":") if is_taken else make_group_key(path)] = value
            group_paths.append(path)
    if group_paths:
        by_owner[""][PATHS] = tuple(sorted(group_paths))
    return {owner: convert_attributes(attrs) for owner, attrs in by_owner.items()}


def expand_group_keys(global_attrs: Attributes) -> NativeAttributes:
    """Return `global_attrs` by their original paths, with their original encodings."""
    attrs = restore_attributes(global_attrs)
    for path in map(str, np.asarray(global_attrs.get(PATHS, ())).flat):
        if key := next((key for key in (path.replace("/", ":"), make_group_key(path)) if key in attrs), None):
            attrs[path] = attrs.pop(key)
    return attrs


def serialize_attributes(attrs: Attributes) -> str:
    """Return `attrs` as JSON, with their types. `parse_attributes` is the inverse."""
    return json.dumps(record_attribute_types(attrs))


def parse_attributes(text: str) -> Attributes:
    """Return the attributes from which `serialize_attributes` made `text`."""
    return restore_attribute_types(extract_attributes(json.loads(text)))


def merge_first_values(by_step: Sequence[Mapping[str, Attributes]]) -> OwnedAttributes:
    """Return each attribute of each owner as the earliest entry of `by_step` that contains it has it."""
    merged: OwnedAttributes = defaultdict(dict)
    for step_attrs in by_step:
        for owner, attrs in step_attrs.items():
            merged[owner] = attrs | merged[owner]
    return merged


def serialize_changes(by_step: Sequence[Mapping[str, Attributes]]) -> list[str]:
    """Return, for each entry of `by_step`, the JSON of the attributes that change. Return [] if none does."""
    first_values: dict[str, dict[str, str]] = {}
    changing_keys: dict[str, set[str]] = defaultdict(set)
    for step_attrs in by_step:
        for owner, attrs in step_attrs.items():
            values = {key: repr(value) for key, value in attrs.items()}
            first = first_values.setdefault(owner, values)
            changing_keys[owner].update(key for key, _ in first.items() ^ values.items())

    def serialize_step(step_attrs: Mapping[str, Attributes]) -> str:
        changing_attrs = {
            owner: record_attribute_types({key: value for key, value in attrs.items() if key in changing_keys[owner]})
            for owner, attrs in step_attrs.items()
            if changing_keys[owner]
        }
        return json.dumps(changing_attrs, sort_keys=True)

    return list(map(serialize_step, by_step)) if any(changing_keys.values()) else []
