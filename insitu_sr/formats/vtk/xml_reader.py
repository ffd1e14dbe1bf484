"""Reads VTK's XML images and rectilinear grids, their parallel forms, and ParaView's `.pvd` lists of them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from insitu_sr.core.attributes import extract_attributes
from insitu_sr.core.step_times import parse_times
from insitu_sr.formats.dataset import Dataset, make_dataset
from insitu_sr.formats.file_sequence import SequenceMember, open_sequence
from insitu_sr.formats.read_options import ReadOptions, make_series
from insitu_sr.formats.vtk import reading

_READER_NAMES = {
    ".vti": "vtkXMLImageDataReader",
    ".vtr": "vtkXMLRectilinearGridReader",
    ".pvti": "vtkXMLPImageDataReader",
    ".pvtr": "vtkXMLPRectilinearGridReader",
}
_PARALLEL_SUFFIXES = (".pvti", ".pvtr")


def read_dataset(path: Path, options: ReadOptions) -> AbstractContextManager[Dataset]:
    """Open the variables that `options` selects in the grid or collection `path`."""
    if path.suffix.lower() != ".pvd":
        return _read_grid(path, options)
    entries = _parse_references(path, "DataSet", "file")
    if not entries:
        raise ValueError(f"{path} lists no DataSet")
    members = [SequenceMember(name, time, partial(_read_grid, path.parent / name, options)) for name, time in entries]
    return open_sequence(members, numbers_are_times=True)


def list_pieces(files: Sequence[Path]) -> list[Path]:
    """Return the pieces that the .pvti and .pvtr files among `files` refer to."""
    parallel_files = [path for path in files if path.suffix.lower() in _PARALLEL_SUFFIXES]
    return [path.parent / name for path in parallel_files for name, _ in _parse_references(path, "Piece", "Source")]


def list_collection_files(path: Path) -> list[Path]:
    """Return the .pvd file `path` and the files that it lists."""
    return [path, *(path.parent / name for name, _ in _parse_references(path, "DataSet", "file"))]


def _parse_references(path: Path, tag: str, attribute: str) -> list[tuple[str, float]]:
    """Return the file name in `attribute`, and the time, of each XML element `tag`.

    The reader of .pvd files is part of ParaView and not of VTK.
    """
    try:
        return [
            (element.attrib[attribute], float(element.get("timestep") or 0))
            for element in ElementTree.parse(path).iter(tag)
        ]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a readable {path.suffix} file: {error}") from None


@contextmanager
def _read_grid(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    if path.suffix.lower() not in _READER_NAMES:
        raise ValueError(f"{path} is not an image or a rectilinear grid: its suffix must be one of {[*_READER_NAMES]}")
    for file in (path, *(list_pieces([path]) if path.is_file() else ())):  # VTK reads a missing piece as zeros.
        if not file.is_file():
            raise FileNotFoundError(f"{file} does not exist")
    reader = getattr(reading.import_vtk("vtkIOXML"), _READER_NAMES[path.suffix.lower()])()
    with reading.translate_vtk_errors(path):
        reader.SetFileName(str(path))
        reader.UpdateInformation()
    keys = reading.list_arrays(reader)
    selected_keys = {name: key for name, key in keys.items() if options.is_requested(name)}
    grid = reading.read_arrays(reader, path, list(selected_keys.values()))
    layout = reading.GridLayout(grid, 3, list(keys))
    variables = {}
    omissions = []
    for name, key in selected_keys.items():
        if (values := reading.get_values(grid, key)) is None:
            omissions.append(f"the array {name!r} does not hold numbers, and is not stored")
        else:
            shape, attrs = layout.describe_array(key, values)
            variables[name] = make_series(name, values.reshape(shape), None, attrs)
    global_attrs = reading.read_global_attributes(grid)
    times = parse_times(global_attrs.pop("TimeValue", None), 1)
    dataset = make_dataset(variables | layout.coordinates, times, extract_attributes(global_attrs), list(keys))
    yield replace(dataset, omissions=omissions)
