"""Opens HDF5 files, and inspects their objects: attributes, dimension scales and virtual sources."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from insitu_sr.core.attribute_tree import NativeAttributes
from insitu_sr.core.attributes import DIMENSION_PREFIX, RESERVED_PREFIX, Attributes
from insitu_sr.formats.locking import lock_input

ORIGINAL_NAME = f"{RESERVED_PREFIX}name"  # The variable's name, if its dataset's path had to differ.
STEP_TIMES = f"{RESERVED_PREFIX}times"  # A dataset's times, if its variable has its own attribute named `time`.
MEMBER_INDEX = f"{RESERVED_PREFIX}member_index"  # The variable DATASET/MEMBER has this index in a compound type.
LABELS = f"{DIMENSION_PREFIX}labels"  # The label of each axis of the dataset, including time.
SCALES = f"{DIMENSION_PREFIX}scales"  # "AXIS=PATH" for each dimension scale that was attached.
UNLIMITED_FLAGS = f"{DIMENSION_PREFIX}unlimited"  # For each axis of the dataset, 1 if it can grow.
SCALE_NAME = f"{RESERVED_PREFIX}scale_name"  # The dataset was a dimension scale with this name.
_INTERNAL_ATTRIBUTES = (
    *("CLASS", "NAME", "DIMENSION_LABELS", "DIMENSION_LIST", "REFERENCE_LIST"),
    *("_Netcdf4Dimid", "_Netcdf4Coordinates", "_NCProperties"),
)


@contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    """Open the HDF5 file `path` for reading, under a shared lock."""
    import hdf5plugin  # noqa: F401 - it registers the filters that are not in HDF5 itself

    with lock_input(path):
        try:
            file = h5py.File(path)
        except OSError as error:
            raise ValueError(f"{path} is not a readable HDF5 file: {error}") from None
        with file:
            yield file


def read_native_attributes(item: h5py.HLObject) -> NativeAttributes:
    """Return the attributes of `item`, without those that HDF5 and NetCDF use internally."""
    return {key: item.attrs[key] for key in item.attrs if key not in _INTERNAL_ATTRIBUTES}


def describe_dimensions(item: h5py.Dataset) -> Attributes:
    """Return the attributes that record the labels, the scales and the unlimited axes of `item`."""
    if item.shape is None:
        return {}
    labels = tuple(dim.label for dim in item.dims)
    scales = tuple(f"{axis}={scale.name}" for axis, dim in enumerate(item.dims) for scale in dim.values())
    attrs: Attributes = {LABELS: labels} if any(labels) or scales else {}
    if None in item.maxshape:
        attrs[UNLIMITED_FLAGS] = tuple(int(length is None) for length in item.maxshape)
    if item.is_scale:
        attrs[SCALE_NAME] = (h5py.h5ds.get_scale_name(item.id) or b"").decode(errors="replace")
    return attrs | ({SCALES: scales} if scales else {})


def restore_dimensions(item: h5py.Dataset) -> None:
    """Replace the attributes of `item` that `describe_dimensions` made with labels and scales."""
    labels, scales = (np.ravel(item.attrs.pop(key, ())) for key in (LABELS, SCALES))
    if len(labels) != item.ndim:
        return
    for dim, label in zip(item.dims, labels, strict=True):
        if label:
            dim.label = str(label)
    for axis, _, path in (str(entry).partition("=") for entry in scales):
        scale = item.file.get(path)
        if isinstance(scale, h5py.Dataset) and scale.is_scale and not item.is_scale:
            item.dims[int(axis)].attach_scale(scale)


def check_virtual_sources(item: h5py.Dataset, path: Path) -> None:
    """Raise ValueError if a source of `item`, in the file `path`, is missing. HDF5 would return fill values for it."""
    if not item.is_virtual:
        return
    properties = item.id.get_create_plist()
    for index in range(properties.get_virtual_count()):
        file_name, name = properties.get_virtual_filename(index), properties.get_virtual_dsetname(index)
        if "%b" in file_name + name:  # The dataset grows with the sources that match this pattern.
            continue
        source_path = path if file_name == "." else _find_source_file(Path(file_name), path.parent)
        if source_path is None:
            raise _make_source_error(item, path, f"{file_name}, which does not exist")
        with open_file(source_path) as file:
            source = file.get(name)
            if not isinstance(source, h5py.Dataset):
                raise _make_source_error(item, path, f"{file_name}, which has no dataset {name!r}")
            if _is_too_small(source, properties, index):
                raise _make_source_error(item, path, f"{file_name}, whose dataset {name!r} is only {source.shape}")
            if source != item:
                check_virtual_sources(source, source_path)


def _is_too_small(source: h5py.Dataset, properties: h5py.h5p.PropDCID, index: int) -> bool:
    target_space = properties.get_virtual_vspace(index)
    is_regular = target_space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and target_space.is_regular_hyperslab()
    if is_regular and h5py.h5s.UNLIMITED in sum(target_space.get_regular_hyperslab(), ()):
        return False
    return bool(source.size < target_space.get_select_npoints())


def _find_source_file(name: Path, directory: Path) -> Path | None:
    """Search for the source `name` of a virtual dataset in `directory` as HDF5 does."""
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(directory)).split(os.pathsep)
    relative_name = name.name if name.is_absolute() else name
    candidates = [Path(prefix, relative_name) for prefix in [*prefixes, str(directory), "."] if prefix]
    return next((file for file in [name] * name.is_absolute() + candidates if file.is_file()), None)


def _make_source_error(item: h5py.Dataset, path: Path, source: str) -> ValueError:
    return ValueError(
        f"the virtual dataset {item.name.lstrip('/')!r} in {path} takes values from {source}: "
        "restore that file, or select other variables with --var"
    )
