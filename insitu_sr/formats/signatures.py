"""Recognises a file's format by its content."""

from pathlib import Path

_CLASSIC_NETCDF_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SUFFIX_BY_MARKER = {
    b"\x93NUMPY": ".npy",
    b'<VTKFile type="ImageData"': ".vti",
    b'<VTKFile type="RectilinearGrid"': ".vtr",
}
_HEADER_BYTES = 256


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def is_classic_netcdf(path: Path) -> bool:
    """Return whether the file `path` starts as a NetCDF 3 file does."""
    return _read_header(path).startswith(_CLASSIC_NETCDF_SIGNATURES)


def detect_suffix(path: Path) -> str | None:
    """Return the usual suffix of the format that the regular file `path` has, or None if it is not recognised."""
    if is_classic_netcdf(path):
        return ".nc"
    header = _read_header(path)
    if not header.startswith(_HDF5_SIGNATURE):
        return next((suffix for marker, suffix in _SUFFIX_BY_MARKER.items() if marker in header), None)
    import h5py

    try:
        with h5py.File(path, locking=False) as file:
            return ".nc" if "_NCProperties" in file.attrs else ".vtkhdf" if "VTKHDF" in file else ".h5"
    except OSError:
        return ".h5"  # its reader reports the cause
