"""Records variables that have no values in a global attribute, since a run stores only arrays with values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from insitu_sr.core.attribute_tree import parse_attributes, serialize_attributes
from insitu_sr.core.attributes import EMPTY_VARIABLES, RESERVED_PREFIX, Attributes, flatten_attribute
from insitu_sr.core.geometry import Shape

_NAME = f"{RESERVED_PREFIX}name"
_DTYPE = f"{RESERVED_PREFIX}dtype"
_LENGTHS = f"{RESERVED_PREFIX}lengths"


class EmptyVariable(NamedTuple):
    """A variable whose `shape` contains 0, or is empty for HDF5's null dataspace. The attribute AXES names its axes."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    attrs: Attributes


def record_empty_variables(variables: Sequence[EmptyVariable]) -> Attributes:
    """Return the global attributes that record `variables`."""
    entries = tuple(
        serialize_attributes(attrs | {_NAME: name, _DTYPE: dtype.str, _LENGTHS: shape})
        for name, shape, dtype, attrs in variables
    )
    return {EMPTY_VARIABLES: entries} if entries else {}


def list_empty_variables(global_attrs: Attributes) -> list[EmptyVariable]:
    """Return the variables that `record_empty_variables` has recorded in `global_attrs`."""
    variables = []
    for entry in flatten_attribute(global_attrs.get(EMPTY_VARIABLES, ())):
        attrs = parse_attributes(str(entry))
        shape = tuple(flatten_attribute(attrs.pop(_LENGTHS, ())).tolist())
        variables.append(EmptyVariable(str(attrs.pop(_NAME)), shape, np.dtype(str(attrs.pop(_DTYPE))), attrs))
    return variables
