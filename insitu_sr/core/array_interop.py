"""Passes users' arrays to the core, from host memory or in place from a GPU."""

import sys
from typing import Any

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array

_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged
_LEGACY_DEFAULT_STREAM = 1  # The default stream's handle in DLPack and CUDA.


def is_on_gpu(array: Any) -> bool:
    """Return whether `array` is in CUDA device memory or managed memory."""
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
    return hasattr(array, "__cuda_array_interface__")


def as_readable_array(array: Any) -> Any:
    """Return a GPU `array` unchanged, and any other as an aligned NumPy array in native byte order.

    The values are copied only if their alignment or byte order requires it.
    """
    if type(array) is not np.ndarray:
        if np.ma.is_masked(array):
            raise TypeError("a masked array would lose its mask: pass array.filled(numpy.nan)")
        if hasattr(array, "detach"):
            array = array.detach()
        if is_on_gpu(array):
            return array
    values: Array = np.asarray(array)
    if values.dtype.isnative and values.flags.aligned:
        return values
    return values.astype(values.dtype.newbyteorder("="))


def make_array_view(array: Any) -> _core.ArrayView:
    """Return the core's view of `array`, a result of `as_readable_array`.

    On a GPU, the core's work is queued on the caller's current stream.
    """
    if isinstance(array, np.ndarray):
        return _core.ArrayView(array)
    if not hasattr(array, "__dlpack_device__"):
        return _wrap_cuda_interface(array)
    stream = _get_current_stream(array) or _LEGACY_DEFAULT_STREAM
    # The current stream of torch needs no synchronisation, and its __dlpack__ is slow.
    torch = _find_array_module(array, "torch", "Tensor")
    capsule = torch.to_dlpack(array) if torch else array.__dlpack__(stream=stream)
    return _core.ArrayView(capsule, stream)


def empty_like(array: Any, shape: tuple[int, ...]) -> Any:
    """Return an uninitialised array of `shape`, with the library, dtype and GPU of `array`."""
    if _find_array_module(array, "torch", "Tensor"):
        return array.new_empty(shape)
    if cupy := _find_array_module(array, "cupy", "ndarray"):
        with array.device:
            return cupy.empty(shape, array.dtype)
    raise TypeError(f"an array on a GPU must be torch's or CuPy's, not {type(array).__name__}: use their from_dlpack")


def _wrap_cuda_interface(array: Any) -> _core.ArrayView:
    """The core's work is queued on the stream that the interface names, so it follows the producer's work."""
    interface = array.__cuda_array_interface__
    dtype = np.dtype(interface["typestr"])
    address = interface["data"][0]
    strides = interface.get("strides") or ()
    if interface.get("mask") is not None:
        raise TypeError("a masked GPU array would lose its mask: fill its masked entries with NaN or the fill value")
    if not dtype.isnative or any(offset % dtype.itemsize for offset in (address, *strides)):
        raise TypeError(f"a GPU array must be aligned and in native byte order, not {dtype.str} with strides {strides}")
    stream = interface.get("stream") or _LEGACY_DEFAULT_STREAM
    return _core.ArrayView.wrap_cuda_pointer(array, address, dtype, interface["shape"], strides, stream)


def _get_current_stream(array: Any) -> int:
    if torch := _find_array_module(array, "torch", "Tensor"):
        return int(torch.cuda.current_stream(array.device).cuda_stream)
    if cupy := _find_array_module(array, "cupy", "ndarray"):
        return int(cupy.cuda.get_current_stream(array.device.id).ptr)
    return 0


def _find_array_module(array: Any, module_name: str, class_name: str) -> Any:
    """Return the module `module_name` if `array` is an instance of its `class_name`. Nothing is imported."""
    module = sys.modules.get(module_name)
    return module if module and isinstance(array, getattr(module, class_name)) else None
