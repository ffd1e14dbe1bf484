"""Loads ADIOS2's low-level bindings."""

import importlib.machinery
import importlib.util
import sys
from typing import Any


def _load_bindings() -> Any:
    """Import `adios2.bindings` without its parent package, which would import torch and CuPy if they are installed."""
    name = "adios2.bindings"
    if name in sys.modules:
        return sys.modules[name]
    parent_spec = importlib.util.find_spec("adios2")
    spec = parent_spec and importlib.machinery.PathFinder.find_spec(name, parent_spec.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("insitu-sr needs the adios2 package", name="adios2")
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    try:
        spec.loader.exec_module(module)
    finally:
        del sys.modules[name]  # A later `import adios2` then runs normally, with the same extension module.
    return module


bindings = _load_bindings()
