"""Selects a file's format by its suffix or its content, and reads a directory of files as one series."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

from insitu_sr.core.filesystem import XDMF_SUFFIXES, is_bp_directory, is_zarr_store
from insitu_sr.formats.dataset import Dataset, select_variables
from insitu_sr.formats.file_sequence import NumberedName, SequenceMember, open_sequence, parse_numbered_names
from insitu_sr.formats.output_access import DatasetOutput, OutputAccess
from insitu_sr.formats.raw import is_text_companion
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.formats.signatures import detect_suffix
from insitu_sr.formats.vtk import xml_reader
from insitu_sr.parallel.communicator import Communicator

# Each suffix maps to a module of this package, which is imported on first use.
# An input's module has a function `read_dataset`, and an output's has a class `Output`.
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_READ_WRITE_FORMATS = {
    **dict.fromkeys((".bp", ".bp5"), "bp"),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), "cf.netcdf"),
    ".zarr": "cf.zarr_store",
    ".npy": "npy",
}
OUTPUT_FORMATS = {
    **_READ_WRITE_FORMATS,
    **dict.fromkeys(_HDF5_SUFFIXES, "hdf5_writer"),
    ".vtkhdf": "vtk.hdf_writer",
    **dict.fromkeys(XDMF_SUFFIXES, "vtk.xdmf_writer"),
}
INPUT_FORMATS = {
    **_READ_WRITE_FORMATS,
    **dict.fromkeys(_HDF5_SUFFIXES, "hdf5_reader"),
    **dict.fromkeys((".bp3", ".bp4"), "bp"),
    **dict.fromkeys((".vti", ".vtr", ".pvti", ".pvtr", ".pvd"), "vtk.xml_reader"),
    ".vtkhdf": "vtk.hdf_reader",
}
_UNNAMED_FORMATS = ("npy", "raw")  # their one array has no name


def _import_format(format_name: str) -> ModuleType:
    return import_module(f"insitu_sr.formats.{format_name}")


def get_output_format(path: Path) -> str:
    """Return the name of the module that writes `path`. Raise ValueError if there is none."""
    if path.suffix.lower() not in OUTPUT_FORMATS:
        raise ValueError(f"cannot write {path}: its name must end in .bp, .h5, .nc, .zarr, .vtkhdf, .xdmf or .npy")
    return OUTPUT_FORMATS[path.suffix.lower()]


def get_output_access(path: Path, dataset: Dataset) -> OutputAccess:
    """Return how `dataset` can be written to `path`."""
    access: OutputAccess = _import_format(get_output_format(path)).Output.get_access(dataset)
    return access


def open_output(path: Path, dataset: Dataset, kept_step_count: int, *collective: Communicator) -> DatasetOutput:
    """Open `path` for writing `dataset`, on the ranks of `collective` if the format's access is collective.

    A step-ordered output keeps the first `kept_step_count` steps of an existing file. Any other keeps all of its
    values, unless that is 0.
    """
    output: DatasetOutput = _import_format(get_output_format(path)).Output(path, dataset, kept_step_count, *collective)
    return output


def _find_declared_format(path: Path) -> str | None:
    """Return the format that the suffix of `path` names, or that of a BP or Zarr directory."""
    suffix = ".bp" if is_bp_directory(path) else ".zarr" if is_zarr_store(path) else path.suffix.lower()
    return INPUT_FORMATS.get(suffix)


def _find_input_format(path: Path, options: ReadOptions) -> str | None:
    format_name = _find_declared_format(path)
    if not format_name and path.is_file() and not (options.shape or options.dtype):
        format_name = INPUT_FORMATS.get(detect_suffix(path) or "")
    return format_name or ("raw" if path.is_file() and (options.shape or options.dtype) else None)


def _read_path(path: Path, options: ReadOptions) -> AbstractContextManager[Dataset]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if format_name := _find_input_format(path, options):
        dataset: AbstractContextManager[Dataset] = _import_format(format_name).read_dataset(path, options)
        return dataset
    if path.is_dir():
        return _read_directory(path, options)
    raise ValueError(
        f"{path} has no supported format: "
        "its name must end in .bp, .h5, .nc, .zarr, .npy, .vti, .vtr, .pvd or .vtkhdf, "
        "and raw binary needs --shape and --dtype"
    )


def _list_input_files(directory: Path, options: ReadOptions) -> list[Path]:
    paths = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]
    if not (options.shape or options.dtype):  # Beside files with a known suffix, the others are backups or logs.
        paths = list(filter(_find_declared_format, paths)) or paths
    elif options.shape:
        paths = [path for path in paths if _find_declared_format(path) or not is_text_companion(path, options.shape)]
    pieces = set(xml_reader.list_pieces(paths))  # Their parallel file reads them.
    return [path for path in paths if path not in pieces and _find_input_format(path, options)]


def contains_dataset(directory: Path, options: ReadOptions) -> bool:
    """Return whether `directory` is a BP file, or contains a file that can be read with `options`."""
    return bool(_find_input_format(directory, options) or _list_input_files(directory, options))


def _find_collection(files: list[Path]) -> Path | None:
    """Return the .pvd file among `files`, if there is exactly one."""
    collections = [path for path in files if path.suffix.lower() == ".pvd"]
    return collections[0] if len(collections) == 1 else None


def _parse_file_numbers(files: list[Path]) -> dict[Path, NumberedName]:
    """Return those of `files` that form the series: the numbered ones, or else all that name their variables."""
    stems = {path: path.name if path.suffix[1:2].isdecimal() else path.stem for path in files}
    stems = {path: stem for path, stem in stems.items() if not stem.endswith(".sr")}
    names = parse_numbered_names([stem for stem in stems.values() if any(map(str.isdecimal, stem))])
    return {path: names[stem] for path, stem in stems.items() if stem in names} or {
        path: NumberedName(stem, "0")
        for path, stem in stems.items()
        if _find_declared_format(path) not in (None, *_UNNAMED_FORMATS)
    }


def has_variable_names(path: Path, options: ReadOptions) -> bool:
    """Return whether the input at `path`, read with `options`, names its variables, unlike .npy and raw files."""
    files = [path] if _find_input_format(path, options) else _list_input_files(path, options)
    return any(_find_input_format(file, options) not in _UNNAMED_FORMATS for file in files)


def list_unread_files(path: Path, options: ReadOptions) -> list[Path]:
    """Return the entries of the directory `path` that reading it with `options` ignores. Hidden ones are left out."""
    if _find_input_format(path, options):
        return []
    files = _list_input_files(path, options)
    collection = _find_collection(files)
    series_files = xml_reader.list_collection_files(collection) if collection else list(_parse_file_numbers(files))
    resolved_files = {file.resolve() for file in (*series_files, *xml_reader.list_pieces(series_files))}
    parents = {parent for file in resolved_files for parent in file.parents}

    def list_entries(directory: Path) -> Iterator[Path]:
        for entry in sorted(directory.iterdir()):
            if entry.resolve() in parents and not entry.is_symlink():
                yield from list_entries(entry)
            elif entry.resolve() not in resolved_files and not entry.name.startswith("."):
                yield entry

    return list(list_entries(path))


def _read_directory(directory: Path, options: ReadOptions) -> AbstractContextManager[Dataset]:
    files = _list_input_files(directory, options)
    if collection := _find_collection(files):
        return _read_path(collection, options)
    numbered_files = _parse_file_numbers(files)
    if not numbered_files:
        raise ValueError(
            f"{directory} has no numbered file of a supported format: raw binary needs --shape and --dtype"
        )
    unnamed_files = {path for path in numbered_files if _find_input_format(path, options) in _UNNAMED_FORMATS}
    stems = sorted({numbered_files[path].stem for path in unnamed_files})
    members = []
    for path, name in numbered_files.items():
        file_options = replace(options, is_sequence_member=True)
        if path in unnamed_files and (len(stems) > 1 or not options.names):  # the file's stem names its variable
            select_variables(dict.fromkeys(stems), options.names, directory)
            file_options = replace(file_options, names=[name.stem or directory.resolve().name])
            if not options.is_requested(name.stem):
                continue
        members.append(SequenceMember(path.name, name.number, partial(_read_path, path, file_options)))
    return open_sequence(members, allows_equal_times=options.time_axis is not None)


@contextmanager
def open_dataset(path: Path, options: ReadOptions = ReadOptions()) -> Iterator[Dataset]:  # noqa: B008
    """Open the variables that `options` selects in the file or directory `path`, with their coordinates."""
    with _read_path(path, options) as dataset:
        available = dict.fromkeys(name.lstrip("/") for name in [*dataset.variables, *dataset.unread_names])
        select_variables(available, [name.lstrip("/") for name in options.names], path)
        if not dataset.variables:
            raise ValueError(f"{path} has no step with values of the selected variables")
        yield dataset
