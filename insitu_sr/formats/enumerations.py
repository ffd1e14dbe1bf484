"""Records the labels of NetCDF's and HDF5's enumerations in an attribute. NumPy keeps them in a dtype's metadata."""

import json
from typing import Any, NamedTuple

import numpy as np

from insitu_sr.core.attributes import ENUMERATION, Attributes


class Enumeration(NamedTuple):
    """An integer type with labels."""

    name: str
    values: dict[str, int]  # by label


def describe_enumeration(dtype: np.dtype[Any] | None) -> Attributes:
    """Return the attributes that record the labels of `dtype`, as xarray and h5py give it."""
    metadata = getattr(dtype, "metadata", None) or {}
    if "enum" not in metadata:
        return {}
    values = {label: int(value) for label, value in metadata["enum"].items()}
    return {ENUMERATION: json.dumps(Enumeration(metadata.get("enum_name", "enumeration"), values))}


def find_enumeration(attrs: Attributes) -> Enumeration | None:
    """Return the type that `describe_enumeration` has recorded in `attrs`, if any."""
    return Enumeration(*json.loads(str(attrs[ENUMERATION]))) if ENUMERATION in attrs else None
