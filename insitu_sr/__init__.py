"""Write a small coarse series in situ, and reconstruct the full grid later."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from insitu_sr.core.downsampling import downsample
    from insitu_sr.reader.run import open
    from insitu_sr.writer.writer import Writer

__version__ = "0.1.0"
__all__ = ["Writer", "downsample", "open"]

# Each name is imported on first use, so that a simulation loads only the writer.
_DEFINING_MODULES = {"Writer": "writer.writer", "downsample": "core.downsampling", "open": "reader.run"}


def __getattr__(name: str) -> object:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'insitu_sr' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"insitu_sr.{_DEFINING_MODULES[name]}"), name)
    return globals()[name]
