"""Attributes such as units, origin and spacing, restricted to the types that every file format supports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array

# A NumPy scalar keeps a type other than int64 and float64. A run stores it as a Python number, and lists it in TYPES.
type Attribute = str | int | float | np.generic | tuple[str | int | float | np.generic, ...]
type Attributes = dict[str, Attribute]

DEFAULT_GRID_GEOMETRY = {"origin": 0.0, "spacing": 1.0}

# These attributes carry through other formats what one format encodes in its structure.
RESERVED_PREFIX = "insitu_sr."
AXES = f"{RESERVED_PREFIX}axes"  # The names of a variable's axes.
STATIC = f"{RESERVED_PREFIX}static"  # The variable has no time axis. It is stored at one step and applies to all.
COORDINATE = f"{RESERVED_PREFIX}coordinate"  # The variable describes the grid or the times, and accompanies any field.
ON_CELLS = f"{RESERVED_PREFIX}on_cells"  # The variable is VTK cell data.
TIME_NAME = f"{RESERVED_PREFIX}time"  # The time variable's name. With a dot, the prefix of that variable's attributes.
TIME_TYPE = f"{RESERVED_PREFIX}time_type"  # The dtype of the time variable, or NO_TIME_VARIABLE.
TIME_AXIS = f"{RESERVED_PREFIX}time_axis"  # The index of the variable's time axis in its file, if it was not 0.
NO_TIME_AXIS_MARKER = f"{RESERVED_PREFIX}no_time_axis"  # The file was one step, with no time axis.
UNLIMITED = f"{RESERVED_PREFIX}unlimited"  # The names of the unlimited dimensions.
DIMENSIONS = f"{RESERVED_PREFIX}dimensions"  # "NAME=" for each dimension in order, or "NAME=LENGTH" if it is unused.
AXIS_POSITIONS = f"{RESERVED_PREFIX}positions."  # Followed by an axis's index: the coordinates of its points.
COMPONENT_AXES = f"{RESERVED_PREFIX}component_axes"  # The indices of axes that are not spatial, whatever their length.
LOSSLESS = f"{RESERVED_PREFIX}lossless"  # The variable is not a field, whatever its shape.
TEXT = f"{RESERVED_PREFIX}text"  # The variable's uint8 values are text, as CHARACTERS or as STRINGS.
SHAPE_VARIABLE = f"{RESERVED_PREFIX}shape"  # The variable is padded, and the one named here has each step's shape.
TYPES = f"{RESERVED_PREFIX}types"  # "KEY=DTYPE" for each attribute that was a NumPy scalar or a tuple of them.
PACKING = f"{RESERVED_PREFIX}packing"  # The JSON of the dtype and the attributes with which the file packed the values.
ENUMERATION = f"{RESERVED_PREFIX}enumeration"  # The JSON of the name, the labels and the values of the variable's type.
EMPTY_VARIABLES = f"{RESERVED_PREFIX}empty_variables"  # The JSON of the variables that have no values.
DIMENSION_PREFIX = f"{RESERVED_PREFIX}dimension_"  # Of the attributes that describe an HDF5 dataset's axes.
JSON_KEYS = f"{RESERVED_PREFIX}json"  # The attributes whose text is the JSON of a nested value.

NO_TIME_VARIABLE = "none"  # The time dimension had no coordinate variable.
CHARACTERS = "char"  # Each value is an element of a NetCDF character array.
STRINGS = "utf-8"  # The last axis holds one string, padded with zeros.

# Auxiliary variables, whose names have the reserved prefix too.
EXACT_TIME = f"{RESERVED_PREFIX}exact_time"  # The integer times, if float64 rounds them.
STEP_ATTRIBUTES = f"{RESERVED_PREFIX}step_attributes"  # The JSON of the attributes that change between steps.

_NUMPY_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64", "float32")


def flatten_attribute(value: object) -> Array:
    """Return the items of the attribute `value`, which may be a scalar, as a 1D array."""
    return np.asarray(value).ravel()


def as_attribute(value: object) -> Attribute | None:
    """Return `value` as a string, a number or a flat tuple of either, or None if it has another type."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "S":
            array = np.strings.decode(array, "utf-8", "replace")
        elif array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat):
            array = array.astype(str)
    except ValueError:
        return None
    if array.ndim > 1 or array.size == 0 or array.dtype.kind not in "biufU":
        return None
    if array.dtype.name in _NUMPY_TYPES:
        numpy_value: Attribute = tuple(array) if array.ndim else array[()]
        return numpy_value
    if array.dtype.kind in "bf":
        array = array.astype(int if array.dtype.kind == "b" else float)
    python_value = array.tolist()
    return tuple(python_value) if array.ndim else python_value


def validate_attributes(attrs: Mapping[str, object] | None) -> Attributes:
    """Convert the user's `attrs`. Raise TypeError or ValueError for a name or a value that cannot be stored."""
    if not isinstance(attrs, Mapping | None):
        raise TypeError(f"attrs must be a dict, not {attrs!r}")
    converted = {}
    for name, value in (attrs or {}).items():
        if not _is_valid_name(name):
            raise ValueError(f"an attribute's name must be printable text without '/', not {name!r}")
        if (attribute := as_attribute(value)) is None:
            raise TypeError(f"attribute {name!r} must be text, a number or a flat list of either, not {value!r}")
        converted[name] = _as_python_value(attribute)
    return converted


def _as_python_value(value: Attribute) -> Attribute:
    array = np.asarray(value)
    python_value = array.tolist()
    return tuple(python_value) if array.ndim else python_value


def record_attribute_types(attrs: Attributes) -> Attributes:
    """Return `attrs` with Python values only, and with their NumPy types listed in the attribute TYPES."""
    converted = dict(attrs)
    type_entries = []
    for key, value in attrs.items():
        array = np.asarray(value)
        if array.dtype.name in _NUMPY_TYPES:
            exceeds_int64 = array.dtype.kind == "u" and array.max() > np.iinfo(np.int64).max
            converted[key] = _as_python_value(array.astype(str).tolist() if exceeds_int64 else value)
            type_entries.append(f"{key}={array.dtype.name}")
    return converted | ({TYPES: tuple(type_entries)} if type_entries else {})


def restore_attribute_types(attrs: Attributes) -> Attributes:
    """Undo `record_attribute_types` on `attrs`. A value that its listed type cannot hold stays as it is."""
    restored = {key: value for key, value in attrs.items() if key != TYPES}
    for entry in flatten_attribute(attrs.get(TYPES, ())):
        key, _, type_name = str(entry).rpartition("=")
        if key not in restored or type_name not in _NUMPY_TYPES:
            continue
        array = np.asarray(restored[key])
        if array.dtype.kind == "U" and np.strings.isdecimal(array).all():
            array = array.astype(np.uint64)
        if (typed := cast_exactly(array, np.dtype(type_name))) is not None:
            restored[key] = tuple(typed) if typed.ndim else typed.flat[0]
    return restored


def cast_exactly(values: Array, dtype: np.dtype[Any]) -> Array | None:
    """Return the numbers `values` as `dtype`, or None if that changes any of them."""
    if values.dtype.kind not in "biuf":
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(dtype)
        is_reversible = np.array_equal(result.astype(values.dtype), values, equal_nan=True)
    return result if is_reversible and np.array_equal(result < 0, values < 0) else None


def extract_attributes(attrs: Mapping[str, object], prefix: str = "") -> Attributes:
    """Return the entries of a file's `attrs` directly under `prefix`, omitting those that cannot be stored."""
    unprefixed = {name.removeprefix(prefix): value for name, value in attrs.items() if name.startswith(prefix)}
    converted = {name: as_attribute(value) for name, value in unprefixed.items() if _is_valid_name(name)}
    return {name: value for name, value in converted.items() if value is not None}


def get_origin_and_spacing(attrs: Attributes, ndim: int) -> tuple[Array, Array] | None:
    """Return the origin and the spacing in `attrs` for each of `ndim` axes. They default to 0 and 1.

    Return None if either is not numeric or has the wrong length.
    """
    values = [np.array(attrs.get(name, default)) for name, default in DEFAULT_GRID_GEOMETRY.items()]
    if not all(value.dtype.kind in "iuf" and value.shape in ((), (ndim,)) for value in values):
        return None
    origin, spacing = (np.broadcast_to(value, ndim).astype(np.float64) for value in values)
    return origin, spacing


def _is_valid_name(name: object) -> bool:
    """`isprintable` adds Unicode's rules to the core's, and rejects surrogates, which UTF-8 cannot encode."""
    return isinstance(name, str) and name.isprintable() and _core.is_valid_attribute_name(name)
